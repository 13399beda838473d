"""Small duties towards the filesystem: durability, permissions, and room for gc to work."""

import contextlib
import errno
import fcntl
import os
import stat
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

R = TypeVar("R")

_LEAST_RESERVE, _MOST_RESERVE = 128 << 10, 32 << 20


def has_weak_fsync() -> bool:
    """On macOS, fsync and O_DSYNC leave the bytes in the drive's cache, which may write them in any order."""
    return hasattr(fcntl, "F_FULLFSYNC")


def sync_file(fd: int) -> None:
    if (full_sync := getattr(fcntl, "F_FULLFSYNC", None)) is not None:
        try:
            fcntl.fcntl(fd, full_sync)
            return
        except OSError as error:  # some filesystems lack it
            if error.errno not in (errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOTTY, errno.EINVAL):
                raise
    os.fsync(fd)


def sync_path(path: Path) -> None:
    fd = os.open(path, os.O_RDONLY)
    try:
        sync_file(fd)
    finally:
        os.close(fd)


def copy_permissions(fd: int, model: Path) -> None:
    """The mode and group of another file, whatever this user's umask; and its owner, if we may."""
    status = model.stat()
    with contextlib.suppress(PermissionError):
        os.fchown(fd, status.st_uid if os.geteuid() == 0 else -1, status.st_gid)
    os.fchmod(fd, stat.S_IMODE(status.st_mode))


def is_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def fill_reserve(folder: Path, written: int = 0) -> None:
    """Deleting needs space too, so the file `reserve` keeps some: enough to rewrite the catalogue and a pack."""
    with contextlib.suppress(OSError), open(folder / "reserve", "r+b", buffering=0) as file:
        catalogue = max(path.stat().st_size for path in folder.glob("data.*.mdb"))
        wanted = min(max(2 * catalogue, min(written // 16, 1 << 20), _LEAST_RESERVE), _MOST_RESERVE)
        if (missing := wanted - file.seek(0, os.SEEK_END)) > 0:
            file.write(os.urandom(missing))  # zeros might be compressed away


def with_reserve(folder: Path, action: Callable[[], R]) -> R:
    """For work that frees space, and that can be begun again: if the disk is full, give up the reserve."""
    try:
        return action()
    except OSError as error:
        if not is_full(error):
            raise
    os.truncate(folder / "reserve", 0)
    return action()


def file_sizes(folder: Path) -> dict[str, int]:
    sizes = {}
    for entry in os.scandir(folder):
        with contextlib.suppress(FileNotFoundError):
            if entry.is_file():
                sizes[entry.name] = entry.stat().st_size
    return sizes
