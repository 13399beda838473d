"""JSON rows as Arrow tables. A column that no one Arrow type holds exactly becomes JSON text."""

import contextlib
import json
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

from cas.formats.arrow import AS_JSON_TEXT, NULL_IS_ABSENT, pa
from cas.support.parallel import Workers

Rows = list[dict[str, Any]]
Parse = Callable[[bytes], Rows]
"""Reads a block of JSON Lines, perhaps in a worker."""

_MIXED = "mixed"
_DEEPEST = 20
_SCALARS = {bool: pa.bool_(), int: pa.int64(), float: pa.float64(), str: pa.string()}


class _Column(NamedTuple):
    shape: Any = None
    """None if only nulls were seen, a scalar's type, `[shape]`, `{key: shape}`, or mixed."""
    present: int = 0
    has_nulls: bool = False


def _nested(shape: list[Any] | dict[str, Any]) -> Any:
    return _MIXED if _MIXED in (shape.values() if isinstance(shape, dict) else shape) else shape


def _common(one: Any, other: Any) -> Any:
    if one is None or other is None:
        return other if one is None else one
    if isinstance(one, list) and isinstance(other, list):
        return _nested([_common(one[0], other[0])])
    if isinstance(one, dict) and isinstance(other, dict) and one.keys() == other.keys():
        return _nested({key: _common(one[key], other[key]) for key in one})
    return one if one is other else _MIXED


def _shape(values: list[Any], depth: int = 0) -> Any:
    types = set(map(type, values))
    if type(None) in types:
        types.remove(type(None))
        values = [value for value in values if value is not None]
    if not types:
        return None
    kind = types.pop()
    if types or depth > _DEEPEST:
        return _MIXED
    if kind is list:
        return _nested([_shape(list(chain.from_iterable(values)), depth + 1)])
    if kind is dict:  # a struct would turn an absent key into a null one
        keys = values[0].keys()
        if not keys or any(value.keys() != keys for value in values):
            return _MIXED
        return _nested({key: _shape([value[key] for value in values], depth + 1) for key in keys})
    if kind is int and not -(2**63) <= min(values) <= max(values) < 2**63:
        return _MIXED
    if kind is str and not all(map(str.isascii, values)):
        try:
            "".join(values).encode()
        except UnicodeEncodeError:
            return _MIXED
    return kind


def _type(shape: Any) -> pa.DataType:
    if isinstance(shape, list):
        return pa.list_(_type(shape[0]))
    if isinstance(shape, dict):
        return pa.struct({key: _type(field) for key, field in shape.items()})
    return _SCALARS.get(shape, pa.string())  # Spark cannot read a column of type null


def _survey(parse: Parse, lines: bytes) -> tuple[int, dict[str, _Column]]:
    rows, columns = parse(lines), {}
    for name in dict.fromkeys(chain.from_iterable(rows)):
        values = [row[name] for row in rows if name in row]
        columns[name] = _Column(_shape(values), len(values), None in values)
    return len(rows), columns


def _schema(surveys: Iterable[tuple[int, dict[str, _Column]]]) -> pa.Schema:
    columns, total = defaultdict[str, _Column](_Column), 0
    for count, found in surveys:
        total += count
        for name, new in found.items():
            old = columns[name]
            columns[name] = _Column(
                _common(old.shape, new.shape), old.present + new.present, old.has_nulls or new.has_nulls
            )
    fields = []
    for name, (shape, present, has_nulls) in columns.items():
        is_sparse = present < total
        as_text = shape == _MIXED or (is_sparse and has_nulls)
        notes = {note: b"true" for note, holds in ((AS_JSON_TEXT, as_text), (NULL_IS_ABSENT, is_sparse)) if holds}
        fields.append(pa.field(name, pa.string() if as_text else _type(shape), metadata=notes or None))
    return pa.schema(fields)


def _array(field: pa.Field, rows: Rows) -> pa.Array:
    name, notes = field.name, field.metadata or {}
    if AS_JSON_TEXT not in notes:
        return pa.array([row.get(name) for row in rows], field.type)
    present = (name in row if NULL_IS_ABSENT in notes else row[name] is not None for row in rows)
    texts = (json.dumps(row[name], ensure_ascii=False) if has else None for row, has in zip(rows, present, strict=True))
    return pa.array([text and text.encode(errors="backslashreplace") for text in texts], pa.string())


def _table(parse: Parse, schema: pa.Schema, lines: bytes) -> pa.Table:
    rows = parse(lines)
    return pa.table([_array(field, rows) for field in schema], schema=schema)


def tables_of(blocks: Callable[[], Iterable[bytes]], parse: Parse) -> Generator[pa.Table, None, None]:
    """The first is empty. It reads the blocks twice: any row can change a column's type."""
    with Workers(__name__) as workers:
        schema = _schema(survey for _, survey in workers.map(partial(_survey, parse), blocks(), len))
        yield schema.empty_table()
        with contextlib.closing(workers.map(partial(_table, parse, schema), blocks(), len)) as results:
            yield from (table for _, table in results)
