"""Arrow and Parquet values as JSON. The spellings enter ids, and are frozen."""

import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from cas.errors import missing_extra
from cas.formats.blocks import UnreadableError
from cas.formats.values import as_dicts, duration_text, timestamp_text

try:
    import pyarrow as pa
except ImportError:
    raise missing_extra("Parquet and Arrow", "parquet") from None

__all__ = ["AS_JSON_TEXT", "NULL_IS_ABSENT", "batches_of", "pa", "rows_of"]

# What `export` notes on a column, so that its values come back exactly.
AS_JSON_TEXT, NULL_IS_ABSENT = b"cas.json", b"cas.null_is_absent"
_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}

Convert = Callable[[Any], Any]


def _or_null(convert: Convert | None) -> Convert:
    return lambda value: value if value is None or convert is None else convert(value)


def _reading(type: pa.DataType) -> tuple[pa.DataType, Convert | None]:
    """The type to cast to, and what to do with each Python value then. Times go by way of integers,
    because what pyarrow makes of nanoseconds depends on whether pandas is installed."""
    kinds = pa.types
    if isinstance(type, pa.BaseExtensionType):
        if type.extension_name == "arrow.uuid":
            return type, None
        return (type.storage_type, json.loads) if type.extension_name == "arrow.json" else _reading(type.storage_type)
    if kinds.is_dictionary(type):
        return _reading(type.value_type)
    if kinds.is_timestamp(type):
        return pa.int64(), lambda count: timestamp_text(count * _NANOSECONDS[type.unit], type.tz is not None)
    if kinds.is_time64(type):
        return pa.int64(), lambda count: timestamp_text(count * _NANOSECONDS[type.unit], False).partition("T")[2]
    if kinds.is_duration(type):
        return pa.int64(), lambda count: duration_text(count * _NANOSECONDS[type.unit])
    if kinds.is_float16(type):
        return pa.float64(), None
    if kinds.is_map(type):
        (key_type, key), (item_type, item) = _reading(type.key_type), _reading(type.item_type)
        collect: Any = dict if kinds.is_string(key_type) or kinds.is_large_string(key_type) else list
        return pa.map_(key_type, item_type), lambda pairs: collect(
            [_or_null(key)(k), _or_null(item)(v)] for k, v in pairs
        )
    if kinds.is_struct(type):
        fields = {field.name: _reading(field.type) for field in type}
        converts = {name: _or_null(convert) for name, (_, convert) in fields.items() if convert}
        cast = pa.struct({name: field_type for name, (field_type, _) in fields.items()})
        return (
            (cast, lambda row: row | {name: f(row[name]) for name, f in converts.items()}) if converts else (type, None)
        )
    if kinds.is_nested(type) and hasattr(type, "value_type"):
        item_type, item = _reading(type.value_type)
        return (pa.large_list(item_type), lambda items: list(map(_or_null(item), items))) if item else (type, None)
    return type, None


def _values(field: pa.Field, column: Any) -> list[Any]:
    type, convert = _reading(field.type)
    column = column if type == field.type else column.cast(type)
    if pa.types.is_string(type) or pa.types.is_large_string(type):
        column.validate(full=True)
    values: list[Any] = column.to_pylist()
    convert = json.loads if AS_JSON_TEXT in (field.metadata or ()) else convert
    return values if convert is None else list(map(_or_null(convert), values))


def batches_of(data: Any) -> Iterator[pa.RecordBatch]:
    for batch in pa.RecordBatchReader.from_stream(data):
        step = max(batch.num_rows * (2 << 20) // max(batch.nbytes, 1), 1)
        yield from (batch.slice(start, step) for start in range(0, batch.num_rows, step))


def rows_of(tables: Iterable[Any]) -> Iterator[dict[str, Any]]:
    """The rows of some tables or record batches."""
    try:
        for table in tables:
            names = table.schema.names
            if len(set(names)) < len(names):
                raise UnreadableError(f"two columns are named {max(names, key=names.count)!r}")
            rows = as_dicts(names, zip(*map(_values, table.schema, table.columns), strict=True))
            for field, column in zip(table.schema, table.columns, strict=True):
                if NULL_IS_ABSENT in (field.metadata or ()) and column.null_count:
                    for row, is_null in zip(rows, column.is_null().to_pylist(), strict=True):
                        if is_null:
                            del row[field.name]
            yield from rows
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        raise UnreadableError(f"cannot read the table from here on: {error}") from None
