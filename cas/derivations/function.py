"""A Python function as a step. Its id covers its source and, followed through, all that it refers to."""

import json
import os
import re
from collections.abc import Callable
from pathlib import Path

from cas.derivations import environment
from cas.derivations.bytecode import literals_in
from cas.derivations.code import Code
from cas.derivations.interpreter import Interpreter
from cas.derivations.reach import Reach
from cas.derivations.step import DeriveOptions, Step, Workspace
from cas.derivations.watching.activity import Activity
from cas.formats.input import Input
from cas.identity.canonical import content_id

_SECRET = re.compile(r"pass(word|phrase|wd)|secret|token\b|api.?key|\bkey\b|credential|bearer ", re.IGNORECASE)


def function_step(
    function: Callable[[Workspace], object], engines: list[str], options: DeriveOptions, store: Path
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
    unstored, variables = _store_prose(reach, code), dict(os.environ)

    def run(space: Workspace, log_path: Path) -> Activity:
        from cas.derivations.calling import call_watched

        declared = [*hashed, *options.get("secrets", ())]
        libraries = interpreter.installation.with_requirements(code.engines)  # what is imported is not read again
        return call_watched(function, space, log_path, store, reach, code, declared, libraries, unstored)

    runtime, lacks = {"python": interpreter.version}, next((f"the value of {name}" for name in reach.values), None)
    return Step(config, code, interpreter, variables, run, runtime, sorted(reach.files), lacks)


def _store_prose(reach: Reach, code: Code) -> list[str]:
    """`audit` searches the texts that its source spells out. Gives the names that hold any others."""
    literals = set[str]().union(*map(literals_in, reach.files)) if reach.prose else set()
    texts = {text for text, name in reach.prose.items() if text in literals and not _SECRET.search(f"{name} {text}")}
    if texts:
        lines = (json.dumps({"text": text}) + "\n" for text in sorted(texts))
        code.files["_functions/constants.jsonl"] = "".join(lines).encode()
    return sorted({name for text, name in reach.prose.items() if text not in texts})
