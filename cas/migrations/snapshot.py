"""Reading a store of an older format without changing it."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from cas.errors import StoreError
from cas.store.catalogue.database import Catalogue, new_catalogue_name
from cas.store.catalogue.transaction import Transaction
from cas.store.format import Migrate, format_of
from cas.store.locks.store_lock import Pointer
from cas.store.store import Store
from cas.support.reporting import Reporter


class Snapshot(Store):
    """Its catalogue is a private copy, and its segments are the store's. Any write raises `refusal`."""

    def __init__(
        self,
        path: Path,
        reporter: Reporter,
        migrate: Migrate,
        refusal: StoreError,
        reopen: Callable[[Path, Reporter], Store],
    ) -> None:
        self.path, self.reporter, self.shared, self._refusal, self._reopen = path, reporter, False, refusal, reopen
        self._original, folder = Catalogue.at(path), Path(tempfile.mkdtemp(prefix="cas-"))
        weakref.finalize(self, _remove, folder, os.getpid())
        self._copied = self._position()
        with open(folder / (name := new_catalogue_name()), "wb") as copy:
            self._original.copy_to(copy, reporter.notice)
        (folder / "lock").write_bytes(Pointer(name).to_bytes())
        self.catalogue = Catalogue.at(folder)
        with self.catalogue.transaction(True, reporter.notice) as txn:
            migrate(txn, format_of(txn))

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reopen, (self.path, Reporter())

    @property
    def writable(self) -> bool:
        return False

    def write(self) -> AbstractContextManager[Transaction]:  # type: ignore[override]
        self._copied = None  # the next call tries again
        raise self._refusal

    def is_stale(self) -> bool:
        return self._position() != self._copied

    def _position(self) -> Pointer | None:
        with self._original.transaction(False, self.reporter.notice):
            return self._original.lock.read_pointer()


def _remove(folder: Path, owner: int) -> None:
    if os.getpid() == owner:  # and not a forked child
        shutil.rmtree(folder, ignore_errors=True)
