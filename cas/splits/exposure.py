"""Which of a dataset's rows are test rows: those whose input lies in the test pile of a set."""

from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np

from cas.datasets.read.dataset import Dataset, load_dataset
from cas.errors import NotFoundError
from cas.identity.piles import PILES
from cas.splits import assigner, sets
from cas.splits.assignments import DIGEST_BYTES, INPUT_SHIFT, Assignments
from cas.splits.sets import Split
from cas.store import sorting
from cas.store.rows.row_reader import Numbers, load_numbers
from cas.store.sorting import Mask
from cas.store.store import Store

TEST_BIT = 1 << PILES.index("test")
_SPLITS_CONSULTED = 2
# Looking at one split takes as long as reading this many rows.
_ROWS_READ_PER_LOOK = 50


def test_rows(
    store: Store, dataset: Dataset, numbers: Numbers, locked: Assignments, splits: Callable[[], list[Split]]
) -> Mask:
    """The piles of earlier splits settle the rows that they share by number. Only the others are read.

    `splits` gives those of the set, newest first.
    """
    is_test, unsettled = np.zeros(len(numbers), bool), np.ones(len(numbers), bool)
    for piles in islice(_related_piles(store, dataset, locked, splits, len(numbers)), _SPLITS_CONSULTED):
        for pile, rows in piles.items():
            here = np.isin(numbers, load_numbers(store, rows.contents))
            unsettled &= ~here
            if pile == "test":
                is_test |= here
        if not unsettled.any():
            return is_test

    from cas.datasets.read.scan import scan
    from cas.splits.assign import input_digests

    places = np.flatnonzero(unsettled)
    places, start = places[np.argsort(numbers[places])], 0
    for _, inputs in scan(store, dataset, numbers[places], input_digests, "looking for test rows"):
        marks = assigner.marks_of(locked.marks, sorting.prefixes(inputs, DIGEST_BYTES))
        is_test[places[start : start + len(inputs)]] = marks >> INPUT_SHIFT & TEST_BIT
        start += len(inputs)
    return is_test


def _related_piles(
    store: Store, dataset: Dataset, locked: Assignments, splits: Callable[[], list[Split]], rows: int
) -> Iterator[dict[str, Dataset]]:
    with store.read() as txn:
        own = sets.find_split(txn, dataset.id, locked.split_set)
    for split in [own] if own else splits()[: _SPLITS_CONSULTED + rows // _ROWS_READ_PER_LOOK]:
        try:
            with store.read():
                piles = {str(pile): load_dataset(store, id) for pile, id in split.piles.items()}
        except NotFoundError:  # collected since
            continue
        if any(pile.contents.may_share(dataset.contents) for pile in piles.values()):
            yield piles
