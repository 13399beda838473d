"""Locks on single bytes of the file `leases`. They die with their process, so nothing ever needs unlocking."""

import contextlib
import fcntl
import os
import threading
import time
from collections.abc import Iterator

from xxhash import xxh3_64_intdigest

from cas.store.locks.store_lock import lock_byte, open_for_locking
from cas.store.store import Store

_CLAIMS_FROM = 1 << 40  # lease numbers stay far below
_CLAIM_POLL_SECONDS = 0.02
GC_CLAIM = "gc"


class _Shared:
    """One descriptor for the whole process: closing a second would drop all its classic locks."""

    def __init__(self, store: Store) -> None:
        self.fd, _ = open_for_locking(store.path / "leases")
        self.classic = store.catalogue.filesystem.classic_locks
        self.users = 0
        self.locked: set[int] = set()


_shared: dict[object, _Shared] = {}
_mutex = threading.RLock()


class LockFile:
    """A set of locks, which exclude other processes and this one's other sets alike."""

    def __init__(self, store: Store) -> None:
        self._key, self._ours = store.catalogue, set[int]()
        with _mutex:
            if self._key not in _shared:
                _shared[self._key] = _Shared(store)
            self._file: _Shared | None = _shared[self._key]
            self._file.users += 1

    @property
    def is_open(self) -> bool:
        """False in a forked child, too."""
        return self._file is not None and self._file is _shared.get(self._key)

    def try_lock(self, offset: int, kind: int = fcntl.F_WRLCK) -> bool:
        with _mutex:
            assert self._file is not None
            if offset in self._file.locked or not lock_byte(self._file.fd, offset, kind, classic=self._file.classic):
                return False
            self._file.locked.add(offset)
            self._ours.add(offset)
            return True

    def unlock(self, offset: int) -> None:
        with _mutex:
            assert self._file is not None
            self._ours.remove(offset)
            self._file.locked.remove(offset)
            with contextlib.suppress(OSError):  # the server has forgotten it already
                lock_byte(self._file.fd, offset, fcntl.F_UNLCK, classic=self._file.classic)

    def close(self) -> None:
        with _mutex:
            if self._file is not None and self.is_open:
                for offset in list(self._ours):
                    self.unlock(offset)
                self._file.users -= 1
                if not self._file.users:
                    os.close(_shared.pop(self._key).fd)
            self._file = None


def claim_offset(name: str) -> int:
    return _CLAIMS_FROM + (xxh3_64_intdigest(name.encode()) >> 3)


@contextlib.contextmanager
def claim(store: Store, name: str, waiting: str) -> Iterator[None]:
    """Be the only one doing some work. `waiting` is what to say if someone else is."""
    with store.write():  # refuses a user who may only read
        pass
    with contextlib.closing(LockFile(store)) as file:
        if not file.try_lock(claim_offset(name)):
            store.reporter.notice(waiting)
            while not file.try_lock(claim_offset(name)):
                time.sleep(_CLAIM_POLL_SECONDS)
        yield


def _drop_inherited() -> None:
    """The mutex is not taken ahead of a fork: a thread may need it to finish the transaction that the fork awaits."""
    global _mutex
    _mutex = threading.RLock()
    while _shared:
        os.close(_shared.popitem()[1].fd)


os.register_at_fork(after_in_child=_drop_inherited)
