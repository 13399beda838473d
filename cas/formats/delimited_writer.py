"""Writing CSV and TSV. A string is its cell, null is an empty one, and anything else is JSON."""

import csv
import json
import re
from collections.abc import Callable, Iterable
from functools import partial
from itertools import chain
from typing import Any, BinaryIO

from cas.support.parallel import Workers

Rows = list[dict[str, Any]]
Parse = Callable[[bytes], Rows]

_FORMULA = re.compile(r"[=@]|[-+](?![\d\s.,eE+%-]*$)")
_as_json = json.JSONEncoder(ensure_ascii=False).encode


class _Lines(list[str]):
    def write(self, line: str) -> None:
        self.append(line.removesuffix("\r\n"))  # with another line end, csv would not quote a CR


def as_lines(rows: Iterable[Iterable[str]], delimiter: str) -> bytes:
    csv.writer(lines := _Lines(), delimiter=delimiter).writerows(rows)
    return "\n".join([*lines, ""]).encode(errors="backslashreplace")


def as_cells(rows: Rows, names: list[str]) -> list[list[str]]:
    return [[v if type(v) is str else "" if v is None else _as_json(v) for v in map(row.get, names)] for row in rows]


def _names(parse: Parse, lines: bytes) -> list[str]:
    return list(dict.fromkeys(chain.from_iterable(parse(lines))))


def _block(parse: Parse, names: list[str], delimiter: str, lines: bytes) -> tuple[bytes, int]:
    rows = as_cells(parse(lines), names)
    formulas = sum(1 for cell in chain.from_iterable(rows) if cell[:1] in "=@+-" and _FORMULA.match(cell))
    return as_lines(rows, delimiter), formulas


def write_delimited(blocks: Callable[[], Iterable[bytes]], parse: Parse, file: BinaryIO, delimiter: str) -> int:
    """Gives the number of cells that a spreadsheet would take for formulas. Any row may add a column."""
    with Workers(__name__) as workers:
        found = workers.map(partial(_names, parse), blocks(), len)
        names, formulas = list(dict.fromkeys(name for _, own in found for name in own)), 0
        file.write(as_lines([names], delimiter) if names else b"")
        for _, (text, count) in workers.map(partial(_block, parse, names, delimiter), blocks(), len):
            file.write(text)
            formulas += count
    return formulas
