"""A module for each kind of object, named after it. It is found and imported when that kind is first met."""

import importlib
import json
import os

from cas.errors import BadInputError, UsageError
from cas.graph.kinds.base import REGISTERED, Record, UnknownRecord


def _module_names() -> set[str]:
    names = (name for folder in __path__ for name in os.listdir(folder))
    return {name[:-3] for name in names if name.endswith(".py")} - {"__init__", "base", "rules"}


def record_type(kind: str) -> type[Record]:
    if kind not in REGISTERED and (module := kind.replace("-", "_")) in _module_names():
        importlib.import_module(f"{__name__}.{module}")
    return REGISTERED.get(kind, UnknownRecord)


def all_kinds() -> list[str]:
    for module in _module_names():
        importlib.import_module(f"{__name__}.{module}")
    return sorted(REGISTERED)


def parse_record(kind: str, text: bytes) -> Record:
    """The record whose id hashes this JSON, in any spelling, validated."""
    if (sort := record_type(kind)) is UnknownRecord:
        raise UsageError(f"there is no kind {kind!r}", f"use one of: {', '.join(all_kinds())}")
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise BadInputError(f"the {kind} record is not JSON: {error}") from None
    return sort.of(**sort.fields_of(value))
