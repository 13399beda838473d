"""`query`: SQL in which refs and piles are tables."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from cas.access.intake import AddOptions, Item, staging
from cas.access.resolving import resolve, resolve_rows
from cas.access.row_writing import column_types
from cas.access.writing import release_rows, row_blocks
from cas.curation import sql
from cas.curation.columns import parser_for
from cas.curation.steps import Curated, StepOptions, carry_out, roles_for, rows_of
from cas.datasets.mapping import fields
from cas.datasets.mapping.paths import FieldPath, may_be_absent, spelling
from cas.datasets.mapping.recognise import is_whole_row
from cas.datasets.read.normalised import parse_lines
from cas.derivations.built_in import BuiltIn
from cas.derivations.request import Request
from cas.derivations.reuse import Fetch
from cas.derivations.step import FieldOptions
from cas.errors import BadInputError, UsageError
from cas.formats import arrow
from cas.formats.blocks import RowSource, UnreadableError
from cas.formats.objects import batched_blocks
from cas.formats.tables import Stream
from cas.graph.forms import JsonLines
from cas.graph.target import Target
from cas.splits.gate import Gate
from cas.store.locks.leases import holding
from cas.store.store import Store

Row = dict[str, Any]

_BATCH_ROWS = 10_000


class QueryOptions(StepOptions, FieldOptions, total=False):
    """The fields are those of the stored rows."""


def _tables_in(statement: sql.Statement) -> list[str]:
    names = sorted(set(statement.tables))
    if len({name.lower() for name in names}) < len(names):
        raise UsageError("to SQL, two of these NAMEs are the same", "give one of them by its id")
    return names


class _Result:
    """The rows of a statement. Its tables have passed the gate."""

    def __init__(
        self,
        store: Store,
        connection: sql.Connection,
        text: str,
        statement: sql.Statement,
        gate: Gate,
        targets: Mapping[str, Target],
    ) -> None:
        self._connection, self._text = connection, text
        self.mappings: list[fields.Mapping] = []
        decimals = set[str]()
        for name, target in targets.items():
            with store.read() as txn:
                if not isinstance(form := target.form(txn) if target.has_record(txn) else None, JsonLines):
                    raise UsageError(f"{name} is a {target.kind}, which has no rows")
                types = None if form.are_traces else column_types(txn, target)
            gate.apart.add(name)
            parts = release_rows(store, gate, name, form)
            first = (row for part in parts for row in parse_lines(part.lines_at(range(min(len(part), 100)))))
            known = list(dict.fromkeys(key for row in first for key in row))
            table = Stream(row_blocks(parts), parser_for(statement.columns, known), types)
            if not table.plan.schema.names:
                raise BadInputError(f"{name} has no rows, so its fields are not known")
            connection.register(name, table)
            self.mappings += [part.dataset.mapping for part in parts]
            decimals |= {field.name for field in table.plan.schema if "decimal" in str(field.type)}
        relation = connection.sql(text)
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
    """To SQL, `0.5` is a decimal and a sum has 128 bits. Those would become strings."""

    def plainer(match: re.Match[str]) -> str:
        return (
            "DOUBLE"
            if match[0].startswith("DECIMAL") and not was_decimal
            else "BIGINT"
            if "HUGEINT" in match[0][:8]
            else match[0]
        )

    plain = re.sub(r""""(?:[^"]|"")*"|'(?:[^']|'')*'|\bDECIMAL\(\d+, ?\d+\)|\bU?HUGEINT\b(?! \w)""", plainer, type)
    quoted = name.replace('"', '""')
    return (f"#{position}" if plain == type else f"cast(#{position} as {plain})") + f' as "{quoted}"'


def _without_nulls(value: Any) -> Any:
    """A struct has every key that any row has, which a turn of a chat should not gain."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value


def result_rows(store: Store, text: str, salt: str | None, purpose: str | None) -> Iterator[Row]:
    gate = Gate(store, "query", purpose)
    with sql.connected(store, in_order=True) as connection:
        statement = sql.parse(connection, text)
        targets = {name: _table(store, gate, name, salt) for name in _tables_in(statement)}
        for name, target in targets.items():
            gate.require_purpose(name, target.id)
        with holding(store, [id for target in targets.values() for id in target.needs]):
            yield from _Result(store, connection, text, statement, gate, targets)


def _table(store: Store, gate: Gate, name: str, salt: str | None) -> Target:
    target = resolve(store, name, salt, locks=gate)
    return target if target.kind == "run" else resolve_rows(store, name, salt, locks=gate)


def store_query(store: Store, text: str, name: str, options: QueryOptions, fetch: Fetch | None) -> Curated:
    asked = {
        key: value
        for key, value in options.items()
        if key in FieldOptions.__annotations__ and value not in (None, (), [], False)
    }
    common = StepOptions(**{key: value for key, value in options.items() if key in StepOptions.__annotations__})  # type: ignore[typeddict-item]
    with sql.connected(store, in_order=True) as connection:
        statement = sql.parse(connection, text)

        def make(request: Request) -> tuple[str, dict[str, Any]]:
            targets = {roles[role]: rows_of(store, input) for role, input in request.inputs.items()}
            result = _Result(store, connection, text, statement, request.gate, targets)
            source = RowSource("the result", lambda: batched_blocks(result), unit="row", reading="objects")
            item = Item(None, [source], [None], "", fallback=_inherited(result.mappings, result.columns))
            with staging(store, [item], AddOptions(**asked)) as (txn, [staged]):  # type: ignore[typeddict-item]
                request.lease.hold(txn, [staged.added.id])
            return staged.added.id, {}

        work, roles = BuiltIn("query-v1", sql.engines(), make, statement.unsteady), roles_for(_tables_in(statement))
        return carry_out(store, work, name, roles, common, fetch, config={"sql": text}, fields=asked)


def _inherited(mappings: list[fields.Mapping], columns: list[str]) -> fields.Mapping | None:
    """Rows that still have their sources' input keep it, and so their examples and their piles."""

    def has(path: FieldPath | None) -> bool:
        return bool(path) and path is not None and spelling(str(path[0]), columns) in columns

    if (
        len({str(each._replace(tags=())) for each in mappings}) != 1
        or is_whole_row(mapping := mappings[0])
        or mapping.traces
    ):
        return None
    if not all(has(path) or may_be_absent(path) for path in mapping.input) or not (
        mapping.reference is None or has(mapping.reference)
    ):
        return None
    return mapping._replace(group=mapping.group if has(mapping.group) else None, tags=tuple(filter(has, mapping.tags)))
