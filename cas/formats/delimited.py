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
from cas.formats.header import Cells, find_columns
from cas.formats.jsonl import ENCODING_HINT, line_blocks
from cas.formats.options import ReadOptions
from cas.formats.values import as_dicts
from cas.identity.bulk import line_ends

_DELIMITERS = (",", ";", "\t", "|")
_SAMPLE_LINES, _SAMPLE_BYTES = 200, 8 << 20
_NO_QUOTES_HINT = "if quotes are ordinary characters in this file, pass --no-quotes"
_QUOTED_CELL = rb'(?<![^%b\r\n])"[^"]*(?:""[^"]*)*"'
_encode_lines = msgspec.json.Encoder().encode_lines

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
        self.columns = find_columns([(self.skipped + before, cells) for before, cells in sample], options)
        self.names, self.used, self.keys = self.columns.names, self.columns.used, self.columns.keys
        self.header = self.columns.header and self.columns.header[1]
        if self.columns.header:
            self.skipped = self.columns.header[0] + _lines_spanned(self.columns.header[1])
        self._trusts_quotes = options.quotes or options.no_quotes or self.skips_spaces
        self._quotes_texts = '"' in "".join(head[:1])
        self._has_many_quotes = "".join(head).count('"') > 2

    def _refuse_stray_quotes(self, data: bytes) -> None:
        """Many TSV files know no quoting. Read as if they did, they would lose quotes, or merge rows."""
        is_tab, count, delimiter = self.delimiter == "\t", data.count(b'"'), self.delimiter.encode()
        if self._trusts_quotes or not count or not (is_tab or (count == 2 and not self._has_many_quotes)):
            return
        quoted = list(re.finditer(_QUOTED_CELL % re.escape(delimiter), data))
        has_bare_quotes = count > sum(match[0].count(b'"') for match in quoted)
        for match in quoted:
            lines = data[data.rfind(b"\n", 0, match.start()) + 1 : data.find(b"\n", match.end())].split(b"\n")
            merges = len(lines) > 2 - is_tab and all(
                x.count(delimiter) == len(self.names) - 1 for x in lines if x.strip()
            )
            is_needless = not (self._quotes_texts or re.fullmatch(rb'""|".*[\t\r\n",].*"', match[0], re.DOTALL))
            if (merges and delimiter in match[0]) or (is_tab and (has_bare_quotes or is_needless)):
                raise UnreadableError(
                    "a cell begins with a quote, which may be part of its text",
                    f"{_NO_QUOTES_HINT}; if they enclose cells, pass --quotes",
                    data.count(b"\n", 0, match.start()),
                )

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
            line = sum(map(_lines_spanned, rows))
            raise UnreadableError(f"a quoted cell is not closed properly ({error})", _NO_QUOTES_HINT, line) from None
        self._refuse_stray_quotes(data)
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
        return Problem(line, cause) if (cause := self.columns.misfit(cells)) else None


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
            raise UnreadableError(ROW_TOO_LONG, _NO_QUOTES_HINT)
    yield Block(rest, len(rest), table.to_lines)
