"""Moves the bytes of small writes out of the catalogue into one segment, once they add up."""

import contextlib

from cas.errors import CasError
from cas.store import inline
from cas.store.catalogue.tables import Table
from cas.store.catalogue.transaction import Transaction
from cas.store.chunks.extents import Extent
from cas.store.locks.claims import GC_CLAIM, LockFile, claim_offset
from cas.store.locks.leases import Lease, anchored_segments, live_leases
from cas.store.rows.packs import Pack
from cas.store.segments import SegmentWriter, new_segments, segment_lease
from cas.store.store import Store

MOST_INLINE_BYTES = 512 << 10
_SPILLS = b"spills"

_Inline = dict[tuple[Table, bytes], Extent | Pack]


def is_due(txn: Transaction) -> bool:
    return inline.total(txn) > MOST_INLINE_BYTES


def count(store: Store) -> int:
    """How often it has happened."""
    with store.read() as txn:
        return int(txn.load(Table.META, _SPILLS) or 0)


def spill(store: Store) -> None:
    """Called after a write has succeeded, so a failure only leaves the work for the next. It yields to a gc."""
    with contextlib.suppress(CasError, OSError), contextlib.closing(LockFile(store)) as claims:
        if claims.try_lock(claim_offset(GC_CLAIM)):
            with store.read() as txn:
                movable = _movable(store, txn, _all_inline(txn))
            if sum(place.length for place in movable.values()) > MOST_INLINE_BYTES // 4:
                _move(store, movable)


def _move(store: Store, places: _Inline) -> None:
    with Lease(store) as lease:
        with contextlib.closing(SegmentWriter(store, new_segments(lease.number), may_inline=False)) as file:
            moved = {entry: place.moved_to(*file.append(place.data or b"")) for entry, place in places.items()}
            file.finish()
        with store.write() as txn:
            staying = _all_inline(txn)
            for entry, place in _movable(store, txn, staying).items():
                if places.get(entry) == place:
                    txn.delete(*entry)  # LMDB joins sparse pages only on a deletion
                    txn.put(*entry, moved[entry].to_bytes())
                    del staying[entry]
            for entry in set(inline.listed(txn)) - staying.keys():
                inline.forget(txn, *entry)
            inline.set_total(txn, sum(place.length for place in staying.values()))
            txn.next_number(_SPILLS)
            lease.end(txn)


def _all_inline(txn: Transaction) -> _Inline:
    values = {entry: value for entry in inline.listed(txn) if (value := txn.salvage(*entry))}
    places = {
        (table, key): Extent.from_bytes(value) if table is Table.CHUNKS else Pack.from_entry(key, value)
        for (table, key), value in values.items()
    }
    return {entry: place for entry, place in places.items() if place.data is not None}


def _movable(store: Store, txn: Transaction, places: _Inline) -> _Inline:
    """A running command protects bytes from gc by their segment, so those must stay in it."""
    leases = live_leases(store, txn)
    anchored = anchored_segments(leases.values())
    return {
        entry: place
        for entry, place in places.items()
        if place.segment not in anchored and segment_lease(place.segment) not in leases
    }
