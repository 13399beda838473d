"""The project that a command works in: the folder that has, or would get, `cas.lock`."""

import os
from pathlib import Path

from cas.store.folder import FOLDER_NAME
from cas.support.paths import is_within

LOCK_NAME = "cas.lock"
_MARKS = (LOCK_NAME, ".git", FOLDER_NAME)


def top_of(start: Path) -> Path:
    """The nearest folder that has a lock, a git repository or a store; or else `start`."""
    marked = (up for up in (start, *start.parents) for name in _MARKS if os.path.exists(f"{up}/{name}"))
    return next(marked, start)


def path_in(top: Path, path: str | os.PathLike[str]) -> str | None:
    """As a lock spells it; "." for the top itself, and None outside. Only its last part may be a link."""
    folder, name = os.path.split(os.path.abspath(path))
    found = Path(os.path.realpath(folder), name)
    return str(found.relative_to(top)) if found.is_relative_to(top) else "." if found.resolve() == top else None


def overlap(one: str, other: str) -> bool:
    """Whether two relative paths are the same, or one lies in the other."""
    return "." in (one, other) or is_within(one, other) or is_within(other, one)
