"""The rows that some splits have locked, each once."""

import contextlib
from collections.abc import Iterable, Iterator

from cas.datasets.read.dataset import Dataset, load_dataset
from cas.errors import NotFoundError
from cas.identity.piles import Pile
from cas.splits.sets import Split
from cas.store.rows.row_reader import Numbers, load_numbers
from cas.store.rows.row_sets import RowSet
from cas.store.store import Store


def rows_by_pile(store: Store, splits: Iterable[Split], but_for: Numbers) -> Iterator[tuple[Pile, Dataset, Numbers]]:
    seen = RowSet()
    seen.add(but_for)
    for pile, id in (each for split in splits for each in split.piles.items()):
        with contextlib.suppress(NotFoundError):  # collected since
            numbers = load_numbers(store, (dataset := load_dataset(store, id)).contents)
            fresh = seen.take_new(numbers)
            yield from [(pile, dataset, fresh)] if len(fresh) else []
