"""The file `lock`: a fair reader-writer lock, and the name of the current catalogue file."""

import errno
import fcntl
import os
import struct
import threading
import zlib
from collections.abc import Callable
from pathlib import Path

from cas.errors import DamagedError, ReadOnlyError, StoreError
from cas.store.stamp import stamp

_TURNSTILE, _LOCK = 0, 1
_NAME_BYTES, _HOLDER_AT, _HOLDER_BYTES = 128, 512, 256
NOTICE_AFTER_SECONDS = 2.0
TIMEOUT_SECONDS = 600.0


def lock_byte(fd: int, offset: int, kind: int, *, wait: bool = False) -> bool:
    """Set one byte to F_RDLCK, F_WRLCK or F_UNLCK. False if someone else holds it."""
    try:
        if hasattr(fcntl, "F_OFD_SETLK"):
            request = struct.pack("hhqqi4x", kind, os.SEEK_SET, offset, 1, 0)
            fcntl.fcntl(fd, fcntl.F_OFD_SETLKW if wait else fcntl.F_OFD_SETLK, request)
        else:
            mode = {fcntl.F_RDLCK: fcntl.LOCK_SH, fcntl.F_WRLCK: fcntl.LOCK_EX}.get(kind, fcntl.LOCK_UN)
            fcntl.lockf(fd, mode if wait or kind == fcntl.F_UNLCK else mode | fcntl.LOCK_NB, 1, offset)
    except (BlockingIOError, PermissionError):
        return False
    return True


def open_for_locking(path: Path) -> tuple[int, bool]:
    """A descriptor, and whether it is writable. The file is never created: a new one would be a free lock."""
    try:
        return os.open(path, os.O_RDWR), True
    except FileNotFoundError:
        raise DamagedError(
            f"{path} is missing", "stop everything that uses the store, then restore the file from a backup"
        ) from None
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS):
            raise
    return os.open(path, os.O_RDONLY), False


def name_block(name: str, transaction: int) -> bytes:
    text = f"{name} {transaction}".encode()
    return (b"%s %08x" % (text, zlib.crc32(text))).ljust(_NAME_BYTES - 1) + b"\n"


class StoreLock:
    """Not thread-safe: threads would share the descriptor's lock, so the catalogue lets one in at a time."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._fd: int | None = None
        self.writable = False

    @property
    def fd(self) -> int:
        if self._fd is None:
            self._fd, self.writable = open_for_locking(self.path)
        return self._fd

    def acquire(self, exclusive: bool, notice: Callable[[str], None]) -> None:
        fd = self.fd
        if exclusive and not self.writable:
            raise ReadOnlyError(
                f"you may read the store at {self.path.parent} but not write it",
                "ask its owner to add you to its group",
            )
        kind = fcntl.F_WRLCK if exclusive else fcntl.F_RDLCK
        # A waiting writer holds the turnstile, so a stream of readers cannot starve it.
        for offset in (_TURNSTILE, _LOCK):
            if not lock_byte(fd, offset, kind):
                self._wait(offset, kind, notice)
        if exclusive:
            self._set_holder("{user} on {host}, process {pid}, since {time}".format(**stamp(), pid=os.getpid()))
        else:
            lock_byte(fd, _TURNSTILE, fcntl.F_UNLCK)

    def release(self, exclusive: bool) -> None:
        if self._fd is None:
            return
        try:
            if exclusive and self.writable:
                self._set_holder("")
        finally:
            for offset in (_LOCK, _TURNSTILE):
                lock_byte(self._fd, offset, fcntl.F_UNLCK)

    def close(self) -> None:
        if self._fd is not None:
            fd, self._fd = self._fd, None
            os.close(fd)

    def read_name(self) -> tuple[str, int]:
        """The catalogue's file name, and a transaction number that it has certainly reached."""
        block = os.pread(self.fd, _NAME_BYTES, 0)
        words = block.decode(errors="replace").split()
        if len(words) != 3 or not words[1].isdecimal() or block != name_block(words[0], int(words[1])):
            raise DamagedError(f"{self.path} is damaged", "restore the file from a backup")
        return words[0], int(words[1])

    def write_name(self, name: str, transaction: int) -> None:
        os.pwrite(self.fd, name_block(name, transaction), 0)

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
                lock_byte(fd, offset, kind, wait=True)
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
            lock_byte(fd, _TURNSTILE, fcntl.F_UNLCK)
            if settled.acquire(blocking=False):
                self._fd = None  # the helper closes it, and so lets go, as soon as it gets the lock
            raise
        if failures:
            raise failures[0]
