"""`split`: locks a dataset's examples into a split set, and cuts it into piles."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import compress
from typing import NamedTuple

import numpy as np
from blake3 import blake3

from cas.datasets.ingest.dataset_writer import stage_dataset
from cas.datasets.ingest.named_files import NamedFiles
from cas.datasets.read.dataset import Dataset, load_dataset
from cas.datasets.read.row_changes import compare
from cas.datasets.read.scan import scan
from cas.datasets.read.spellings import Role
from cas.errors import BadInputError, ConflictError, NotFoundError, UsageError, command
from cas.graph import objects, refs
from cas.graph.kinds.dataset import DatasetRecord
from cas.graph.kinds.pile import PileRecord
from cas.graph.kinds.split_set import SplitSetRecord
from cas.graph.origins import Use
from cas.graph.target import Target
from cas.identity.bulk import line_ends
from cas.identity.piles import DEFAULT_BY, DEFAULT_RATIOS, DEFAULT_SALT, PILES, Pile, SplitBy
from cas.splits import assigner, assignments, refusals, sets, unfit
from cas.splits.assign import Assigned, Lookout, assign, marks_for
from cas.splits.assigner import Assigner, AssignmentRefusedError, Bits
from cas.splits.assignments import KEY_BITS, TEST_BIT, StaleAssignmentsError
from cas.splits.carrying import NEW, Carried, NotCarriedError, carry
from cas.splits.inheriting import Traced, inherit
from cas.splits.layers import tidy_layers
from cas.splits.report import Limits, SplitReport, warnings
from cas.splits.sets import Join, Split, SplitSet
from cas.splits.tally import Tally
from cas.store import sorting
from cas.store.catalogue.transaction import Transaction
from cas.store.chunks.chunk_writer import ChunkWriter
from cas.store.rows.lines import Indexes, take_lines
from cas.store.rows.row_reader import Numbers, load_numbers, read_blocks
from cas.store.rows.row_writer import RowListWriter
from cas.store.stamp import stamp
from cas.store.store import Store
from cas.store.writer import Writer
from cas.support.parallel import on_threads


class Request(NamedTuple):
    """What is left out is taken from the set that has the salt, or else from the defaults."""

    salt: str | None = None
    ratios: Sequence[float] | None = None
    by: SplitBy | None = None
    declared: Pile | None = None
    allow_shared_inputs: bool = False
    dry_run: bool = False
    limits: Limits = Limits()
    join: Join | None = None


def split(store: Store, name: str, target: Target, request: Request) -> SplitReport:
    """`name` is what the user called the target."""
    if request.declared not in (None, *PILES):
        raise UsageError(f"there is no pile {request.declared!r}", f"use one of: {', '.join(PILES)}")
    unfit.refuse_bytes(store, name, target)
    dataset = load_dataset(store, target.id, name)
    if dataset.mapping.traces:
        raise UsageError(f"{name} is a run", "split its examples' dataset, and pass --pile to judge and compare")
    with store.read() as txn:
        chosen = _choose_set(txn, name, request)
        request = _as_before(txn, name, target, chosen, request)  # a quick refusal comes first
    # A file may stand in many inputs, as a picture does with several questions. Those rows stay together.
    inputs, files = dataset.mapping.input, dataset.mapping.files
    if files and (inputs[1:] or inputs[0] not in files) and not (request.declared or request.allow_shared_inputs):
        request = request._replace(join=request.join or "copies")
    sets.complete_spellings(store)
    unfit.refuse_whole_rows(store, name, target, dataset)
    traced = inherit(store, name, target, chosen, request.declared is None, request.dry_run)
    carries = True
    while True:
        with store.read() as txn:
            split_set = _choose_set(txn, name, request)
        try:
            with contextlib.nullcontext() if request.dry_run else Writer(store) as writer:
                report = _Splitter(store, writer, dataset, split_set, request).run(target, traced, carries)
            if not request.dry_run:
                tidy_layers(store, split_set.id)
            return report
        except StaleAssignmentsError:
            continue  # what the other process locked may bear on our rows
        except NotCarriedError:
            carries = False
        except AssignmentRefusedError as refusal:
            raise refusals.explain(store, name, dataset, split_set, request.declared, request.join, refusal) from None


def _as_before(txn: Transaction, name: str, target: Target, split_set: SplitSet, request: Request) -> Request:
    """A ref goes on being split as it last was in that set. One that was declared as test is so in every set."""
    earlier = list(sets.lineage_of(txn, target))
    last = next((split for split in earlier if split.split_set == split_set.id), None)
    declared = "test" if any(split.declared == "test" for split in earlier) else last and last.declared
    if declared == "test" and request.declared not in (None, "test"):
        raise ConflictError(f"{name} was declared as test, and stays so", "add the other rows under a ref of their own")
    return request._replace(declared=request.declared or declared, join=request.join or (last and last.joined))


def _record(salt: str, ratios: Sequence[float], by: str) -> SplitSetRecord:
    if isinstance(ratios, str):
        raise UsageError("ratios are three numbers", "ratios=(0.8, 0.1, 0.1)")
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

    def __init__(self, chunks: ChunkWriter | None, has_files: bool) -> None:
        self.digest, self.named = blake3(), NamedFiles(has_files)
        self.listed = None if chunks is None else RowListWriter(chunks.put)
        self.rows = self.size = 0


def _by_pile(lines: bytes, numbers: Numbers, piles: Bits, ends: Indexes | None = None) -> list[tuple[bytes, Numbers]]:
    ends, rows = line_ends(lines) if ends is None else ends, (np.flatnonzero(piles == at) for at in range(len(PILES)))
    return [(take_lines(lines, own, ends), numbers[own]) for own in rows]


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
            self._lookout = Lookout(dataset.mapping, sets.mappings_in(txn, split_set.id))
            others = {salt: other for salt, other in sets.open_sets(store).items() if salt != split_set.salt}
            declared = (any(s.declared == "test" for s in sets.splits_in(txn, of.split_set)) for of in others.values())
            self._tally = Tally(others, list(compress(others, declared)))
        chunks = ChunkWriter(writer) if writer else None
        self._assigner = Assigner(store, self._seen, writer)
        self._joined = 0
        self._piles = {pile: _PileRows(chunks, bool(writer and dataset.mapping.files)) for pile in PILES}
        self._tags: dict[str, Numbers] = defaultdict(lambda: np.zeros(len(PILES), np.int64))

    def run(self, target: Target, traced: Traced | None, carries: bool) -> SplitReport:
        numbers, joined = load_numbers(self._store, self._dataset.contents), self._join(traced)
        if carries and joined is None and (carried := self._carried(target, numbers)):
            self._take_changes(numbers, carried)
        else:
            for lines, rows, assigned in self._assigned(numbers):
                piles = self._lock(assigned, None if joined is None else joined[rows])
                self._gather(_by_pile(lines, numbers[rows], piles))
        del numbers
        self._assigner.finish(self._request.allow_shared_inputs, self._tally.observe)
        records = {pile: self._pile_record(pile) for pile in PILES}
        report = self._report({pile: record.id for pile, record in records.items()}, target)
        report.bodies = {pile: record.dataset for pile, record in records.items()}
        if self._writer is not None:
            with self._writer.publish() as txn:
                self._publish(txn, records, report, sets.first_set(list(sets.lineage_of(txn, target))))
        return report

    def _join(self, traced: Traced | None) -> Bits | None:
        """No row of a test set follows its copy into another pile."""
        if self._request.join is None or self._request.declared == "test":
            return None
        from cas.splits.joining import joined_piles

        given = self._set, self._seen, self._lookout, self._request.join, self._request.declared
        piles, self._joined = joined_piles(self._store, self._dataset, *given, traced)
        return piles

    def _carried(self, target: Target, numbers: Numbers) -> Carried | None:
        """None, too, if the report needs something of each row that the set does not keep."""
        mapping = self._dataset.mapping
        if mapping.tags or not self._tally.can_do_with_keys(mapping.group is None and self._set.by == "input"):
            return None
        return carry(self._store, target, self._dataset, numbers, self._set.id, self._request.declared)

    def _assigned(self, numbers: Numbers) -> Iterator[tuple[bytes, slice, Assigned]]:
        work, start = partial(assign, self._set, self._lookout), 0
        with contextlib.closing(scan(self._store, self._dataset, numbers, work, "splitting")) as blocks:
            for lines, assigned in blocks:
                yield lines, slice(start, start := start + len(assigned.proposals)), assigned

    def _take_changes(self, numbers: Numbers, carried: Carried) -> None:
        new, ids = np.flatnonzero(carried.piles == NEW), [np.empty(0, np.uint64)]
        for _, rows, assigned in self._assigned(numbers[new]) if len(new) else ():
            carried.piles[new[rows]] = self._lock(assigned, None)
            ids.append(sorting.heads(assigned.proposals))
        for proposals in carried.proposals(self._seen, np.concatenate(ids)):
            self._tally.observe(proposals)

        def blocks() -> Iterator[tuple[bytes, Numbers, Bits, Indexes]]:
            start = 0
            for lines, ends in on_threads(lambda lines: (lines, line_ends(lines)), read_blocks(self._store, numbers)):
                rows = slice(start, start := start + len(ends))
                self._store.reporter.progress("splitting", start, len(numbers))
                yield lines, numbers[rows], carried.piles[rows], ends

        for parts in on_threads(lambda block: _by_pile(*block), blocks()):
            self._gather(parts)

    def _lock(self, assigned: Assigned, joined: Bits | None) -> Bits:
        """Gives each row's pile."""
        proposals, others = assigned.proposals.copy(), assigned.others
        piles, locked = assigner.piles_of(proposals), assigner.marks_of(self._seen.marks, assigner.keys_of(proposals))
        locked &= KEY_BITS
        if joined is not None:
            piles[:] = joined
        elif self._request.declared:
            piles[:] = PILES.index(self._request.declared)
        else:
            piles[locked != 0] = locked[locked != 0] >> 1  # the bits 1, 2 and 4 stand for piles 0, 1 and 2
        self._assigner.propose(proposals)
        self._assigner.mark_spellings(marks_for(assigned.spellings, others, bits := np.uint8(1) << piles))
        if (remapped := others.roles == Role.UNDER_MAPPING).any():
            rows, keys = others.rows[remapped], others.keys[remapped]
            elsewhere = assigner.input_piles(assigner.marks_of(self._seen.marks, keys))
            self._assigner.object_to(keys[(elsewhere != 0) & (elsewhere & bits[rows] == 0) & (locked[rows] == 0)])
        self._tally.observe_spellings(assigned.spellings[bits != TEST_BIT])
        for tag, rows in assigned.tags.items():
            self._tags[tag] += np.bincount(piles[rows], minlength=len(PILES))
        return piles

    def _gather(self, parts: list[tuple[bytes, Numbers]]) -> None:
        for pile, (text, numbers) in zip(self._piles.values(), parts, strict=True):
            pile.digest.update(text)
            pile.named.add(text)
            pile.rows += len(numbers)
            pile.size += len(text)
            if pile.listed is not None:
                pile.listed.extend(numbers)

    def _pile_record(self, pile: Pile) -> PileRecord:
        rows, mapping = self._piles[pile], self._dataset.mapping
        digest = rows.digest.hexdigest()
        if self._writer is not None and rows.listed is not None:
            examples = int(self._tally.examples[PILES.index(pile)])
            stage_dataset(
                self._writer, digest, mapping, rows.listed.finish(size=rows.size, examples=examples), rows.named
            )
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
            declared=self._request.declared,
            test_elsewhere=self._tally.test_elsewhere,
            joined=self._joined,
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

    def _publish(
        self, txn: Transaction, records: dict[Pile, PileRecord], report: SplitReport, first_set: str | None
    ) -> None:
        if sets.set_named(txn, self._set.salt) not in (None, self._set):
            raise StaleAssignmentsError("another process has just taken the salt")
        for record in (_record(*self._set[1:]), *records.values()):
            objects.put(txn, record)
        refs.advance(txn, refs.SPLITS + self._set.salt, Use(self._set.id))
        old = sets.find_split(txn, self._dataset.id, self._set.id)
        number, declared = txn.next_number(b"splits"), self._request.declared
        new = Split(self._dataset.id, self._set.id, number, report.piles, report.counts, declared, stamp())
        split = old or new._replace(first_set=None if first_set == self._set.id else first_set)
        sets.save_split(txn, split._replace(declared=declared, joined=self._request.join, is_spelled=True))
