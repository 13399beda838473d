"""JSON rows as Arrow tables. A column that no one Arrow type holds exactly becomes JSON text."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any

from cas.formats.arrow import AS_JSON_TEXT, NULL_IS_ABSENT, pa

Rows = list[dict[str, Any]]

_MIXED = "mixed"
_DEEPEST = 20
_SCALARS = {bool: pa.bool_(), int: pa.int64(), float: pa.float64(), str: pa.string()}


def _kind(shape: Any) -> object:
    return type(shape) if isinstance(shape, (list, dict)) else shape


def _shape(values: list[Any], known: Any = None, depth: int = 0) -> Any:
    """What these values and the `known` shape have in common.

    A shape is None if only nulls were seen, a scalar's type, `[shape]`, `{key: shape}`, or mixed.
    """
    types = set(map(type, values))
    if type(None) in types:
        types.remove(type(None))
        values = [value for value in values if value is not None]
    if not types:
        return known
    kind = types.pop()
    if types or depth > _DEEPEST or (known is not None and _kind(known) is not kind):
        return _MIXED
    if kind is list:
        item = _shape(list(chain.from_iterable(values)), known and known[0], depth + 1)
        return _MIXED if item == _MIXED else [item]
    if kind is dict:  # a struct would turn an absent key into a null one
        keys = (known or values[0]).keys()
        if not keys or any(value.keys() != keys for value in values):
            return _MIXED
        fields = {key: _shape([value[key] for value in values], known and known[key], depth + 1) for key in keys}
        return _MIXED if _MIXED in fields.values() else fields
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


def _schema(batches: Iterable[Rows]) -> pa.Schema:
    shapes: dict[str, Any] = {}
    present, nulls, total = Counter[str](), set[str](), 0
    for rows in batches:
        total += len(rows)
        for name in dict.fromkeys(chain.from_iterable(rows)):
            values = [row[name] for row in rows if name in row]
            shapes[name] = _shape(values, shapes.get(name))
            present[name] += len(values)
            if any(value is None for value in values):
                nulls.add(name)
    fields = []
    for name, shape in shapes.items():
        is_sparse = present[name] < total
        as_text = shape == _MIXED or (is_sparse and name in nulls)
        notes = {note: b"true" for note, holds in ((AS_JSON_TEXT, as_text), (NULL_IS_ABSENT, is_sparse)) if holds}
        fields.append(pa.field(name, pa.string() if as_text else _type(shape), metadata=notes or None))
    return pa.schema(fields)


def _column(field: pa.Field, rows: Rows) -> pa.Array:
    name, notes = field.name, field.metadata or {}
    if AS_JSON_TEXT not in notes:
        return pa.array([row.get(name) for row in rows], field.type)
    present = (name in row if NULL_IS_ABSENT in notes else row[name] is not None for row in rows)
    texts = (json.dumps(row[name], ensure_ascii=False) if has else None for row, has in zip(rows, present, strict=True))
    return pa.array([text and text.encode(errors="backslashreplace") for text in texts], pa.string())


def tables_of(batches: Callable[[], Iterable[Rows]]) -> tuple[pa.Schema, Iterator[pa.Table]]:
    """It reads the rows twice: any row can change a column's type."""
    schema = _schema(batches())
    return schema, (pa.table([_column(field, rows) for field in schema], schema=schema) for rows in batches())
