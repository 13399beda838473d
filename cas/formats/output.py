"""Writing a user's file so that it is either whole or as it was."""

import io
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, cast

Destination = str | os.PathLike[str] | BinaryIO


def _draft_beside(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".cas-{os.urandom(6).hex()}.part")


def create_file(path: str | Path, executable: bool) -> BinaryIO:
    fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o777 if executable else 0o666)
    return open(fd, "wb", io.DEFAULT_BUFFER_SIZE)  # given a size, it does not ask whether this is a terminal


@contextmanager
def writing(to: Destination, *, executable: bool = False, follow: bool = True) -> Iterator[BinaryIO]:
    """With `follow`, a link, pipe or device is written through, and a file keeps its permissions."""
    if not isinstance(to, (str, os.PathLike)):
        yield to
        return
    old = os.stat(to) if follow and os.path.exists(to) else None
    if old is not None and (not stat.S_ISREG(old.st_mode) or os.fspath(to).startswith(("/dev/std", "/dev/fd/"))):
        with open(to, "ab") as file:
            yield file
        return
    path = Path(to).resolve() if follow else Path(to)
    draft = _draft_beside(path)
    try:
        with create_file(draft, executable) as file:
            if old is not None:
                os.fchmod(file.fileno(), stat.S_IMODE(old.st_mode))
            yield file
        draft.replace(path)
    except BaseException as error:
        draft.unlink(missing_ok=True)
        if isinstance(error, OSError) and error.filename == os.fspath(draft):
            error.filename = os.fspath(to)
        raise


@contextmanager
def writing_folder(path: Path) -> Iterator[Path]:
    draft = _draft_beside(path)
    draft.mkdir()
    try:
        yield draft
        draft.rename(path)
    except BaseException:
        shutil.rmtree(draft, ignore_errors=True)
        raise


@contextmanager
def writing_lines(to: Destination) -> Iterator[BinaryIO]:
    """`writing`, compressed if the name says so."""
    suffix = Path(to).suffix.lower() if isinstance(to, (str, os.PathLike)) else ""
    with writing(to) as file:
        if suffix == ".gz":
            import gzip

            with gzip.GzipFile("", "wb", 6, file, mtime=0) as packed:
                yield cast(BinaryIO, packed)
        elif suffix == ".zst":
            import zstandard

            with zstandard.ZstdCompressor(write_checksum=True, threads=-1).stream_writer(
                file, closefd=False
            ) as packed_too:
                yield packed_too
        else:
            yield file
