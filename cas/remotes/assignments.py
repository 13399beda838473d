"""Split assignments between stores. Only those of the examples that are sent go along.

A file of them holds the proposals of `cas.store.locking`, each followed by a bit for every pile that its input
lies in at the sender: several, where a user allowed that.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from cas.datasets.dataset import load_dataset
from cas.datasets.scan import scan
from cas.errors import ConflictError, DamagedError
from cas.remotes import files
from cas.remotes.files import File
from cas.remotes.mirror import Mirror
from cas.splits import sets
from cas.splits.assign import assign
from cas.splits.sets import SplitSet
from cas.store import assignments, locking, objects, sorting
from cas.store.assignments import EXAMPLE_BYTES, INPUT_SHIFT, Assignments
from cas.store.compression import compress, decompress
from cas.store.locking import PROPOSAL_BYTES, Locker, LockRefusedError
from cas.store.row_reader import Numbers, load_numbers
from cas.store.row_sets import RowSet
from cas.store.segments import segment_path
from cas.store.sorting import Sorted, Sorter
from cas.store.store import Store
from cas.store.tables import Table, key_number
from cas.store.transaction import Transaction
from cas.store.writer import Writer

_WIDTH = PROPOSAL_BYTES + 1
_WAY_OUT = "clone the remote to a new folder, and add and split your files there, under a new salt if need be"
_NOUNS = {
    "example": "example(s) in another group",
    "key": "key(s) in another pile",
    "input": "input(s) in another pile",
}


def refuse_other_salt(txn: Transaction, offered: SplitSet, sides: tuple[str, str]) -> None:
    """`sides` name the sender and the receiver."""
    if (held := sets.set_named(txn, offered.salt)) not in (None, offered):
        assert held is not None
        meanings = (f"{' '.join(each.flags()[2:])} {side}" for each, side in zip((offered, held), sides, strict=True))
        raise ConflictError(f"the salt {offered.salt} means {', but '.join(meanings)}; nothing was changed", _WAY_OUT)


def files_of(mirror: Mirror, split_set: str) -> list[File]:
    with mirror.read() as txn:
        return [
            mirror.files[key_number(key[32:])] for key in txn.keys(Table.ASSIGNMENT_FILES, bytes.fromhex(split_set))
        ]


def mark_absorbed(txn: Transaction, absorbed: list[File]) -> None:
    for file in absorbed:
        txn.put(Table.ABSORBED, bytes.fromhex(file.digest))


def absorb(store: Store, mirror: Mirror, split_set: SplitSet, offered: list[File], writer: Writer | None) -> None:
    """Check a remote's assignments against ours. Given a writer, have it lock them here too."""
    with store.read() as txn:
        seen = assignments.open_assignments(store, txn, split_set.id)
        unknown = [file for file in offered if not txn.has(Table.ABSORBED, bytes.fromhex(file.digest))]
    if not unknown:
        return
    mirror.bring_all(file.segment for file in unknown)
    locker = Locker(store, seen, writer)
    for file in unknown:
        with open(segment_path(mirror, file.segment), "rb") as stream:
            data = decompress(stream.read())
        if len(data) % _WIDTH or locking.piles_of(entries := np.frombuffer(data, f"S{_WIDTH}")).max(initial=0) > 2:
            raise DamagedError(f"{mirror.remote.url}/data/{file.name} holds no assignments", None)
        locker.propose(sorting.prefixes(entries, PROPOSAL_BYTES))
        locker.tolerate(locking.inputs_of(entries)[locking.several(sorting.field(entries, PROPOSAL_BYTES, "u1"))])
    try:
        locker.finish(False, lambda _: None)
    except LockRefusedError as refusal:
        raise ConflictError(
            f"under the salt {split_set.salt}, {mirror.remote.name} has locked {refusal.count:,} "
            f"{_NOUNS[refusal.what]} than this store has; nothing was changed",
            _WAY_OUT,
        ) from None
    if writer is not None:
        writer.on_publish(lambda txn: mark_absorbed(txn, unknown))


class Gatherer:
    """Collects one set's assignments for some datasets. `covered` are those whose assignments the remote has."""

    def __init__(self, store: Store, split_set: SplitSet, locked: Assignments, covered: list[str]) -> None:
        self._store, self._set, self._locked, self._covered = store, split_set, locked, covered
        self._examples = [Sorted.of_run(run) for run in locked.examples]
        self._rows, self._found = RowSet(), Sorter(store)
        self._looked_at = RowSet()

    def take(self, id: str) -> bool:
        """Whether any row of the dataset is locked."""
        dataset = load_dataset(self._store, id)
        numbers = load_numbers(self._store, dataset.contents)
        self._cover(numbers, set(dataset.contents["batches"]))
        rest, start, proposed = sorting.distinct(numbers[~self._looked_at.get(numbers)]), 0, Sorter(self._store)
        blocks = (
            scan(self._store, dataset, rest, partial(assign, self._set), "finding assignments") if len(rest) else ()
        )
        for _, (proposals, _) in blocks:
            proposed.add(sorting.sort_distinct(sorting.join_fields(proposals, rest[start : start + len(proposals)])))
            start += len(proposals)
        for numbered in sorting.merge(proposed.parts):  # in order, they are found several times faster
            known, entries = sorting.find_last(self._examples, locking.example_ids(numbered), EXAMPLE_BYTES)
            inputs = locking.inputs_of(numbered)[known]
            piles = locking.marks_of(self._locked.marks, inputs) >> INPUT_SHIFT
            self._found.add(sorting.sort_distinct(sorting.join_fields(entries[known], inputs, piles)))
            self._rows.add(sorting.field(numbered, PROPOSAL_BYTES, "i8")[known])
        self._looked_at.add(rest)
        return bool(self._rows.get(numbers).any())

    def encoded(self) -> Iterator[bytes]:
        waiting = bytearray()
        for entries in sorting.merge(self._found.parts):
            waiting += entries.data
            if len(waiting) >= files.FILE_BYTES:
                yield compress(bytes(waiting))
                waiting.clear()
        if waiting:
            yield compress(bytes(waiting))

    def _cover(self, numbers: Numbers, batches: set[int]) -> None:
        for id in list(self._covered):
            with self._store.read() as txn:
                contents = objects.find_contents(txn, id)
            if contents and not batches.isdisjoint(contents["batches"]) and not self._looked_at.get(numbers).all():
                self._covered.remove(id)
                self._rows.add(rows := load_numbers(self._store, contents))
                self._looked_at.add(rows)
