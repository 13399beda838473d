"""The facts for the data section of a model card: sources, filters, base models and code."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from cas.access.resolving import resolve
from cas.datasets.read.dataset import load_dataset
from cas.datasets.read.scan import scan
from cas.datasets.read.spellings import own_keys
from cas.derivations.watching.notes import Sort, load_notes
from cas.errors import NotFoundError, UsageError
from cas.files.models import model_in
from cas.graph import erasures, events, lineage, objects, refs
from cas.graph.events import WasAdded, WasBuilt
from cas.graph.forms import JsonLines
from cas.graph.kinds.build import BuildRecord
from cas.graph.kinds.pile import PileRecord
from cas.graph.kinds.tree import tree_files
from cas.graph.lineage import Above
from cas.graph.origins import Use, builds_of, wholes_of
from cas.graph.target import Target
from cas.graph.walk import walk
from cas.provenance.describe import has_test_rows
from cas.provenance.nodes import node
from cas.store import sorting
from cas.store.catalogue.transaction import Transaction
from cas.store.contents import RowList
from cas.store.locks.leases import holding
from cas.store.rows.row_reader import load_numbers
from cas.store.store import Store


class CardSource(NamedTuple):
    name: str
    id: str
    """Of the dataset or file, also if only a pile of it was taken."""
    kind: str
    file: str | None
    added: str | None
    message: str | None
    rows: int | None
    """Those that were taken."""
    kept: int | None = None
    """Of the final rows, those whose input it has. None if that cannot be told."""


class CardStep(NamedTuple):
    name: str
    kind: str
    build: str
    settings: dict[str, Any]
    command: list[str] | str | None
    code: dict[str, str]
    """The blob of each file."""
    commit: str | None
    uncommitted: list[str]
    engines: dict[str, str]
    inputs: list[str]
    filtered_by: list[str]
    dropped: dict[str, int]
    rows: int | None
    is_built_in: bool


class Card(NamedTuple):
    name: str
    id: str
    rows: int | None
    """The final ones: those that the step took, or that the object has."""
    untraced: int | None
    """Those among them whose input no source has."""
    sources: list[CardSource]
    elsewhere: list[str]
    """What was read outside the store."""
    base_models: list[CardSource]
    steps: list[CardStep]
    """The earliest first."""
    with_test_rows: list[str]
    """The names of the data on the way that had some."""
    saw_erased_data: bool


def card(store: Store, name: str, salt: str | None) -> Card:
    target = resolve(store, name, salt)
    with store.read() as txn:
        if target.unstored or not target.has_record(txn):
            raise UsageError(f"{name} has no data section", "name a model, a step, a dataset or a pile that is locked")
        start = target.use(txn)
    visits = list(walk(store, [start], _above))
    sources, models, builds = dict[str, CardSource](), dict[str, CardSource](), dict[str, BuildRecord]()
    for visit in visits:
        with store.read() as txn:
            if build := objects.find_as(txn, visit.node.id, BuildRecord):
                builds[visit.node.id] = build
            elif not builds_of(visit.node.origins) and not visit.edges:
                is_model = model_in(txn, Target(visit.node.id, "")) or objects.kind_of(txn, visit.node.id) == "model"
                (models if is_model else sources)[visit.node.id] = _source(txn, visit.node)
    with store.read() as txn:
        steps = [
            _step(txn, id, build) for id, build in sorted(builds.items(), key=lambda each: _first_built(txn, each[0]))
        ]
        taken = _final_rows(txn, start, builds)
        inputs = (
            input.use
            for build in builds.values()
            for role, input in build.inputs.items()
            if role not in build.step(txn).filter_roles
        )
        uses = {use.id: use for use in (*(visit.node for visit in visits), *inputs)}
        tested = [_label(txn, use) for id, use in uses.items() if has_test_rows(txn, id)]
        is_erased = any(erasures.fate_of(txn, id) for id in uses)
    with holding(store, [*taken, *sources]):
        rows, untraced, counted = _counted(store, taken, sources)
    elsewhere = list(dict.fromkeys(each for build in builds.values() for each in _elsewhere(store, build)))
    return Card(
        str(name), target.id, rows, untraced, counted, elsewhere, list(models.values()), steps, tested, is_erased
    )


def _first_built(txn: Transaction, build: str) -> int:
    return min(event.by.order for event in events.of(txn, build, WasBuilt))


def _above(txn: Transaction, use: Use) -> list[Above]:
    """A pile stands for itself, and what only filtered is no source."""
    found = lineage.upstream(txn, use)
    if build := objects.find_as(txn, use.id, BuildRecord):
        return [each for each in found if each.name not in build.step(txn).filter_roles]
    wholes = (above for each in found if each.is_whole for above in lineage.upstream(txn, each.target))
    return [each for each in (*found, *wholes) if not each.is_whole]


def _rows_in(txn: Transaction, id: str) -> int | None:
    pile = objects.find_as(txn, id, PileRecord)
    contents = objects.find_contents_as(txn, pile.dataset if pile else id, RowList)
    return contents and contents.rows


def _label(txn: Transaction, use: Use) -> str:
    facts = node(txn, *use)
    return str(facts["name"] or facts.get("file") or use.id[:12])


def _source(txn: Transaction, use: Use) -> CardSource:
    id = next(iter(wholes_of(use.origins)), use.id) if objects.kind_of(txn, use.id) == "pile" else use.id
    added, version = next(iter(events.of(txn, id, WasAdded)), None), next(iter(refs.naming(txn, id)), None)
    file, time, message = (
        (added.path, added.by.time, added.message) if added else (None, version and version.time, None)
    )
    return CardSource(
        _label(txn, use),
        id,
        objects.kind_of(txn, use.id) or "",
        file,
        time and time[:10],
        message,
        _rows_in(txn, use.id),
    )


def _step(txn: Transaction, id: str, build: BuildRecord) -> CardStep:
    step, runtime = build.step(txn), events.of(txn, id, WasBuilt)[-1].runtime
    names = {role: f"{_label(txn, input.use)} ({input.id[:12]})" for role, input in build.inputs.items()}
    counts = [rows for output in build.outputs.values() if (rows := _rows_in(txn, output)) is not None]
    return CardStep(
        _label(txn, Use(id)),
        step.kind,
        id,
        step.config.get("set", {}),
        step.config.get("command") or step.config.get("function"),
        {path: blob for path, (blob, _) in tree_files(txn, step.code).items()} if step.code else {},
        runtime.get("git_commit"),
        runtime.get("git_lacks", []),
        step.engine_versions,
        [name for role, name in names.items() if role not in step.filter_roles],
        [name for role, name in names.items() if role in step.filter_roles],
        dict(runtime.get("dropped", ())),
        sum(counts) if counts else None,
        step.built_in is not None,
    )


def _elsewhere(store: Store, build: BuildRecord) -> Iterator[str]:
    with store.read() as txn:
        step = build.step(txn)
    yield from (f"the source {name}, at {pin}" for name, pin in step.source_pins.items())
    yield from (f"the untracked path {path}" for path in step.untracked)
    try:
        notes = load_notes(store, build.notes).items
    except NotFoundError:
        return
    yield from (f"hf://{note.name}@{note.state}" for note in notes if note.sort == Sort.HUB)
    yield from (f"the file {note.name}" for note in notes if note.sort == Sort.FILE and note.is_outside_data)


def _final_rows(txn: Transaction, start: Use, builds: dict[str, BuildRecord]) -> list[str]:
    """The object's own rows; or else those that the nearest steps took."""
    waiting = [start]
    found: list[str] = []
    for use in waiting:  # it grows meanwhile
        if (build := builds.get(use.id)) and (step := build.step(txn)).built_in is None:
            below = [input.use for role, input in build.inputs.items() if role not in step.filter_roles]
        elif build or isinstance(objects.load(txn, use.id).form(use), JsonLines):
            found += build.outputs.values() if build else [use.id]
            below = []
        else:
            below = list(map(Use, builds_of(use.origins)))
        waiting += [each for each in below if each not in waiting]
    return list(dict.fromkeys(found))


def _keys(store: Store, id: str) -> Any:
    """Of its inputs, in any spelling. None if it has no rows, or gc has taken them."""
    with contextlib.suppress(NotFoundError, UsageError):
        dataset = load_dataset(store, id)
        blocks = scan(store, dataset, np.sort(load_numbers(store, dataset.contents)), own_keys, "counting")
        return np.concatenate([np.empty(0, np.uint64), *(sorting.heads(keys) for _, keys in blocks)])
    return None


def _counted(
    store: Store, final: list[str], sources: dict[str, CardSource]
) -> tuple[int | None, int | None, list[CardSource]]:
    parts = [_keys(store, id) for id in final]
    if not parts or any(part is None for part in parts):
        return None, None, list(sources.values())
    ours, counted = np.concatenate(parts), []
    is_traced = np.zeros(len(ours), bool)
    for id, source in sources.items():
        if (theirs := _keys(store, id)) is not None:
            is_traced |= (are_theirs := sorting.among(ours, theirs))
            source = source._replace(kept=int(are_theirs.sum()))
        counted.append(source)
    return len(ours), int((~is_traced).sum()), counted
