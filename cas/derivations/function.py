"""A Python function as a step. Its id covers its source and, followed through, all that it refers to."""

import contextlib
import copy
import dis
import enum
import functools
import importlib.util
import inspect
import linecache
import logging
import os
import re
import sys
import textwrap
import types
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path, PurePath
from typing import Any

from cas.derivations import environment
from cas.derivations.code import Code
from cas.derivations.interpreter import Interpreter
from cas.derivations.step import DeriveOptions, Step, Workspace
from cas.errors import BadInputError
from cas.formats.input import Input
from cas.identity.canonical import canonical_json, content_id
from cas.identity.config import config_json

_GLOBAL_LOADS = ("LOAD_GLOBAL", "LOAD_NAME")
_WRAPPERS = {
    staticmethod: "__func__",
    classmethod: "__func__",
    property: "fget",
    functools.cached_property: "func",
}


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
        (
            c.co_code,
            c.co_exceptiontable,
            c.co_names,
            c.co_varnames,
            c.co_freevars,
            list(map(shown, c.co_consts)),
        )
        for c in _code_objects(code)
    ]
    return repr(parts)


def _source(function: types.FunctionType) -> str:
    """Its text, if that is what is running: the file may have been edited since. Otherwise its bytecode."""
    code = function.__code__
    running = _bytecode(code)
    try:
        linecache.checkcache(code.co_filename)
        text = textwrap.dedent(inspect.getsource(code))
        with warnings.catch_warnings(action="ignore"):
            compiled = compile("".join(linecache.getlines(code.co_filename)), "", "exec", dont_inherit=True)
    except (OSError, SyntaxError, TypeError):
        return running
    here = [found for found in _code_objects(compiled) if found.co_firstlineno == code.co_firstlineno]
    is_current = any(_bytecode(found) == running for found in here)
    return text if is_current and code.co_name != "<lambda>" else running  # lambdas can share a line


class _Closure:
    """Turns live objects into JSON, and puts their source among the step's code."""

    def __init__(self, code: Code) -> None:
        self._code = code
        self.captured: dict[str, Any] = {}
        self._labels: dict[int, tuple[str, object]] = {}

    def describe(self, value: Any, where: str, attributes: frozenset[str] = frozenset()) -> Any:
        def inner(item: Any) -> Any:
            return self.describe(item, where, attributes)

        match value:
            case enum.Enum():
                return {"member": value.name, "of": inner(type(value)), "value": inner(value.value)}
            case types.ModuleType():
                return self._module(value, attributes)
            case types.FunctionType() | type() if not self._is_library(value):
                return self._definition(value)
            case functools.partial():
                return {"partial": inner([value.func, value.args, value.keywords])}
            case types.MethodType():
                return {"method": inner([value.__func__, value.__self__])}
            case logging.Logger():
                return "a logger"
            case PurePath() | re.Pattern() | bytes() | range() | complex() | float():
                return repr((value.pattern, value.flags) if isinstance(value, re.Pattern) else value)
            case Mapping():
                return {type(value).__name__: inner(list(value.items()))}
            case list() | tuple():
                return [type(value).__name__, *map(inner, value)]
            case set() | frozenset():
                return {"set": sorted(map(inner, value), key=canonical_json)}
        if wrapped := _WRAPPERS.get(type(value)) or (hasattr(value, "__wrapped__") and "__wrapped__"):
            return inner(getattr(value, wrapped))
        if callable(value) and self._is_library(value) and (name := _public_name(value)):
            return name
        if not self._is_library(type(value)) and hasattr(value, "__dict__"):
            return {"instance": inner([type(value), vars(value)])}
        try:
            return config_json(value)
        except BadInputError:
            raise BadInputError(
                f"the function uses {where}, a {type(value).__name__}, whose value cannot enter an id",
                "pass it through inputs= or config=, or make it inside the function",
            ) from None

    def _is_library(self, value: Any) -> bool:
        """Whether it belongs to the standard library, to cas, or to a released engine."""
        name = getattr(value, "__module__", None) or type(value).__module__
        if isinstance(value, types.FunctionType):  # `functools.wraps` copies `__module__`
            name = value.__globals__.get("__name__") or name
        return self._is_library_module(name) and not hasattr(value, "__wrapped__")

    def _is_library_module(self, name: str) -> bool:
        parts = name.split(".")
        for end in range(1, len(parts) + 1):
            top = ".".join(parts[:end])
            file = getattr(sys.modules.get(top), "__file__", None)
            if top == "cas" or (top in sys.stdlib_module_names and (not file or file.startswith(_STANDARD))):
                return True
            if file:
                return top != "__main__" and self._code.is_released(top, Path(file))
        return False

    def _module(self, module: types.ModuleType, attributes: frozenset[str]) -> str:
        name = module.__name__
        if not self._is_library_module(name):
            self._code.add_module(name)
            # The file is no proof of what is loaded, so what the function takes from the module counts too.
            for attribute in sorted(attributes & vars(module).keys()):
                if (label := f"{name}.{attribute}") not in self.captured:
                    self.captured[label] = None
                    self.captured[label] = self.describe(vars(module)[attribute], label, attributes)
        return f"module {name}"

    def _definition(self, value: types.FunctionType | type) -> str:
        if id(value) in self._labels:
            return self._labels[id(value)][0]
        label = re.sub(r"[^\w.]", "", value.__qualname__)
        while any(label == used for used, _ in self._labels.values()):
            label += "+"
        self._labels[id(value)] = label, value
        uses = self._class_parts(value) if isinstance(value, type) else self._function_parts(value, label)
        for name, (used, attributes) in uses.items():
            self.captured[f"{label}: {name}"] = self.describe(used, name, attributes)
        return label

    def _function_parts(self, function: types.FunctionType, label: str) -> dict[str, tuple[Any, frozenset[str]]]:
        uses: dict[str, Any] = {}
        if self._is_library_module(function.__globals__.get("__name__", "")):  # a library's decorator
            return {"wraps": (function.__wrapped__, frozenset())}  # type: ignore[attr-defined]
        self._code.files[f"_functions/{label}.py"] = _source(function).encode()
        codes = list(_code_objects(function.__code__))
        for code in codes:
            operations = [op for op in dis.get_instructions(code) if op.opname != "EXTENDED_ARG"]
            for index, op in enumerate(operations):
                if op.opname in _GLOBAL_LOADS and op.argval in function.__globals__:
                    uses[op.argval] = function.__globals__[op.argval]
                elif op.opname == "IMPORT_NAME":
                    level, names = operations[index - 2].argval, operations[index - 1].argval
                    name = importlib.util.resolve_name("." * level + op.argval, function.__globals__.get("__package__"))
                    for member in names or ("",):
                        self._code.add_module(f"{name}.{member}".rstrip("."))
                    if not self._is_library_module(name) and self._code.is_local(name):
                        uses[f"import {name}"] = importlib.import_module(name)
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # not bound yet
                uses[name] = cell.cell_contents
        if function.__defaults__ or function.__kwdefaults__:
            uses["its defaults"] = [function.__defaults__, function.__kwdefaults__]
        attributes = frozenset(name for code in codes for name in code.co_names)
        return {name: (used, attributes) for name, used in uses.items()}

    def _class_parts(self, cls: type) -> dict[str, tuple[Any, frozenset[str]]]:
        def is_written(name: str, member: Any) -> bool:
            """As opposed to generated by a metaclass or a decorator."""
            if isinstance(member, types.FunctionType):
                return member.__code__.co_qualname.startswith(cls.__qualname__) or not name.startswith("_")
            is_descriptor = inspect.isdatadescriptor(member) and type(member) not in _WRAPPERS
            return not is_descriptor and not name.startswith(("__", "_abc_")) and not issubclass(cls, enum.Enum)

        parts = {name: member for name, member in vars(cls).items() if is_written(name, member)}
        parts["its bases"] = cls.__bases__
        with contextlib.suppress(OSError, TypeError):
            parts["its text"] = textwrap.dedent(inspect.getsource(cls))
        return {name: (member, frozenset()) for name, member in parts.items()}


_STANDARD = os.path.dirname(os.__file__)


def _public_name(value: Any) -> str | None:
    """The name of a library's function or class. A method of some object has none: its state is unknown."""
    owner = getattr(value, "__self__", None)
    name = getattr(value, "__qualname__", None) or getattr(value, "__name__", None)
    if not name or "<locals>" in name or not (owner is None or isinstance(owner, (type, types.ModuleType))):
        return None
    return f"{getattr(value, '__module__', None) or type(value).__module__}.{name}"


def function_step(function: Callable[[Workspace], object], engines: list[str], options: DeriveOptions) -> Step:
    interpreter = Interpreter()
    code = Code(Path.cwd(), interpreter)
    closure = _Closure(code)
    config = {"function": closure.describe(function, "itself")}
    for path in options.get("code", ()):
        code.add_path(Input(path).folder or Path(path).absolute())
    for engine in engines:
        code.add_engine(engine)
    if closure.captured:
        # Only digests: a global may hold a key or a password.
        config["captured"] = {name: content_id(value) for name, value in closure.captured.items()}
    given = options.get("environment", os.environ)
    if hashed := environment.pick(given, options.get("env", ()), "env="):
        config["env"] = environment.value_digests(hashed)
    if untracked := options.get("untracked"):
        config["untracked"] = sorted(map(str, untracked))

    def run(space: Workspace) -> None:
        function(space._replace(config=copy.deepcopy(space.config)))

    return Step(config, code.files, code.engines, run, {"python": interpreter.version})
