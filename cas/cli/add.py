import shlex
import sys
from typing import Annotated

import typer

from cas.adding import Added, AddOptions, Source
from cas.cli import terminal
from cas.cli.common import GroupField, InputFields, Json, Message, ReferenceField, TagFields, repository
from cas.cli.terminal import counted
from cas.datasets.mapping import Mapping
from cas.datasets.recognise import is_whole_row
from cas.formats.options import Format


def _reading(metavar: str | None, help: str) -> object:
    return typer.Option(metavar=metavar, help=help, rich_help_panel="Reading", show_default=False)


def run(
    paths: Annotated[list[str], typer.Argument(metavar="PATH...", help="What to store; `-` is stdin.")],
    name: Annotated[
        str | None, typer.Option(metavar="REF", help="The ref. Several files become one dataset under it.")
    ] = None,
    message: Message = None,
    input: InputFields = None,
    reference: ReferenceField = None,
    group: GroupField = None,
    tags: TagFields = None,
    raw: Annotated[bool, typer.Option("--raw", help="Do not normalise line ends and Unicode.")] = False,
    skip_invalid: Annotated[bool, typer.Option("--skip-invalid", help="List bad rows, and go on.")] = False,
    blob: Annotated[bool, typer.Option("--blob", help="Store the bytes, without reading rows.")] = False,
    format: Annotated[Format | None, _reading(None, "If the name does not say; `jsonl` for stdin.")] = None,
    encoding: Annotated[str | None, _reading("NAME", "Of the text, if it is not UTF-8.")] = None,
    rows: Annotated[str | None, _reading("FIELD", "JSON: the array that holds the rows.")] = None,
    columns: Annotated[str | None, _reading("A,B,...", "CSV: the names, for a file with no header.")] = None,
    delimiter: Annotated[str | None, _reading("C", "CSV: what separates the cells, or `tab`.")] = None,
    header_line: Annotated[int | None, _reading("N", "CSV: the header's line; those above are left out.")] = None,
    no_quotes: Annotated[
        bool, typer.Option("--no-quotes", help="CSV: quotes are ordinary characters.", rich_help_panel="Reading")
    ] = False,
    json: Json = False,
) -> None:
    """Store files, and print their ids. Either all are stored, or none."""
    sources: list[Source] = [sys.stdin.buffer if path == "-" else path for path in paths]
    options = AddOptions(
        name=name,
        message=message,
        input=input or (),
        reference=reference,
        group=group,
        tags=tags or (),
        raw=raw,
        skip_invalid=skip_invalid,
        blob=blob,
        format=format,
        encoding=encoding,
        rows=rows,
        columns=None if columns is None else columns.split(","),
        delimiter=delimiter,
        header_line=header_line,
        no_quotes=no_quotes,
    )
    store = repository()
    for added in store.add_each(sources, **options) if name is None else [store.add(sources, **options)]:
        _report(added)
        if json:
            terminal.show_json(added)
        else:
            terminal.show(added.id)


def _report(added: Added) -> None:
    for file, line, unit, cause in added.skipped:
        terminal.say(f"skipped {file}, {unit} {line}: {cause}")
    facts = [added.kind]
    if added.mapping is not None:
        mapping = Mapping.from_json(added.mapping)
        if is_whole_row(mapping) and added.mapping_origin != "flags":
            terminal.say("no known fields, so the whole row is the input; to choose one, add again with --input")
        elif added.mapping_origin != "flags":
            terminal.say(f"mapping ({added.mapping_origin}): {shlex.join(mapping.flags())}")
        facts = [
            counted(added.rows or 0, "row"),
            f"{counted(added.examples or 0, 'example')} ({added.new:,} new)",
        ]
        facts += [f"{added.normalized:,} normalised"] if added.normalized else []
        facts += [f"{len(added.skipped):,} skipped"] if added.skipped else []
    facts += [f"model {added.model}"] if added.model else []
    state = "" if added.changed else ", unchanged"
    terminal.say(f"{added.ref}: {', '.join(facts)}, {terminal.size(added.size)}{state}")
