"""What git knows of a step's code: what it ignores, and what the current commit lacks."""

import os
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from cas.formats.lockfile import read_lock
from cas.store.project import top_of
from cas.support.git import git_names, git_top


class Checkout:
    """The one that a folder lies in. If there is none, nothing is ignored and there is no commit."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._top = git_top(folder)
        self._ignored: dict[str, set[Path]] = {}

    @property
    def depth(self) -> int:
        """How far below its top the folder lies."""
        return len(self._folder.parts) - len((self._top or self._folder).parts)

    def ignores(self, path: Path) -> bool:
        """Inside a folder that is itself ignored, git says nothing about one file or another.

        What `cas.lock` names is ignored only so that it stays out of git, and is no more private for that.
        """
        return (
            self._ignores(path) and not self._ignores(self._folder) and self._tracked.isdisjoint([path, *path.parents])
        )

    @cached_property
    def _tracked(self) -> set[Path]:
        return {top / path for top in [top_of(self._folder)] for path in read_lock(top).entries}

    def commit(self) -> str | None:
        return next(iter(self._git("rev-parse", "--verify", "--quiet", "HEAD")), "").strip() or None

    def lacking(self, commit: str | None, files: Iterable[Path]) -> list[str]:
        """Those of the files that are not in the commit as they are now."""
        if not commit or not self._top or not (names := {os.path.relpath(file, self._top) for file in files}):
            return []
        tops = sorted({name.partition("/")[0] for name in names} - {".."})
        held = self._git("ls-tree", "-rz", "--name-only", commit, "--", *tops)
        changed = self._git("diff", "-z", "--name-only", "--no-renames", commit, "--", *tops)
        modules = tuple(f"{path}/" for path in set(held).difference(changed) if (self._top / path / ".git").exists())
        return sorted(name for name in names.difference(set(held).difference(changed)) if not name.startswith(modules))

    def _ignores(self, path: Path) -> bool:
        if self._top is None or self._top not in path.parents:
            return False
        if (first := path.relative_to(self._top).parts[0]) not in self._ignored:
            # Naming the repository lets this work in a colleague's checkout too.
            named = "--git-dir=.git", "--work-tree=."
            listed = self._git(*named, "ls-files", "-zoi", "--exclude-standard", "--directory", "--", first)
            self._ignored[first] = {self._top / name for name in listed}
        return not self._ignored[first].isdisjoint([path, *path.parents])

    def _git(self, *words: str) -> list[str]:
        return [] if self._top is None else git_names(self._top, *words)
