"""A split of format 1 did not mark the spellings of its inputs. They are worked out from its rows when first needed."""

import contextlib

import numpy as np

from cas.datasets.read.dataset import load_dataset
from cas.datasets.read.scan import scan
from cas.errors import NotFoundError
from cas.identity.piles import PILES
from cas.splits import assignments, sets
from cas.splits.assign import Lookout, marks_for
from cas.splits.assigner import Assigner
from cas.splits.assignments import StaleAssignmentsError
from cas.store.catalogue.tables import Table
from cas.store.rows.row_reader import load_numbers
from cas.store.rows.row_sets import RowSet
from cas.store.store import Store
from cas.store.writer import Writer


def respell(store: Store, keys: list[bytes]) -> None:
    """`keys` are those of `Table.UNSPELLED`. Of rows that gc has taken, only the exact inputs stay known."""
    for split_set in {key[:32] for key in keys}:
        while True:
            with contextlib.suppress(StaleAssignmentsError):
                _respell(store, split_set.hex(), [key for key in keys if key[:32] == split_set])
                break


def _respell(store: Store, split_set: str, keys: list[bytes]) -> None:
    with Writer(store) as writer:
        with store.write() as txn:
            splits = list(filter(None, (sets.find_split(txn, key[32:].hex(), split_set) for key in keys)))
            writer.lease.hold(txn, [id for split in splits for id in split.piles.values()])
            marker, done = Assigner(store, assignments.open_assignments(store, txn, split_set), writer), RowSet()
        for pile, id in (each for split in splits for each in split.piles.items()):
            with contextlib.suppress(NotFoundError):
                dataset = load_dataset(store, id)
                numbers = load_numbers(store, dataset.contents)
                done.add(fresh := np.unique(numbers[~done.get(numbers)]))
                look = Lookout(dataset.mapping, []).all_keys
                for _, (_, own, others) in scan(store, dataset, fresh, look, "indexing a split") if len(fresh) else ():
                    marker.mark_spellings(marks_for(own, others, np.full(len(own), 1 << PILES.index(pile), np.uint8)))
        marker.finish(True, lambda _: None)
        if marker.shared_inputs:
            store.reporter.notice(
                f"warning: an older cas put {marker.shared_inputs:,} inputs into two piles, in different forms; "
                "`cas audit` finds them, and a new salt with --join-copies keeps them together"
            )
        with writer.publish() as txn:
            for key in keys:
                txn.delete(Table.UNSPELLED, key)
