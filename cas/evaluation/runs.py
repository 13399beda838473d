"""Reading a run's traces. They, and all that was said of them, leave through the gate."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import Any

from cas.access.resolving import resolve
from cas.access.writing import readable_files
from cas.datasets.mapping.fields import Mapping
from cas.datasets.read.dataset import load_dataset
from cas.datasets.read.lookup import ExampleFinder
from cas.errors import AmbiguousNameError, DamagedError, NotFoundError, UsageError
from cas.graph import links
from cas.graph.kinds.run import RunRecord
from cas.graph.kinds.trace import TraceRecord
from cas.graph.links import Link, Relation
from cas.graph.origins import wholes_of
from cas.graph.target import Target
from cas.graph.trace_table import TraceEntry, distinct_traces
from cas.identity.piles import PILES, Pile
from cas.identity.text import normalize_text, normalize_value
from cas.splits import sets
from cas.splits.gate import Gate, Released
from cas.store.catalogue.tables import Table
from cas.store.catalogue.transaction import Transaction
from cas.store.locks import journal
from cas.store.store import Store
from cas.support.batching import batched

Trace = dict[str, Any]
"""Has `id`, `example_id`, `run_id`, `repeat_index`, `input`, `reference`, `output`, `contexts` and `metadata`."""

_TRACES_PER_READ = 500


def trace_record(trace: Trace) -> TraceRecord:
    return TraceRecord(trace["example_id"], trace["run_id"], trace["repeat_index"], trace["output"], trace["contexts"])


def keep_for_ever(txn: Transaction, run: str, relation: Relation, *ids: str) -> None:
    """A run that was labelled or judged is a root, and holds the records of that."""
    txn.put(Table.EVALUATED, bytes.fromhex(run))
    journal.touch(txn, [run])
    links.add(txn, run, [Link(relation, "", id) for id in ids])


class Run:
    """`entries` are its distinct traces, in the order of its files; all of them, or those of one pile."""

    def __init__(
        self, store: Store, name: str, pile: Pile | None = None, salt: str | None = None, target: Target | None = None
    ) -> None:
        target = target or resolve(store, name)
        if target.kind != RunRecord.object_kind:
            raise UsageError(f"{name} is a {target.kind}, not a run", "cas add FILE --run NAME --output FIELD")
        self.store, self.name, self.id, self.pile = store, name, target.id, pile
        with store.read() as txn:
            files = wholes_of(target.use(txn).origins)
        self.datasets = {id: load_dataset(store, id) for id in readable_files(store, name, files)}
        self.entries = distinct_traces(store, self.datasets)
        if pile is not None:
            self.entries = self._in_pile(pile, salt)

    def _in_pile(self, pile: Pile, salt: str | None) -> list[TraceEntry]:
        if pile not in PILES:
            raise UsageError(f"there is no pile {pile!r}", f"use one of: {', '.join(PILES)}")
        examples = {entry.example for entry in self.entries}
        piles = {
            name: {example: found[0] for example in examples if (found := locked.of_example(example))}
            for name, locked in sets.open_sets(self.store).items()
            if salt is None or name == normalize_text(salt)
        }
        salts = sorted(name for name, found in piles.items() if found)
        if not salts:
            raise NotFoundError(
                f"no example of {self.name} has been split", "split their dataset, and import --against it"
            )
        if len(salts) > 1:
            raise AmbiguousNameError(f"its examples were split under several salts: {', '.join(salts)}", "pass --salt")
        if unsplit := len(examples) - len(piles[salts[0]]):
            self.store.reporter.notice(f"warning: {unsplit:,} examples of {self.name} are in no pile, and are left out")
        return [entry for entry in self.entries if piles[salts[0]].get(entry.example) == PILES.index(pile)]

    def release(self, gate: Gate) -> "Traces":
        if self.pile == "test":
            gate.insist_on_purpose("reading the test pile")
        return Traces(self.store, gate, self.name, self.entries)

    def as_records(self, gate: Gate) -> Callable[[], Iterator[bytes]]:
        """Gives its traces as JSON Lines."""
        from cas.formats.values import encode_rows

        traces = self.release(gate)
        return lambda: (encode_rows(batch)[0] for batch in batched(traces.read(self.entries), 1000))


class Traces:
    """Traces whose reading has been logged."""

    def __init__(self, store: Store, gate: Gate, name: str, entries: Sequence[TraceEntry]) -> None:
        import numpy as np

        positions: dict[str, dict[int, int]] = defaultdict(dict)
        for entry in entries:
            positions[entry.dataset].setdefault(entry.position, len(positions[entry.dataset]))
        wanted = [(dataset, np.fromiter(rows, np.intp)) for dataset, rows in positions.items()]
        self._store, self._positions = store, positions
        self._released: dict[str, Released] = dict(
            zip(positions, gate.parts(name, wanted) if wanted else (), strict=True)
        )

    def read(self, entries: Sequence[TraceEntry]) -> Iterator[Trace]:
        return (trace for batch in self._batches(entries) for trace in assemble(self._store, *batch))

    def rows(self, entries: Sequence[TraceEntry]) -> Iterator[dict[str, Any]]:
        """Each one's row, as it was added."""
        return (row for _, _, rows in self._batches(entries) for row in rows)

    def _batches(
        self, entries: Sequence[TraceEntry]
    ) -> Iterator[tuple[Mapping, list[TraceEntry], list[dict[str, Any]]]]:
        from cas.datasets.read.normalised import parse_lines

        for dataset, stretch in groupby(entries, lambda entry: entry.dataset):
            released = self._released[dataset]
            for batch in batched(stretch, _TRACES_PER_READ):
                lines = released.lines_at([self._positions[dataset][entry.position] for entry in batch])
                yield released.dataset.mapping, batch, parse_lines(lines)


def assemble(
    store: Store, mapping: Mapping, entries: Sequence[TraceEntry], rows: list[dict[str, Any]]
) -> Iterator[Trace]:
    assert mapping.traces is not None
    joined = ExampleFinder(store).find_all([entry.example for entry in entries]) if mapping.traces["against"] else None
    metadata_of = mapping.metadata_reader()
    for index, (entry, row) in enumerate(zip(entries, rows, strict=True)):
        example = found.example if joined and (found := joined[index]) else mapping.example(row)
        output, contexts, first = mapping.trace_fields(row)
        output = output[entry.repeat - first] if isinstance(output, list) else output
        output, contexts = (output, contexts) if mapping.raw else normalize_value([output, contexts])
        trace = {
            "id": entry.id,
            "example_id": example.id,
            "run_id": mapping.traces["run"],
            "repeat_index": entry.repeat,
            "input": example.input,
            "reference": example.reference,
            "output": output,
            "contexts": contexts,
            "metadata": metadata_of(row),
        }
        if trace_record(trace).id != entry.id:
            raise DamagedError(f"the trace {entry.id[:12]} does not hash to its id")
        yield trace
