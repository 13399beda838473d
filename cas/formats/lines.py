"""Lines of text. Each that is not blank is a row."""

import codecs
from collections.abc import Generator
from typing import BinaryIO

import msgspec

from cas.formats.blocks import Block, Problem
from cas.formats.jsonl import ENCODING_HINT, line_blocks

FIELD = "text"


def read_lines(file: BinaryIO) -> Generator[Block, None, None]:
    return (Block(data, len(data), _to_rows) for data in line_blocks(file))


def _to_rows(data: bytes) -> tuple[bytes, list[Problem]]:
    rows, problems, encode = [], [], msgspec.json.Encoder().encode
    for number, line in enumerate(data.splitlines()):
        try:
            if "\0" in (text := line.removeprefix(codecs.BOM_UTF8).decode()):
                problems.append(Problem(number, "the line has a NUL byte, so it is not UTF-8 text", ENCODING_HINT))
                text = ""
        except UnicodeDecodeError:
            problems.append(Problem(number, "invalid UTF-8", ENCODING_HINT))
            text = ""
        rows.append(encode({FIELD: text}) if text.strip() else b"")
    return b"\n".join([*rows, b""]), problems
