"""Which rows the receiver has. Row numbers differ between stores, but a dataset that both hold pairs them up."""

from collections.abc import Callable

import numpy as np

from cas.graph.kinds.dataset import drawing_on, row_list
from cas.store.contents import MANY_BATCHES, RowList
from cas.store.rows.row_reader import Numbers, batches_of, load_numbers
from cas.store.rows.row_sets import RowValues
from cas.store.store import Store


class RowMap:
    """From the source's numbers to the receiver's. `base` gives a dataset's contents there, if it can be relied on."""

    def __init__(self, source: Store, receiver: Store, base: Callable[[str], RowList | None]) -> None:
        self._source, self._receiver, self._base = source, receiver, base
        self._numbers = RowValues(np.int64)
        self._asked: set[int] = set()
        self._known: set[str] = set()
        self._untried: dict[str, RowList] = {}
        self.get, self.set = self._numbers.get, self._numbers.set

    def lacking(self, numbers: Numbers) -> Numbers:
        """The positions of the rows that the receiver lacks: of each row one, in the order of their numbers."""
        places = np.flatnonzero(self.get(numbers) == 0)
        while len(places) and self._learn(numbers[places]):
            places = places[self.get(numbers[places]) == 0]
        wanted = numbers[places]
        return places if (wanted[1:] > wanted[:-1]).all() else places[np.unique(wanted, return_index=True)[1]]

    def _learn(self, wanted: Numbers) -> bool:
        """From the largest dataset that may hold these rows. False if none is left."""
        batches = {MANY_BATCHES, *batches_of(wanted)}
        with self._source.read() as txn:
            for id in set(drawing_on(txn, batches - self._asked)) - self._known:
                self._known.add(id)
                self._untried |= {id: contents} if (contents := row_list(txn, id)) else {}
        self._asked |= batches
        low, high = int(wanted.min()), int(wanted.max())
        fitting = [
            id for id, rows in self._untried.items() if rows.may_hold(low, high) and batches.intersection(rows.batches)
        ]
        for id in sorted(fitting, key=lambda id: (-self._untried[id].rows, id)):
            contents = self._untried.pop(id)
            if (there := self._base(id)) and there.rows == contents.rows:
                self.set(load_numbers(self._source, contents), load_numbers(self._receiver, there))
                return True
        return False
