"""Which reader a file gets."""

import codecs
import contextlib
import re
import shutil
import tempfile
import weakref
from collections.abc import Generator
from pathlib import PurePath
from typing import get_args

from cas.errors import UsageError
from cas.formats.blocks import MAX_ROW_BYTES, Block, RowSource, UnreadableError
from cas.formats.input import Input
from cas.formats.jsonl import read_jsonl
from cas.formats.options import Format, ReadOptions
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
}
_OWN_OPTIONS: dict[str, tuple[Format, ...]] = {
    "rows": ("json",),
    **dict.fromkeys(("columns", "delimiter", "header_line", "no_quotes"), ("csv", "tsv")),
    "encoding": ("jsonl", "json", "csv", "tsv"),
}


def _uncompressed(name: str) -> PurePath:
    path = PurePath(name)
    return PurePath(path.stem if path.suffix.lower() in COMPRESSIONS else path.name)


def format_of(name: str) -> Format | None:
    return _FORMATS.get(_uncompressed(name).suffix.lower())


def without_extensions(name: str) -> str:
    return _uncompressed(name).stem


def row_source(file: Input, options: ReadOptions, must_be_rows: bool) -> RowSource | None:
    """None if the file is not one of rows. A stream is JSON Lines unless the options say otherwise."""
    if options.format not in (None, *get_args(Format)):
        raise UsageError(f"there is no format {options.format!r}", f"use one of: {', '.join(get_args(Format))}")
    given = [name for name in _OWN_OPTIONS if getattr(options, name)]
    must_be_rows = must_be_rows or bool(given or options.format)
    format = options.format or format_of(file.label)
    if file.folder or not (format or must_be_rows or file.path is None):
        return None
    format = format or (_OWN_OPTIONS[given[0]][0] if given else "jsonl")
    if misplaced := [name for name in given if format not in _OWN_OPTIONS[name]]:
        raise UsageError(
            f"--{misplaced[0].replace('_', '-')} does not apply to {file.label}, which is read as {format}"
        )
    options = options._replace(format=format, encoding=check_encoding(options.encoding))
    if file.path is None and format in ("json", "parquet"):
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
    def blocks() -> Generator[Block, None, None]:
        if options.format == "parquet":
            from cas.formats.parquet import read_parquet

            yield from read_parquet(file)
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
    unit = "row" if options.format in ("json", "parquet") else "line"
    return RowSource(file.label, blocks, file, unit, "jsonl" if is_verbatim else repr(options), file.path is not None)


def _json_source(file: Input, options: ReadOptions, must_be_rows: bool) -> RowSource | None:
    """A file named .json is an array, JSON Lines, a document that wraps rows, or just a document."""
    as_lines = _source(file, options._replace(format="jsonl"))
    with contextlib.suppress(UnreadableError):  # the reader will come upon it again, and report it
        with open_text(file, options.encoding) as text:
            head = text.read(1 << 16).removeprefix(codecs.BOM_UTF8).lstrip()
            if head.startswith(b"[") and options.rows in (None, "."):
                return _source(file, options, is_array=True)
            head += text.readline(MAX_ROW_BYTES) + text.read(1 << 16)
        first, _, rest = head.partition(b"\n")
        is_one_line = first.rstrip().endswith(b"}")
        if options.rows is None and (not head or (is_one_line and rest.strip()) or re.search(rb"\}\r\{", first)):
            return as_lines
        if options.rows is None and len(head) < MAX_ROW_BYTES and (file.size or 0) < MAX_ROW_BYTES:
            from cas.formats.json_document import outline

            with open_text(file, options.encoding) as text:
                if not outline(text).candidates and (is_one_line or not must_be_rows):
                    return as_lines if is_one_line else None
    return _source(file, options)
