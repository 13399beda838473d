"""Taking Python's objects apart: the members of a class, the closure of a function, the state of an instance."""

import contextlib
import dataclasses
import enum
import functools
import inspect
import re
import sys
import textwrap
import types
from collections.abc import Iterator, Mapping
from typing import Any, cast

WRAPPERS = {
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget", "fset", "fdel"),
    functools.cached_property: ("func",),
    functools.partialmethod: ("func", "args", "keywords"),
    functools.singledispatchmethod: ("dispatcher",),
}
# Members of a class that say where it was defined, or that are worked out from the others.
_DERIVED = re.compile(
    r"_abc_.*|__(module|dict|weakref|doc|firstlineno|static_attributes|annotat.*|slotnames|signature|orig_bases"
    r"|parameters|type_params|abstractmethods|classdictcell|protocol_attrs|non_callable_proto_members|subclasshook"
    r"|pydantic_(?!fields__|decorators__|computed_fields__).*|attrs_props|attrs_own_setattr)__"
)
HEAP_TYPE = 1 << 9


def class_parts(cls: type) -> dict[str, Any]:
    def counts(name: str, member: Any) -> bool:
        if isinstance(member, types.FunctionType):  # a dataclass's are written from its fields
            code = inspect.unwrap(member).__code__
            if code.co_qualname.startswith("__create_fn__") or code.co_filename.startswith("<attrs generated"):
                return False
        is_slot = inspect.isdatadescriptor(member) and not hasattr(member, "__dict__") and type(member) not in WRAPPERS
        is_enums_own = (
            issubclass(cls, enum.Enum) and name.startswith("_") and not isinstance(member, types.FunctionType)
        )
        return not (is_slot or is_enums_own or _DERIVED.fullmatch(name))

    parts = {name: member for name, member in vars(cls).items() if counts(name, member)}
    if validators := parts.get("__pydantic_decorators__"):  # the rest of each is a method, and an address in memory
        sorts = (getattr(validators, field.name) for field in dataclasses.fields(validators))
        parts["__pydantic_decorators__"] = {name: each.info for sort in sorts for name, each in sort.items()}
    parts["its bases"] = cls.__bases__
    if type(cls).__module__ not in sys.stdlib_module_names:
        parts["its metaclass"] = type(cls)
    if issubclass(cls, enum.Enum):
        parts["its members"] = dict(cls.__members__)
    with contextlib.suppress(NameError):  # a validator goes by them
        scope, hints = vars(sys.modules.get(cls.__module__, sys)), list(inspect.get_annotations(cls).values())
        texts = [getattr(hint, "__forward_arg__", hint) for hint in hints]
        named = [scope.get(word) for text in texts if isinstance(text, str) for word in re.findall(r"\w+", text)]
        if found := [text for text in texts if not isinstance(text, str)] + [each for each in named if each]:
            parts["its annotations"] = found
    with contextlib.suppress(OSError, TypeError):
        parts["its text"] = textwrap.dedent(inspect.getsource(cls))
    return parts


def attributes_of(value: Any) -> dict[str, Any]:
    """A method has none of its own."""
    own = {} if isinstance(value, types.MethodType) else getattr(value, "__dict__", {})
    return {name: item for name, item in own.items() if not str(name).startswith("__")}


def closure_of(function: types.FunctionType) -> dict[str, Any]:
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # not bound yet
            found[name] = cell.cell_contents
    return found


def made_by_library(function: types.FunctionType) -> Any:
    """Such as a decorator's wrapper. What it was given lies in its closure."""
    if isinstance(registry := vars(function).get("registry"), Mapping):  # the rest of `singledispatch` is a cache
        return {"dispatches": registry}
    if "raw_function" in vars(function):  # pydantic's `validate_call` keeps all of its caller's names
        return {"validates": vars(function)["raw_function"]}
    return {"made by": function.__code__.co_qualname, "with": [closure_of(function), function.__defaults__]}


def attributes_and_slots(value: Any) -> Any:
    """NotImplemented for an object that has more to it."""
    if all(base is object or base.__flags__ & HEAP_TYPE for base in type(value).__mro__):
        with contextlib.suppress(TypeError):
            return object.__getstate__(value)
    return NotImplemented


def recipe_of(value: Any) -> Any:
    """How pickle would make it again. Arrays and tables are data, which belongs among the inputs."""
    with contextlib.suppress(Exception):
        if not getattr(value, "shape", None) and not isinstance(value, Iterator) and not _is_store(value):
            make, arguments, state, items, entries, *_ = [*cast(Any, value).__reduce_ex__(4)] + [None] * 3
            return [make, arguments, state, list(items or ()), list(entries or ())]
    return NotImplemented


def _is_store(value: Any) -> bool:
    return type(value).__module__.startswith(("cas.repository", "cas.access", "cas.store"))


def public_name(value: Any) -> str:
    name = getattr(value, "__qualname__", None) or value.__name__
    return f"{getattr(value, '__module__', None) or type(value).__module__}.{name}"


def is_found(value: Any) -> bool:
    """Whether its module has it under its own name."""
    found = sys.modules.get(getattr(value, "__module__", None) or type(value).__module__)
    for name in (getattr(value, "__qualname__", None) or getattr(value, "__name__", "?")).split("."):
        found = getattr(found, name, None)
    return found is value
