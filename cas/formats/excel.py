"""A sheet of an Excel or OpenDocument workbook. A cell has its value, and not the way that it is shown."""

import contextlib
import shlex
import zipfile
from collections.abc import Generator, Iterator
from itertools import islice
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from cas.formats.blocks import Block, Problem, UnreadableError
from cas.formats.header import Columns, find_columns
from cas.formats.input import Input
from cas.formats.options import ReadOptions
from cas.formats.text import EXPANDS_TOO_FAR, most_expanded
from cas.formats.values import encode_rows

_SAMPLE_ROWS, _ROWS_PER_BLOCK = 200, 2000


def read_sheet(file: Input, options: ReadOptions) -> Generator[Block, None, None]:
    rows = _cells(file, options.sheet)
    numbered = islice(enumerate(rows), (options.header_line or 1) - 1, None)
    texts = ((line, [str(_value(cell)) for cell in row]) for line, row in numbered if not _is_empty(row))
    columns = find_columns(list(islice(texts, _SAMPLE_ROWS)), options)
    first = columns.header[0] + 1 if columns.header else (options.header_line or 1) - 1
    yield Block(b"\n" * first, first)
    for start in range(first, len(rows), _ROWS_PER_BLOCK):
        yield _block(columns, rows[start : start + _ROWS_PER_BLOCK])


def all_cells(file: Input) -> Iterator[tuple[str, bytes]]:
    """For a search: every row of every sheet, under the names in its first, with no question asked."""
    with _opened(file) as book:
        for name in _sheets(book):
            rows = book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
            first = [str(_value(cell)).strip() for cell in next((row for row in rows if not _is_empty(row)), ())]
            keys = [key if key and key not in first[:at] else f"column{at + 1}" for at, key in enumerate(first)]
            named = [{key: _value(cell) for key, cell in zip(keys, row, strict=False) if cell != ""} for row in rows]
            yield from [(name, encode_rows(named)[0])] if keys else []


@contextlib.contextmanager
def _opened(file: Input) -> Iterator[CalamineWorkbook]:
    try:
        with file.open() as stream:
            members = zipfile.ZipFile(stream).infolist() if zipfile.is_zipfile(stream) else []
            if sum(each.file_size for each in members) > most_expanded(file.size):
                raise UnreadableError(EXPANDS_TOO_FAR, "save it as CSV")
            stream.seek(0)
            book = CalamineWorkbook.from_filelike(stream)
        yield book
    except (CalamineError, zipfile.BadZipFile) as error:
        raise UnreadableError(f"cannot read the workbook: {error}", "store it as it is, with --blob") from None


def _sheets(book: CalamineWorkbook) -> dict[str, bool]:
    """Whether each is visible."""
    sheets = (sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet)
    return {sheet.name: sheet.visible == SheetVisibleEnum.Visible for sheet in sheets}


def _cells(file: Input, wanted: str | None) -> list[list[Any]]:
    with _opened(file) as book:
        if wanted not in (sheets := _sheets(book)):
            filled = [
                name
                for name, is_shown in sheets.items()
                if is_shown and book.get_sheet_by_name(name, load_merged_cells=False).height
            ]
            if wanted is not None or len(filled) > 1:
                cause = f"no sheet {wanted!r}" if wanted else f"{len(filled)} sheets"
                hint = " or ".join(f"--sheet {shlex.quote(name)}" for name in filled[:12])
                raise UnreadableError(f"the workbook has {cause}", f"{hint}; or store it whole, with --blob")
            wanted = next(iter(filled), None)
        return (
            []
            if wanted is None
            else book.get_sheet_by_name(wanted, load_merged_cells=False).to_python(skip_empty_area=False)
        )


def _is_empty(row: list[Any]) -> bool:
    return all(isinstance(cell, str) and not cell.strip() for cell in row)


def _value(cell: Any) -> Any:
    """A workbook has only one type of number."""
    return int(cell) if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53 else cell


def _block(columns: Columns, rows: list[list[Any]]) -> Block:
    found, problems, named = [], [], list(zip(columns.keys, columns.used, strict=True))
    for line, row in enumerate(rows):
        cause = None if (is_empty := _is_empty(row)) else columns.misfit(row)
        problems += [Problem(line, cause)] if cause else []
        found.append(
            None if is_empty or cause else {key: None if row[at] == "" else _value(row[at]) for key, at in named}
        )
    lines = iter(encode_rows([row for row in found if row is not None])[0].split(b"\n"))
    text = b"".join(b"\n" if row is None else next(lines) + b"\n" for row in found)
    return Block(text, len(text), problems=problems)
