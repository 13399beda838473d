"""Running a statement over stored rows."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from cas.access.row_writing import column_types
from cas.access.writing import row_blocks
from cas.curation import sql
from cas.curation.columns import parser_for, refuse_lookalikes
from cas.curation.steps import roles_for
from cas.datasets.read.dataset import load_dataset
from cas.datasets.read.normalised import parse_lines
from cas.errors import BadInputError, UsageError
from cas.formats import arrow
from cas.formats.blocks import UnreadableError
from cas.formats.tables import Stream
from cas.graph.origins import wholes_of
from cas.graph.target import Target
from cas.splits import sets
from cas.splits.gate import Released
from cas.store.rows.row_reader import load_numbers
from cas.store.store import Store

Row = dict[str, Any]

_BATCH_ROWS, _FIRST_ROWS = 10_000, 100


def roles_of(statement: sql.Statement) -> dict[str, str]:
    """The NAME of each of its tables."""
    names = sorted(set(statement.tables))
    if len({name.lower() for name in names}) < len(names):
        raise UsageError("to SQL, two of these NAMEs are the same", "give one of them by its id")
    return roles_for(names)


class Table(NamedTuple):
    stream: Stream
    fields: list[str]
    """Those of the first rows."""

    def of(self, parts: list[Released]) -> "Table":
        """Other rows, under the same columns."""
        return self._replace(stream=self.stream.over(row_blocks(parts)))


def table_of(store: Store, name: str, target: Target, parts: list[Released], statement: sql.Statement) -> Table:
    """One with no rows has the columns of what it was taken from."""
    with store.read() as txn:
        types = None if parts[0].dataset.mapping.traces else column_types(txn, target)
    shaped = parts if any(map(len, parts)) else _rows_above(store, target)
    first = (row for part in shaped for row in parse_lines(part.lines_at(range(min(len(part), _FIRST_ROWS)))))
    known = list(dict.fromkeys(key for row in first for key in row))
    stream = Stream(row_blocks(shaped), parser_for(statement.columns, known), types)
    if not stream.plan.schema.names:
        raise BadInputError(f"{name} has no rows, so its fields are not known")
    refuse_lookalikes(stream.plan.schema.names)
    return Table(stream, known).of(parts)


def _rows_above(store: Store, target: Target) -> list[Released]:
    """Only their types are used, so they pass no gate."""
    with store.read() as txn:
        curation = sets.curation_of(txn, target)
    above = [
        Target(id, "", origins=tuple(o._replace(through=None) for o in target.origins or ()))
        for id in wholes_of(target.origins or ())
    ]
    above = above or [
        source.whole for source in (curation.sources.values() if curation and not curation.is_query else ())
    ]
    for whole in above[:1]:
        if not (dataset := load_dataset(store, whole.id)).rows:
            return _rows_above(store, whole)
        return [Released(store, dataset, load_numbers(store, dataset.contents), True)]
    return []


class Result:
    """The rows of a statement."""

    def __init__(self, connection: sql.Connection, text: str, tables: Mapping[str, Table]) -> None:
        self._connection, self._text = connection, text
        decimals = set[str]()
        for name, table in tables.items():
            connection.register(name, table.stream)
            decimals |= {field.name for field in table.stream.plan.schema if "decimal" in str(field.type)}
        try:
            relation = connection.sql(text)
        except sql.Failure as error:
            raise sql.explained(error, [field for table in tables.values() for field in table.fields]) from None
        self.columns = relation.columns
        if len(set(self.columns)) < len(self.columns):
            raise BadInputError(
                f"two columns are named {max(self.columns, key=self.columns.count)!r}", "rename one with AS"
            )
        self._own = [
            (name, str(type), name in decimals) for name, type in zip(self.columns, relation.types, strict=True)
        ]

    def __iter__(self) -> Iterator[Row]:
        relation = self._connection.sql(self._text).project(
            ", ".join(_as_numbers(at, *each) for at, each in enumerate(self._own, 1))
        )
        nested = [name for name, type, _ in self._own if "STRUCT(" in type]
        try:
            for row in arrow.rows_of(arrow.in_small_batches(relation.to_arrow_reader(_BATCH_ROWS))):
                yield row | {name: _without_nulls(row[name]) for name in nested} if nested else row
        except UnreadableError as error:
            raise sql.explained(Exception(error.problem.cause.partition("here on: ")[2])) from None


def _as_numbers(position: int, name: str, type: str, was_decimal: bool) -> str:
    """To SQL, `0.5` is a decimal and a sum has 128 bits. Those would become strings, and an interval a list."""

    def plainer(match: re.Match[str]) -> str:
        return (
            "VARCHAR"
            if match[0] == "INTERVAL"
            else "DOUBLE"
            if match[0].startswith("DECIMAL") and not was_decimal
            else "BIGINT"
            if "HUGEINT" in match[0][:8]
            else match[0]
        )

    plain = re.sub(
        r""""(?:[^"]|"")*"|'(?:[^']|'')*'|\bDECIMAL\(\d+, ?\d+\)|\b(U?HUGEINT|INTERVAL)\b(?! \w)""", plainer, type
    )
    quoted = name.replace('"', '""')
    return (f"#{position}" if plain == type else f"cast(#{position} as {plain})") + f' as "{quoted}"'


def _without_nulls(value: Any) -> Any:
    """A struct has every key that any row has, which a turn of a chat should not gain."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value
