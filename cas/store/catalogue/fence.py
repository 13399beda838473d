"""What a transaction on a network filesystem must do besides, so that a host that was cut off cannot commit."""

import contextlib
import fcntl
import mmap
import os
from collections.abc import Iterator
from pathlib import Path

from cas.errors import StoreError

_PAGE = 4096


def read_uncached(fd: int, size: int) -> bytes:
    flags = fcntl.fcntl(fd, fcntl.F_GETFL)
    fcntl.fcntl(fd, fcntl.F_SETFL, flags | os.O_DIRECT)
    try:
        with mmap.mmap(-1, max(size, _PAGE)) as aligned:
            return aligned[: min(os.preadv(fd, [aligned], 0), size)]
    finally:
        fcntl.fcntl(fd, fcntl.F_SETFL, flags)


@contextlib.contextmanager
def fenced(path: Path, write: bool, page_size: int) -> Iterator[None]:
    """Call it after LMDB has opened the file: closing any descriptor of a file drops a classic lock on it.

    Once its lease has run out, an NFS client gets EIO only on the files that it has locked.
    """
    fd = os.open(path, os.O_RDWR if write else os.O_RDONLY)
    try:
        fcntl.lockf(fd, fcntl.LOCK_EX if write else fcntl.LOCK_SH)
        if os.pread(fd, 2 * page_size, 0) != read_uncached(fd, 2 * page_size):
            raise StoreError(
                f"this host's cached copy of {path} differs from the server's",
                "mount the export only once on each host, without nosharecache",
            )
        yield
    finally:
        with contextlib.suppress(OSError):  # a commit syncs, so this can only be another's old write error
            os.close(fd)
