"""`split`: locks a dataset's examples into a split set, and cuts it into piles."""

import contextlib
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from blake3 import blake3

from cas.datasets.ingest.dataset_writer import stage_dataset
from cas.datasets.read.dataset import Dataset, load_dataset
from cas.datasets.read.row_changes import compare
from cas.datasets.read.scan import scan
from cas.errors import BadInputError, ConflictError, NotFoundError, UsageError, command
from cas.graph import objects, refs
from cas.graph.kinds.dataset import DatasetRecord
from cas.graph.kinds.pile import PileRecord
from cas.graph.kinds.split_set import SplitSetRecord
from cas.graph.origins import Use
from cas.graph.target import Target
from cas.identity.bulk import line_ends
from cas.identity.piles import DEFAULT_BY, DEFAULT_RATIOS, DEFAULT_SALT, PILES, Pile, SplitBy
from cas.splits import assigner, assignments, refusals, sets
from cas.splits.assign import Assigned, assign
from cas.splits.assigner import Assigner, AssignmentRefusedError
from cas.splits.assignments import KEY_BITS, StaleAssignmentsError
from cas.splits.layers import tidy_layers
from cas.splits.report import Limits, SplitReport, warnings
from cas.splits.sets import Split, SplitSet
from cas.splits.tally import Tally
from cas.store.catalogue.transaction import Transaction
from cas.store.chunks.chunk_writer import ChunkWriter
from cas.store.rows.lines import take_lines
from cas.store.rows.row_reader import Numbers, load_numbers
from cas.store.rows.row_writer import RowListWriter
from cas.store.stamp import stamp
from cas.store.store import Store
from cas.store.writer import Writer


class Request(NamedTuple):
    """What is left out is taken from the set that has the salt, or else from the defaults."""

    salt: str | None = None
    ratios: Sequence[float] | None = None
    by: SplitBy | None = None
    declared: Pile | None = None
    allow_shared_inputs: bool = False
    dry_run: bool = False
    limits: Limits = Limits()


def split(store: Store, name: str, target: Target, request: Request) -> SplitReport:
    """`name` is what the user called the target."""
    if request.declared not in (None, *PILES):
        raise UsageError(f"there is no pile {request.declared!r}", f"use one of: {', '.join(PILES)}")
    dataset = load_dataset(store, target.id)
    if dataset.mapping.traces:
        raise UsageError(f"{name} is a run", "split its examples' dataset, and pass --pile to judge and compare")
    with store.read() as txn:
        _choose_set(txn, name, request)  # a quick refusal comes first
    refusals.refuse_whole_rows(store, name, None if target.build else target.version, dataset)
    while True:
        with store.read() as txn:
            split_set = _choose_set(txn, name, request)
        try:
            with contextlib.nullcontext() if request.dry_run else Writer(store) as writer:
                report = _Splitter(store, writer, dataset, split_set, request).run(target)
            if not request.dry_run:
                tidy_layers(store, split_set.id)
            return report
        except StaleAssignmentsError:
            continue  # what the other process locked may bear on our rows
        except AssignmentRefusedError as refusal:
            raise refusals.explain(store, name, dataset, split_set, request.declared, refusal) from None


def _record(salt: str, ratios: Sequence[float], by: str) -> SplitSetRecord:
    try:
        return SplitSetRecord.of(salt=salt, ratios=tuple(ratios), by=by)
    except BadInputError as error:
        hint = "the defaults are --salt v1 --ratios 0.2,0.4,0.4 --by input"
        if "sum to 1" in error.message and sum(ratios) == 100:
            hint = f"--ratios {','.join(f'{ratio / 100:g}' for ratio in ratios)}"
        raise UsageError(error.message, hint) from None


def _choose_set(txn: Transaction, name: str, request: Request) -> SplitSet:
    salt = _record(DEFAULT_SALT if request.salt is None else request.salt, DEFAULT_RATIOS, DEFAULT_BY).salt
    if len(salt.encode()) > refs.MAX_NAME_BYTES:
        raise UsageError(f"a salt must be at most {refs.MAX_NAME_BYTES} bytes long")
    old = sets.set_named(txn, salt)
    ratios = request.ratios if request.ratios is not None else old.ratios if old else DEFAULT_RATIOS
    record = _record(salt, ratios, request.by or (old.by if old else DEFAULT_BY))
    wanted = SplitSet(record.id, salt, record.ratios, record.by)
    if old is not None and old != wanted:
        declare = ["--as", request.declared] if request.declared else []
        raise ConflictError(
            f"the salt {salt} already means {' '.join(old.flags()[2:])}, and can never mean anything else",
            command("split", name, *wanted._replace(salt=sets.fresh_salt(txn)).flags(), *declare),
        )
    return wanted


class _PileRows:
    """The rows of one pile, gathered in the dataset's order."""

    def __init__(self, chunks: ChunkWriter | None) -> None:
        self.digest = blake3()
        self.listed = None if chunks is None else RowListWriter(chunks.put)
        self.rows = self.size = 0


class _Splitter:
    """One attempt. With no writer it is a dry run."""

    def __init__(
        self, store: Store, writer: Writer | None, dataset: Dataset, split_set: SplitSet, request: Request
    ) -> None:
        self._store, self._writer, self._dataset, self._set, self._request = (
            store,
            writer,
            dataset,
            split_set,
            request,
        )
        with store.read() if writer is None else store.write() as txn:
            if writer is not None:
                writer.lease.hold(txn, [dataset.id])
            self._seen = assignments.open_assignments(store, txn, split_set.id)
            self._tally = Tally(
                {salt: other for salt, other in sets.open_sets(store).items() if salt != split_set.salt}
            )
        chunks = ChunkWriter(writer) if writer else None
        self._assigner = Assigner(store, self._seen, writer)
        self._piles = {pile: _PileRows(chunks) for pile in PILES}
        self._tags: dict[str, Numbers] = defaultdict(lambda: np.zeros(len(PILES), np.int64))

    def run(self, target: Target) -> SplitReport:
        numbers, start = load_numbers(self._store, self._dataset.contents), 0
        with contextlib.closing(
            scan(self._store, self._dataset, numbers, partial(assign, self._set), "splitting")
        ) as blocks:
            for lines, assigned in blocks:
                self._take(lines, numbers[start : start + len(assigned.proposals)], assigned)
                start += len(assigned.proposals)
        del numbers
        self._assigner.finish(self._request.allow_shared_inputs, self._tally.observe)
        records = {pile: self._pile_record(pile) for pile in PILES}
        report = self._report({pile: record.id for pile, record in records.items()}, target)
        report.bodies = {pile: record.dataset for pile, record in records.items()}
        if self._writer is not None:
            with self._writer.publish() as txn:
                self._publish(txn, records, report)
        return report

    def _take(self, lines: bytes, numbers: Numbers, assigned: Assigned) -> None:
        proposals = assigned.proposals.copy()
        piles = assigner.piles_of(proposals)
        if self._request.declared:
            piles[:] = PILES.index(self._request.declared)
        elif self._seen.marks:
            locked = assigner.marks_of(self._seen.marks, assigner.keys_of(proposals)) & KEY_BITS
            piles[locked != 0] = locked[locked != 0] >> 1  # the bits 1, 2 and 4 stand for piles 0, 1 and 2
        self._assigner.propose(proposals)
        ends = line_ends(lines)
        for index, pile in enumerate(self._piles.values()):
            rows = np.flatnonzero(piles == index)
            text = take_lines(lines, rows, ends)
            pile.digest.update(text)
            pile.rows += len(rows)
            pile.size += len(text)
            if pile.listed is not None:
                pile.listed.extend(numbers[rows])
        for tag, rows in assigned.tags.items():
            self._tags[tag] += np.bincount(piles[rows], minlength=len(PILES))

    def _pile_record(self, pile: Pile) -> PileRecord:
        rows, mapping = self._piles[pile], self._dataset.mapping
        digest = rows.digest.hexdigest()
        if self._writer is not None and rows.listed is not None:
            examples = int(self._tally.examples[PILES.index(pile)])
            stage_dataset(self._writer, digest, mapping, rows.listed.finish(size=rows.size, examples=examples))
        own = DatasetRecord.of(rows_digest=digest, mapping=mapping.to_json())
        return PileRecord(dataset=own.id, split_set=self._set.id, pile=pile)

    def _report(self, piles: dict[Pile, str], target: Target) -> SplitReport:
        keys, largest_key = self._tally.keys()
        report = SplitReport(
            *self._set,
            dataset=self._dataset.id,
            piles=piles,
            counts={pile: rows.rows for pile, rows in self._piles.items()},
            examples=dict(zip(PILES, self._tally.examples.tolist(), strict=True)),
            tags={tag: dict(zip(PILES, counts.tolist(), strict=True)) for tag, counts in sorted(self._tags.items())},
            keys=keys,
            new=self._assigner.new_examples,
            exposed=self._tally.exposed,
            shared_inputs=self._assigner.shared_inputs,
            edited_inputs=self._edited_inputs(target),
            dry_run=self._writer is None,
        )
        report.warnings = warnings(report, self._request.limits, largest_key, self._request.declared)
        return report

    def _edited_inputs(self, target: Target) -> int:
        """An edit looks just like one input going and another coming, so this is an upper bound."""
        if target.version is None or not self._assigner.new_inputs:
            return 0
        with self._store.read() as txn:
            splits = sets.splits_of_ref(txn, target.version.ref, target.output)
            last = next((split for split in splits if split.split_set == self._set.id), None)
        if last is None:
            return 0
        try:
            old = load_dataset(self._store, last.dataset)
        except NotFoundError:
            return 0
        return min(self._assigner.new_inputs, compare(self._store, old, self._dataset).inputs_gone)

    def _publish(self, txn: Transaction, records: dict[Pile, PileRecord], report: SplitReport) -> None:
        if sets.set_named(txn, self._set.salt) not in (None, self._set):
            raise StaleAssignmentsError("another process has just taken the salt")
        for record in (_record(*self._set[1:]), *records.values()):
            objects.put(txn, record)
        refs.advance(txn, refs.SPLITS + self._set.salt, Use(self._set.id))
        old = sets.find_split(txn, self._dataset.id, self._set.id)
        number, declared = txn.next_number(b"splits"), self._request.declared
        new = Split(self._dataset.id, self._set.id, number, report.piles, report.counts, declared, stamp())
        sets.save_split(txn, new if old is None else old._replace(declared=declared or old.declared))
