"""A Python function as a step. Its id covers its source and, followed through, all that it refers to."""

import os
import re
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from cas.derivations import environment
from cas.derivations.code import Code
from cas.derivations.interpreter import Interpreter
from cas.derivations.reach import Reach
from cas.derivations.step import DeriveOptions, Step, Workspace
from cas.derivations.watching.activity import Activity
from cas.derivations.watching.agent import log
from cas.formats.input import Input
from cas.identity.canonical import content_id

_READING_VARIABLES = {"environ", "getenv", "expandvars"}
_IMPORTING_BY_NAME = {"import_module", "__import__", "modules"}
_LONGEST_PATH = 1000


def function_step(
    function: Callable[[Workspace], object], outputs: list[str], engines: list[str], options: DeriveOptions, store: Path
) -> Step:
    interpreter = Interpreter()
    code = Code(Path.cwd(), interpreter)
    for path in options.get("code", ()):
        code.add_path((Input(path).folder or Path(path)).absolute(), is_declared=True)
    reach = Reach(code)
    config = {"function": reach.describe(function, "itself")}
    for engine in engines:
        code.add_engine(engine)
    if reach.captured:
        # Only digests: a global may hold a key or a password.
        config["captured"] = {name: content_id(value) for name, value in reach.captured.items()}
    if hashed := environment.pick(options.get("environment", os.environ), options.get("env", ()), "env="):
        config["env"] = environment.value_digests(hashed)
    if untracked := options.get("untracked"):
        config["untracked"] = sorted(map(str, untracked))
    variables = dict(os.environ)

    def run(space: Workspace, log_path: Path) -> Activity:
        from cas.derivations.watching.in_process import watching

        strings = reach.strings.union(_strings(space.config))
        named = list(_named_paths(strings - set(outputs), reach.paths))
        libraries = interpreter.installation.with_requirements(code.engines)  # what is imported is not read again
        with watching(log_path, store) as entries:
            for path in named:
                entries.use(log.NAME, os.path.abspath(path))
            for name in _variables(reach, strings, variables, [*hashed, *options.get("secrets", ())]):
                entries.write(log.VARIABLE, name)
            function(space)
            for file in [*map(str, code.left_out), *_local_modules(reach)]:
                entries.use(log.READ, os.path.abspath(file))
            for name in libraries:
                entries.write(log.DISTRIBUTION, name)
        return Activity(log_path, space.folder)

    runtime, lacks = {"python": interpreter.version}, next((f"the value of {name}" for name in reach.values), None)
    return Step(config, code, interpreter, variables, run, runtime, sorted(reach.files), lacks)


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, (dict, list)):
        yield from (text for item in (value.values() if isinstance(value, dict) else value) for text in _strings(item))
    elif isinstance(value, str):
        yield value


def _named_paths(strings: Collection[str], paths: Collection[str]) -> Iterator[str]:
    """A native library opens files unseen. A bare word that happens to name a folder is taken for a word."""
    yield from filter(os.path.exists, paths)
    for text in (text for text in strings if len(text) < _LONGEST_PATH):
        for name in {text, *re.findall(r"'([^']+)'", text)}:  # as in SQL
            yield from [name] if os.path.isfile(name) or ("/" in name.strip("/") and os.path.isdir(name)) else []


def _variables(reach: Reach, strings: set[str], variables: Mapping[str, str], declared: Collection[str]) -> set[str]:
    if _READING_VARIABLES.isdisjoint(reach.names):
        return set()
    words = strings.union(*(re.findall(r"\$\{?(\w+)", text) for text in strings))
    names = {word for word in words if word in variables or re.fullmatch("[A-Z][A-Z0-9_]+", word)}
    return {name for name in names if name not in declared and not environment.is_runtime(name)}


def _local_modules(reach: Reach) -> Iterator[str]:
    """A function that imports by a computed name may have got any that is loaded."""
    for name, module in list(sys.modules.items()) if _IMPORTING_BY_NAME & reach.names else ():
        file = vars(module).get("__file__") if hasattr(module, "__dict__") else None
        if isinstance(file, str) and not log.is_installed(file) and not name.startswith(("__", "cas.")):
            yield file
