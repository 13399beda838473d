"""Looking at the rows of a source, and adding fields to them."""

import contextlib
from collections.abc import Iterator
from typing import Any

from cas.errors import BadInputError
from cas.formats.blocks import RowSource, UnreadableError
from cas.formats.jsonl import first_rows, parse_row, tidy


def parsed_rows(source: RowSource, *, skips_bad: bool = False) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each with its place."""
    number = 0
    try:
        for block in source.blocks():
            text, problems = block.to_lines()
            causes = {problem.line: problem.cause for problem in problems}
            for index, line in enumerate(map(tidy, text.split(b"\n")[:-1])):
                number += 1
                place = f"{source.label}, {source.unit} {number}"
                try:
                    if index in causes:
                        raise BadInputError(causes[index])
                    yield from [(place, parse_row(line))] if line else []
                except BadInputError as error:
                    if not skips_bad:
                        raise BadInputError(f"{place}: {error.message}", error.hint) from None
    except UnreadableError as error:
        raise BadInputError(f"{source.label}: {error.problem.cause}", error.problem.hint) from None


def peek(source: RowSource, lines: int) -> list[dict[str, Any]]:
    """Some first rows of a source that can be read again. Whatever is wrong with it is left for the real reading."""
    with contextlib.suppress(UnreadableError), contextlib.closing(source.blocks()) as blocks:
        return next(filter(None, (first_rows(block, lines) for block in blocks)), [])
    return []


def with_fields(lines: list[bytes], added: list[dict[str, Any]]) -> bytes:
    """The text of each row stays as it is. One that gets no field is left out, and its line is empty."""
    from cas.formats.values import encode_rows

    pairs = zip(lines, encode_rows(added)[0].split(b"\n"), strict=False)
    return b"".join(b"%b,%b\n" % (line.rstrip()[:-1], more[1:]) if len(more) > 2 else b"\n" for line, more in pairs)
