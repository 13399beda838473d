"""`filter --where`: the rows for which an SQL condition is true."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from cas.curation import sql
from cas.curation.columns import parser_for, refuse_lookalikes
from cas.datasets.read.normalised import parse_lines
from cas.errors import BadInputError
from cas.formats import tables
from cas.formats.arrow import pa
from cas.splits.gate import Released
from cas.store.rows.lines import Indexes
from cas.store.store import Store
from cas.support.batching import batched
from cas.support.parallel import Workers

_ROW, _BLOCKS_AT_ONCE = "cas row", 4
Take = Callable[[bytes, int, Indexes], None]
"""Gets some lines, their count, and those that pass."""


class _WiderError(Exception):
    """Later rows have a field or a type that the first lack."""


class Condition:
    def __init__(self, store: Store, text: str) -> None:
        self._store, self._sql = store, f'select "{_ROW}" from rows where ({text}\n)'
        with sql.connected(store) as connection:
            statement = sql.parse(connection, self._sql)
            with contextlib.suppress(BadInputError):  # brackets that only fit ours would end the condition early
                if statement.tables == ["rows"] and sql.parse(connection, f"select case when {text}\n then 1 end"):
                    self.statement = statement
                    return
        raise BadInputError("--where takes a condition on one row", "to look at other rows, use `cas query`")

    def apply(self, rows: Released, types: str | None, begin: Callable[[], Take]) -> None:
        """It tries the types of the first rows. If later ones differ, it works out those of all, and begins again."""
        if not len(rows):
            return None
        first = rows.lines_at(range(min(len(rows), 100)))
        known = list(dict.fromkeys(key for row in parse_lines(first) for key in row))
        parse = parser_for(self.statement.columns and self.statement.columns - {_ROW}, known)
        with Workers(tables.__name__) as workers, sql.connected(self._store) as connection:
            with contextlib.suppress(_WiderError, sql.Failure):
                return self._run(
                    connection, rows, parse, tables.plan(lambda: [first], parse, workers, types, False), begin()
                )
            whole = tables.plan(rows.blocks, parse, workers, types, False)
            try:
                return self._run(connection, rows, parse, whole, begin())
            except sql.Failure as error:
                raise sql.explained(error, known) from None

    def _run(
        self, connection: sql.Connection, rows: Released, parse: tables.Parse, plan: tables.Plan, take: Take
    ) -> None:
        for blocks in _in_batches(rows):
            parsed = list(map(parse, blocks))
            if not all(plan.fits(each) for each in parsed):
                raise _WiderError
            passing, start = self._passing(connection, plan, [row for each in parsed for row in each]), 0
            for lines, each in zip(blocks, parsed, strict=True):
                low, high = np.searchsorted(passing, [start, start + len(each)])
                take(lines, len(each), passing[low:high] - start)
                start += len(each)

    def _passing(self, connection: sql.Connection, plan: tables.Plan, rows: tables.Rows) -> Any:
        refuse_lookalikes(plan.schema.names)
        table = plan.table_of(rows)
        numbered = pa.table([*table.columns, np.arange(len(rows))], [*table.column_names, _ROW])
        connection.register("rows", numbered)
        return np.sort(connection.execute(self._sql).fetchnumpy()[_ROW])


def _in_batches(rows: Released) -> Iterator[list[bytes]]:
    with contextlib.closing(rows.blocks()) as blocks:  # type: ignore[type-var]
        yield from batched(blocks, _BLOCKS_AT_ONCE)
