"""What a function's compiled code says: its source, and the names and strings that it uses."""

import dis
import functools
import inspect
import itertools
import linecache
import textwrap
import types
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

_GLOBAL_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")
_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")


class Import(NamedTuple):
    module: str
    """With its leading dots."""
    members: tuple[str, ...]
    bound_to: str | None


class Uses(NamedTuple):
    globals: set[str]
    names: set[str]
    """Attributes too."""
    passed_on: set[str]
    """The names whose values it does more with than take a named attribute."""
    strings: set[str]
    imports: list[Import]


def uses_of(function: types.FunctionType) -> Uses:
    uses = Uses(set(), set(), set(), set(), [])
    for code in _code_objects(function.__code__):
        uses.names.update(code.co_names)
        uses.strings.update(_strings(code.co_consts))
        operations = [op for op in dis.get_instructions(code) if op.opname != "EXTENDED_ARG"]
        for index, (op, following) in enumerate(itertools.pairwise(operations)):
            names = op.argval if isinstance(op.argval, tuple) else (op.argval,)  # some load two at once
            if op.opname in _GLOBAL_LOADS:
                uses.globals.add(op.argval)
            if op.opname == "IMPORT_NAME":
                level, members = operations[index - 2].argval, operations[index - 1].argval or ()
                stored = next(later.argval for later in operations[index:] if later.opname.startswith("STORE"))
                bound_to = stored[0] if isinstance(stored, tuple) else stored
                uses.imports.append(Import("." * level + op.argval, members, None if members else bound_to))
            elif "LOAD" in op.opname and op.opname not in ("LOAD_CONST", "LOAD_CLOSURE"):
                takes_one = following.opname in _ATTRIBUTE_LOADS and following.argval != "__dict__"
                loaded = names[1:] if op.opname.startswith("STORE") else names
                uses.passed_on.update(loaded[:-1] if takes_one else loaded)
    return uses


def source_of(function: types.FunctionType) -> str:
    """Its text, if that is what is running: the file may have been edited since. Otherwise its bytecode."""
    code = function.__code__
    running = _bytecode(code)
    try:
        linecache.checkcache(code.co_filename)
        text = textwrap.dedent(inspect.getsource(code))
        compiled = _compiled("".join(linecache.getlines(code.co_filename)))
    except (OSError, SyntaxError, TypeError):
        return running
    here = [found for found in _code_objects(compiled) if found.co_firstlineno == code.co_firstlineno]
    is_current = any(_bytecode(found) == running for found in here)
    return text if is_current and code.co_name != "<lambda>" else running  # lambdas can share a line


def literals_in(file: Path) -> set[str]:
    """The strings that a file of Python spells out."""
    try:
        compiled = _compiled("".join(linecache.getlines(str(file))))
    except SyntaxError:
        return set()
    return {text for code in _code_objects(compiled) for text in _strings(code.co_consts)}


@functools.lru_cache(16)
def _compiled(text: str) -> types.CodeType:
    with warnings.catch_warnings(action="ignore"):
        return compile(text, "", "exec", dont_inherit=True)


def _strings(constants: Any) -> Iterator[str]:
    for constant in constants:
        if isinstance(constant, str):
            yield constant
        elif isinstance(constant, (tuple, frozenset)):
            yield from _strings(constant)


def _code_objects(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _code_objects(constant)


def _bytecode(code: types.CodeType) -> str:
    def shown(constant: Any) -> Any:
        if isinstance(constant, frozenset):
            return sorted(map(repr, constant))
        return "<code>" if isinstance(constant, types.CodeType) else constant

    parts = [
        (c.co_code, c.co_exceptiontable, c.co_names, c.co_varnames, c.co_freevars, list(map(shown, c.co_consts)))
        for c in _code_objects(code)
    ]
    return repr(parts)
