"""Tables and paragraphs that keep within a width, and tables for spreadsheets and Markdown."""

import csv
import io
import re
import shutil
import sys
from collections.abc import Iterator, Sequence

from rich.cells import cell_len, chop_cells, set_cell_size

from cas.cli.terminal import safe

Rows = Sequence[Sequence[str]]
PAGE_WIDTH = 80


def width() -> int:
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else PAGE_WIDTH


def wrapped(text: str, columns: int, first: str = "", rest: str = "") -> Iterator[str]:
    """Its own line ends are kept. `first` stands before the first line, and `rest` before the others."""
    prefix, room = first, max(columns - max(cell_len(first), cell_len(rest)), 10)
    for paragraph in text.strip("\n").expandtabs(4).split("\n"):
        line = ""
        for word in (piece for whole in re.findall(r" *[^ ]+", safe(paragraph)) for piece in chop_cells(whole, room)):
            if line and cell_len(line + word) > room:
                yield prefix + line
                prefix, line, word = rest, "", word.lstrip(" ")
            line += word
        yield (prefix + line).rstrip()
        prefix = rest


def aligned(rows: Rows) -> list[str]:
    cells = [list(map(safe, row)) for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    padded = ([cell + " " * (room - cell_len(cell)) for cell, room in zip(row, widths, strict=True)] for row in cells)
    return ["  ".join(row).rstrip() for row in padded]


def fits(lines: Sequence[str], columns: int) -> bool:
    return all(cell_len(line) <= columns for line in lines)


def as_csv(rows: Sequence[Sequence[object]]) -> bytes:
    """A text that a spreadsheet would take for a formula begins with an apostrophe."""

    def cell(value: object) -> object:
        is_formula = isinstance(value, str) and re.match(r"\s*[=+\-@]|[\t\r]", value) and not _is_number(value)
        return f"'{value}" if is_formula else value

    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(map(cell, row) for row in rows)
    return text.getvalue().encode(errors="backslashreplace")


def _is_number(text: str) -> bool:
    return re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", text) is not None


def escaped(text: str) -> str:
    """For Markdown, where an underscore inside a word marks nothing."""
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", safe(text))


def as_markdown(rows: Rows) -> list[str]:
    header, *body = (list(map(escaped, row)) for row in rows)
    return [f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *body)]


def fenced(language: str, lines: Sequence[str]) -> list[str]:
    fence = "`" * max([3, *(len(run) + 1 for line in lines for run in re.findall("`+", line))])
    return [fence + language, *lines, fence]


def cut(text: str, columns: int) -> str:
    """One line."""
    text = safe(text[: 2 * columns + 1]) if len(text) > 2 * columns else safe(text)
    return text if cell_len(text) <= columns else set_cell_size(text, max(columns - 3, 0)).rstrip(". ") + "..."


def fitted(rows: Rows, columns: int) -> list[str]:
    """The widest columns are cut until the table fits."""
    widths = [max(cell_len(cut(cell, columns)) for cell in column) for column in zip(*rows, strict=True)]
    most = max((n for n in range(8, columns + 1) if sum(min(w, n) + 2 for w in widths) - 2 <= columns), default=8)
    return aligned([[cut(cell, most) for cell in row] for row in rows])
