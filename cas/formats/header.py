"""Which row of a table names its columns. A row that may be data is never taken for the header."""

import re
import shlex
from collections import Counter
from collections.abc import Callable, Sequence
from string import ascii_uppercase
from typing import NamedTuple

from cas.formats.blocks import UnreadableError
from cas.formats.options import ReadOptions

Cells = list[str]
Sample = list[tuple[int, Cells]]
"""The first rows that are not empty, each with the number of lines before it."""

_LONGEST_NAME = 120
_NUMBER = re.compile(r"[-+]?\d[\d.,]*([eE][-+]?\d+)?")
_SENTENCE = re.compile(r"(\S+\s+){5}.*|(\S+\s+){2}.*[.?!:]|.{4,}[\u3002\uff01\uff1f]|[^\x00-\u2e7f]{15,}.*", re.DOTALL)


class Columns(NamedTuple):
    names: list[str]
    used: list[int]
    """A spreadsheet saves the empty columns around a table too."""
    header: tuple[int, Cells] | None

    @property
    def keys(self) -> list[str]:
        return [self.names[index] for index in self.used]

    def misfit(self, cells: Sequence[object]) -> str | None:
        """What is wrong with a row that is not empty."""
        if self.header and cells == self.header[1]:
            return "the row repeats the header"
        filled = {index for index, cell in enumerate(cells) if cell != ""}
        if len(cells) <= self.used[-1] or not filled.issubset(self.used):
            return f"the row has {len(cells)} cell(s), but there are {len(self.used)} columns"
        return None


def find_columns(sample: Sample, options: ReadOptions) -> Columns:
    """The sample begins at `--header-line`, if that is given."""
    header, names = None, [name.strip() for name in options.columns or ()]
    if sample and (options.header_line or not names):
        header, *sample = sample
        if not (names or options.header_line):
            _refuse_title(header, sample)
            _refuse_data(header, [cells for _, cells in sample])
        names = names or [cell.strip() for cell in header[1]]
    elif sample and [cell.strip().casefold() for cell in sample[0][1]] == [name.casefold() for name in names]:
        header, *sample = sample
    filled = {index for _, cells in sample for index, cell in enumerate(cells) if cell}
    columns = Columns(names, [index for index, name in enumerate(names) if name or index in filled], header)
    if repeated := [name for name, count in Counter(columns.keys).items() if count > 1]:
        renamed = (n if n and n not in names[:i] else f"{n or 'column'}{i + 1}" for i, n in enumerate(names))
        line = f" --header-line {header[0] + 1}" if header else ""
        raise UnreadableError(
            f"two columns are named {repeated[0]!r}",
            f"name the columns yourself: --columns {shlex.quote(','.join(n.replace(',', ' ') for n in renamed))}{line}",
            header[0] if header else 0,
        )
    return columns


def _refuse_title(header: tuple[int, Cells], rows: Sample) -> None:
    line, names = header[0], [cell.strip() for cell in header[1]]
    fullness = [sum(map(bool, cells)) for _, cells in rows]
    fullest, named = max(fullness, default=0), sum(map(bool, names))
    is_index = not names[0] and named == len(names) - 1  # as pandas writes it
    if named < fullest and 2 * sum(count > named for count in fullness) >= len(fullness) and not is_index:
        if named > 1:  # or it is a row with an empty cell
            _refuse_data(header, [cells for _, cells in rows])
        likeliest = rows[fullness.index(fullest)][0] + 1
        raise UnreadableError(
            f"this line names {named} column(s) but the rows have {fullest}, so it looks like a title",
            f"say where the header is, as in --header-line {likeliest}; or name the columns with --columns",
            line,
            likeliest,
        )


def _mostly(test: Callable[[str], object], cells: Sequence[str]) -> bool:
    return sum(bool(test(cell)) for cell in cells) >= 0.9 * len(cells) > 0


def _is_letter(cell: str) -> bool:
    return len(cell) == 1 and cell in ascii_uppercase


def _pattern(cell: str) -> str:
    return re.sub(r"\d+", "0", cell)


def _looks_like(name: str, cells: Cells) -> bool:
    """Whether a name could well be one of its column's values."""
    if _SENTENCE.fullmatch(name) and 2 * sum(bool(_SENTENCE.fullmatch(cell)) or " " in cell for cell in cells) > len(
        cells
    ):
        return True
    is_alike = _pattern(name) != name and _mostly(lambda cell: _pattern(cell) == _pattern(name), cells)
    is_label = name in cells and 2 * len(set(cells)) <= len(cells) + 1
    return is_alike or is_label or (_is_letter(name) and _mostly(_is_letter, cells))


def _refuse_data(header: tuple[int, Cells], rows: list[Cells]) -> None:
    line, names = header[0], [cell.strip() for cell in header[1]]
    rows = [row for row in rows if len(row) == len(names) and row != header[1]]
    below = [[cell for row in rows if (cell := row[at].strip())] for at in range(len(names))]
    columns = [(name, cells) for name, cells in zip(names, below, strict=True) if name]
    data = [name for name in names if _NUMBER.fullmatch(name) or len(name) > _LONGEST_NAME]
    # A word above a column of numbers proves a header, unless it is an answer such as "None of these".
    if not any(
        name.isidentifier() and len(cells) > 20 and all(map(_NUMBER.fullmatch, cells)) for name, cells in columns
    ):
        data += [name for name, cells in columns if _looks_like(name, cells)]
    if data:
        likely = _likely_names([[name, *cells] for name, cells in zip(names, below, strict=True)])
        raise UnreadableError(
            f"the file seems to have no header: {data[0]:.40} looks like data",
            f"name the columns, as in --columns {','.join(likely)}; or insist with --header-line {line + 1}",
            line,
        )


def _likely_names(columns: list[Cells]) -> list[str]:
    """A name that gives a column a role is offered only if the values show it."""
    letters = ascii_uppercase[: max(len(columns) - 2, 0)]
    if len(letters) > 1 and _mostly(lambda cell: len(cell) == 1 and cell in letters, columns[-1]):
        return ["question", *letters, "answer"]
    are_texts = [2 * sum(" " in cell or not cell.isascii() for cell in cells) > len(cells) for cells in columns]
    are_labels = [2 * len(set(cells)) <= len(cells) + 1 for cells in columns]
    if len(columns) == 2 and are_labels[0] and are_texts[1] and not are_texts[0]:
        return ["reference", "input"]
    if len(columns) <= 2 and are_texts[0]:
        return ["input", "reference"][: len(columns)]
    return [f"column{number}" for number in range(1, len(columns) + 1)]
