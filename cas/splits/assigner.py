"""The only writer of assignments. Whatever it is handed, it never lets an example or a key change its pile."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cas.errors import ConflictError
from cas.splits import assignments
from cas.splits.assignments import (
    DIGEST_BYTES,
    EXAMPLE_BYTES,
    GROUP_AT,
    INPUT_SHIFT,
    KEY_BITS,
    PILE_AT,
    SPELLING_BIT,
    TEST_BIT,
    Assignments,
)
from cas.store import sorting
from cas.store.catalogue.tables import Table
from cas.store.sorted_files import SortedFile
from cas.store.sorting import Entries, Sorted, Sorter, field, firsts, prefixes
from cas.store.store import Store
from cas.store.writer import Writer

Bits = NDArray[np.uint8]

# A proposal is an entry of the examples file, followed by the digest of the example's input.
PROPOSAL_BYTES = EXAMPLE_BYTES + DIGEST_BYTES
_DIGEST = f"S{DIGEST_BYTES}"
_MOST_NAMED = 1000


class AssignmentRefusedError(ConflictError):
    """`what` is "example", "key", "input" or "spelling"; `digests` are the first of the `count` at fault."""

    def __init__(self, what: str, digests: Entries, count: int) -> None:
        super().__init__(f"the pile or group of {count:,} {what}s would change")
        self.what, self.digests, self.count = what, digests, count


def proposals(examples: Entries, keys: Entries, groups: Entries, piles: Bits, inputs: Entries) -> Entries:
    digests = [prefixes(column, DIGEST_BYTES) for column in (examples, keys, inputs)]
    return sorting.join_fields(*digests[:2], prefixes(groups, PILE_AT - GROUP_AT), piles, digests[2])


def example_ids(entries: Entries) -> Entries:
    return prefixes(entries, DIGEST_BYTES)


def keys_of(entries: Entries) -> Entries:
    return field(entries, DIGEST_BYTES, _DIGEST)


def piles_of(entries: Entries) -> Bits:
    return field(entries, PILE_AT, "u1")


def inputs_of(entries: Entries) -> Entries:
    return field(entries, EXAMPLE_BYTES, _DIGEST)


def searchable(files: list[SortedFile]) -> list[Sorted]:
    for file in files:
        file.unmap_on_network()
    return list(map(Sorted.of_file, files))


def marks_of(files: list[SortedFile], digests: Entries) -> Bits:
    """All that the sorted files say of some keys or inputs."""
    marks = np.zeros(len(digests), np.uint8)
    order = np.argsort(sorting.heads(digests)) if files else marks  # in order, they are found much faster
    for part in searchable(files):
        hit, entries = part.find_last(digests[order])
        marks[order] |= field(entries, DIGEST_BYTES, "u1") * hit
    return marks


def input_piles(marks: Bits) -> Bits:
    """A bit for each pile."""
    return np.asarray(marks >> INPUT_SHIFT & KEY_BITS, np.uint8)


def spelling_marks(keys: Entries, piles: Bits, is_part: "sorting.Mask | bool" = False) -> Entries:
    """`piles` are bits."""
    return sorting.join_fields(keys, (np.where(is_part, piles, piles << INPUT_SHIFT) | SPELLING_BIT).astype(np.uint8))


def leaks(marks: Bits) -> Bits:
    """Zero unless an input lies in several piles, or it and a row that has it as a part are on two sides of test."""
    wholes, parts = input_piles(marks), marks & KEY_BITS * (marks >= SPELLING_BIT)
    across = ((wholes >= TEST_BIT) & (parts & TEST_BIT - 1 != 0)) | ((parts >= TEST_BIT) & (wholes & TEST_BIT - 1 != 0))
    return np.asarray(np.where(across, wholes | parts << INPUT_SHIFT, wholes * several(wholes)), np.uint8)


def several(bits: NDArray[Any]) -> sorting.Mask:
    return np.asarray(bits & (bits - 1) != 0)


class Assigner:
    """Checks proposals against each other and the set. Given a writer, it has that publish what is new."""

    def __init__(self, store: Store, seen: Assignments, writer: Writer | None) -> None:
        self._writer, self._seen = writer, seen
        self._proposals, self._marks = Sorter(store), Sorter(store)
        self._faults: dict[str, list[Entries]] = {"example": [], "key": [], "input": [], "spelling": []}
        self._fault_counts = dict.fromkeys(self._faults, 0)
        self._tolerated = [np.empty(0, _DIGEST)]
        self.new_examples = self.new_inputs = 0
        self._leaks = False

    @property
    def shared_inputs(self) -> int:
        """The inputs that come to lie in more than one pile."""
        return max(self._fault_counts["input"], self._fault_counts["spelling"])

    def propose(self, entries: Entries) -> None:
        self._proposals.add(sorting.sort_distinct(entries))

    def mark_spellings(self, marks: Entries) -> None:
        self._marks.add(sorting.sort_distinct(marks))

    def object_to(self, spellings: Entries) -> None:
        """Rows that have these in another form are about to go to another pile."""
        self._note("spelling", np.sort(spellings))

    def tolerate(self, inputs: Entries) -> None:
        """These inputs or spellings may lie in several piles."""
        self._tolerated.append(inputs)

    def finish(self, allow_shared_inputs: bool, observe: Callable[[Entries], None]) -> None:
        """`observe` sees each distinct proposal once."""
        examples = self._write(self._new_examples(observe))
        self._refuse("example")
        marks = self._write(self._new_marks())
        self._refuse("key")
        if not allow_shared_inputs:
            self._refuse("input")
            self._refuse("spelling")
        if self._writer is not None:
            self._writer.on_publish(lambda txn: assignments.append(txn, self._seen, examples, marks))
            if self._leaks or self.shared_inputs:
                self._writer.on_publish(lambda txn: txn.put(Table.LEAKING_SETS, bytes.fromhex(self._seen.split_set)))

    def _write(self, slices: Iterator[Entries]) -> assignments.FilePlace | None:
        if self._writer is not None:
            return sorting.write_sorted(self._writer, slices)
        deque(slices, maxlen=0)  # only the checks are wanted
        return None

    def _new_examples(self, observe: Callable[[Entries], None]) -> Iterator[Entries]:
        locked = searchable(self._seen.examples)
        for entries in sorting.merge(self._proposals.parts):
            ids = example_ids(entries)
            known, old = sorting.find_last(locked, ids, EXAMPLE_BYTES)
            if not firsts(sorting.heads(entries)).all():
                self._note("example", ids[~firsts(ids)])
            if known.any():
                regrouped = known & (prefixes(old, PILE_AT) != prefixes(entries, PILE_AT))
                self._note("example", ids[regrouped])
                self._propose_marks(entries[known & ~regrouped & (piles_of(old) != piles_of(entries))])
            observe(entries)
            if len(fresh := entries[~known] if known.any() else entries):
                self.new_examples += len(fresh)
                self._propose_marks(fresh)
                yield prefixes(fresh, EXAMPLE_BYTES)

    def _propose_marks(self, entries: Entries) -> None:
        keys, inputs = keys_of(entries), inputs_of(entries)
        as_key = (1 << piles_of(entries)).astype(np.uint8)
        as_input, apart = as_key << INPUT_SHIFT, keys != inputs
        marks = sorting.join_fields(keys, np.where(apart, as_key, as_key | as_input))
        if apart.any():
            marks = np.concatenate([marks, sorting.join_fields(inputs[apart], as_input[apart])])
        self._marks.add(sorting.sort_distinct(marks))

    def _new_marks(self) -> Iterator[Entries]:
        for entries in sorting.merge(self._marks.parts):
            starts = np.flatnonzero(firsts(prefixes(entries, DIGEST_BYTES)))
            digests = prefixes(entries, DIGEST_BYTES)[starts]
            old = marks_of(self._seen.marks, digests)
            marks = old | np.bitwise_or.reduceat(field(entries, DIGEST_BYTES, "u1"), starts)
            old_inputs, inputs, is_spelling = input_piles(old), input_piles(marks), marks >= SPELLING_BIT
            self._note("key", digests[several(marks & KEY_BITS) & ~is_spelling])
            shared = np.flatnonzero(leaks(marks))
            shared = shared[leaks(marks[shared]) != leaks(old[shared])]
            self._leaks |= len(shared) > 0
            shared = shared[~np.isin(digests[shared], np.concatenate(self._tolerated))]
            self._note("input", digests[shared[~is_spelling[shared]]])
            self._note("spelling", digests[shared[is_spelling[shared]]])
            self.new_inputs += int(np.count_nonzero((inputs != 0) & (old_inputs == 0) & ~is_spelling))
            yield sorting.join_fields(digests, marks)[marks != old]

    def _note(self, what: str, digests: Entries) -> None:
        digests = digests[firsts(digests)]
        if self._fault_counts[what] < _MOST_NAMED:
            self._faults[what].append(digests[:_MOST_NAMED])
        self._fault_counts[what] += len(digests)

    def _refuse(self, what: str) -> None:
        if self._fault_counts[what]:
            raise AssignmentRefusedError(what, np.concatenate(self._faults[what]), self._fault_counts[what])
