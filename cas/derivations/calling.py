"""Calling a function under watch. Audit hooks miss much, so what its code names is logged as well."""

import os
import re
import sys
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

from cas.derivations.code import Code
from cas.derivations.reach import Reach
from cas.derivations.step import Workspace
from cas.derivations.watching.activity import Activity
from cas.derivations.watching.agent import log
from cas.derivations.watching.in_process import watching
from cas.matching.texts import values_in

_READING_VARIABLES = {"environ", "getenv", "expandvars"}
_STARTING_PROGRAMS = {"subprocess", "system", "popen", "Popen", "check_output", "check_call", "create_subprocess_exec"}
_IMPORTING_BY_NAME = {"import_module", "__import__", "modules"}
_LONGEST_PATH = 1000


def call_watched(
    function: Callable[[Workspace], object],
    space: Workspace,
    log_path: Path,
    store: Path,
    reach: Reach,
    code: Code,
    declared_variables: Collection[str],
    libraries: Collection[str],
    unstored_values: Collection[str],
) -> Activity:
    settings = {value for value in values_in(space.config) if isinstance(value, str)}
    strings, folders = (reach.strings | settings) - set(space.outputs), (reach.paths | settings) - set(space.outputs)
    named = list(_named_paths(strings, folders))
    said = {
        log.VARIABLE: _variables(reach, strings) - set(declared_variables),
        log.DISTRIBUTION: libraries,
        log.VALUE: unstored_values,
    }
    for cached in reach.caches:  # or else it would not read again what it read for another step
        cached.cache_clear()
    with watching(log_path, store) as entries:
        for path in named:
            entries.use(log.NAME, os.path.abspath(path))
        for action, name in ((action, name) for action, names in said.items() for name in names):
            entries.write(action, name)
        function(space)
    activity = Activity(log_path, space.folder)
    for file in [*map(str, code.left_out), *_modules_used(reach, activity)]:
        activity.take(log.READ, os.path.abspath(file), log.signature(file))
    return activity


def _named_paths(strings: Collection[str], values: Collection[str]) -> Iterator[str]:
    """A native library opens files unseen. A bare word in the code that happens to name a folder is just a word."""
    yield from (text for text in values if len(text) < _LONGEST_PATH and text.strip("./") and os.path.exists(text))
    for text in (text for text in strings if len(text) < _LONGEST_PATH):
        for name in {text, *re.findall(r"'([^']+)'", text)}:  # as in SQL
            is_folder = "/" in name.strip("/") and os.path.isdir(name)
            yield from [name] if is_folder or os.path.isfile(name) or log.is_pattern(name) else []


def _variables(reach: Reach, strings: set[str]) -> set[str]:
    """One that ends in `*` stands for all that begin so."""
    starts_programs = not _STARTING_PROGRAMS.isdisjoint(reach.names)
    words = {word for text in strings for word in re.findall(r"\$\{?([A-Z]\w*)", text)}
    names = words if starts_programs else set[str]()
    if not _READING_VARIABLES.isdisjoint(reach.names):
        found = (word for word in strings | words if word in os.environ or re.fullmatch("[A-Z][A-Z0-9_]+", word))
        names = {word + "*" * word.endswith("_") for word in found}
    if starts_programs:  # what the script has set for them
        at_start = set(log.process_file("self", "environ").split("\0"))
        names |= {name for name, value in os.environ.items() if f"{name}={value}" not in at_start}
    return names - {"PATH", "HOME", "PWD", "TMPDIR"}


def _modules_used(reach: Reach, activity: Activity) -> Iterator[str]:
    """The files of local modules that it came to by a computed name, or through a pickle."""
    pickled = {module for module, name in activity.said[log.UNPICKLED] if (module, name) not in reach.definitions}
    loaded = (
        [name for name in list(sys.modules) if not name.startswith("__")] if _IMPORTING_BY_NAME & reach.names else []
    )
    for name in {*pickled, *loaded}:
        members: dict[str, Any] = getattr(sys.modules.get(name), "__dict__", {})
        if isinstance(file := members.get("__file__"), str):
            yield from () if log.is_installed(file) or name.partition(".")[0] == "cas" else [file]
        elif name == "__main__":
            activity.said[log.UNSEEN].append(("it unpickled a class that is defined in no file", ""))
