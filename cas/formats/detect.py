"""Which reader a file gets."""

import codecs
import contextlib
import re
import shlex
import shutil
import tempfile
import weakref
from collections.abc import Generator
from pathlib import PurePath
from typing import get_args

from cas.errors import BadInputError, UsageError
from cas.formats.blocks import MAX_ROW_BYTES, Block, RowSource, UnreadableError
from cas.formats.input import Input
from cas.formats.jsonl import read_jsonl
from cas.formats.options import Format, Layout, ReadOptions
from cas.formats.text import COMPRESSIONS, check_encoding, open_text

JSONL_SUFFIXES = (".jsonl", ".ndjson")
_FORMATS: dict[str, Format] = {
    **dict.fromkeys((*JSONL_SUFFIXES, ".jsonlines", ".jl"), "jsonl"),
    ".json": "json",
    ".csv": "csv",
    ".tsv": "tsv",
    ".tab": "tsv",
    ".parquet": "parquet",
    ".pq": "parquet",
    **dict.fromkeys((".arrow", ".arrows", ".feather", ".ipc"), "arrow"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), "excel"),
}
_BINARY: dict[Format, tuple[bytes, ...]] = {
    "parquet": (b"PAR1\x15",),
    "arrow": (b"ARROW1\0\0", b"\xff\xff\xff\xff"),
    "excel": (b"PK\3\4", b"\xd0\xcf\x11\xe0"),
}
"""How each begins."""
_OWN_OPTIONS: dict[str, tuple[Format, ...]] = {
    **dict.fromkeys(("rows", "layout"), ("json",)),
    "sheet": ("excel",),
    **dict.fromkeys(("columns", "header_line"), ("csv", "tsv", "excel")),
    **dict.fromkeys(("delimiter", "no_quotes", "quotes"), ("csv", "tsv")),
    "encoding": ("jsonl", "json", "csv", "tsv", "lines"),
}


def _uncompressed(name: str) -> PurePath:
    path = PurePath(name)
    return PurePath(path.stem if path.suffix.lower() in COMPRESSIONS else path.name)


def inner_suffix(name: str) -> str:
    """`.csv` for `A.CSV.gz`."""
    return _uncompressed(name).suffix.lower()


def format_of(name: str) -> Format | None:
    return _FORMATS.get(inner_suffix(name))


def suffixes_of(*formats: Format) -> tuple[str, ...]:
    return tuple(suffix for suffix, format in _FORMATS.items() if format in formats)


def binary_format(head: bytes) -> Format | None:
    return next((format for format, starts in _BINARY.items() if head.startswith(starts)), None)


def without_extensions(name: str) -> str:
    return _uncompressed(name).stem


def row_source(file: Input, options: ReadOptions, must_be_rows: bool) -> RowSource | None:
    """None if the file is not one of rows. A stream is JSON Lines unless the options say otherwise."""
    if options.format not in (None, *get_args(Format)):
        raise UsageError(f"there is no format {options.format!r}", f"use one of: {', '.join(get_args(Format))}")
    if options.layout not in (None, *get_args(Layout)):
        raise UsageError(f"there is no layout {options.layout!r}", f"use one of: {', '.join(get_args(Layout))}")
    if options.quotes and options.no_quotes:
        raise UsageError("give either --quotes or --no-quotes")
    if options.rows and re.search(r"\[[:*]?\]", options.rows):
        from cas.formats.nested import nested, split_path

        path, inner = split_path(options.rows)
        is_json = (options.format or format_of(file.label)) == "json"
        outer = row_source(file, options._replace(rows=path or ("." if is_json else None)), True)
        return outer and nested(outer, inner)
    given = [name for name in _OWN_OPTIONS if getattr(options, name)]
    must_be_rows = must_be_rows or bool(given or options.format)
    format = options.format or format_of(file.label)
    if file.folder or not (format or must_be_rows or file.path is None):
        return None
    actual = None if format in _BINARY else binary_format(file.head(8))
    if format and actual:
        raise BadInputError(f"{file.label} is not text, and begins as {actual} does", f"--format {actual}, or --blob")
    format = format or actual or (_OWN_OPTIONS[given[0]][0] if given else "jsonl")
    if misplaced := [name for name in given if format not in _OWN_OPTIONS[name]]:
        raise UsageError(
            f"--{misplaced[0].replace('_', '-')} does not apply to {file.label}, which is read as {format}"
        )
    options = options._replace(format=format, encoding=check_encoding(options.encoding))
    if file.path is None and format in ("json", *_BINARY):
        file = spooled(file)
    if format == "json":
        return _json_source(file, options, must_be_rows)
    return _source(file, options)


def spooled(stream: Input) -> Input:
    """For what cannot be read in one pass."""
    copy = tempfile.NamedTemporaryFile(prefix="cas-")  # noqa: SIM115
    with stream.open() as source:
        shutil.copyfileobj(source, copy)
    copy.flush()
    file = Input(copy.name)
    file.label = stream.label
    weakref.finalize(file, copy.close)
    return file


def _source(file: Input, options: ReadOptions, is_array: bool = False) -> RowSource:
    if options.format in ("parquet", "arrow"):
        from cas.formats.arrow_files import arrow_source

        return arrow_source(file, options.format)

    def blocks() -> Generator[Block, None, None]:
        if options.format == "excel":
            from cas.formats.excel import read_sheet

            yield from read_sheet(file, options)
        elif options.format == "lines":
            from cas.formats.lines import read_lines

            with open_text(file, options.encoding) as text:
                yield from read_lines(text)
        elif options.layout:
            from cas.formats.json_layouts import read_keyed

            with open_text(file, options.encoding) as text:
                yield from read_keyed(text, options.layout)
        elif options.format == "json":
            from cas.formats import json_document

            with open_text(file, options.encoding) as text:
                wanted = 0 if is_array else json_document.choose_array(json_document.outline(text), options.rows)
            with open_text(file, options.encoding) as text:
                yield from json_document.read_array(text, wanted, is_array)
        elif options.format == "jsonl":
            with open_text(file, options.encoding) as text:
                yield from read_jsonl(text)
        else:
            from cas.formats.delimited import read_delimited

            with open_text(file, options.encoding) as text:
                yield from read_delimited(text, "," if options.format == "csv" else "\t", options)

    is_verbatim = options == ReadOptions("jsonl") and PurePath(file.label).suffix.lower() not in COMPRESSIONS
    unit = "row" if options.format in ("json", "excel") else "line"
    return RowSource(file.label, blocks, file, unit, "jsonl" if is_verbatim else repr(options), file.path is not None)


def _json_source(file: Input, options: ReadOptions, must_be_rows: bool) -> RowSource | None:
    """A file named .json is an array, JSON Lines, a document that wraps rows or is keyed, or just a document."""
    source: RowSource | None = _source(file, options)
    head = b""
    with contextlib.suppress(UnreadableError):  # the reader will come upon it again, and report it
        with open_text(file, options.encoding) as text:
            head = text.read(1 << 16).removeprefix(codecs.BOM_UTF8).lstrip()
            head += b"" if head.startswith(b"[") else text.readline(MAX_ROW_BYTES) + text.read(1 << 16)
        if options.rows in (None, ".") and not options.layout:
            source = _by_contents(file, options._replace(rows=None), head, must_be_rows)
    if source and options.rows is None and re.search(rb'"(qas|qa_pairs)"', head) and source.unit == "row":
        from cas.formats.nested import as_known

        return as_known(source)
    return source


def _by_contents(file: Input, options: ReadOptions, head: bytes, must_be_rows: bool) -> RowSource | None:
    if head.startswith(b"["):
        return _source(file, options, is_array=True)
    as_lines, (first, _, rest) = _source(file, options._replace(format="jsonl")), head.partition(b"\n")
    is_one_line = first.rstrip().endswith(b"}")
    if not head or (is_one_line and rest.strip()) or re.search(rb"\}\r\{", first):
        return as_lines
    if len(head) >= MAX_ROW_BYTES or (file.size or 0) >= MAX_ROW_BYTES:
        return _source(file, options)
    from cas.formats import json_document, json_layouts

    with open_text(file, options.encoding) as text:
        found = json_document.outline(text)
    with open_text(file, options.encoding) as text:
        layouts = json_layouts.fitting(json_layouts.load(text)) if found.is_uniform else []
    has_rows, is_wrapper = bool(is_one_line or must_be_rows or found.candidates), len(found.candidates) == 1
    if len(layouts) == 1 and not is_wrapper:
        return _source(file, options._replace(layout=layouts[0]))._replace(may_be_document=not has_rows)
    if layouts and has_rows and not (is_wrapper and layouts[1:]):
        hint = (
            f"--rows {shlex.quote(found.candidates[0])} or --layout {layouts[0]}" if is_wrapper else json_layouts.HINT
        )
        raise BadInputError(f"{file.label}: the document's rows could lie in two ways", f"{hint}; or --blob")
    if found.candidates or (must_be_rows and not is_one_line):
        return _source(file, options)
    return as_lines if is_one_line else None
