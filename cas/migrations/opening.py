"""Opening a store of any released format."""

import importlib
from pathlib import Path

from cas.errors import ReadOnlyError, StoreError
from cas.store.catalogue.tables import Table
from cas.store.catalogue.transaction import Transaction
from cas.store.disk import with_reserve
from cas.store.format import FORMAT_VERSION
from cas.store.store import Store
from cas.support.reporting import Reporter


class StillInUseError(StoreError):
    """A command of an older release is running, and would lose its work to a migration."""


def migrate(txn: Transaction, version: int) -> None:
    """All steps share one transaction, so none may change or delete a file."""
    for step in range(version, FORMAT_VERSION):
        importlib.import_module(f"cas.migrations.from_format_{step}").migrate(txn)
        txn.save(Table.META, b"format", step + 1)


class _Opening(Store):
    def __init__(self, path: Path, reporter: Reporter) -> None:
        super().__init__(path, reporter, self._migrate_if_idle)

    def _migrate_if_idle(self, txn: Transaction, version: int) -> None:
        from cas.store.locks.leases import live_leases

        if version == FORMAT_VERSION:  # another process was first
            return
        for lease in live_leases(self, txn).values():
            raise StillInUseError(
                "the store must be migrated before this cas writes to it, and an older cas is still at work in it: "
                "{user} on {host}, process {pid}, since {time}".format(**lease),
                "let that finish, or stop it",
            )
        self.reporter.notice(f"migrating the store from format {version} to {FORMAT_VERSION}")
        migrate(txn, version)


def open_store(path: Path, reporter: Reporter) -> Store:
    """One that cannot be migrated now is read through a migrated copy of its catalogue."""
    try:
        return with_reserve(path, lambda: _Opening(path, reporter))
    except (ReadOnlyError, StillInUseError) as refusal:
        from cas.migrations.snapshot import Snapshot

        return Snapshot(path, reporter, migrate, refusal, open_store)
