"""A flag or a number for each row of a store, in arrays that grow as they are needed."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cas.store import sorting
from cas.store.rows.lines import Indexes, groups
from cas.store.rows.packs import BATCH_SHIFT, Pack, batch_of
from cas.store.rows.row_reader import Numbers
from cas.store.sorting import Mask


class RowValues:
    """A row has the value zero until it is given another."""

    def __init__(self, dtype: type) -> None:
        self._dtype = dtype
        self._batches: dict[int, NDArray[Any]] = {}

    def get(self, numbers: Numbers) -> NDArray[Any]:
        found: NDArray[Any] = np.zeros(len(numbers), self._dtype)
        for values, slots, places in self._by_batch(numbers):
            found[places] = values[slots]
        return found

    def set(self, numbers: Numbers, new: NDArray[Any]) -> None:
        for values, slots, places in self._by_batch(numbers):
            values[slots] = new[places]

    def _by_batch(self, numbers: Numbers) -> Iterator[tuple[NDArray[Any], Numbers, Indexes]]:
        for start in range(0, len(numbers), sorting.SLICE_ENTRIES):
            part = numbers[start : start + sorting.SLICE_ENTRIES]
            for batch, places in groups(part >> BATCH_SHIFT):
                slots = part[places] - (batch << BATCH_SHIFT)
                yield self._reaching(batch, int(slots.max()) + 1), slots, places + start

    def _reaching(self, batch: int, size: int) -> NDArray[Any]:
        values = self._batches.get(batch, np.zeros(0, self._dtype))
        if len(values) < size:
            more: NDArray[Any] = np.zeros(max(size - len(values), len(values)), self._dtype)
            values = self._batches[batch] = np.append(values, more)
        return values


class RowSet(RowValues):
    def __init__(self) -> None:
        super().__init__(bool)

    def add(self, numbers: Numbers) -> None:
        self.set(numbers, np.ones(len(numbers), bool))

    def add_pack(self, pack: Pack, rows: Mask) -> None:
        self.of_pack(pack)[:] |= rows

    def of_pack(self, pack: Pack) -> Mask:
        start = pack.first - (batch_of(pack.first) << BATCH_SHIFT)
        return self._reaching(batch_of(pack.first), start + pack.rows)[start : start + pack.rows]

    def __len__(self) -> int:
        return sum(int(np.count_nonzero(flags)) for flags in self._batches.values())
