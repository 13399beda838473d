"""All that a function can reach, as JSON. What cannot be followed is refused."""

import _thread
import contextlib
import enum
import functools
import importlib
import importlib.util
import inspect
import logging
import os
import re
import sys
import types
import typing
from collections import deque
from collections.abc import Mapping
from pathlib import Path, PurePath
from typing import Any

from cas.derivations.anatomy import (
    HEAP_TYPE,
    WRAPPERS,
    attributes_and_slots,
    attributes_of,
    class_parts,
    closure_of,
    is_found,
    made_by_library,
    public_name,
    recipe_of,
)
from cas.derivations.bytecode import Uses, source_of, uses_of
from cas.derivations.code import Code
from cas.errors import BadInputError
from cas.identity.canonical import canonical_json
from cas.identity.config import config_json
from cas.matching.texts import is_prose

_STANDARD = os.path.dirname(os.__file__)
_STATELESS = (logging.Logger, _thread.LockType, type(_thread.RLock()), _thread._local)
_OF_A_CLASS = ("its text", "its annotations", "the command line")
# How pandas and SQL engines name a variable of their caller's.
_MENTION = re.compile(r"(?:@|\b(?:from|join)\s+)([A-Za-z_]\w*)", re.IGNORECASE)
_FACTORIES = ("types", "dataclasses", "abc", "collections", "enum", "pydantic.main", "attr._make")
_READING_GLOBALS = {"globals", "eval", "exec"}
_READING_ARGUMENTS = {"argv", "parse_args", "parse_known_args", "parse_args_into_dataclasses"}


class Reach:
    """Puts the source of the functions that it meets among the step's code."""

    def __init__(self, code: Code) -> None:
        self._code = code
        self.captured: dict[str, Any] = {}
        self.names: set[str] = set()
        self.strings: set[str] = set()
        self.paths: set[str] = set()
        """Path objects, and strings that are all of a value."""
        self.prose: dict[str, str] = {}
        """The texts among its values, each with the name that holds it."""
        self.caches: list[Any] = []
        """The functions under `lru_cache`."""
        self.definitions: set[tuple[str, str]] = set()
        """Of functions and classes: the module and the name."""
        self.files: set[Path] = set()
        """Where the functions are defined."""
        self.values: list[str] = []
        """The names of the globals and closures that are data, and so are not in any source that is stored."""
        self._labels: dict[int, tuple[str, object]] = {}
        self._within: list[int] = []
        self._taken: dict[tuple[str, int], Uses | None] = {}

    def describe(self, value: Any, where: str, uses: Uses | None = None) -> Any:
        """`where` is the name that it goes by, in the function that has these `uses`."""
        if isinstance(value, types.ModuleType):
            return self._module(value, uses if uses and where.rpartition(".")[2] not in uses.passed_on else None)
        if isinstance(value, type) or (isinstance(value, types.FunctionType) and not self._is_librarys(value)):
            return public_name(value) if self._is_librarys(value) else self._definition(value)
        if id(value) in self._within:
            return {"again": self._within.index(id(value))}
        self._within.append(id(value))
        try:
            return self._value(value, where)
        finally:
            self._within.pop()

    def _value(self, value: Any, where: str) -> Any:
        def inner(item: Any) -> Any:
            return self.describe(item, where)

        sort = type(value)
        if isinstance(value, enum.Enum):
            own = {name: item for name, item in vars(value).items() if not name.endswith("_")}
            return {"member": value.name, "of": inner(sort), "value": inner(value.value)} | (
                own and {"own": inner(own)}
            )
        if (plain := self._plain(value, where)) is not NotImplemented:
            state = None if isinstance(value, (PurePath, *_STATELESS)) or value is os.environ else attributes_of(value)
            is_plain = not state and self._is_librarys(sort)
            return plain if is_plain else {"value": plain, "of": inner(sort), "own": inner(state)}
        if sort in WRAPPERS:
            parts = [part for name in WRAPPERS[sort] if (part := getattr(value, name)) is not None]
            return inner(parts[0] if len(parts) == 1 else parts)
        if name := self._name_in_library(value):
            return name
        if isinstance(value, types.FunctionType):
            return inner(made_by_library(value))
        if sort.__module__ == "typing" or isinstance(value, (types.GenericAlias, types.UnionType)):
            arguments = typing.get_args(value)
            return {"type": inner([typing.get_origin(value), arguments]) if arguments else repr(value)}
        if sort is functools._lru_cache_wrapper:
            self.caches.append(value)
            return inner(value.__wrapped__)
        if not self._is_librarys(sort) and (state := attributes_and_slots(value)) is not NotImplemented:
            return {"instance": inner([sort, state])}
        if (recipe := recipe_of(value)) is not NotImplemented:
            return {"made from": inner(recipe)}
        raise BadInputError(
            f"the function uses {where}, a {sort.__name__}, whose value cannot enter an id",
            "make it inside the function, from inputs= or from plain values in config=",
        )

    def _plain(self, value: Any, where: str) -> Any:
        """NotImplemented, unless it is of a type that Python has, or of a subclass."""

        def inner(item: Any) -> Any:
            return self.describe(item, where)

        name = type(value).__name__
        match value:
            case functools.partial():
                return {"partial": inner([value.func, value.args, value.keywords])}
            case types.MethodType():
                return {"method": inner([value.__func__, value.__self__])}
            case _ if isinstance(value, _STATELESS):
                return "a logger" if isinstance(value, logging.Logger) else "a lock"
            case _ if value is os.environ:
                self.names.add("environ")
                return "os.environ"
            case PurePath():
                self.paths.add(str(value))
                return repr(value)
            case re.Pattern():
                return repr((value.pattern, value.flags))
            case float():
                return float.__repr__(value)
            case bytes() | range() | complex() | slice():
                return repr(value)
            case Mapping():
                factory = getattr(value, "default_factory", None) if isinstance(value, dict) else None
                return {name: inner(list(value.items()))} | ({"factory": inner(factory)} if factory else {})
            case list() | tuple() | deque():
                return [name, *map(inner, value)]
            case set() | frozenset():
                return {"set": sorted(map(inner, value), key=canonical_json)}
            case str():
                self.strings.add(value)
                self.paths.update([value] if len(self._within) == 1 else [])
                self.prose.update({value: where} if is_prose(value) and not where.endswith(_OF_A_CLASS) else {})
        try:
            return config_json(value)
        except BadInputError:
            return NotImplemented

    def _is_librarys(self, value: types.FunctionType | type) -> bool:
        """Whether it was written in the standard library, in cas, or in a released engine."""
        if isinstance(value, type):  # a factory such as `make_dataclass` lends its own module to what it makes
            is_made = value.__flags__ & HEAP_TYPE and value.__module__ in _FACTORIES and not is_found(value)
            return not is_made and self.is_library_module(value.__module__)
        name = value.__globals__.get("__name__") or value.__module__ or ""  # `functools.wraps` copies the second
        return self.is_library_module(name)

    def is_library_module(self, name: str) -> bool:
        parts = name.split(".")
        for end in range(1, len(parts) + 1):
            top = ".".join(parts[:end])
            file = getattr(sys.modules.get(top), "__file__", None)
            if top == "cas" or (top in sys.stdlib_module_names and (not file or file.startswith(_STANDARD))):
                return True
            if file:
                return top != "__main__" and self._code.is_released(top, Path(file))
        return False

    def _name_in_library(self, value: Any) -> str | None:
        """A method of some object has none, and nor has a closure: their state is unknown."""
        module = getattr(value, "__module__", None) or type(value).__module__
        if not isinstance(module, str) or not self.is_library_module(module):
            return None
        if not callable(value):
            with contextlib.suppress(Exception):  # a singleton, such as a dtype of torch
                return f"{module}.{name}" if isinstance(name := value.__reduce_ex__(2), str) else None
            return None
        owner = getattr(value, "__self__", None)
        if isinstance(value, types.FunctionType):
            return public_name(value) if is_found(value) or not (value.__closure__ or vars(value)) else None
        is_builtin = type(value).__module__ == "builtins" and (
            owner is None or isinstance(owner, (type, types.ModuleType))
        )
        return public_name(value) if is_builtin or is_found(value) else None

    def _module(self, module: types.ModuleType, uses: Uses | None) -> str:
        """With no `uses`, any part of it may be used."""
        name = module.__name__
        if not self.is_library_module(name):
            if name != "__main__":
                self._code.add_module(name)
            self._take_members(vars(module), name, uses)  # the file is no proof of what is loaded
        return f"module {name}"

    def _take_members(self, members: Mapping[str, Any], module: str, uses: Uses | None) -> None:
        for name in sorted(uses.names & members.keys() if uses else (n for n in members if not n.startswith("__"))):
            label, value = f"{module}.{name}", members[name]
            if uses is None and type(value).__module__.startswith("cas."):  # a use of the store is watched
                continue
            # Each function may take something else from a module inside this one.
            if (key := (label, id(uses) if inspect.ismodule(value) else 0)) not in self._taken:
                self._taken[key] = uses
                self.captured[label] = self.describe(value, label, uses)

    def _definition(self, value: types.FunctionType | type) -> str:
        if id(value) in self._labels:
            return self._labels[id(value)][0]
        label = re.sub(r"[^\w.]", "", value.__qualname__)
        while any(label == used for used, _ in self._labels.values()):
            label += "+"
        self._labels[id(value)] = label, value
        self.definitions.add((value.__module__, value.__qualname__))
        uses = None
        if isinstance(value, type):
            parts = class_parts(value)
        else:
            parts = self._function_parts(value, label, uses := uses_of(value))
        outer, self._within = self._within, []
        try:
            for name, part in parts.items():
                self.captured[f"{label}: {name}"] = self.describe(part, name if uses else f"{label}.{name}", uses)
        finally:
            self._within = outer
        return label

    def _function_parts(self, function: types.FunctionType, label: str, uses: Uses) -> dict[str, Any]:
        self._code.files[f"_functions/{label}.py"] = source_of(function).encode()
        self.files.update([Path(file).absolute()] if os.path.isfile(file := function.__code__.co_filename) else [])
        self.names |= uses.names
        self.strings |= uses.strings
        scope = function.__globals__
        queries = (
            text for text in uses.strings if text != function.__doc__ and ("@" in text or "select" in text.lower())
        )
        names = uses.globals.union(*map(_MENTION.findall, queries))
        parts = {name: scope[name] for name in sorted(names) if name in scope} | closure_of(function)
        self.values += [name for name, part in parts.items() if not (callable(part) or inspect.ismodule(part))]
        for statement in uses.imports:
            name = importlib.util.resolve_name(statement.module, scope.get("__package__"))
            for member in statement.members or ("",):
                self._code.add_module(f"{name}.{member}".rstrip("."))
            if not self.is_library_module(name) and self._code.is_local(name):
                parts[f"import {name}"] = module = importlib.import_module(name)
                if statement.bound_to in uses.passed_on or name.rpartition(".")[2] in uses.passed_on:
                    self._module(module, None)
        if (_READING_GLOBALS & uses.globals) - scope.keys() or {"modules", "__name__"} <= uses.names:
            self._take_members(scope, scope.get("__name__", ""), None)
        if _READING_ARGUMENTS & uses.names:
            parts["the command line"] = sys.argv[1:]
        if "__subclasses__" in uses.names:
            classes = [part for part in parts.values() if isinstance(part, type)]
            parts["subclasses"] = [type.__subclasses__(each) for each in classes]
        if function.__defaults__ or function.__kwdefaults__:
            parts["its defaults"] = [function.__defaults__, function.__kwdefaults__]
        if attributes := attributes_of(function):
            parts["its attributes"] = attributes
        return parts
