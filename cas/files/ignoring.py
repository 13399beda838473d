"""`.casignore` and `--exclude`, whose patterns are those of `.gitignore`."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from cas.errors import BadInputError
from cas.store.folder import nearest

FILE_NAME = ".casignore"

_Rules = tuple[Any, str, int]
"""Patterns, with what goes before a path for them, and how many of its characters do not count."""


def _compiled(label: str, read: Callable[[], Sequence[str]]) -> Any:
    from pathspec import GitIgnoreSpec

    try:
        return GitIgnoreSpec.from_lines(read())
    except ValueError as error:
        raise BadInputError(f"cannot read {label}: {error}") from None


def _rules_in(folder: Path) -> Any:
    file = folder / FILE_NAME
    return _compiled(str(file), lambda: file.read_text("utf-8-sig").splitlines()) if os.path.isfile(file) else None


class Ignoring:
    """The files in the folder count, and those above it as far as the store's. The nearest decides."""

    def __init__(self, folder: Path, exclude: Sequence[str] = ()) -> None:
        self._folder, self.count = folder, 0
        self._excluded = [(_compiled("--exclude", lambda: exclude), "", 0)] if exclude else []
        whole, above = Path(os.path.abspath(folder)), list[_Rules]()
        top = (store := nearest(whole)) and store.parent
        for up in (up for up in whole.parents if top and up.is_relative_to(top)):
            path = f"{whole.relative_to(up)}/"
            if (rules := _rules_in(up)) and not rules.match_file(path):  # or else the user means it all the same
                above.append((rules, path, 0))
        self._by_folder: dict[str | None, list[_Rules]] = {None: above}

    def within(self, prefix: str) -> Callable[[str], bool] | None:
        """For a subfolder, once its parent has been asked about. It takes a name, with a `/` after a folder's."""
        own = _rules_in(self._folder / prefix)
        outer = self._by_folder[prefix[: prefix.rfind("/", 0, -1) + 1] if prefix else None]
        self._by_folder[prefix] = [(own, "", len(prefix)), *outer] if own else outer
        if not (every := self._excluded + self._by_folder[prefix]):
            return None

        def is_ignored(name: str) -> bool:
            verdicts = (rules.check_file(before + prefix[start:] + name).include for rules, before, start in every)
            found = next((verdict for verdict in verdicts if verdict is not None), False)
            self.count += found
            return bool(found)

        return is_ignored
