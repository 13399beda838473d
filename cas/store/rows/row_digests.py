"""Hashing the rows of many datasets. The versions of one share most of their rows, which are unpacked only once."""

from collections import OrderedDict
from typing import Any, NamedTuple

import numpy as np
from blake3 import blake3

from cas.identity.bulk import line_ends
from cas.store.rows.lines import take_spans
from cas.store.rows.row_reader import Numbers, read_blocks
from cas.store.rows.row_sets import RowValues
from cas.store.sorting import distinct
from cas.store.store import Store

# A larger dataset is streamed.
_MOST_DATASET_BYTES = 32 << 20
_MOST_HELD_BYTES = 96 << 20
_MOST_BEGINNINGS = 16
_LENGTH_BITS = 32


class _Hashed(NamedTuple):
    numbers: Numbers
    state: Any
    size: int


class RowDigests:
    """Ask for the shortest first: a dataset that only appends to an earlier one costs just its new rows."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._text, self._spans = bytearray(), RowValues(np.int64)
        self._by_first_row: OrderedDict[bytes, _Hashed] = OrderedDict()

    def of(self, numbers: Numbers, expected_size: int) -> tuple[str, int]:
        """The BLAKE3 and the size of some rows as JSON Lines."""
        if expected_size > _MOST_DATASET_BYTES:
            state, size = blake3(), 0
            for lines in read_blocks(self._store, numbers):
                state.update(lines)
                size += len(lines)
            return state.hexdigest(), size
        start = self._by_first_row.pop(first := numbers[:1].tobytes(), None)
        if start is None or not np.array_equal(start.numbers, numbers[: len(start.numbers)]):
            start = _Hashed(numbers[:0], blake3(), 0)
        start.state.update(rest := self._lines(numbers[len(start.numbers) :]))
        self._by_first_row[first] = _Hashed(numbers, start.state, start.size + len(rest))
        if len(self._by_first_row) > _MOST_BEGINNINGS:
            self._by_first_row.popitem(last=False)
        return start.state.hexdigest(), start.size + len(rest)

    def _lines(self, numbers: Numbers) -> bytes:
        if len(self._text) > _MOST_HELD_BYTES:
            self._text, self._spans = bytearray(), RowValues(np.int64)
        if not (spans := self._spans.get(numbers)).all():
            self._unpack(distinct(numbers[spans == 0]))
            spans = self._spans.get(numbers)
        starts = spans >> _LENGTH_BITS
        return take_spans(self._text, starts, starts + (spans & (1 << _LENGTH_BITS) - 1))

    def _unpack(self, numbers: Numbers) -> None:
        done = 0
        for lines in read_blocks(self._store, numbers):
            lengths = np.diff(ends := line_ends(lines), prepend=0)
            self._spans.set(
                numbers[done : done + len(ends)], (ends - lengths + len(self._text)) << _LENGTH_BITS | lengths
            )
            self._text += lines
            done += len(ends)
