"""Keeps the row index to a few sorted files, by merging those of similar size."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable

from cas.errors import CasError, ConflictError
from cas.store import sorting
from cas.store.catalogue.tables import Table, number_key
from cas.store.catalogue.transaction import Transaction
from cas.store.locks.leases import anchored_segments, live_leases
from cas.store.rows import row_index
from cas.store.rows.index_entry import ENTRY_BYTES
from cas.store.segments import remove_segment
from cas.store.sorted_files import SortedFile
from cas.store.sorting import Entries, Sorted
from cas.store.store import Store
from cas.store.writer import Writer

PARTS_PER_TIER = 4


def tidy_index(store: Store) -> None:
    """Called after a write has succeeded, so a failure here only leaves the work for the next."""
    with contextlib.suppress(CasError, OSError):
        while crowded := _crowded_tier(store):
            replace_parts(store, crowded, lambda files: sorting.merge([Sorted.of_file(file) for file in files()]))


def _crowded_tier(store: Store) -> list[int]:
    tiers = defaultdict(list)
    with store.read() as txn:
        for segment, count in row_index.part_sizes(txn).items():
            tiers[max(count.bit_length() // 2, 6)].append(segment)  # each tier is four times the last
    return next((tier for _, tier in sorted(tiers.items()) if len(tier) >= PARTS_PER_TIER), [])


def replace_parts(
    store: Store, old: Collection[int], entries: Callable[[Callable[[], list[SortedFile]]], Iterable[Entries]]
) -> None:
    """Swap some files for one. `entries` gives its sorted slices, and is handed a way to open the old files."""
    with Writer(store, keeps_reserve=False) as writer:

        def open_old() -> list[SortedFile]:
            with store.write() as txn:
                _refuse_if_merged(txn, old)
                sizes = row_index.part_sizes(txn)
                writer.lease.anchor(txn, old)
                return [SortedFile(store, txn, segment, sizes[segment], ENTRY_BYTES) for segment in old]

        file = sorting.write_sorted(writer, entries(open_old))
        with writer.publish() as txn:
            _refuse_if_merged(txn, old)
            for segment in old:
                txn.delete(Table.ROW_INDEX, number_key(segment))
                txn.delete(Table.INLINE_SORTED, number_key(segment))
            if file is not None:
                txn.save(Table.ROW_INDEX, number_key(file[0]), file[1])
            others = [lease for number, lease in live_leases(store, txn).items() if number != writer.lease.number]
    for segment in set(old) - anchored_segments(others):
        remove_segment(store, segment)


def _refuse_if_merged(txn: Transaction, segments: Collection[int]) -> None:
    if not all(txn.has(Table.ROW_INDEX, number_key(segment)) for segment in segments):
        raise ConflictError("another process has just merged the row index", "run the command again")
