"""An open store: the handle that everything else in cas works through."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import IO

from cas.reporting import Reporter
from cas.store import migrations
from cas.store.catalogue import Catalogue
from cas.store.transaction import Transaction


class Store:
    def __init__(self, path: Path, reporter: Reporter) -> None:
        self.path = path
        self.reporter = reporter
        self.catalogue = Catalogue.at(path)
        with self.catalogue.transaction(False, reporter.notice) as txn:
            current = migrations.is_current(txn)
        if not current:
            with self.catalogue.transaction(True, reporter.notice) as txn:
                migrations.migrate(txn)

    @property
    def writable(self) -> bool:
        return self.catalogue.lock.writable

    def read(self) -> AbstractContextManager[Transaction]:
        return self.catalogue.transaction(False, self.reporter.notice)

    @contextmanager
    def write(self) -> Iterator[Transaction]:
        with self.catalogue.transaction(True, self.reporter.notice) as txn:
            migrations.is_current(txn)  # a newer release may have migrated the store since we opened it
            yield txn

    def scratch_file(self) -> IO[bytes]:
        """A nameless file, if possible on the store's disk: the system's folder is often small or in RAM."""
        folder = self.path / "tmp"
        return tempfile.TemporaryFile(dir=folder if os.access(folder, os.W_OK) else None)
