"""Which rows the receiver has. Row numbers differ between stores, but a dataset that both hold pairs them up."""

from collections.abc import Callable

import numpy as np

from cas.graph import objects
from cas.graph.objects import Contents
from cas.store.rows.packs import BATCH_SHIFT
from cas.store.rows.row_lists import datasets_drawing_on
from cas.store.rows.row_reader import Numbers, load_numbers
from cas.store.rows.row_sets import RowValues
from cas.store.sorting import distinct
from cas.store.store import Store


class RowMap:
    """From the source's numbers to the receiver's. `base` gives a dataset's contents there, if it can be relied on."""

    def __init__(self, source: Store, receiver: Store, base: Callable[[str], Contents | None]) -> None:
        self._source, self._receiver, self._base = source, receiver, base
        self._numbers = RowValues(np.int64)
        self._tried: set[str] = set()
        self.get, self.set = self._numbers.get, self._numbers.set

    def lacking(self, numbers: Numbers) -> Numbers:
        """The positions of the rows that the receiver lacks: of each row one, in the order of their numbers."""
        places = np.flatnonzero(self.get(numbers) == 0)
        while len(places) and self._learn(numbers[places]):
            places = places[self.get(numbers[places]) == 0]
        wanted = numbers[places]
        return places if (wanted[1:] > wanted[:-1]).all() else places[np.unique(wanted, return_index=True)[1]]

    def _learn(self, wanted: Numbers) -> bool:
        """From the dataset that is likeliest to hold these rows. False if none is left."""
        batches = set(distinct(wanted >> BATCH_SHIFT).tolist())
        with self._source.read() as txn:
            ids = set(datasets_drawing_on(txn, [batch << BATCH_SHIFT for batch in batches])) - self._tried
            candidates = [(id, contents) for id in sorted(ids) if (contents := objects.find_contents(txn, id))]
        candidates.sort(key=lambda each: (-len(batches.intersection(each[1]["batches"])), -each[1]["rows"]))
        for id, contents in candidates:
            self._tried.add(id)
            if (there := self._base(id)) and there["rows"] == contents["rows"]:
                self.set(load_numbers(self._source, contents), load_numbers(self._receiver, there))
                return True
        return False
