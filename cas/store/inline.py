"""The list of chunks and packs whose bytes lie in the catalogue, so that they can be found and moved out."""

from collections.abc import Mapping

from cas.store.catalogue.tables import Table
from cas.store.catalogue.transaction import Transaction

_TOTAL = b"inline bytes"


def note(txn: Transaction, table: Table, lengths: Mapping[bytes, int]) -> None:
    if lengths:
        txn.put_all(Table.INLINE, {table + key: b"" for key in lengths})
        set_total(txn, total(txn) + sum(lengths.values()))


def forget(txn: Transaction, table: Table, key: bytes) -> None:
    txn.delete(Table.INLINE, table + key)


def listed(txn: Transaction) -> list[tuple[Table, bytes]]:
    return [(Table(key[:1]), key[1:]) for key in txn.keys(Table.INLINE)]


def total(txn: Transaction) -> int:
    """An upper bound: what gc takes is not subtracted."""
    return int(txn.load(Table.META, _TOTAL) or 0)


def set_total(txn: Transaction, size: int) -> None:
    txn.save(Table.META, _TOTAL, size)
