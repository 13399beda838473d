"""Reading a run's traces. They, and all that was said of them, leave through the gate."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from cas.access.resolving import resolve
from cas.access.writing import readable_files
from cas.datasets.read.dataset import load_dataset
from cas.datasets.read.normalised import parse_lines
from cas.errors import AmbiguousNameError, NotFoundError, UsageError
from cas.evaluation.columns import first_of_each, load_columns, whole_entries
from cas.evaluation.lookup import Trace, assemble
from cas.formats.values import encode_rows
from cas.graph import links
from cas.graph.kinds.run import RunRecord
from cas.graph.links import Link, Relation
from cas.graph.origins import wholes_of
from cas.graph.target import Target
from cas.graph.trace_table import TraceEntry
from cas.identity.piles import PILES, Pile
from cas.identity.text import normalize_text
from cas.splits import sets
from cas.splits.exposure import NO_PILE, piles_of
from cas.splits.gate import Gate, Released
from cas.store.catalogue.tables import Table
from cas.store.catalogue.transaction import Transaction
from cas.store.locks import journal
from cas.store.rows.lines import Indexes
from cas.store.sorting import Mask, distinct, firsts, heads
from cas.store.store import Store
from cas.support.batching import batched

_TRACES_PER_READ = 500


def keep_for_ever(txn: Transaction, run: str, relation: Relation, *ids: str) -> None:
    """A run that was labelled or judged is a root, and holds the records of that."""
    txn.put(Table.EVALUATED, bytes.fromhex(run))
    journal.touch(txn, [run])
    links.add(txn, run, [Link(relation, "", id) for id in ids])


class Run:
    """A trace is named by its index in `columns`. `chosen` marks all of them, or those of one pile."""

    def __init__(
        self, store: Store, name: str, pile: Pile | None = None, salt: str | None = None, target: Target | None = None
    ) -> None:
        target = target or resolve(store, name)
        if target.kind != RunRecord.object_kind:
            raise UsageError(f"{name} is a {target.kind}, not a run", "cas add FILE --run NAME --output FIELD")
        self.store, self.name, self.id, self.pile = store, name, target.id, pile
        self.salt: str | None = None
        with store.read() as txn:
            files = wholes_of(target.use(txn).origins)
        self.datasets = [load_dataset(store, id) for id in readable_files(store, name, files)]
        self.columns = load_columns(store, self.datasets)
        self.chosen: Mask = np.ones(len(self.columns.id), bool) if pile is None else self._in_pile(pile, salt)

    def piles(self) -> dict[str, Any]:
        """By each salt that has split some of its examples: the index of each trace's pile, or `NO_PILE`."""
        found = {salt: piles_of(locked, self.columns.example) for salt, locked in sets.open_sets(self.store).items()}
        return {salt: piles for salt, piles in found.items() if (piles != NO_PILE).any()}

    def _in_pile(self, pile: Pile, salt: str | None) -> Any:
        if pile not in PILES:
            raise UsageError(f"there is no pile {pile!r}", f"use one of: {', '.join(PILES)}")
        found = {name: piles for name, piles in self.piles().items() if salt is None or name == normalize_text(salt)}
        if not found:
            raise NotFoundError(
                f"no example of {self.name} has been split", "split their dataset, and import --against it"
            )
        if len(found) > 1:
            salts = ", ".join(sorted(found))
            raise AmbiguousNameError(f"its examples were split under several salts: {salts}", "pass --salt")
        [(self.salt, piles)] = found.items()
        if unsplit := len(distinct(heads(self.columns.example[piles == NO_PILE]))):
            self.store.reporter.notice(f"warning: {unsplit:,} examples of {self.name} are in no pile, and are left out")
        return piles == PILES.index(pile)

    def distinct(self) -> Indexes:
        """Each chosen trace once, by its first row."""
        chosen = np.flatnonzero(self.chosen)
        return chosen[first_of_each(self.columns.id[chosen])]

    def entries(self, traces: Indexes) -> list[TraceEntry]:
        return whole_entries(self.store, self.datasets, self.columns, traces)

    def release(self, gate: Gate) -> "Traces":
        """The chosen ones."""
        if self.pile == "test":
            gate.insist_on_purpose("reading the test pile")
        positions, examples = {}, []
        for file, dataset in enumerate(self.datasets):
            ours = np.flatnonzero(self.chosen[part := self.columns.of_file(file)]) + part.start
            if len(ours := ours[firsts(self.columns.position[ours])]):
                positions[dataset.id] = self.columns.position[ours]
                examples.append(self.columns.example[ours])
        released = gate.parts(self.name, list(positions.items()), examples) if positions else []
        return Traces(self.store, positions, dict(zip(positions, released, strict=True)))

    def as_records(self, gate: Gate) -> Callable[[], Iterator[bytes]]:
        """Gives its traces as JSON Lines."""
        traces, entries = self.release(gate), self.entries(self.distinct())
        return lambda: (encode_rows(batch)[0] for batch in batched(traces.read(entries), 1000))


class Traces:
    """Traces whose reading has been logged."""

    def __init__(self, store: Store, positions: dict[str, Indexes], released: dict[str, Released]) -> None:
        self._store, self._positions, self._released = store, positions, released

    def read(self, entries: Sequence[TraceEntry]) -> Iterator[Trace]:
        for dataset, stretch in groupby(entries, lambda entry: entry.dataset):
            released = self._released[dataset]
            for batch in batched(stretch, _TRACES_PER_READ):
                places = np.searchsorted(self._positions[dataset], [entry.position for entry in batch])
                yield from assemble(
                    self._store, released.dataset.mapping, batch, parse_lines(released.lines_at(places))
                )
