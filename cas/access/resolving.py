"""What a NAME stands for: a version, an id or a prefix of one, perhaps followed by `:PART`."""

import re
from collections.abc import Callable
from itertools import islice
from typing import TYPE_CHECKING, cast

from cas.errors import AmbiguousNameError, NotFoundError, command
from cas.graph import links, names, objects, ref_names, refs
from cas.graph.forms import JsonLines
from cas.graph.kinds import record_type
from cas.graph.kinds.base import Record
from cas.graph.links import Link, Relation
from cas.graph.origins import ADDED
from cas.graph.target import Target, target_of
from cas.identity.piles import PILES
from cas.store.catalogue.tables import Table
from cas.store.catalogue.transaction import Transaction
from cas.store.store import Store

if TYPE_CHECKING:
    from cas.splits.gate import Gate

MIN_PREFIX = 4
SHORT_DIGITS = 7
EXAMPLE, TRACE = "example", "trace"
"""The kinds that lie in rows, and mostly have no record."""

_FIRST_PART = re.compile(r"((?:[^:@]|@(?!\{)|@\{[^{}]*\})+):(.*)", re.DOTALL)


def resolve(store: Store, name: str, salt: str | None = None, *, locks: "bool | Gate" = False) -> Target:
    """`salt` says which split set a pile is taken from.

    Only a caller that `locks` has a new version's examples locked, which is for ever: one that reads or keeps the
    pile's rows. If it passes its gate, nothing is locked for a read that the gate will refuse.
    """
    if not names.is_full_id(name):
        with store.read() as txn:
            if version := names.find_version(txn, name):
                return target_of(version)
    if isinstance(name, names.Pinned):  # its version was purged, or is that of another store
        name = name.subject
    if match := _FIRST_PART.fullmatch(name):
        return _part(store, resolve(store, match[1]), match[1], match[2], salt, locks)
    prefix = name.lower()
    matches = _with_prefix(store, prefix, 5) if MIN_PREFIX <= len(name) <= 64 and refs.is_hex(prefix) else []
    if len(matches) > 1:
        choices = ", ".join(f"{match.id[: len(name) + 8]} ({match.kind})" for match in matches)
        raise AmbiguousNameError(f"more than one id begins with {name}", f"give more digits: {choices}")
    if not matches and "/" in name and store.find_elsewhere and (theirs := store.find_elsewhere(name)):
        return cast(Target, theirs)
    if not matches:
        with store.read() as txn:
            raise NotFoundError(f"no ref or object is named {name!r}", names.name_hint(txn, name))
    return matches[0]


def resolve_data(store: Store, name: str, salt: str | None = None, *, locks: "bool | Gate" = False) -> Target:
    return as_data(store, name, resolve(store, name, salt, locks=locks))


def as_data(store: Store, name: str, target: Target) -> Target:
    """A step with one output stands for that, and a run of one file for its rows."""
    with store.read() as txn:
        if (target := names.sole_output(txn, target)).is_step:
            outputs = names.outputs_of(txn, target)
            raise NotFoundError(f"{name} has {len(outputs)} outputs", _choices(name, list(outputs)))
        return _sole_dataset(txn, target) if record_type(target.kind).grows else target


def resolve_rows(store: Store, name: str, salt: str | None = None, *, locks: "bool | Gate" = False) -> Target:
    """As `resolve_data`, and whatever else is one dataset as a file stands for that."""
    target = _with_rows(store, name, resolve_data(store, name, salt, locks=locks), reads=True)
    if target.unstored and not locks and target.subfolder_of is None:
        raise NotFoundError(f"{name} is not locked yet", command("split", name.rpartition(":")[0]))
    with store.read() as txn:
        return _sole_dataset(txn, target) if objects.exists(txn, target.id) else target


def _with_rows(store: Store, name: str, target: Target, reads: bool) -> Target:
    if target.output is None:
        return target
    from cas.access.step_tables import as_table

    return as_table(store, name, target, reads=reads)


def _sole_dataset(txn: Transaction, target: Target) -> Target:
    from cas.graph.kinds.run import held_files

    form = target.form(txn)
    held = held_files(txn, list(form.datasets)) if isinstance(form, JsonLines) else []
    return (
        names.stored_target(txn, held[0])._replace(origins=ADDED) if len(held) == 1 and held != [target.id] else target
    )


def _part(store: Store, whole: Target, name: str, part: str, salt: str | None, locks: "bool | Gate") -> Target:
    # A path may hold colons itself, so the longest that exists is taken.
    for end in [len(part), *(at for at in reversed(range(len(part))) if part[at] == ":")]:
        if found := _path(store, whole, part[:end]):
            return (
                found if end == len(part) else _part(store, found, f"{name}:{part[:end]}", part[end + 1 :], salt, locks)
            )
    with store.read() as txn:
        outputs = list(names.outputs_of(txn, whole))
    pile = next((pile for pile in PILES if pile == part), None)
    if pile is None and outputs:
        raise NotFoundError(f"{name} has no output {part!r}", _choices(name, outputs))
    from cas.graph.kinds.dataset import DatasetRecord

    whole = as_data(store, name, whole) if outputs else whole
    whole = _with_rows(store, name, whole, reads=True) if pile else whole
    if whole.kind != DatasetRecord.object_kind:
        raise NotFoundError(f"the {whole.kind} {name} has no part {part!r}", command("describe", name))
    if pile is None:
        raise NotFoundError(f"the dataset {name} has no part {part!r}", _choices(name, list(PILES)))
    from cas.splits.piles import find_pile, lock_version

    if locks:
        if locks is not True and pile == "test":
            locks.insist_for_test_pile(f"{name}:{pile}")
        lock_version(store, name, whole, pile, salt)
    return find_pile(store, name, whole, pile, salt)


def _path(store: Store, whole: Target, path: str) -> Target | None:
    """The name of a step's only output may be left out."""
    with store.read() as txn:
        if not whole.has_record(txn):
            return None
        found = names.part_of(txn, whole, path)
        return found or (names.part_of(txn, names.sole_output(txn, whole), path) if whole.is_step else None)


def _choices(name: str, parts: list[str]) -> str:
    return f"name one of: {', '.join(f'{name}:{part}' for part in parts)}"


def short_id(store: Store, id: str, digits: int = SHORT_DIGITS) -> str:
    """The shortest prefix that names nothing else."""
    digits = max(digits, MIN_PREFIX)
    while digits < 64:
        with store.read() as txn:
            taken = ref_names.lookup(txn, id[:digits]) is not None
        if not taken and all(match.id == id for match in _with_prefix(store, id[:digits], 2)):
            break
        digits += 1
    return id[:digits]


def _with_prefix(store: Store, prefix: str, limit: int) -> list[Target]:
    with store.read() as txn:
        found = {id: names.stored_target(txn, id) for id in objects.ids_with_prefix(txn, prefix, limit)}
        has_traces = bool(txn.keys(Table.TRACE_FILES, limit=1))
    if not (found and len(prefix) == 64):
        from cas.datasets.read.lookup import ExampleFinder

        found.update((match.id, Target(match.id, EXAMPLE)) for match in ExampleFinder(store).with_prefix(prefix, limit))
        if has_traces:
            from cas.graph.trace_table import traces_with_prefix

            traces = islice(traces_with_prefix(store, prefix), 20 * limit)
            found.update((trace.id, Target(trace.id, TRACE)) for trace in traces)
    return list(found.values())[:limit]


def keepable(store: Store, target: Target) -> Callable[[Transaction], None]:
    """A step for the transaction that comes to depend on a target: it makes sure that the target is there.

    An example lies in the rows of datasets, which may go, so it gets a record of its own. So does a subfolder.
    """
    record = target.unstored or (_example_record(store, target.id) if target.kind == EXAMPLE else None)

    def keep(txn: Transaction) -> None:
        if record:
            write_record(txn, record)
        if target.subfolder_of:
            _share_models(txn, target.id, *target.subfolder_of)
        for id in target.needs:
            objects.get_kind(txn, id)
        # A step can be built again, and a run can do without some of its files.
        for id in () if target.is_step or record_type(target.kind).grows else objects.holders_of_bytes(txn, target.id):
            objects.contents(txn, id)

    return keep


def write_record(txn: Transaction, record: Record) -> str:
    """For one whose parts are stored."""
    id = objects.put(txn, record)
    if not objects.salvage_contents(txn, id) and (contents := record.contents_from_parts(txn)):
        objects.set_contents(txn, {id: contents})
    return id


def _share_models(txn: Transaction, id: str, tree: str, path: str) -> None:
    for link in links.named_from(txn, tree, Relation.WEIGHTS, path):
        if (inner := link.name.removeprefix(path))[:1] in ("", "/"):
            links.add(txn, id, [Link(Relation.WEIGHTS, inner[1:], link.target)])


def _example_record(store: Store, id: str) -> Record | None:
    from cas.datasets.read.lookup import ExampleFinder
    from cas.graph.kinds import parse_record

    found = ExampleFinder(store).find_all([id])[0]
    return found and parse_record(EXAMPLE, found.example.canonical)
