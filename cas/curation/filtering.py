"""`filter`: some rows of a dataset, as they were written. The result is only a list of their numbers."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from blake3 import blake3

from cas.access.row_writing import column_types
from cas.curation.steps import Curated, StepOptions, carry_out, roles_for, rows_of
from cas.datasets.ingest.dataset_writer import stage_dataset
from cas.datasets.ingest.named_files import NamedFiles
from cas.datasets.mapping.extract import Examples
from cas.datasets.read.dataset import Dataset, load_dataset
from cas.datasets.read.scan import scan_results
from cas.datasets.read.spreading import call
from cas.derivations.built_in import BuiltIn
from cas.derivations.recipes import split_name
from cas.derivations.request import Request
from cas.derivations.reuse import Fetch
from cas.errors import UsageError
from cas.graph import events, names, refs
from cas.graph.events import Stamp, WasRead
from cas.splits.gate import Released
from cas.store import sorting
from cas.store.chunks.chunk_writer import ChunkWriter
from cas.store.rows.lines import Indexes, take_lines
from cas.store.rows.row_reader import Numbers, load_numbers, read_blocks
from cas.store.rows.row_writer import RowListWriter
from cas.store.sorting import Mask
from cas.store.store import Store
from cas.store.writer import Writer

if TYPE_CHECKING:
    from cas.curation.where import Condition, Take

_SOURCE, WITHOUT = "rows", "without_"


class FilterOptions(StepOptions, total=False):
    where: str | None
    without: Any
    """A NAME or a pattern of refs, or several."""
    dedupe: Literal["exact", "near"] | bool | None
    sample: int | None
    dropped: str | None
    """A ref for the rows that do not stay."""
    scheduler: str | None


def filter_rows(
    store: Store, source: str, name: str, without: Sequence[str], options: FilterOptions, fetch: Fetch | None
) -> Curated:
    where, sample, dropped = options.get("where"), options.get("sample"), options.get("dropped")
    dedupe = "exact" if options.get("dedupe") is True else options.get("dedupe") or None
    if dedupe not in (None, "exact", "near") or (sample is not None and sample < 1):
        raise UsageError("--dedupe takes exact or near, and --sample a number of rows from 1")
    if where is None and not (without or dedupe or sample):
        raise UsageError("say which rows stay", "give --where, --without, --dedupe or --sample")
    if dropped is not None and refs.root_ref(dropped) == refs.root_ref(name):
        raise UsageError("--dropped needs a name of its own")
    settings = {key: v for key, v in (("where", where), ("dedupe", dedupe), ("sample", sample)) if v is not None}
    work = filter_work(store, settings, tests := roles_without(store, without, options.get("salt")))

    def step(ref: str, **more: str) -> Curated:
        own = {"filter_by": tests, "config": settings | more, "without": list(map(str, without))}
        return carry_out(store, work, ref, {_SOURCE: source}, options, fetch, **own)

    with store.read() as txn:
        for ref in filter(None, (name, dropped)):
            refs.refuse_move(txn, refs.root_ref(ref))
        read = [names.find_version(txn, split_name(each)[0]) for each in (source, *tests.values())]
        if dropped is not None and refs.root_ref(dropped) in (version.ref for version in read if version):
            raise UsageError(f"--dropped would move {dropped}, which the filter reads", "give it a name of its own")
    if dropped is not None:  # first, since `name` may be the source's own
        step(dropped, keep="dropped")
    return step(name)


def filter_work(store: Store, settings: dict[str, Any], tests: dict[str, str]) -> BuiltIn:
    picking = _Picking(store, settings, tests)
    return BuiltIn("filter-v1", picking.engines, picking.make, picking.unsteady)


def roles_without(store: Store, patterns: Sequence[str], salt: str | None) -> dict[str, str]:
    if not patterns:
        return {}
    from cas.auditing.audit import test_sets

    return roles_for(list(test_sets(store, patterns, salt)), WITHOUT)


class _Summary(NamedTuple):
    digest: str
    size: int
    named: NamedFiles


class _Tally:
    """The digest and size of the rows that it is given."""

    def __init__(self, dataset: Dataset) -> None:
        self.digest, self.size, self.count, self.named = blake3(), 0, 0, NamedFiles(dataset.mapping.files)
        self.places: list[Indexes] = [np.empty(0, np.intp)]

    def add(self, lines: bytes) -> None:
        self.digest.update(lines)
        self.named.add(lines)
        self.size += len(lines)

    def take(self, lines: bytes, count: int, passing: Indexes) -> None:
        self.add(lines if len(passing) == count else take_lines(lines, passing))
        self.places.append(passing + self.count)
        self.count += count

    def summary(self) -> _Summary:
        return _Summary(self.digest.hexdigest(), self.size, self.named)


def _summary(store: Store, dataset: Dataset, numbers: Numbers) -> _Summary:
    tally = _Tally(dataset)
    for lines in read_blocks(store, numbers):
        tally.add(lines)
    return tally.summary()


def _passing(condition: "Condition", rows: Released, types: str | None) -> tuple[Indexes, _Summary]:
    tally = _Tally(rows.dataset)

    def begin() -> "Take":
        nonlocal tally
        return (tally := _Tally(rows.dataset)).take

    condition.apply(rows, types, begin)
    return np.concatenate(tally.places), tally.summary()


def _ids(examples: Examples) -> Any:
    return sorting.heads(np.frombuffer(examples.ids(), "S32"))


class _Picking:
    """The rules go in a fixed order, each over what the last has left."""

    def __init__(self, store: Store, settings: dict[str, Any], tests: dict[str, str]) -> None:
        self._store, self._settings, self._tests = store, settings, tests
        self.engines: dict[str, str] = {}
        self.unsteady = self._condition = None
        if "where" in settings:
            from cas.curation import sql
            from cas.curation.where import Condition

            self._condition = Condition(store, settings["where"])
            self.engines, self.unsteady = sql.engines(), self._condition.statement.unsteady
        self._picked: dict[str, tuple[Mask, dict[str, int], _Summary | None]] = {}

    def make(self, request: Request) -> tuple[str, dict[str, Any]]:
        store, input = self._store, request.inputs[_SOURCE]
        dataset = load_dataset(store, (target := rows_of(store, input)).id, input.name)
        if dataset.mapping.traces:
            raise UsageError(f"{input.name} is a file of a run", "`cas query` reads runs")
        with store.read() as txn:
            types = column_types(txn, target)
        numbers = load_numbers(store, dataset.contents)
        if (key := str(request.given)) not in self._picked:
            self._picked[key] = self._pick(request, request.gate.dataset(input.name, target.id), numbers, types)
        kept, dropped, summary = self._picked[key]
        if "keep" in request.options["config"]:
            kept, summary = ~kept, None
        return self._stored(request, dataset, numbers[kept], summary, types), {"dropped": list(dropped.items())}

    def _pick(
        self, request: Request, rows: Released, numbers: Numbers, types: str | None
    ) -> tuple[Mask, dict[str, int], _Summary | None]:
        """With the summary of those that stay, if the condition alone has picked them."""
        store, dataset, left, dropped, summary = self._store, rows.dataset, np.arange(len(numbers)), {}, None

        def keep(rule: str, staying: Any) -> None:
            nonlocal left
            dropped[rule], left = len(left) - len(left[staying]), left[staying]

        if self._condition:
            passing, summary = call(store, partial(_passing, self._condition, rows, types))
            keep("where", passing)
        after_where, dedupe, sample = len(left), self._settings.get("dedupe"), self._settings.get("sample")
        if self._tests or dedupe or sample:
            from cas.curation import rules
        if self._tests:
            tests = [load_dataset(store, rows_of(store, request.inputs[role]).id) for role in self._tests]
            found = rules.holding_any(store, dataset, numbers[left], tests)
            for number, name in enumerate(self._tests.values()):
                keep(f"without {name}", is_other := found != number)
                found = found[is_other]
        if dedupe == "near":
            keep(
                "dedupe",
                rules.clusters_of(store, dataset, numbers[left]) == np.arange(len(left)) if len(left) else left,
            )
        if dedupe == "exact" or sample:
            keys = rules.input_keys(store, dataset, numbers[left])
            if dedupe == "exact":
                keep("dedupe", is_first := rules.first_of_equals(keys) if len(left) else left)
                keys = keys[is_first]
            if sample:
                keep("sample", rules.lowest_hashes(keys, sample))
        kept = np.zeros(len(numbers), bool)
        kept[left] = True
        return kept, dropped, summary if len(left) == after_where else None

    def _stored(
        self, request: Request, dataset: Dataset, numbers: Numbers, summary: _Summary | None, types: str | None
    ) -> str:
        store, settings, examples = self._store, request.options["config"], len(numbers)
        if dataset.contents.examples < dataset.rows and ("dedupe" not in settings or "keep" in settings):
            ids = scan_results(store, dataset, numbers, _ids, "counting")
            examples = len(sorting.distinct(np.concatenate([np.empty(0, np.uint64), *ids])))
        digest, size, named = summary or call(store, partial(_summary, store, dataset, numbers))
        with Writer(store) as writer:
            listed = RowListWriter(ChunkWriter(writer).put)
            listed.extend(numbers)
            id = stage_dataset(writer, digest, dataset.mapping, listed.finish(size, examples), named)
            with writer.publish() as txn:
                request.lease.hold(txn, [id])
                if types:
                    events.add_once(txn, id, WasRead(types, Stamp.now()))
        return id
