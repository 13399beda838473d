"""A file or stream that the user hands us."""

import io
import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from blake3 import blake3

from cas.errors import BadInputError

FileSource = str | Path | bytes
"""A file's path, or its bytes."""

LFS_POINTER_BYTES = 1024
_HASH_BYTES = 4 << 20


def _version(status: os.stat_result) -> tuple[int, ...]:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


class Input:
    """A regular file can be read again, and has a path and a size. A stream or a folder has neither."""

    def __init__(self, source: str | os.PathLike[str] | BinaryIO | bytes) -> None:
        source = io.BytesIO(source) if isinstance(source, bytes) else source
        self.folder: Path | None = None
        self.path: Path | None = None
        self.size: int | None = None
        self.files: dict[str, str] | None = None
        """Of a folder, if the caller has listed them."""
        self.empty_folders: Sequence[str] = ()
        self.address: str | None = None
        """Where it was downloaded from."""
        self._source = source
        self._file: BinaryIO | None = None
        self.label = "stdin"
        if isinstance(source, (str, os.PathLike)):
            self.label = os.fspath(source)
            try:
                status = os.stat(source)
            except OSError as error:
                raise BadInputError(f"cannot read {self.label}: {error.strerror}") from None
            if stat.S_ISREG(status.st_mode):
                self.path, self.size, self._seen = Path(source), status.st_size, _version(status)
            elif stat.S_ISDIR(status.st_mode):
                self.folder = Path(source)

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        if isinstance(self._source, (str, os.PathLike)):
            with open(self._source, "rb") as self._file:
                yield self._file
        else:
            yield self._source

    def inside(self, path: str) -> "Input":
        """A file or subfolder of this folder."""
        inner = Input(Path(self.folder or "", path))
        if self.address:
            inner.address = inner.label = f"{self.address}/{path}"
        return inner

    def head(self, count: int) -> bytes:
        """Empty unless it is a regular file."""
        if self.path is None:
            return b""
        with open(self.path, "rb") as file:
            return file.read(count)

    def position(self) -> int | None:
        """How far the open file has been read."""
        if self.size is None or self._file is None:
            return None
        return self.size if self._file.closed else self._file.tell()

    def digest(self) -> str:
        """The BLAKE3 of all the bytes. It uses up a stream."""
        digest = blake3()
        with self.open() as file:
            while piece := file.read(_HASH_BYTES):
                digest.update(piece)
        return digest.hexdigest()

    def check_unchanged(self) -> None:
        if self.path is not None and (not self.path.exists() or _version(self.path.stat()) != self._seen):
            raise BadInputError(
                f"{self.label} changed while it was being read",
                "wait until whatever writes it has finished, then run the command again",
            )


def is_lfs_pointer(head: bytes) -> bool:
    return len(head) < LFS_POINTER_BYTES and head.startswith(b"version https://git-lfs.") and b"\noid sha256:" in head


def read_if_small(path: str | Path, most: int) -> tuple[bytes, int] | None:
    """A file's bytes and mode; None if it is empty, larger, or being written, all of which need an `Input`."""
    fd = os.open(path, os.O_RDONLY)
    try:
        status = os.fstat(fd)
        data = os.read(fd, status.st_size + 1) if 0 < status.st_size <= most else b""
    finally:
        os.close(fd)
    return (data, status.st_mode) if data and len(data) == status.st_size else None
