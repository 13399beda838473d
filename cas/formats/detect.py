"""Which reader a file gets."""

from collections.abc import Generator
from pathlib import PurePath

from cas.formats.blocks import Block, RowSource
from cas.formats.input import Input
from cas.formats.jsonl import read_jsonl

JSONL_SUFFIXES = (".jsonl", ".ndjson")


def without_extensions(name: str) -> str:
    return PurePath(name).stem


def holds_rows(file: Input) -> bool:
    return file.folder is None if file.path is None else file.path.suffix.lower() in JSONL_SUFFIXES


def row_source(file: Input) -> RowSource:
    def blocks() -> Generator[Block, None, None]:
        with file.open() as stream:
            yield from read_jsonl(stream)

    return RowSource(file.label, blocks, file)
