"""JSON Lines, JSON, CSV and TSV become datasets, also under gzip or zstd. So do Excel, Parquet and Arrow, and a folder
of `save_to_disk` or of one Parquet table. Any other folder becomes a tree, less what `.casignore` names. A checkpoint
becomes a blob with its tensors, and anything else a blob. With no store, it creates one here.

The ref is the path without its extensions, unless --name is given. Adding a changed file makes a new version.
`hf://ORG/MODEL[@REV][/PATH]` and `hf://datasets/ORG/NAME[@REV][/PATH]` come from the Hub, and their commit is recorded.

Without --input, a ref keeps its last mapping, and a new ref's is recognised from its fields and printed. A FIELD
may be a path, such as `doc.question` or `messages[:-1]`. All other fields are metadata.

With --file, a field names pictures, sounds or other files. They are stored, and an example knows each by its bytes.

With --run, the rows are a model's outputs. The logs of lm-eval and Inspect, and an OpenAI batch with its requests,
need no other flag, and bring their scores. PATH may then also be the NAME of a step's output.

$ cas add questions.jsonl -m 'first draft'
$ cas add questions.jsonl --name quiz --input question --reference answer
$ cas add outputs.jsonl --run baseline --output small --against questions
"""

import shlex
import sys
from typing import Annotated, Any

import typer

from cas.access.intake import Added
from cas.access.planning import AddOptions, Source
from cas.cli import terminal
from cas.cli.common import (
    AsBlob,
    Base,
    FileFields,
    GroupField,
    InputFields,
    Json,
    LabelFolders,
    Message,
    ReferenceField,
    Root,
    Salt,
    SkipInvalid,
    TagFields,
    json_value,
    repository,
)
from cas.datasets.mapping.fields import Mapping
from cas.datasets.mapping.recognise import is_whole_row
from cas.errors import UsageError
from cas.formats.options import Format, Layout
from cas.support.phrases import counted


def _reading(metavar: str | None, help: str) -> object:
    return typer.Option(metavar=metavar, help=help, rich_help_panel="Reading", show_default=False)


def _traces(flag: str, metavar: str, help: str) -> object:
    return typer.Option(flag, metavar=metavar, help=help, rich_help_panel="Runs", show_default=False)


def run(
    paths: Annotated[list[str], typer.Argument(metavar="PATH...", help="A path, `hf://ORG/NAME`, or `-` for stdin.")],
    name: Annotated[
        str | None, typer.Option(metavar="REF", help="The ref. Several files become one dataset under it.")
    ] = None,
    message: Message = None,
    input: InputFields = None,
    reference: ReferenceField = None,
    group: GroupField = None,
    tags: TagFields = None,
    file: FileFields = None,
    root: Root = None,
    label_folders: LabelFolders = False,
    raw: Annotated[bool, typer.Option("--raw", help="Do not normalise line ends and Unicode.")] = False,
    skip_invalid: SkipInvalid = False,
    blob: AsBlob = False,
    base: Base = None,
    exclude: Annotated[
        list[str] | None, typer.Option(metavar="PATTERN", help="Leave these out of a folder, as `.gitignore` would.")
    ] = None,
    format: Annotated[
        Format | None,
        _reading("FORMAT", "If the name does not say: jsonl, json, csv, tsv, excel, parquet, arrow, lines."),
    ] = None,
    encoding: Annotated[str | None, _reading("NAME", "Of the text, if it is not UTF-8.")] = None,
    rows: Annotated[str | None, _reading("FIELD", "JSON: the array of rows, such as `data[:].qas`.")] = None,
    layout: Annotated[Layout | None, _reading(None, "JSON: what the keys of the document are.")] = None,
    manifest: Annotated[str | None, _reading("FILE", "A folder: its file of rows, if not `metadata.*`.")] = None,
    sheet: Annotated[str | None, _reading("NAME", "Excel: the sheet that has the rows.")] = None,
    columns: Annotated[str | None, _reading("A,B,...", "CSV: the names, for a file with no header.")] = None,
    delimiter: Annotated[str | None, _reading("C", "CSV: what separates the cells, or `tab`.")] = None,
    header_line: Annotated[int | None, _reading("N", "CSV: the header's line; those above are left out.")] = None,
    no_quotes: Annotated[
        bool, typer.Option("--no-quotes", help="CSV: quotes are ordinary characters.", rich_help_panel="Reading")
    ] = False,
    quotes: Annotated[
        bool, typer.Option("--quotes", help="CSV: quotes enclose cells, wherever they can.", rich_help_panel="Reading")
    ] = False,
    run_name: Annotated[str | None, _traces("--run", "NAME", "Store the rows as traces of this run.")] = None,
    output: Annotated[str | None, _traces("--output", "FIELD", "The model's output, or a list of repeats.")] = None,
    contexts: Annotated[str | None, _traces("--contexts", "FIELD", "What was retrieved for it.")] = None,
    repeat: Annotated[str | None, _traces("--repeat", "FIELD", "The repeat index.")] = None,
    number_repeats: Annotated[
        bool,
        typer.Option("--number-repeats", help="Rows of one example are its repeats.", rich_help_panel="Runs"),
    ] = False,
    model: Annotated[str | None, _traces("--model", "NAME", "A stored model or step, or else a label.")] = None,
    time: Annotated[str | None, _traces("--time", "TIME", "When, in ISO 8601; by default now.")] = None,
    config: Annotated[str | None, _traces("--config", "JSON", "The run's settings.")] = None,
    against: Annotated[str | None, _traces("--against", "NAME", "Join rows to its examples, by input.")] = None,
    salt: Salt = None,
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
        base=base,
        format=format,
        encoding=encoding,
        rows=rows,
        columns=None if columns is None else columns.split(","),
        delimiter=delimiter,
        header_line=header_line,
        no_quotes=no_quotes,
        quotes=quotes,
        sheet=sheet,
        layout=layout,
        exclude=exclude or (),
        file=file or (),
        root=root,
        label_folders=label_folders,
        manifest=manifest,
    )
    store = repository()
    if run_name is not None and name is None:
        settings = None if config is None else json_value("--config", config)
        of_run: dict[str, Any] = {
            "contexts": contexts,
            "repeat": repeat,
            "number_repeats": number_repeats,
            "model": model,
            "time": time,
            "config": settings,
        }
        results = [store.add_run(sources, run=run_name, output=output, against=against, salt=salt, **of_run, **options)]
    elif any((run_name, output, contexts, repeat, number_repeats, model, time, config, against)):
        raise UsageError("traces need --run, and take no --name")
    else:
        results = store.add_each(sources, **options) if name is None else [store.add(sources, **options)]
    for added in results:
        report(added)
        if json:
            terminal.show_json(added)
        else:
            terminal.show(added.id)


def report(added: Added) -> None:
    for file, line, unit, cause in added.skipped:
        terminal.say(f"skipped {file}, {unit} {line}: {cause}")
    for file, line, unit, cause in added.unmatched:
        terminal.warn(f"no trace for {file}, {unit} {line}: {cause}")
    facts = [added.kind]
    if added.mapping is not None:
        mapping = Mapping.from_json(added.mapping)
        if is_whole_row(mapping) and added.mapping_origin != "flags":
            choices = f" and one of: {shlex.join(added.fields[:30])}" if added.fields else ""
            way = f"--input{choices}" + (f" (perhaps {shlex.join(added.suggestion)})" if added.suggestion else "")
            way = "" if len(added.fields) == 1 else f"; to split it, add again with {way}"
            terminal.say(f"no shape fits for sure, so the whole row is the input{way}")
        elif added.mapping_origin != "flags":
            terminal.say(f"mapping ({added.mapping_origin}): {shlex.join(mapping.flags())}")
        facts = [
            counted(added.rows or 0, "row"),
            f"{counted(added.examples or 0, 'example')} ({added.new:,} new)",
        ]
        if added.traces is not None:
            facts[1] = counted(added.traces, "trace")
        facts += [counted(added.files, "file")] if added.files else []
        facts += [counted(len(added.tasks), "task")] if added.tasks else []
        facts += [f"{added.normalized:,} normalised"] if added.normalized else []
        facts += [f"{len(added.skipped):,} skipped"] if added.skipped else []
    facts += [f"model {added.model}"] if added.model else []
    state = ", unchanged" if not added.changed else f", as differences from {added.base}" if added.base else ""
    terminal.say(f"{added.ref}: {', '.join(facts)}, {terminal.size(added.size)}{state}")
