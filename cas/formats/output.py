"""Writing a user's file so that it is either whole or as it was."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

Destination = str | os.PathLike[str] | BinaryIO


def draft_beside(path: Path) -> Path:
    return path.with_name(f".cas-{os.urandom(6).hex()}.part")


@contextmanager
def writing(to: Destination) -> Iterator[BinaryIO]:
    if not isinstance(to, (str, os.PathLike)):
        yield to
        return
    old = os.stat(to) if os.path.exists(to) else None
    if old is not None and (not stat.S_ISREG(old.st_mode) or os.fspath(to).startswith("/dev/std")):
        with open(to, "ab") as file:  # a pipe or a device cannot be replaced
            yield file
        return
    path = Path(to).resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = draft_beside(path)
    try:
        with open(draft, "xb") as file:
            if old is not None:
                os.fchmod(file.fileno(), stat.S_IMODE(old.st_mode))
            yield file
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
