"""A split of format 1 did not mark the spellings of its inputs. They are worked out from its rows when first needed."""

import contextlib

import numpy as np

from cas.datasets.read.scan import scan
from cas.identity.piles import PILES
from cas.splits import assignments, sets
from cas.splits.assign import Lookout, marks_for
from cas.splits.assigner import Assigner
from cas.splits.assignments import StaleAssignmentsError
from cas.splits.locked_rows import rows_by_pile
from cas.store.catalogue.tables import Table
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
            marker = Assigner(store, assignments.open_assignments(store, txn, split_set), writer)
        for pile, dataset, numbers in rows_by_pile(store, splits, np.empty(0, np.int64)):
            for _, (_, own, others) in scan(
                store, dataset, numbers, Lookout(dataset.mapping, []).all_keys, "indexing a split"
            ):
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
