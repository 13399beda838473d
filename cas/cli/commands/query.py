"""It is DuckDB's SQL, and any NAME that has rows is a table. Put a NAME in double quotes, unless it is one plain word.
SQL reaches no file and no network. Reading test rows is logged.

Without --name, it prints the rows: as a table on a terminal, and otherwise as JSON Lines. With --name, it stores them
as a derivation. One that is not deterministic is built every time.

$ cas query 'select tags[1] as topic, count(*) as n from "questions:train" group by all'
$ cas query 'select question, upper(answer) as answer from "questions:train"' --name loud
"""

import sys
from collections.abc import Iterator
from itertools import islice
from typing import Annotated, Any, Literal

import typer

from cas.cli import tables, terminal
from cas.cli.common import (
    Force,
    GroupField,
    InputFields,
    Json,
    Message,
    Purpose,
    ReferenceField,
    Salt,
    TagFields,
    report_curated,
    repository,
)
from cas.errors import UsageError

_MOST_ROWS, _READABLE_WIDTH = 100, 18


def run(
    sql: Annotated[str, typer.Argument(metavar="SQL", help="One SELECT.", show_default=False)],
    name: Annotated[str | None, typer.Option(metavar="REF", help="Store the result under this ref.")] = None,
    format: Annotated[
        Literal["jsonl", "csv", "tsv"] | None, typer.Option(help="For the printed rows.", show_default=False)
    ] = None,
    input: InputFields = None,
    reference: ReferenceField = None,
    group: GroupField = None,
    tags: TagFields = None,
    force: Force = False,
    salt: Salt = None,
    purpose: Purpose = None,
    message: Message = None,
    json: Json = False,
) -> None:
    """Run SQL over refs and piles. Print the rows, or store them."""
    store = repository()
    if name is not None:
        if format:
            raise UsageError(
                "--format is for printing, and --name stores the rows", "`cas export` gives them in any format"
            )
        fields = {"input": input or (), "reference": reference, "group": group, "tags": tags or ()}
        stored = store.query(sql, name=name, force=force, salt=salt, purpose=purpose, message=message, **fields)  # type: ignore[call-overload]
        report_curated(stored, json)
    elif input or reference or group or tags or message or force:
        raise UsageError("those flags are for a stored result", "give --name")
    elif json:
        terminal.show_json(store.query(sql, salt=salt, purpose=purpose))
    elif format or not sys.stdout.isatty():
        _print(store.query_rows(sql, salt=salt, purpose=purpose), format or "jsonl")
    else:
        rows = list(islice(store.query_rows(sql, salt=salt, purpose=purpose), _MOST_ROWS + 1))
        terminal.show(*_table(rows[:_MOST_ROWS], tables.width()) if rows else ["no rows"])
        if rows[_MOST_ROWS:]:
            terminal.say(f"those are the first {_MOST_ROWS} rows; a pipe, or --format, gets all")


def _table(rows: list[dict[str, Any]], width: int) -> list[str]:
    """If the columns would be too narrow to read, each field gets a line."""
    cells = [list(rows[0]), *(list(map(terminal.value, row.values())) for row in rows)]
    if sum(min(max(map(len, column)), _READABLE_WIDTH) + 2 for column in zip(*cells, strict=True)) - 2 <= width:
        return tables.fitted(cells, width)
    return [line for row in cells[1:] for line in (*tables.fitted(list(zip(cells[0], row, strict=True)), width), "")]


def _print(rows: Iterator[dict[str, Any]], format: str) -> None:
    from cas.datasets.read.normalised import parse_lines
    from cas.formats.delimited_writer import as_cells, as_lines
    from cas.formats.objects import batched_blocks

    delimiter = "," if format == "csv" else "\t"
    for number, block in enumerate(batched_blocks(rows)):
        if format == "jsonl":
            terminal.write(block.payload)
        else:
            names = list((parsed := parse_lines(block.payload))[0])
            terminal.write(as_lines([names] * (number == 0) + as_cells(parsed, names), delimiter))
