"""JSON Lines."""

import codecs
import contextlib
import io
import json
from collections.abc import Generator
from itertools import islice
from typing import Any, BinaryIO

from cas.errors import BadInputError
from cas.formats import blocks
from cas.formats.blocks import MAX_ROW_BYTES, ROW_TOO_LONG, Block, UnreadableError

ENCODING_HINT = "if the file is not UTF-8, name its encoding, as in --encoding cp1252 or --encoding utf-16"
_DOCUMENT_HINT = "if the file is one JSON document, pass --format json"
_JSON_TYPES = {list: "an array", str: "a string", bool: "a boolean", type(None): "null"}


def line_blocks(file: BinaryIO) -> Generator[bytes, None, None]:
    """Whole lines, the last of them ended by LF even if the file's is not."""
    while data := _some_lines(file):
        start = data.rfind(b"\n", 0, blocks.BLOCK_BYTES) + 1
        if len(data) - start > MAX_ROW_BYTES and len(tidy(data[start:])) > MAX_ROW_BYTES:
            yield data[:start]
            raise UnreadableError(ROW_TOO_LONG, "store the file whole, with --blob")
        yield data if data.endswith(b"\n") else data + b"\n"


def _some_lines(file: BinaryIO) -> bytes:
    limit = MAX_ROW_BYTES + len(codecs.BOM_UTF8) + len(b"\r\n")
    if not (isinstance(file, io.BufferedReader) and file.seekable()):
        return file.read(blocks.BLOCK_BYTES) + file.readline(limit)
    start = file.tell()  # looking for the line's end first spares a copy of the whole block
    file.seek(blocks.BLOCK_BYTES, io.SEEK_CUR)
    rest = len(file.readline(limit))
    file.seek(start)
    return file.read(blocks.BLOCK_BYTES + rest)


def read_jsonl(file: BinaryIO) -> Generator[Block, None, None]:
    for data in line_blocks(file):
        if data.find(b"\n") == len(data) - 1 and b"}\r{" in data:  # the line ends of old Macs
            data = data.replace(b"\r", b"\n")
        yield Block(data, len(data))


def first_rows(block: Block, lines: int) -> list[dict[str, Any]]:
    """The good ones among the first lines."""
    rows = []
    for line in islice(io.BytesIO(block.to_lines()[0]), lines):
        with contextlib.suppress(BadInputError):
            rows.append(parse_row(tidy(line)))
    return rows


def tidy(line: bytes) -> bytes:
    """A line as written, less a BOM and its line end. A blank one becomes empty."""
    line = line.removeprefix(codecs.BOM_UTF8).rstrip(b"\r\n")
    return b"" if line.isspace() else line


def parse_row(line: bytes) -> dict[str, Any]:
    """The reference parser. It lets NaN through, which is no fault in metadata."""
    try:
        row = json.loads(line.decode())
    except UnicodeDecodeError as error:
        cause = f"invalid UTF-8: byte 0x{line[error.start]:02x} at position {error.start + 1}"
        raise BadInputError(cause, ENCODING_HINT) from None
    except json.JSONDecodeError as error:
        hint = ENCODING_HINT if b"\0" in line else _DOCUMENT_HINT if line in (b"[", b"{") else None
        if line.startswith(b"{'"):
            hint = "it is written as Python prints it; write each row with json.dumps"
        raise BadInputError(f"broken JSON: {error.msg.removesuffix(' at')} at column {error.pos + 1}", hint) from None
    except RecursionError:
        raise BadInputError("values are nested too deeply") from None
    except ValueError:
        raise BadInputError("an integer has more digits than Python converts") from None
    if not isinstance(row, dict):
        hint = _DOCUMENT_HINT if line.lstrip(b"[ ").startswith(b"{") else None
        raise BadInputError(f"the row is {_JSON_TYPES.get(type(row), 'a number')}, not an object", hint)
    return row
