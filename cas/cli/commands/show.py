"""For rows, it shows each field with its types, its nulls and its common values, and then the first rows. The fields of
a large dataset are surveyed in rows that are spread over it. For a folder, it lists the files. For a text file it
shows the first lines, and for one example the example. Reading test rows is logged.

$ cas show questions -n 2
$ cas show questions:train --sample
"""

import shlex
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cas.cli import tables, terminal
from cas.cli.common import Json, Name, Purpose, Salt, repository
from cas.cli.values import labelled
from cas.datasets.mapping.fields import Mapping
from cas.identity.files import is_file
from cas.support.phrases import counted

if TYPE_CHECKING:
    from cas.curation.show import Shown

_MOST_LINES, _MOST_FILES = 8, 40


def run(
    name: Name,
    count: Annotated[int | None, typer.Option("-n", metavar="N", min=0, help="So many rows, lines or files.")] = None,
    sample: Annotated[bool, typer.Option("--sample", help="Rows from all over, and not the first.")] = False,
    full: Annotated[bool, typer.Option("--full", help="Do not shorten long values.")] = False,
    salt: Salt = None,
    purpose: Purpose = None,
    json: Json = False,
) -> None:
    """Look at a dataset's fields and rows, a folder's files, or one example."""
    shown = repository().show(name, n=count, sample=sample, salt=salt, purpose=purpose)
    if json:
        terminal.show_json(shown)
    else:
        terminal.show(*_lines(name, shown, count, tables.width(), None if full else _MOST_LINES))


def _lines(name: str, shown: "Shown", count: int | None, columns: int, most: int | None) -> Iterator[str]:
    facts = [f"{shown['kind']} {terminal.short(shown['id'])}"]
    facts += [counted(shown["rows"], "row")] if "rows" in shown else []
    files = [file for file in shown.get("files", ()) if file.kind != "tree"]
    facts += [counted(len(files), "file")] if "files" in shown else []
    size = sum(file.size or 0 for file in files) if files else shown.get("size")
    yield from tables.wrapped(f"{name}: {', '.join(facts + [terminal.size(size)] * (size is not None))}", columns)
    if "rows" in shown:
        yield from _rows(shown, columns, most)
    elif "files" in shown:
        listed = shown["files"][: _MOST_FILES if count is None else count]
        for file in listed:
            is_folder = file.kind == "tree"
            yield from tables.wrapped(
                file.path + "/" * is_folder, columns, f"{'' if is_folder else terminal.size(file.size):>10}  ", " " * 14
            )
        yield from [f"and {more:,} more, which -n shows"] if (more := len(shown["files"]) - len(listed)) else []
    elif "lines" in shown:
        yield from (
            part
            for line in shown["lines"]
            for part in (tables.wrapped(line, columns) if most is None else [tables.cut(line.expandtabs(), columns)])
        )
    elif "record" in shown:
        parts = shown["record"] if isinstance(shown["record"], dict) else {"record": shown["record"]}
        yield from (
            line
            for key, value in parts.items()
            for line in labelled(key, value, columns, "", most if "record" in parts else None)
        )


def _with_files(value: Any) -> Any:
    if is_file(value):
        return f"{value.get('path', '')} (blob {terminal.short(value['blob'])})".lstrip()
    return "\n".join(map(_with_files, value)) if type(value) is list and value and all(map(is_file, value)) else value


def _rows(shown: "Shown", columns: int, most: int | None) -> Iterator[str]:
    yield from tables.wrapped(shlex.join(Mapping.from_json(shown["mapping"]).flags()), columns, "mapping: ", "  ")
    yield ""
    if shown["surveyed"] < shown["rows"]:
        yield f"The counts are of {shown['surveyed']:,} rows that are spread over the dataset."
    table = [["field", "type", "nulls", "common values"]]
    for field in shown["fields"]:
        common = (f"{tables.cut(terminal.value(value), 20)} ({count:,})" for value, count in field["common"])
        table.append([field["name"], ", ".join(field["types"]) or "null", f"{field['nulls']:,}", ", ".join(common)])
    yield from tables.fitted(table, columns) if table[1:] else ()
    for position, row in zip(shown["positions"], shown["shown"], strict=True):
        yield from ("", f"row {position:,}")
        yield from (
            line for key, value in row.items() for line in labelled(key, _with_files(value), columns, "  ", most)
        )
