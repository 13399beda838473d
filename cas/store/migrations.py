"""The format version, and the way from each older one to the next."""

from collections.abc import Callable

from cas.errors import DamagedError, StoreError
from cas.store.catalogue.tables import Table
from cas.store.catalogue.transaction import Transaction

FORMAT_VERSION = 1

# MIGRATIONS[n] turns format n into n + 1. All that a store needs run in one transaction, so a
# migration may add segment files but must not change or delete one.
MIGRATIONS: dict[int, Callable[[Transaction], None]] = {}


def is_current(txn: Transaction) -> bool:
    """Refuses a format newer than this release knows."""
    version = txn.load(Table.META, b"format")
    if version is None:
        raise DamagedError("the catalogue has no format version", "restore the store from a backup")
    if version > FORMAT_VERSION:
        raise StoreError(
            f"the store has format {version}, and this cas reads formats up to {FORMAT_VERSION}",
            "upgrade cas",
        )
    return bool(version == FORMAT_VERSION)


def migrate(txn: Transaction) -> None:
    while not is_current(txn):
        version = txn.load(Table.META, b"format")
        MIGRATIONS[version](txn)
        txn.save(Table.META, b"format", version + 1)
