"""While gc runs, every object that anyone writes, names or holds is noted here, and gc then keeps it."""

from collections.abc import Iterable

from cas.errors import StoreError
from cas.store.catalogue.tables import Table
from cas.store.catalogue.transaction import Transaction

_COLLECTOR = b"collector"


def touch(txn: Transaction, ids: Iterable[str]) -> None:
    if txn.setting(_COLLECTOR):
        for id in ids:
            txn.put(Table.TOUCHED, bytes.fromhex(id))


def start(txn: Transaction, lease: int) -> None:
    for key in txn.keys(Table.TOUCHED):  # of a gc that was killed
        txn.delete(Table.TOUCHED, key)
    txn.save(Table.META, _COLLECTOR, lease)


def drain(txn: Transaction, lease: int) -> list[str]:
    if txn.setting(_COLLECTOR) != lease:
        raise StoreError("another gc took over while the store was out of reach")
    keys = txn.keys(Table.TOUCHED)
    for key in keys:
        txn.delete(Table.TOUCHED, key)
    return [key.hex() for key in keys]


def stop(txn: Transaction, lease: int) -> None:
    drain(txn, lease)
    txn.delete(Table.META, _COLLECTOR)
