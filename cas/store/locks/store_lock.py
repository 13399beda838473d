"""The file `lock`: a fair reader-writer lock, and the name of the current catalogue file."""

import contextlib
import errno
import fcntl
import os
import struct
import sys
import threading
import zlib
from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

from cas.errors import DamagedError, ReadOnlyError, StoreError
from cas.store.catalogue.fence import read_uncached
from cas.store.stamp import stamp

_TURNSTILE, _LOCK = 0, 1
_POINTER_BYTES, _HOLDER_AT, _HOLDER_BYTES = 128, 512, 256
REPAIR = "stop everything that uses the store, then run: cas fsck --repair"
NOTICE_AFTER_SECONDS = 2.0
TIMEOUT_SECONDS = 600.0


def _flock_struct(kind: int, offset: int) -> bytes:
    """`struct flock` for one byte. Each system orders its fields in its own way."""
    length, pid = 1, 0
    if sys.platform == "darwin":
        return struct.pack("qqihh", offset, length, pid, kind, os.SEEK_SET)
    return struct.pack("hhqqi4x", kind, os.SEEK_SET, offset, length, pid)


def lock_byte(fd: int, offset: int, kind: int, *, classic: bool, wait: bool = False) -> bool:
    """Set one byte to F_RDLCK, F_WRLCK or F_UNLCK. False if someone else holds it."""
    try:
        if not classic and hasattr(fcntl, "F_OFD_SETLK"):
            fcntl.fcntl(fd, fcntl.F_OFD_SETLKW if wait else fcntl.F_OFD_SETLK, _flock_struct(kind, offset))
        else:
            mode = {fcntl.F_RDLCK: fcntl.LOCK_SH, fcntl.F_WRLCK: fcntl.LOCK_EX}.get(kind, fcntl.LOCK_UN)
            fcntl.lockf(fd, mode if wait or kind == fcntl.F_UNLCK else mode | fcntl.LOCK_NB, 1, offset)
    except (BlockingIOError, PermissionError):
        return False
    return True


def missing_lock(path: Path) -> DamagedError:
    return DamagedError(f"{path} is missing", REPAIR)


def open_for_locking(path: Path) -> tuple[int, bool]:
    """A descriptor, and whether it is writable. The file is never created: a new one would be a free lock."""
    try:
        return os.open(path, os.O_RDWR), True
    except FileNotFoundError:
        raise missing_lock(path) from None
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS):
            raise
    return os.open(path, os.O_RDONLY), False


class Pointer(NamedTuple):
    """What the first bytes of `lock` say of the catalogue."""

    name: str
    transaction: int = 0
    """One that it has certainly reached."""
    checksum: int = 0
    """Of the whole file after that transaction, if it was small."""

    def to_bytes(self) -> bytes:
        text = " ".join(map(str, self)).encode()
        return (b"%s %08x" % (text, zlib.crc32(text))).ljust(_POINTER_BYTES - 1) + b"\n"


@lru_cache(8)  # it is read for every transaction
def _pointer_in(block: bytes) -> Pointer | None:
    with contextlib.suppress(ValueError):
        name, transaction, checksum, _ = block.decode().split()
        if (pointer := Pointer(name, int(transaction), int(checksum))).to_bytes() == block:
            return pointer
    return None


class StoreLock:
    """Not thread-safe: threads would share the descriptor's lock, so the catalogue lets one in at a time."""

    def __init__(self, path: Path, classic: bool) -> None:
        self.path = path
        self._set = partial(lock_byte, classic=classic)
        self._fd: int | None = None
        self.writable = self._exclusive = False

    @property
    def fd(self) -> int:
        if self._fd is None:
            self._fd, self.writable = open_for_locking(self.path)
        return self._fd

    def acquire(self, exclusive: bool, notice: Callable[[str], None]) -> None:
        self._acquire(exclusive, notice)
        while self._was_replaced():  # a lock on the old file would exclude nobody
            self.release()
            self.close()
            self._acquire(exclusive, notice)

    def _was_replaced(self) -> bool:
        try:
            return not os.path.samestat(os.fstat(self.fd), os.stat(self.path))
        except FileNotFoundError:  # the store may just have been moved
            return not os.fstat(self.fd).st_nlink

    def _acquire(self, exclusive: bool, notice: Callable[[str], None]) -> None:
        fd = self.fd
        if exclusive and not self.writable:
            raise ReadOnlyError(
                f"you may read the store at {self.path.parent} but not write it",
                "ask its owner to add you to its group",
            )
        kind = fcntl.F_WRLCK if exclusive else fcntl.F_RDLCK
        # A waiting writer holds the turnstile, so a stream of readers cannot starve it.
        for offset in (_TURNSTILE, _LOCK):
            if not self._set(fd, offset, kind):
                self._wait(offset, kind, notice)
        if exclusive:
            self._exclusive = True
            self._set_holder("{user} on {host}, process {pid}, since {time}".format(**stamp(), pid=os.getpid()))
        else:
            self._set(fd, _TURNSTILE, fcntl.F_UNLCK)

    def release(self) -> None:
        if self._fd is None:
            return
        try:
            if self._exclusive:
                self._exclusive = False
                self._set_holder("")
        finally:
            for offset in (_LOCK, _TURNSTILE):
                self._set(self._fd, offset, fcntl.F_UNLCK)

    def close(self) -> None:
        if self._fd is not None:
            fd, self._fd = self._fd, None
            os.close(fd)

    def close_after_network_use(self) -> None:
        """Once a write under a lost lock has failed, Linux's NFS client reports that at every close of the file,
        by anyone, until an fsync takes the error. Writes that matter were synced when they were made."""
        if self._fd is not None:
            with contextlib.suppress(OSError):
                os.fsync(self._fd)
            with contextlib.suppress(OSError):
                self.close()

    def read_pointer(self, *, uncached: bool = False) -> Pointer:
        block = read_uncached(self.fd, _POINTER_BYTES) if uncached else os.pread(self.fd, _POINTER_BYTES, 0)
        if (pointer := _pointer_in(block)) is None:
            raise DamagedError(f"{self.path} is damaged", REPAIR)
        return pointer

    def write_pointer(self, pointer: Pointer) -> None:
        os.pwrite(self.fd, pointer.to_bytes(), 0)

    def _set_holder(self, text: str) -> None:
        try:
            os.pwrite(self.fd, text.encode(errors="replace")[:_HOLDER_BYTES].ljust(_HOLDER_BYTES), _HOLDER_AT)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):  # a courtesy must not stop gc
                raise

    def _holder(self) -> str:
        return os.pread(self.fd, _HOLDER_BYTES, _HOLDER_AT).decode(errors="replace").strip("\0 ") or "a reader"

    def _wait(self, offset: int, kind: int, notice: Callable[[str], None]) -> None:
        """fcntl has no timeout, and polling would starve, so a helper thread does the blocking."""
        fd, done, settled = self.fd, threading.Event(), threading.Lock()
        failures: list[OSError] = []

        def block() -> None:
            try:
                self._set(fd, offset, kind, wait=True)
            except OSError as error:
                failures.append(error)
            if not settled.acquire(blocking=False):
                os.close(fd)
            done.set()

        threading.Thread(target=block, daemon=True).start()
        try:
            if not done.wait(NOTICE_AFTER_SECONDS):
                notice(f"waiting for the store's lock, held by {self._holder()}")
                if not done.wait(TIMEOUT_SECONDS):
                    raise StoreError(
                        f"the store is still locked by {self._holder()}",
                        "resume or kill that process; its lock goes with it",
                    )
        except BaseException:
            self._set(fd, _TURNSTILE, fcntl.F_UNLCK)
            if settled.acquire(blocking=False):
                self._fd = None  # the helper closes it, and so lets go, as soon as it gets the lock
            raise
        if failures:
            raise failures[0]
