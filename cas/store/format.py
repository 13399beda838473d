"""The version of the store's format. `cas.migrations` has the way from each older one to the next."""

from collections.abc import Callable

from cas.errors import DamagedError, StoreError
from cas.store.catalogue.tables import Table
from cas.store.catalogue.transaction import Transaction

FORMAT_VERSION = 2

Migrate = Callable[[Transaction, int], None]
"""Brings a catalogue from some format to the current one."""


def format_of(txn: Transaction) -> int:
    """Refuses a format newer than this release knows."""
    version: int | None = txn.load(Table.META, b"format")
    if version is None:
        raise DamagedError("the catalogue has no format version", "restore the store from a backup")
    if version > FORMAT_VERSION:
        raise StoreError(
            f"the store has format {version}, and this cas reads formats up to {FORMAT_VERSION}",
            "upgrade cas",
        )
    return version
