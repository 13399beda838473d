"""What a command sought in its fresh folder, and would have found in the caller's. It may have gone on without it."""

import os
from collections.abc import Collection
from pathlib import Path

from cas.derivations.watching.activity import Activity, ancestors
from cas.derivations.watching.agent import log
from cas.derivations.watching.notes import Sort
from cas.derivations.watching.present import module_files
from cas.files.folders import is_clutter
from cas.store.folder import FOLDER_NAME
from cas.support.paths import is_within


class Missing:
    def __init__(self, activity: Activity, scratch: Path, fresh: Path, folder: Path, outputs: Collection[str]) -> None:
        self._activity, self._fresh, self._folder, self._outputs = activity, f"{fresh}/", folder, outputs
        self._scratch = f"{scratch}/"
        reached = [path for path, found in activity.found.items() if is_within(path, str(folder))]
        read = [path for path in reached if activity.found[path].action != log.GLANCE or path.endswith(".py")]
        self._read_there = set(read).union(*map(ancestors, read))

    def paths(self) -> list[str]:
        """Relative ones."""
        sought = {*self._absent(), *self._modules(), *self._unlisted()}
        return sorted(filter(self._counts, sought))

    def not_here_either(self) -> list[tuple[str, str]]:
        """If one of these turns up, the build is no hit."""
        modules = (self._relative(path) for path in self._activity.imported if not self._module_files(path))
        sought = [(Sort.PLACE, name) for name in self._absent()] + [(Sort.MODULE, name) for name in modules if name]
        there = ((sort, os.path.normpath(self._folder / name)) for sort, name in sought if self._could_count(name))
        return [(sort, path) for sort, path in there if sort == Sort.MODULE or not os.path.exists(path)]

    def unread_outputs(self) -> list[str]:
        """Those that it tried to read before it had written them."""
        found = ((name, self._activity.found.get(self._fresh + name)) for name in self._outputs)
        return [name for name, first in found if first == (log.READ, log.ABSENT)]

    def unlisted_at_top(self) -> list[str]:
        """Nobody can tell whether a listing of the whole folder was for these, or for what the step had written."""
        return list(filter(self._counts, self._left_out(""))) if self._fresh[:-1] in self._activity.listed else []

    def _relative(self, path: str) -> str | None:
        if path.startswith(self._fresh):
            return path[len(self._fresh) :]
        return os.path.relpath(path, self._fresh) if path.startswith(self._scratch) else self._activity.above.get(path)

    @staticmethod
    def _module_files(path: str) -> list[str]:
        folder, module = os.path.split(path)
        return module_files(folder, module, log.names_in(folder))

    def _absent(self) -> list[str]:
        absent = (path for path, found in self._activity.found.items() if found.signature == log.ABSENT)
        return [name for path in absent if path not in self._activity.made and (name := self._relative(path))]

    def _modules(self) -> list[str]:
        found = []
        for path in self._activity.imported:
            if (name := self._relative(path)) and not self._module_files(path):
                inner, module = os.path.split(name)
                found += [os.path.join(inner, f) for f in self._module_files(str(self._folder / name)) if f != module]
        return found

    def _unlisted(self) -> list[str]:
        """In subfolders that it asked for, and did not just come to on a walk through all of its folder."""
        inner = [] if self._fresh[:-1] in self._activity.listed else map(self._relative, self._activity.listed)
        return [name for folder in inner if folder for name in self._left_out(folder)]

    def _left_out(self, inner: str) -> list[str]:
        names = (name for name in log.names_in(str(self._folder / inner)) if not name.startswith("."))
        paths = (os.path.join(inner, name) for name in names)
        return [path for path in paths if not is_clutter(self._folder / path)]

    def _could_count(self, name: str) -> bool:
        return (
            {".git", FOLDER_NAME, "__pycache__"}.isdisjoint(name.split("/"))
            and not any(is_within(name, output) for output in self._outputs)
            and not os.path.lexists(self._fresh + name)
        )

    def _counts(self, name: str) -> bool:
        there = os.path.normpath(self._folder / name)
        is_reached = there in self._read_there or is_within(str(self._folder), there)
        return self._could_count(name) and os.path.exists(there) and not is_reached
