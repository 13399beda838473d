"""Rows that an earlier split has locked keep their piles, and are not parsed again."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cas.datasets.read.dataset import Dataset
from cas.errors import DamagedError
from cas.graph import objects
from cas.graph.kinds.dataset import DatasetRecord, row_list
from cas.graph.kinds.pile import PileRecord
from cas.graph.target import Target
from cas.identity.piles import PILES, Pile
from cas.splits import assigner, sets
from cas.splits.assigner import Bits
from cas.splits.assignments import Assignments
from cas.store import sorting
from cas.store.catalogue.transaction import Transaction
from cas.store.contents import RowList
from cas.store.rows import row_index
from cas.store.rows.row_reader import Numbers, load_numbers
from cas.store.rows.row_sets import RowSet, RowValues
from cas.store.rows.row_writer import entry_numbers
from cas.store.sorting import Entries, Sorted
from cas.store.store import Store

NEW = 255
LEAST_ROWS = 5000
# Going through this many entries of the index takes less time than assigning one row.
_ENTRIES_FOR_A_ROW, _SPLITS_TRIED = 20, 8


class Carried(NamedTuple):
    piles: Bits
    """For each row, the index of its pile, or `NEW`."""
    ids: NDArray[np.uint64]
    """How the ids of the others' examples begin, sorted."""

    def proposals(self, locked: Assignments, but_for: NDArray[np.uint64]) -> Iterator[Entries]:
        """As the set has those examples, each with its key in the place of its input."""
        ids, count = self.ids[~sorting.among(self.ids, but_for)] if len(but_for) else self.ids, 0
        for part in assigner.searchable(locked.examples) if len(ids) else ():
            for entries in part.in_slices():
                own = entries[ids.take(ids.searchsorted(heads := sorting.heads(entries)), mode="clip") == heads]
                count += len(own)
                yield sorting.join_fields(own, assigner.keys_of(own))
        if count != len(ids):
            raise NotCarriedError


class NotCarriedError(Exception):
    """The set does not have just one assignment for each of those examples."""


def _earlier_piles(txn: Transaction, target: Target, dataset: Dataset, split_set: str) -> dict[Pile, RowList] | None:
    """Of a split with the same mapping and some of the same rows: one of its own ref, or else a recent one."""
    own = (split for split in sets.lineage_of(txn, target) if split.split_set == split_set)
    for split in [*islice(own, _SPLITS_TRIED)] or sets.splits_in(txn, split_set)[:_SPLITS_TRIED]:
        record = objects.find_as(txn, split.dataset, DatasetRecord)
        if split.is_spelled and record and record.mapping == dataset.mapping.to_json():
            piles = {pile: objects.find_as(txn, id, PileRecord) for pile, id in split.piles.items()}
            held = {pile: rows for pile, each in piles.items() if each and (rows := row_list(txn, each.dataset))}
            if any(rows.may_share(dataset.contents) for rows in held.values()):
                return held
    return None


def carry(
    store: Store, target: Target, dataset: Dataset, numbers: Numbers, split_set: str, declared: Pile | None
) -> Carried | None:
    """None if too few rows were locked before."""
    try:
        with store.read() as txn:
            is_short = sum(row_index.part_sizes(txn).values()) <= _ENTRIES_FOR_A_ROW * len(numbers)
            earlier = is_short and len(numbers) >= LEAST_ROWS and _earlier_piles(txn, target, dataset, split_set)
            index = row_index.open_parts(store, txn) if earlier else []
        before = RowValues(np.uint8)
        for pile, rows in earlier.items() if earlier else ():
            if declared in (None, pile):
                before.set(own := load_numbers(store, rows), np.full(len(own), PILES.index(pile) + 1, np.uint8))
        if not earlier or 2 * np.count_nonzero(piles := before.get(numbers)) < len(numbers):
            return None
        return Carried(piles - np.uint8(1), _example_ids(assigner.searchable(index), numbers[piles != 0]))
    except (DamagedError, NotCarriedError):  # gc may be taking the earlier piles
        return None


def _example_ids(index: list[Sorted], numbers: Numbers) -> NDArray[np.uint64]:
    wanted = RowSet()
    wanted.add(numbers)
    slices = (entries for part in index for entries in part.in_slices())
    ids = np.concatenate([sorting.heads(entries)[wanted.get(entry_numbers(entries))] for entries in slices])
    if len(ids) != len(wanted):
        raise NotCarriedError
    return sorting.distinct(ids)
