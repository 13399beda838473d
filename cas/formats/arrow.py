"""Arrow and Parquet values as JSON. The spellings enter ids, and are frozen."""

import json
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate, pairwise
from typing import Any

from cas.errors import missing_extra
from cas.formats.blocks import UnreadableError
from cas.formats.values import as_dicts, duration_text, timestamp_text

try:
    import pyarrow as pa
except ImportError:
    raise missing_extra("Parquet and Arrow", "parquet") from None

__all__ = ["AS_JSON_TEXT", "NULL_IS_ABSENT", "pa", "rows_of"]

# What `export` notes on a column, so that its values come back exactly.
AS_JSON_TEXT, NULL_IS_ABSENT = b"cas.json", b"cas.null_is_absent"
NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
FAILURES = (pa.ArrowException, OSError, ValueError, OverflowError)


def is_text(type: pa.DataType) -> bool:
    return bool(pa.types.is_string(type) or pa.types.is_large_string(type) or pa.types.is_string_view(type))


def is_list(type: pa.DataType) -> bool:
    kinds = pa.types
    tests = kinds.is_list, kinds.is_large_list, kinds.is_fixed_size_list, kinds.is_list_view, kinds.is_large_list_view
    return any(test(type) for test in tests)


def extension_of(field: pa.Field) -> tuple[str | None, bytes]:
    """Its name and parameters, whether or not the library that defines it has been imported."""
    if isinstance(type := field.type, pa.BaseExtensionType):
        return type.extension_name, type.__arrow_ext_serialize__() if isinstance(type, pa.ExtensionType) else b""
    notes = field.metadata or {}
    return notes.get(b"ARROW:extension:name", b"").decode() or None, notes.get(b"ARROW:extension:metadata", b"")


def _each(convert: Callable[[Any], Any], values: list[Any]) -> list[Any]:
    return [None if value is None else convert(value) for value in values]


def _periods(ordinals: list[Any], parameters: bytes) -> list[Any]:
    try:
        import pandas
    except ImportError:
        raise UnreadableError("a column has periods, which only pandas can spell", "pip install pandas") from None
    frequency = json.loads(parameters)["freq"]
    return _each(lambda ordinal: str(pandas.Period(ordinal=ordinal, freq=frequency)), ordinals)


def values_of(field: pa.Field, array: Any) -> list[Any]:
    """Nothing is cast, since pyarrow loses values in some casts of nested types."""
    if isinstance(array, pa.ChunkedArray):
        return [value for chunk in array.chunks for value in values_of(field, chunk)]
    name, parameters = extension_of(field)
    if name == "arrow.uuid" and isinstance(array, pa.ExtensionArray):
        return array.to_pylist()  # type: ignore[no-any-return]
    values = _stored_values(array.storage if isinstance(array, pa.ExtensionArray) else array)
    if name == "pandas.period":
        return _periods(values, parameters)
    if name == "arrow.json" or AS_JSON_TEXT in (field.metadata or ()):
        return _each(json.loads, values)
    return _each(bool, values) if name == "arrow.bool8" else values


def _unnamed(array: Any) -> list[Any]:
    return values_of(pa.field("", array.type), array)


def _stored_values(array: Any) -> list[Any]:
    """Times go by way of integers, because what pyarrow makes of nanoseconds depends on whether pandas is installed."""
    kinds, type = pa.types, array.type
    if kinds.is_timestamp(type) or kinds.is_time64(type) or kinds.is_duration(type):
        counts = _each(NANOSECONDS[type.unit].__mul__, array.view(pa.int64()).to_pylist())
        if kinds.is_timestamp(type):
            return _each(lambda count: timestamp_text(count, type.tz is not None), counts)
        return _each(duration_text if kinds.is_duration(type) else _time_text, counts)
    if kinds.is_dictionary(type):
        indexes = array.indices.to_pylist()
        if len(array.dictionary) <= 4 * len(indexes):
            return _each(_unnamed(array.dictionary).__getitem__, indexes)
        if kinds.is_string_view(type.value_type):  # of which pyarrow can take no values
            return array.to_pylist()  # type: ignore[no-any-return]
        return _unnamed(array.dictionary.take(array.indices))
    if kinds.is_run_end_encoded(type):
        from pyarrow.compute import run_end_decode

        return _unnamed(run_end_decode(array))
    if kinds.is_struct(type):
        rows = _rows(type, array.flatten(), len(array))
        return _with_nulls(array, rows)
    if kinds.is_map(type):
        offsets = array.offsets.to_pylist()
        keys, items = (_unnamed(each[offsets[0] : offsets[-1]]) for each in (array.keys, array.items))
        pairs, collect = list(map(list, zip(keys, items, strict=True))), dict if is_text(type.key_type) else list
        return _with_nulls(array, [collect(pairs[a - offsets[0] : b - offsets[0]]) for a, b in pairwise(offsets)])
    if is_list(type) and not (kinds.is_integer(inner := type.value_type) or inner in (pa.float32(), pa.float64())):
        items = values_of(type.value_field, array.flatten())
        ends = accumulate((length or 0 for length in array.value_lengths().to_pylist()), initial=0)
        return _with_nulls(array, [items[start:stop] for start, stop in pairwise(ends)])
    if is_text(type):
        array.validate(full=True)
    return (array.cast(pa.float64()) if kinds.is_float16(type) else array).to_pylist()  # type: ignore[no-any-return]


def _time_text(nanoseconds: int) -> str:
    return timestamp_text(nanoseconds, False).partition("T")[2]


def _with_nulls(array: Any, values: list[Any]) -> list[Any]:
    if not array.null_count:
        return values
    return [None if is_null else value for value, is_null in zip(values, array.is_null().to_pylist(), strict=True)]


def _rows(fields: Iterable[pa.Field], columns: list[Any], count: int) -> list[dict[str, Any]]:
    names = [field.name for field in fields]
    if len(set(names)) < len(names):
        raise UnreadableError(f"two columns are named {max(names, key=names.count)!r}")
    return as_dicts(names, zip(*map(values_of, fields, columns), strict=True) if names else [()] * count)


def in_small_batches(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        step = max(batch.num_rows * (2 << 20) // max(batch.nbytes, 1), 1)
        yield from (batch.slice(start, step) for start in range(0, batch.num_rows, step))


def as_frame_has_them(tables: Iterable[Any], total: int | None) -> Iterator[Any]:
    """pandas saves an index that has no name as a column, and one that is evenly spaced only as a note."""
    done = 0
    for table in tables:
        indexes = (table.schema.pandas_metadata or {}).get("index_columns", ())
        unnamed = (name for name in indexes if isinstance(name, str) and name.startswith("__index_level_"))
        table = table.drop_columns([name for name in unnamed if name in table.schema.names])
        for index in (each for each in indexes if isinstance(each, dict) and each["name"] is not None):
            numbers, name = range(index["start"], index["stop"], index["step"]), str(index["name"])
            if len(numbers) == total and name not in table.schema.names:  # or else it is of a table that has been cut
                table = table.add_column(0, name, pa.array(numbers[done : done + table.num_rows], pa.int64()))
        done += table.num_rows
        yield table


def rows_of(tables: Iterable[Any]) -> Iterator[dict[str, Any]]:
    """The rows of some tables or record batches."""
    try:
        for table in tables:
            rows = _rows(table.schema, table.columns, table.num_rows)
            for field, column in zip(table.schema, table.columns, strict=True):
                if NULL_IS_ABSENT in (field.metadata or ()) and column.null_count:
                    for row, is_null in zip(rows, column.is_null().to_pylist(), strict=True):
                        if is_null:
                            del row[field.name]
            yield from rows
    except FAILURES as error:
        raise UnreadableError(f"cannot read the table from here on: {error}") from None
