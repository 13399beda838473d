"""The types that a table's columns came with, and its JSON values as those types again."""

import base64
import contextlib
import datetime
import decimal
import json
import uuid
from collections.abc import Callable, Collection, Iterable
from typing import Any

import numpy as np

from cas.formats.arrow import AS_JSON_TEXT, FAILURES, NANOSECONDS, extension_of, is_list, is_text, pa

_CATEGORIES, _MOST_CATEGORIES = b"cas.categories", 1000


def schema_of(table: Any) -> pa.Schema:
    """Only the columns that can be written back. An ordered one has its categories noted, since rows do not say."""
    fields = []
    for field, column in zip(table.schema, table.columns, strict=True):
        if pa.types.is_dictionary(field.type) and field.type.ordered:
            categories = (column.chunk(0) if isinstance(column, pa.ChunkedArray) else column).dictionary
            is_short = len(categories) <= _MOST_CATEGORIES and is_text(categories.type)
            notes = {_CATEGORIES: json.dumps(categories.to_pylist())}
            field = field.with_metadata(notes) if is_short else field.with_type(categories.type)
        with contextlib.suppress(*FAILURES):
            if AS_JSON_TEXT not in (field.metadata or ()) and extension_of(field)[0] != "pandas.period":
                _plain(field.type)
                fields.append(field)
    features = {key: value for key, value in (table.schema.metadata or {}).items() if key == b"huggingface"}
    return pa.schema(fields, features or None)


def as_text(schemas: Iterable[pa.Schema | None], but_for: Collection[str] = ()) -> str | None:
    """Of the columns in which all shards agree."""
    first, *others = found = [pa.schema([]) if schema is None else schema for schema in schemas]
    fields = [field for field in first if field.name not in but_for and all(field in list(other) for other in others)]
    return base64.b64encode(pa.schema(fields, found[0].metadata).serialize()).decode() if fields else None


def from_text(text: str) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(text)))


def typed_array(field: pa.Field, values: list[Any]) -> pa.Array:
    plain, convert = _plain(field.type)
    if noted := (field.metadata or {}).get(_CATEGORIES):
        places = {name: at for at, name in enumerate(dict.fromkeys(json.loads(noted)))}
        indexes = [None if value is None else places.setdefault(value, len(places)) for value in values]
        names = pa.array(places, pa.string()).cast(field.type.value_type)
        return pa.DictionaryArray.from_arrays(pa.array(indexes, field.type.index_type), names, ordered=True)
    array = pa.array(list(map(convert, values)), plain)
    if pa.types.is_dictionary(field.type) and not pa.types.is_dictionary(plain):
        array = array.cast(field.type.value_type).dictionary_encode()
    return array if array.type == field.type else array.cast(field.type)


def _plain(type: pa.DataType) -> tuple[pa.DataType, Callable[[Any], Any]]:
    """A type that pyarrow builds from Python values and can cast to this one, and what gives those values."""
    plain, convert = _unless_null(type)
    return plain, lambda value: None if value is None else convert(value)


def _unless_null(type: pa.DataType) -> tuple[pa.DataType, Callable[[Any], Any]]:
    kinds = pa.types
    if isinstance(type, pa.BaseExtensionType):
        own: dict[str, Callable[[Any], Any]] = {
            "arrow.uuid": lambda text: uuid.UUID(text).bytes,
            "arrow.json": lambda value: json.dumps(value, ensure_ascii=False),
            "arrow.bool8": int,
        }
        name = type.extension_name
        return (type.storage_type, own[name]) if name in own else _unless_null(type.storage_type)
    if kinds.is_dictionary(type):
        return (
            (pa.dictionary(type.index_type, pa.string()), str) if is_text(type.value_type) else _plain(type.value_type)
        )
    if kinds.is_timestamp(type) or kinds.is_time(type) or kinds.is_duration(type):
        return type, lambda text: _nanoseconds(text) // NANOSECONDS[type.unit]
    if kinds.is_date(type):
        return type, datetime.date.fromisoformat
    if kinds.is_decimal(type):
        return type, decimal.Decimal
    if "binary" in str(type) and not kinds.is_nested(type):
        return type, base64.b64decode
    if kinds.is_struct(type) and type.num_fields:
        inner = {field.name: _plain(field.type) for field in type}
        plain = pa.struct([field.with_type(inner[field.name][0]) for field in type])
        return plain, lambda row: {name: convert(row[name]) for name, (_, convert) in inner.items()}
    if kinds.is_map(type):
        (key_type, key), (item_type, item) = _plain(type.key_type), _plain(type.item_type)
        pairs: Callable[[Any], Any] = dict.items if is_text(type.key_type) else iter
        return pa.map_(key_type, item_type), lambda value: [(key(k), item(v)) for k, v in pairs(value)]
    if is_list(type):
        item_type, item = _plain(type.value_type)
        return type if item_type == type.value_type else pa.list_(item_type), lambda items: list(map(item, items))
    if kinds.is_nested(type) or kinds.is_run_end_encoded(type) or kinds.is_interval(type):
        raise ValueError("Parquet has no such type")
    return type, np.float16 if kinds.is_float16(type) else lambda value: value


def _nanoseconds(text: str) -> int:
    whole, _, fraction = text.removesuffix("+00:00").removesuffix("S").partition(".")
    rest = int(fraction.ljust(9, "0"))
    if "PT" in whole:
        return (int(whole.partition("PT")[2]) * 10**9 + rest) * (-1 if whole.startswith("-") else 1)
    return int(np.datetime64(whole if "T" in whole else f"1970-01-01T{whole}", "s").astype(int)) * 10**9 + rest
