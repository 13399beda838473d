"""A big write: bulk bytes first, under a lease, and then one transaction that makes it all visible."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Self

from cas.errors import ConflictError
from cas.store import spilling
from cas.store.catalogue.tables import Table
from cas.store.catalogue.transaction import Transaction
from cas.store.disk import fill_reserve
from cas.store.locks.leases import Lease
from cas.store.segments import SegmentWriter, new_segments, remove_segment
from cas.store.store import Store


def _erasures(txn: Transaction) -> list[bytes]:
    return txn.keys(Table.ERASURES)


class Writer:
    def __init__(self, store: Store, *, keeps_reserve: bool = True) -> None:
        self.store = store
        self._keeps_reserve = keeps_reserve
        self.lease = Lease(store)
        with store.read() as txn:
            self._erasures = _erasures(txn)
        self._files: list[SegmentWriter] = []
        self._steps: list[Callable[[Transaction], object]] = []
        self._may_be_published = self._should_spill = False
        self._names = new_segments(self.lease.number)
        self.data = self.new_file()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        with self.lease:
            for file in self._files:
                file.close()
                if not self._may_be_published:
                    for segment in file.segments:
                        remove_segment(self.store, segment)
        if self._should_spill and failure is None:
            spilling.spill(self.store)

    def new_file(self) -> SegmentWriter:
        """For bytes that need a segment to themselves."""
        self._files.append(SegmentWriter(self.store, self._names))
        return self._files[-1]

    def on_publish(self, step: Callable[[Transaction], object]) -> None:
        self._steps.append(step)

    @contextmanager
    def publish(self, *, last: bool = True) -> Iterator[Transaction]:
        """Unless it is the `last` time, the lease goes on, and with it the protection of all that was written."""
        for file in self._files:
            file.finish()
        if self._keeps_reserve:
            fill_reserve(self.store.path, self.data.written)
        with self.store.write() as txn:
            self.lease.check(txn)
            if _erasures(txn) != self._erasures:
                raise ConflictError(
                    "some data was erased while this command ran, and it may have had that", "try again"
                )
            for step in self._steps:
                step(txn)
            self._steps.clear()
            yield txn
            self._should_spill = bool(self.data.inline) and spilling.is_due(txn)
            if last:
                self.lease.end(txn)
            # An interrupt or error during the commit leaves its outcome unknown, so gc must decide.
            self._may_be_published = True
