"""Leases tell gc what a running command needs. A lease is a lock that dies with its process, plus a record."""

import contextlib
import fcntl
import os
from collections.abc import Iterable
from typing import Any, Self

from cas.errors import CasError, StoreError
from cas.store.catalogue.tables import Table, key_number, number_key
from cas.store.catalogue.transaction import Transaction
from cas.store.disk import is_full
from cas.store.locks import journal
from cas.store.locks.claims import LockFile
from cas.store.stamp import stamp
from cas.store.store import Store


class Lease:
    """While it lasts, gc keeps the objects that it holds, and leaves alone the segments it anchors or writes."""

    def __init__(self, store: Store, objects: Iterable[str] = ()) -> None:
        self.store = store
        self._record: dict[str, Any] = {
            **stamp(),
            "pid": os.getpid(),
            "objects": list(objects),
            "segments": [],
        }
        self._anchored: set[int] = set()
        self._recorded = False
        self._file = LockFile(store)
        try:
            with store.write() as txn:
                self.number = txn.next_number(b"leases")
                # A number is given again if the transaction that took it failed.
                while not self._file.try_lock(self.number):
                    self.number = txn.next_number(b"leases")
                txn.save(Table.LEASES, number_key(self.number), self._record)
                journal.touch(txn, self._record["objects"])
            self._recorded = True
        except BaseException:
            self._file.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        try:
            if self._recorded and self._file.is_open:
                with contextlib.suppress(CasError, OSError), self.store.write() as txn:  # or else gc will
                    txn.delete(Table.LEASES, number_key(self.number))
        finally:
            self._file.close()

    def abandon(self) -> None:
        """End it as a kill would. Unlike leaving its `with`, this is safe in the middle of a transaction."""
        self._file.close()

    def hold(self, txn: Transaction, objects: Iterable[str]) -> None:
        held = list(objects)
        journal.touch(txn, held)
        self._record["objects"] += held
        self._save(txn)

    def anchor(self, txn: Transaction, segments: Iterable[int]) -> None:
        """Call it in the transaction that read where the bytes lie."""
        if fresh := set(segments) - self._anchored:
            self._anchored |= fresh
            self._record["segments"] = sorted(self._anchored)
            self._save(txn)

    def anchors(self, segment: int) -> bool:
        return segment in self._anchored

    def check(self, txn: Transaction) -> None:
        if not txn.has(Table.LEASES, number_key(self.number)):
            raise StoreError(
                "this command lost its lease while the store was out of reach, and changed nothing",
                "run it again",
            )

    def end(self, txn: Transaction) -> None:
        """Spare a commit by ending the lease in the transaction that publishes its work."""
        self.check(txn)
        txn.delete(Table.LEASES, number_key(self.number))
        self._recorded = False

    def _save(self, txn: Transaction) -> None:
        self.check(txn)
        txn.save(Table.LEASES, number_key(self.number), self._record)


def holding(store: Store, objects: Iterable[str]) -> contextlib.AbstractContextManager[object]:
    """Keep objects while reading them. A reader who cannot write goes without, and may find them gone."""
    try:
        return Lease(store, objects) if store.writable else contextlib.nullcontext()
    except OSError as error:
        if not is_full(error):  # a full disk must not stop an export
            raise
        return contextlib.nullcontext()


def live_leases(store: Store, txn: Transaction) -> dict[int, dict[str, Any]]:
    """The leases whose processes are alive. A writing transaction also ends the others for good."""
    live = {}
    with contextlib.closing(LockFile(store)) as file:
        for key, record in txn.load_all(Table.LEASES):
            if not file.try_lock(key_number(key), fcntl.F_RDLCK):
                live[key_number(key)] = record
            elif txn.writable:
                txn.delete(Table.LEASES, key)
    return live


def anchored_segments(leases: Iterable[dict[str, Any]]) -> set[int]:
    return {segment for lease in leases for segment in lease["segments"]}
