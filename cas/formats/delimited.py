"""CSV and TSV. Every cell stays the string that it is."""

import codecs
import contextlib
import csv
import re
import shlex
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from itertools import chain, islice, repeat
from typing import Any, BinaryIO, Literal

import msgspec
import numpy as np

from cas.errors import UsageError
from cas.formats.blocks import MAX_ROW_BYTES, ROW_TOO_LONG, Block, Problem, UnreadableError
from cas.formats.jsonl import ENCODING_HINT, line_blocks
from cas.formats.options import ReadOptions
from cas.formats.values import as_dicts
from cas.identity.bulk import line_ends

_DELIMITERS = (",", ";", "\t", "|")
_SAMPLE_LINES, _SAMPLE_BYTES = 200, 8 << 20
_LONGEST_NAME = 120
_NUMBER = re.compile(r"[-+]?\d[\d.,]*")
_encode_lines = msgspec.json.Encoder().encode_lines

Cells = list[str]
Quoting = Literal[0, 3]


def _is_empty(cells: Cells) -> bool:
    return not "".join(cells).strip()


def _lines_spanned(cells: Cells) -> int:
    return 1 + sum(cell.count("\n") + cell.count("\r") - cell.count("\r\n") for cell in cells)


def _is_undecodable(text: str) -> bool:
    return not text.isascii() and re.search("[\udc80-\udcff]", text) is not None


def _sample(
    lines: Sequence[str], delimiter: str, quoting: Quoting, skips_spaces: bool = False
) -> list[tuple[int, Cells]]:
    """The first rows that are not empty, each with the number of lines before it."""
    reader = csv.reader(lines, delimiter=delimiter, quoting=quoting, skipinitialspace=skips_spaces)
    rows: list[tuple[int, Cells]] = []
    before = 0
    for cells in reader:
        rows += [] if _is_empty(cells) else [(before, cells)]
        before = reader.line_num
    return rows[:-1] if len(rows) > 1 and "".join(lines).count('"') % 2 else rows  # the last was cut short


def _choose_delimiter(lines: Sequence[str], usual: str, quoting: Quoting) -> str:
    """The one that cuts the header and every row into as many cells; failing that, the one that comes nearest."""
    widths = {each: [len(cells) for _, cells in _sample(lines, each, quoting)] or [1] for each in _DELIMITERS}
    fitting = [each for each, found in widths.items() if found[0] > 1 and len(set(found)) == 1]
    if len(fitting) > 1:
        flags = " or ".join(f"--delimiter {'tab' if each == chr(9) else shlex.quote(each)}" for each in fitting)
        raise UnreadableError(f"the columns could be separated by {' or by '.join(map(repr, fitting))}", flags)
    if fitting:
        return fitting[0]

    def score(each: str) -> tuple[int, bool, bool]:
        width, count = Counter(widths[each]).most_common(1)[0]
        return count * (width > 1), widths[each][0] > 1, each == usual

    return max(_DELIMITERS, key=score)


class _Table:
    """What the first lines say of a file."""

    def __init__(self, head: list[str], usual: str, options: ReadOptions) -> None:
        if "\0" in "".join(head[:1]) or _is_undecodable("".join(head[:1])):
            raise UnreadableError("invalid UTF-8", ENCODING_HINT)
        self.quoting: Quoting = csv.QUOTE_NONE if options.no_quotes else csv.QUOTE_MINIMAL
        declared = re.fullmatch(r"\"?sep=(.)\"?\s*", "".join(head[:1]), re.DOTALL)  # Excel's own note
        self.skipped = (options.header_line or 1) - 1 or bool(declared)
        """Lines before the first row of data."""
        head = head[self.skipped :]
        given = {"tab": "\t", "\\t": "\t"}.get(options.delimiter or "", options.delimiter) or (declared and declared[1])
        self.skips_spaces = bool(given and given[1:] == " ")
        given = given and (given[0] if self.skips_spaces else given)
        if given and (len(given) != 1 or given in '"\r\n'):
            raise UsageError(f"a delimiter is one character, not {given!r}", "--delimiter ';' or --delimiter tab")
        self.delimiter = given or _choose_delimiter(head, usual, self.quoting)
        sample = _sample(head, self.delimiter, self.quoting)
        after_delimiters = [cell for _, cells in sample for cell in cells[1:]]
        if (
            not given
            and len(sample) > 1
            and after_delimiters
            and all(cell.startswith(" ") for cell in after_delimiters)
        ):
            raise UnreadableError(
                "a space follows every delimiter, and may or may not be part of the values",
                f"--delimiter '{self.delimiter} ' drops those spaces, and --delimiter '{self.delimiter}' keeps them",
            )
        if self.skips_spaces:
            sample = _sample(head, self.delimiter, self.quoting, skips_spaces=True)
        self.header: Cells | None = None
        self.names = [name.strip() for name in options.columns or ()]
        if sample and (options.header_line or not options.columns):
            before, self.header = sample.pop(0)
            self.names = self.names or self._names(self.header, self.skipped + before, sample, options)
            self.skipped += before + _lines_spanned(self.header)
        # A spreadsheet saves the empty columns around a table too.
        filled = {index for _, cells in sample for index, cell in enumerate(cells) if cell}
        self.used = [index for index, name in enumerate(self.names) if name or index in filled]
        self.keys = [self.names[index] for index in self.used]
        if repeated := [name for name, count in Counter(self.keys).items() if count > 1]:
            renamed = ",".join(
                n if n and n not in self.names[:i] else f"{n or 'column'}{i + 1}" for i, n in enumerate(self.names)
            )
            raise UnreadableError(
                f"two columns are named {repeated[0]!r}",
                f"name the columns yourself: --columns {shlex.quote(renamed)}"
                + f" --header-line {self.skipped}" * bool(self.header),
                max(self.skipped - 1, 0),
            )

    def _names(self, header: Cells, line: int, rows: list[tuple[int, Cells]], options: ReadOptions) -> list[str]:
        names = [cell.strip() for cell in header]
        if options.header_line:
            return names
        fullness = [sum(map(bool, cells)) for _, cells in rows]
        fullest, named = max(fullness, default=0), sum(map(bool, names))
        is_index = not names[0] and named == len(names) - 1  # as pandas writes it
        is_usual = 2 * sum(count > named for count in fullness) >= len(fullness)
        if named < fullest and is_usual and not is_index:
            below = (
                self.skipped + next(before for (before, _), n in zip(rows, fullness, strict=True) if n == fullest) + 1
            )
            raise UnreadableError(
                f"this line names {named} column(s) but the rows have {fullest}, so it looks like a title",
                f"say where the header is, as in --header-line {below}; or name the columns with --columns",
                line,
            )
        if datum := next((name for name in names if _NUMBER.fullmatch(name) or len(name) > _LONGEST_NAME), None):
            columns = ["input", "reference", *(f"column{n}" for n in range(3, len(names) + 1))][: len(names)]
            raise UnreadableError(
                f"the file seems to have no header: {datum:.40} looks like data",
                f"name the columns, as in --columns {','.join(columns)}; or insist with --header-line {line + 1}",
                line,
            )
        return names

    def reader(self, data: bytes) -> Any:
        return csv.reader(
            _text_lines(data),
            delimiter=self.delimiter,
            quoting=self.quoting,
            skipinitialspace=self.skips_spaces,
            strict=True,
        )

    def whole_rows(self, data: bytes) -> int:
        """How many of these bytes, which end with a line, end outside a quoted cell."""
        if self.quoting == csv.QUOTE_NONE or b'"' not in data:
            return len(data)
        octets = np.frombuffer(data, np.uint8)
        quotes = np.flatnonzero(octets == ord('"'))
        # If every other quote opens a cell or doubles a quote, counting them is enough.
        if np.isin(octets[quotes[::2] - 1], list(f'{self.delimiter}"\n'.encode()[-3:])).all():
            ends = line_ends(data)
            return int(ends[np.searchsorted(quotes, ends) % 2 == 0].max(initial=0))
        reader, lines = self.reader(data), 0
        try:
            for _ in reader:
                lines = reader.line_num
        except csv.Error as error:
            if "end of data" in str(error):
                return sum(map(len, data.splitlines(keepends=True)[:lines]))
        return len(data)

    def to_lines(self, data: bytes) -> tuple[bytes, list[Problem]]:
        _allow_long_cells()
        reader, rows = self.reader(data), list[Cells]()
        try:
            rows.extend(reader)
        except csv.Error as error:
            hint = "if quotes are ordinary characters in this file, pass --no-quotes"
            line = sum(map(_lines_spanned, rows))
            raise UnreadableError(f"a quoted cell is not closed properly ({error})", hint, line) from None
        lines = reader.line_num
        is_regular = len(self.used) == len(self.names) and set(map(len, rows)) == {len(self.names)}
        if (
            is_regular
            and self.header not in rows
            and not any(map(_is_empty, (row for row in rows if not row[0].strip())))
        ):
            with contextlib.suppress(UnicodeEncodeError):  # some row is not UTF-8
                text = _encode_lines(as_dicts(self.keys, rows))
                if lines > len(rows):
                    spans = map(_lines_spanned, rows)
                    text = b"".join(line + b"\n" * span for line, span in zip(text.split(b"\n"), spans, strict=False))
                return text, []
        pieces, problems, line = [], [], 0
        for cells in rows:
            problem = None if _is_empty(cells) else self._fault(cells, line)
            problems += [problem] if problem else []
            is_row = not problem and not _is_empty(cells)
            text = _encode_lines([{self.names[index]: cells[index] for index in self.used}]) if is_row else b"\n"
            pieces.append(text + b"\n" * ((span := _lines_spanned(cells)) - 1))
            line += span
        return b"".join(pieces), problems

    def _fault(self, cells: Cells, line: int) -> Problem | None:
        if _is_undecodable("".join(cells)):
            return Problem(line, "invalid UTF-8", ENCODING_HINT)
        if cells == self.header:
            return Problem(line, "the row repeats the header")
        if len(cells) <= self.used[-1] or sum(map(bool, cells)) > sum(bool(cells[index]) for index in self.used):
            return Problem(line, f"the row has {len(cells)} cell(s), but there are {len(self.used)} columns")
        return None


def _text_lines(data: bytes) -> Iterator[str]:
    return map(bytes.decode, data.splitlines(keepends=True), repeat("utf-8"), repeat("surrogateescape"))


def _allow_long_cells() -> None:
    csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_ROW_BYTES))


def read_delimited(file: BinaryIO, usual: str, options: ReadOptions) -> Generator[Block, None, None]:
    """`usual` is the delimiter that the file's name suggests."""
    _allow_long_cells()
    pieces, wanted, data = line_blocks(file), _SAMPLE_LINES + (options.header_line or 1) - 1, b""
    for piece in pieces:
        data += piece
        if data.count(b"\n") >= wanted or len(data) > _SAMPLE_BYTES:
            break
    data = data.removeprefix(codecs.BOM_UTF8)
    head = list(islice(_text_lines(data), wanted))
    table = _Table(head, usual, options)
    yield Block(b"\n" * table.skipped, table.skipped)
    rest = b""
    for piece in chain([data[len("".join(head[: table.skipped]).encode(errors="surrogateescape")) :]], pieces):
        data = rest + piece
        whole = table.whole_rows(data)
        data, rest = data[:whole], data[whole:]
        yield Block(data, whole, table.to_lines)
        if len(rest) > MAX_ROW_BYTES:
            raise UnreadableError(ROW_TOO_LONG, "if quotes are ordinary characters in this file, pass --no-quotes")
    yield Block(rest, len(rest), table.to_lines)
