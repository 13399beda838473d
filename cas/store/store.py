"""An open store: the handle that everything else in cas works through."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, TypeVar

from cas.errors import StoreError
from cas.store import folder
from cas.store.catalogue.database import Catalogue
from cas.store.catalogue.tables import Table
from cas.store.catalogue.transaction import Transaction
from cas.store.format import FORMAT_VERSION, Migrate, format_of
from cas.support.batching import batched
from cas.support.reporting import Reporter

if TYPE_CHECKING:
    from cas.support.cluster import Cluster

T = TypeVar("T")
R = TypeVar("R")

_SCAN_ENTRIES = 5000
_READS_PER_TRANSACTION = 500


class Store:
    query_again: Callable[[str, str, Any], list[Any]] | None = None
    """Set by whoever knows SQL, for `cas.splits.inheriting`."""
    find_elsewhere: Callable[[str], Any] | None = None
    """Set by whoever knows remotes: what a NAME of the form REMOTE/REF stands for."""
    opened_from: Path | None = None
    cluster: "Cluster | None" = None
    """Where its scans run, for one command."""

    def __init__(self, path: Path, reporter: Reporter, migrate: Migrate | None = None) -> None:
        self.path = path
        self.reporter = reporter
        self.catalogue = Catalogue.at(path)
        with self.catalogue.transaction(False, reporter.notice) as txn:
            version = format_of(txn)
            self.shared = bool(txn.load(Table.META, b"shared"))
        if version < FORMAT_VERSION:
            if migrate is None:
                raise StoreError(f"the store has format {version}", "open it with cas.open()")
            with self.write() as txn:
                migrate(txn, format_of(txn))

    def is_stale(self) -> bool:
        """Whether it must be opened again to see what has been written since."""
        return False

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (self.path, Reporter())

    @property
    def start(self) -> Path:
        """Where to look for its project."""
        return self.opened_from or self.path.parent

    @property
    def home(self) -> "Store":
        """Itself; but for a remote, the store through which that is seen."""
        return self

    @property
    def writable(self) -> bool:
        return self.catalogue.lock.writable and not self.catalogue.filesystem.unsafe

    def read(self) -> AbstractContextManager[Transaction]:
        return self.catalogue.transaction(False, self.reporter.notice)

    @contextmanager
    def write(self) -> Iterator[Transaction]:
        with self.catalogue.transaction(True, self.reporter.notice) as txn:
            format_of(txn)  # a newer release may have migrated the store since we opened it
            yield txn

    def scan(self, table: Table) -> Iterator[tuple[bytes, bytes | None]]:
        """A whole table, in short transactions. A damaged value comes as None."""
        after = None
        while True:
            with self.read() as txn:
                entries = txn.salvage_items(table, after, _SCAN_ENTRIES)
            if not entries:
                return
            yield from entries
            after = entries[-1][0]

    def read_each(self, read: Callable[[Transaction, T], R], items: Iterable[T]) -> Iterator[R]:
        """`read` for many items, which share short transactions. No lock is held between the results."""
        for batch in batched(items, _READS_PER_TRANSACTION):
            with self.read() as txn:
                results = [read(txn, item) for item in batch]
            yield from results

    def bring(self, segment: int) -> None:
        """Called before a segment is opened, for the sake of a store whose segments lie elsewhere."""

    def share(self) -> None:
        with self.write() as txn:
            folder.share(self.path)
            txn.save(Table.META, b"shared", True)
        self.shared = True

    def scratch_file(self) -> IO[bytes]:
        """A nameless file, if possible on the store's disk: the system's folder is often small or in RAM."""
        import tempfile

        return tempfile.TemporaryFile(dir=self.scratch_folder())

    def scratch_folder(self) -> Path | None:
        return self.path / "tmp" if os.access(self.path / "tmp", os.W_OK) else None
