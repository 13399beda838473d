"""Hashing the rows of many datasets. The versions of one share most of their rows, which are unpacked only once."""

from collections import OrderedDict
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from blake3 import blake3

from cas.errors import DamagedError
from cas.identity.bulk import split_lines
from cas.store.contents import Contents, RowList
from cas.store.rows.row_reader import Numbers, read_blocks
from cas.store.rows.row_sets import RowValues
from cas.store.sorting import distinct
from cas.store.store import Store

# A larger dataset is streamed.
_MOST_DATASET_BYTES = 24 << 20
_MOST_HELD_BYTES = 96 << 20
_MOST_BEGINNINGS = 16
_TINY_BYTES = 16 << 10
READ_AHEAD = 200
_BYTES_BESIDE_A_ROW = 50


class _Hashed(NamedTuple):
    numbers: Numbers
    state: Any
    size: int


class RowDigests:
    """Ask for the shortest first: a dataset that only appends to an earlier one costs just its new rows."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._forget_rows()
        self._by_first_row: OrderedDict[bytes, _Hashed] = OrderedDict()

    def read_ahead(self, coming: Iterable[Contents], numbers_of: Callable[[RowList], Numbers]) -> None:
        """One row costs as much to read as hundreds, so tiny datasets share a read. `of` reports any damage."""
        with suppress(DamagedError):
            if tiny := [numbers_of(each) for each in coming if isinstance(each, RowList) and each.size <= _TINY_BYTES]:
                self._lines(np.concatenate(tiny))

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
        if self._held_bytes > _MOST_HELD_BYTES:
            self._forget_rows()
        if not (places := self._places.get(numbers)).all():
            lacking = distinct(numbers[places == 0])
            self._places.set(lacking, np.arange(len(self._rows), len(self._rows) + len(lacking)))
            try:
                for lines in read_blocks(self._store, lacking):
                    self._rows += split_lines(lines)
                    self._held_bytes += len(lines)
            except DamagedError:
                self._forget_rows()
                raise
            self._held_bytes += _BYTES_BESIDE_A_ROW * len(lacking)
            places = self._places.get(numbers)
        return b"".join(map(self._rows.__getitem__, places.tolist()))

    def _forget_rows(self) -> None:
        self._rows, self._places, self._held_bytes = [b""], RowValues(np.int32), 0
