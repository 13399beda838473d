"""JSON rows as Arrow tables.

An exact table can give the rows back, so a column that no one type holds exactly is JSON text. Otherwise lists and
objects stay what they are: an absent key becomes null, and only what is still mixed within them is JSON text.
"""

import contextlib
import copy
import json
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

from cas.formats import column_types
from cas.formats.arrow import AS_JSON_TEXT, NULL_IS_ABSENT, pa
from cas.support.parallel import Workers

Rows = list[dict[str, Any]]
Parse = Callable[[bytes], Rows]
"""Reads a block of JSON Lines, perhaps in a worker."""
Blocks = Callable[[], Iterable[bytes]]

_MIXED, _LARGE_INTEGER = "mixed", "large integer"
_DEEPEST, _MOST_KEYS = 20, 200
_SCALARS = {bool: pa.bool_(), int: pa.int64(), _LARGE_INTEGER: pa.int64(), float: pa.float64(), str: pa.string()}


class _Column(NamedTuple):
    shape: Any = None
    """None if only nulls were seen, a scalar's type, `[shape]`, `{key: shape}`, or mixed."""
    present: int = 0
    has_nulls: bool = False


def _common(one: Any, other: Any, exact: bool) -> Any:
    if one is None or other is None:
        return other if one is None else one
    if isinstance(one, list) and isinstance(other, list):
        return [_common(one[0], other[0], exact)]
    if isinstance(one, dict) and isinstance(other, dict):
        if one.keys() == other.keys() or not (exact or len(one | other) > _MOST_KEYS):
            return {key: _common(one.get(key), other.get(key), exact) for key in one | other}
    elif int in (one, other) and (wider := other if one is int else one) in (_LARGE_INTEGER, int if exact else float):
        return wider
    return one if one == other else _MIXED


def _shape(values: list[Any], exact: bool, depth: int = 0) -> Any:
    types = set(map(type, values))
    if type(None) in types:
        types.remove(type(None))
        values = [value for value in values if value is not None]
    if not types:
        return None
    if types == {int, float} and not exact:
        return _common(_shape([value for value in values if type(value) is int], exact), float, exact)
    kind = types.pop()
    if types or depth > _DEEPEST:
        return _MIXED
    if kind is list:
        return [_shape(list(chain.from_iterable(values)), exact, depth + 1)]
    if kind is dict:  # a struct turns an absent key into a null one
        keys = dict.fromkeys(chain.from_iterable(values))
        if any(len(value) != len(keys) for value in values) and (exact or len(keys) > _MOST_KEYS):
            return _MIXED
        return {key: _shape([value.get(key) for value in values], exact, depth + 1) for key in keys}
    if kind is int and (largest := max(max(values), ~min(values))) > 2**53:  # a float would not hold it
        return _LARGE_INTEGER if largest < 2**63 else _MIXED
    if kind is str and not all(map(str.isascii, values)):
        try:
            "".join(values).encode()
        except UnicodeEncodeError:
            return _MIXED
    return kind


def _has_text(shape: Any) -> bool:
    """Whether some part of it must be JSON text. A struct needs a field."""
    inner = shape.values() if isinstance(shape, dict) else shape if isinstance(shape, list) else ()
    return shape in (_MIXED, {}) or any(map(_has_text, inner))


def _type(shape: Any) -> pa.DataType:
    if isinstance(shape, list):
        return pa.list_(_type(shape[0]))
    if isinstance(shape, dict):
        return pa.struct({key: _type(field) for key, field in shape.items()}) if shape else pa.string()
    return _SCALARS.get(shape, pa.string())  # Spark cannot read a column of type null


def _json(value: Any) -> bytes:
    return json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace")


def _fitted(shape: Any, value: Any) -> Any:
    """Among other values, a string stays as it is: most of a chat's contents are strings."""
    if value is None:
        return None
    if shape in (_MIXED, {}):
        return value.encode(errors="backslashreplace") if type(value) is str else _json(value)
    if isinstance(shape, dict):
        return {key: _fitted(shape[key], item) for key, item in value.items()}
    return [_fitted(shape[0], item) for item in value] if isinstance(shape, list) else value


def _survey(parse: Parse, exact: bool, lines: bytes) -> tuple[int, dict[str, _Column]]:
    return len(rows := parse(lines)), _columns(rows, exact)


def _columns(rows: Rows, exact: bool) -> dict[str, _Column]:
    columns = {}
    for name in dict.fromkeys(chain.from_iterable(rows)):
        values = [row[name] for row in rows if name in row]
        columns[name] = _Column(_shape(values, exact), len(values), None in values)
    return columns


class Plan(NamedTuple):
    schema: pa.Schema
    typed: set[str]
    """The columns that have the type that they came with."""
    partly_text: dict[str, Any]
    """Their shapes."""
    shapes: dict[str, Any]

    def fits(self, rows: Rows) -> bool:
        """Whether a plan that is not exact would be the same with these rows too."""
        found = ((name, column.shape) for name, column in _columns(rows, False).items())
        return all(
            name in self.shapes and _common(self.shapes[name], new, False) == self.shapes[name] for name, new in found
        )

    def table_of(self, rows: Rows) -> pa.Table:
        return pa.table([_array(self, field, rows) for field in self.schema], schema=self.schema)


def plan(blocks: Blocks, parse: Parse, workers: Workers, types: str | None, exact: bool) -> Plan:
    """It reads all the rows: any of them can change a column's type."""
    columns, total = defaultdict[str, _Column](_Column), 0
    for _, (count, found) in workers.map(partial(_survey, parse, exact), blocks(), len):
        total += count
        for name, new in found.items():
            old = columns[name]
            shape = _common(old.shape, new.shape, exact)
            columns[name] = _Column(shape, old.present + new.present, old.has_nulls or new.has_nulls)
    own = column_types.from_text(types) if types else pa.schema([])
    fields, partly_text = [], dict[str, Any]()
    for name, (shape, present, has_nulls) in columns.items():
        is_sparse = exact and present < total
        as_text = exact and (_has_text(shape) or (is_sparse and has_nulls))
        notes = {note: b"true" for note, holds in ((AS_JSON_TEXT, as_text), (NULL_IS_ABSENT, is_sparse)) if holds}
        inferred = pa.field(name, pa.string() if as_text else _type(shape), metadata=notes or None)
        fields.append(own.field(name) if name in own.names else inferred)
        partly_text |= {name: shape} if _has_text(shape) and not as_text else {}
    is_whole = (
        columns.keys() >= set(own.names)
        if b'"_type": "' in (own.metadata or {}).get(b"huggingface", b"")
        else list(columns) == own.names
    )
    return Plan(
        pa.schema(fields, own.metadata if is_whole else None) if total else own,
        set(own.names),
        partly_text,
        {name: column.shape for name, column in columns.items()},
    )


def _array(plan: Plan, field: pa.Field, rows: Rows) -> pa.Array:
    name, notes = field.name, field.metadata or {}
    values = [row.get(name) for row in rows]
    if name in plan.typed:
        return column_types.typed_array(field, values)
    if name in plan.partly_text:
        values = [_fitted(plan.partly_text[name], value) for value in values]
    elif AS_JSON_TEXT in notes:
        present = (name in row if NULL_IS_ABSENT in notes else row[name] is not None for row in rows)
        values = [_json(value) if has else None for value, has in zip(values, present, strict=True)]
    return pa.array(values, field.type)


def _table(parse: Parse, plan: Plan, lines: bytes) -> pa.Table:
    return plan.table_of(parse(lines))


def tables_by(plan: Plan, blocks: Blocks, parse: Parse, workers: Workers) -> Generator[pa.Table, None, None]:
    with contextlib.closing(workers.map(partial(_table, parse, plan), blocks(), len)) as results:
        yield from (table for _, table in results)


def tables_of(blocks: Blocks, parse: Parse, types: str | None) -> Generator[pa.Table, None, None]:
    """Exact ones. The first is empty."""
    with Workers(__name__) as workers:
        found = plan(blocks, parse, workers, types, exact=True)
        yield pa.Table.from_batches([], found.schema)
        yield from tables_by(found, blocks, parse, workers)


class Stream:
    """Tables that are not exact, as an Arrow stream that can be read again."""

    def __init__(self, blocks: Blocks, parse: Parse, types: str | None) -> None:
        self._blocks, self._parse = blocks, parse
        with Workers(__name__) as workers:
            self.plan = plan(blocks, parse, workers, types, exact=False)

    def over(self, blocks: Blocks) -> "Stream":
        """The same columns, for rows that fit them."""
        other = copy.copy(self)
        other._blocks = blocks
        return other

    def reader(self) -> pa.RecordBatchReader:
        def batches() -> Iterator[Any]:
            with Workers(__name__) as workers:
                for table in tables_by(self.plan, self._blocks, self._parse, workers):
                    yield from table.to_batches()

        return pa.RecordBatchReader.from_batches(self.plan.schema, batches())

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.reader().__arrow_c_stream__(requested_schema)
