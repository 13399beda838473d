"""Listing a user's folder."""

import os
import stat
from collections.abc import Callable, Sequence
from pathlib import Path

from cas.errors import BadInputError
from cas.files.ignoring import FILE_NAME, Ignoring
from cas.formats.input import FileSource, Input
from cas.store.folder import FOLDER_NAME, looks_like_store

NEVER_STORED = (FOLDER_NAME, ".git")
MAX_DEPTH = 300
_CLUTTER = ("__pycache__", ".ipynb_checkpoints", ".mypy_cache", ".pytest_cache", ".ruff_cache", ".DS_Store")


def is_clutter(path: Path) -> bool:
    """What tools leave among code."""
    return path.name in _CLUTTER or os.path.exists(path / "pyvenv.cfg")


def list_files(
    folder: Path,
    skip: Callable[[Path], bool] | None = None,
    enter: Callable[[Path], bool] | None = None,
    ignoring: Ignoring | None = None,
    empty: list[str] | None = None,
) -> dict[str, str]:
    """Every file below a folder, by its relative path. Links to files are read through; stores are left out.

    What is neither a file nor a folder is refused, unless `enter` is there to say whether to list it as a folder.
    `empty` gets the folders in which nothing was found.
    """
    files: dict[str, str] = {}
    waiting = [(os.fspath(folder), "")]
    while waiting:
        here, prefix = waiting.pop()
        if prefix.count("/") > MAX_DEPTH:
            raise BadInputError(f"{folder} has folders within folders past the limit of {MAX_DEPTH} levels")
        is_ignored, before = ignoring and ignoring.within(prefix), len(files) + len(waiting)
        for entry in os.scandir(here):
            path = entry.path
            if entry.name in NEVER_STORED or (skip and skip(Path(path))):
                continue
            if is_ignored and is_ignored(entry.name + "/" * os.path.isdir(path)):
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
                raise BadInputError(
                    f"{path} is {oddity(Path(path))}",
                    f"a tree holds only files; leave that out with --skip-invalid, or in {FILE_NAME}",
                )
        if empty is not None and prefix and before == len(files) + len(waiting):
            empty.append(prefix[:-1])
    return dict(sorted(files.items()))


def oddity(path: Path) -> str:
    if not path.is_symlink() or (os.path.exists(path) and not os.path.isdir(path)):
        return "a pipe, socket or device"
    return "a link to a folder" if os.path.isdir(path) else "a broken link"


def gather(file: Input, exclude: Sequence[str] = (), enter: Callable[[Path], bool] | None = None) -> int:
    """Lists a user's folder, unless that has been done. Gives how many of its entries were ignored."""
    if file.folder is None or file.files is not None:
        return 0
    ignoring, empty = Ignoring(file.folder, exclude), list[str]()
    file.files, file.empty_folders = list_files(file.folder, None, enter, ignoring, empty), empty
    return ignoring.count


def is_executable(file: FileSource) -> bool:
    return not isinstance(file, bytes) and bool(os.stat(file).st_mode & stat.S_IXUSR)


def is_program(path: Path) -> bool:
    """By its first bytes, whatever its mode."""
    with open(path, "rb") as file:
        return file.read(4).startswith((b"#!", b"\x7fELF"))
