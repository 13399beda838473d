"""Writing a user's file so that it is either whole or as it was."""

import io
import os
import shutil
import stat
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import BinaryIO, cast

Destination = str | os.PathLike[str] | BinaryIO


def _draft_beside(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".cas-{os.urandom(6).hex()}.part")


def create_file(path: str | Path, executable: bool) -> BinaryIO:
    fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o777 if executable else 0o666)
    return open(fd, "wb", io.DEFAULT_BUFFER_SIZE)  # given a size, it does not ask whether this is a terminal


def is_stream(to: Destination) -> bool:
    """An open file, a pipe or a device: something that is written to, and not replaced."""
    if not isinstance(to, (str, os.PathLike)):
        return True
    return os.path.exists(to) and (not os.path.isfile(to) or os.fspath(to).startswith(("/dev/std", "/dev/fd/")))


@contextmanager
def writing(
    to: Destination, *, executable: bool = False, follow: bool = True, approve: Callable[[Path], None] | None = None
) -> Iterator[BinaryIO]:
    """With `follow`, a link, pipe or device is written through, and a file keeps its permissions.

    `approve` gets the finished draft, and may raise.
    """
    if not isinstance(to, (str, os.PathLike)):
        yield to
        return
    if follow and is_stream(to):
        with open(to, "ab") as file:
            yield file
        return
    old = os.stat(to) if follow and os.path.exists(to) else None
    path = Path(to).resolve() if follow else Path(to)
    draft = _draft_beside(path)
    try:
        with create_file(draft, executable) as file:
            if old is not None:
                os.fchmod(file.fileno(), stat.S_IMODE(old.st_mode) | stat.S_IXUSR * executable)
            yield file
        if approve is not None:
            approve(draft)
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


def compression_of(to: Destination) -> str | None:
    suffix = Path(to).suffix.lower() if isinstance(to, (str, os.PathLike)) else ""
    return suffix if suffix in (".gz", ".zst") else None


def compressing(file: BinaryIO, suffix: str | None) -> AbstractContextManager[BinaryIO]:
    if suffix == ".gz":
        import gzip

        return cast(BinaryIO, gzip.GzipFile("", "wb", 6, file, mtime=0))
    if suffix == ".zst":
        import zstandard

        return zstandard.ZstdCompressor(write_checksum=True, threads=-1).stream_writer(file, closefd=False)
    return nullcontext(file)
