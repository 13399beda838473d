"""Listing a user's folder."""

import os
import stat
from collections.abc import Callable
from pathlib import Path

from cas.errors import BadInputError
from cas.formats.input import FileSource
from cas.store.folder import FOLDER_NAME, looks_like_store

NEVER_STORED = (FOLDER_NAME, ".git")
_CLUTTER = ("__pycache__", ".ipynb_checkpoints", ".mypy_cache", ".pytest_cache", ".ruff_cache", ".DS_Store")


def is_clutter(path: Path) -> bool:
    """What tools leave among code."""
    return path.name in _CLUTTER or os.path.exists(path / "pyvenv.cfg")


def list_files(
    folder: Path, skip: Callable[[Path], bool] | None = None, enter: Callable[[Path], bool] | None = None
) -> dict[str, str]:
    """Every file below a folder, by its relative path. Links to files are read through; stores are left out.

    What is neither a file nor a folder is refused, unless `enter` is there to say whether to list it as a folder.
    """
    files: dict[str, str] = {}
    waiting = [(os.fspath(folder), "")]
    while waiting:
        here, prefix = waiting.pop()
        for entry in os.scandir(here):
            path = entry.path
            if entry.name in NEVER_STORED or (skip and skip(Path(path))):
                continue
            if not entry.name.isascii() and any("\ud800" <= char <= "\udfff" for char in entry.name):
                raise BadInputError(f"the name of {path} is not UTF-8", "rename it")
            if os.path.isfile(path) if entry.is_symlink() else entry.is_file():  # a link may be a loop
                files[prefix + entry.name] = path
            elif entry.is_dir(follow_symlinks=False):
                if not looks_like_store(Path(path)):
                    waiting.append((path, f"{prefix}{entry.name}/"))
            elif enter is not None:
                waiting += [(path, f"{prefix}{entry.name}/")] if enter(Path(path)) else []
            else:
                link = "a link to a folder" if os.path.isdir(path) else "a broken link"
                raise BadInputError(
                    f"{path} is {link if entry.is_symlink() else 'a pipe, socket or device'}",
                    "a tree holds only files; move that out of the folder",
                )
    return dict(sorted(files.items()))


def is_executable(file: FileSource) -> bool:
    return not isinstance(file, bytes) and bool(os.stat(file).st_mode & stat.S_IXUSR)


def is_program(path: Path) -> bool:
    """By its first bytes, whatever its mode."""
    with open(path, "rb") as file:
        return file.read(4).startswith((b"#!", b"\x7fELF"))
