"""A flag or a number for each row of a store, in arrays that grow as they are needed."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cas.store import sorting
from cas.store.rows.lines import Indexes
from cas.store.rows.packs import Pack
from cas.store.rows.row_reader import Numbers
from cas.store.sorting import Mask

_PAGE_BITS = 8
_PAGE_ROWS = 1 << _PAGE_BITS


class RowValues:
    """A row has the value zero until it is given another.

    Neighbouring rows share a page of one array, so no work is done for each batch: a dataset may draw on thousands.
    """

    def __init__(self, dtype: type) -> None:
        self._values: NDArray[Any] = np.zeros(_PAGE_ROWS, dtype)  # the first page stands for all that are absent
        self._pages: Numbers = np.array([np.iinfo(np.int64).max])
        self._starts: Indexes = np.zeros(1, np.intp)

    def get(self, numbers: Numbers) -> NDArray[Any]:
        found = np.empty(len(numbers), self._values.dtype)
        for start in range(0, len(numbers), sorting.SLICE_ENTRIES):
            part = slice(start, start + sorting.SLICE_ENTRIES)
            found[part] = self._values[self._places(numbers[part], create=False)]
        return found

    def set(self, numbers: Numbers, new: NDArray[Any]) -> None:
        for start in range(0, len(numbers), sorting.SLICE_ENTRIES):
            part = slice(start, start + sorting.SLICE_ENTRIES)
            places = self._places(numbers[part], create=True)
            self._values[places] = new[part]

    def _places(self, numbers: Numbers, create: bool) -> Indexes:
        all_pages = numbers >> _PAGE_BITS
        (changes,) = sorting.firsts(all_pages).nonzero()
        pages = all_pages[changes]
        at = self._pages.searchsorted(pages)
        if create and (is_absent := self._pages[at] != pages).any():
            self._add_pages(sorting.distinct(pages[is_absent]))
            at = self._pages.searchsorted(pages)
        starts = self._starts[at] * (self._pages[at] == pages)
        if len(starts) > 1:
            starts = np.repeat(starts, np.diff(changes, append=len(numbers)))
        return np.asarray(starts + (numbers & _PAGE_ROWS - 1))

    def _add_pages(self, pages: Numbers) -> None:
        known, at = len(self._pages), np.searchsorted(self._pages, pages)
        self._pages = np.insert(self._pages, at, pages)
        self._starts = np.insert(self._starts, at, np.arange(known, known + len(pages)) << _PAGE_BITS)
        if (missing := (len(self._pages) << _PAGE_BITS) - len(self._values)) > 0:
            more = np.zeros(max(missing, len(self._values) // 2), self._values.dtype)
            self._values = np.append(self._values, more)


class RowSet(RowValues):
    def __init__(self) -> None:
        super().__init__(bool)

    def add(self, numbers: Numbers) -> None:
        self.set(numbers, np.ones(len(numbers), bool))

    def take_new(self, numbers: Numbers) -> Numbers:
        """Add them, and give those that were not there, in order and each once."""
        self.add(fresh := sorting.distinct(numbers[~self.get(numbers)]))
        return fresh

    def add_pack(self, pack: Pack, rows: Mask) -> None:
        self.add(np.flatnonzero(rows) + pack.first)

    def of_pack(self, pack: Pack) -> Mask:
        page, offset = divmod(pack.first, _PAGE_ROWS)
        if offset + pack.rows > _PAGE_ROWS:
            return self.get(np.arange(pack.first, pack.first + pack.rows))
        at = self._pages.searchsorted(page)  # a store may have a hundred thousand packs as small as this
        start = offset + (self._starts[at] if self._pages[at] == page else 0)
        return self._values[start : start + pack.rows].copy()

    def __len__(self) -> int:
        return int(np.count_nonzero(self._values))
