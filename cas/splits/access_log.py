"""Who read test rows, when and why. Entries can be neither changed nor deleted."""

from typing import NamedTuple

from cas.store.catalogue.tables import Table, event_key
from cas.store.catalogue.transaction import Transaction
from cas.store.stamp import stamp


class Access(NamedTuple):
    action: str
    name: str
    """As the user gave it."""
    id: str
    purpose: str | None
    test_rows: dict[str, int]
    """By salt. A stream of single examples is logged at its first, and counts just that."""
    user: str
    host: str
    time: str


def record(txn: Transaction, action: str, name: str, id: str, purpose: str | None, test_rows: dict[str, int]) -> None:
    txn.save(Table.ACCESS_LOG, event_key(), Access(action, name, id, purpose, test_rows, **stamp()))


def entries(txn: Transaction) -> list[Access]:
    """Oldest first."""
    return [Access(*fields) for _, fields in txn.load_all(Table.ACCESS_LOG)]
