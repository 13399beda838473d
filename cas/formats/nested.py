"""Rows that lie inside other rows, such as SQuAD's questions. Each gains the fields of those around it."""

import contextlib
import re
from collections.abc import Generator, Iterator, Sequence
from functools import partial
from typing import Any

from cas.errors import BadInputError
from cas.formats.blocks import Block, Problem, RowSource
from cas.formats.jsonl import parse_row, tidy
from cas.formats.rows import peek
from cas.formats.values import encode_rows

Row = dict[str, Any]

KNOWN = (("paragraphs", "qas"), ("qas",), ("qa_pairs",))
"""Where a JSON document has its questions."""


def split_path(path: str) -> tuple[str, list[str]]:
    """The array of the outermost rows, and the path to the next array from each level."""
    outer, *inner = (part.strip(".") for part in re.split(r"\[[:*]?\]", path))
    return outer, list(filter(None, inner))


def as_known(source: RowSource) -> RowSource:
    for row in peek(source, 1):
        for path in KNOWN:
            with contextlib.suppress(BadInputError):
                if any("question" in inner for inner in _inner_rows(row, path, "")):
                    return nested(source, path)
    return source


def nested(source: RowSource, paths: Sequence[str]) -> RowSource:
    def blocks() -> Generator[Block, None, None]:
        with contextlib.closing(source.blocks()) as given:
            yield from (Block(block, block.size, partial(_unnest, paths)) for block in given)

    return source._replace(blocks=blocks, unit="row", reading=f"{source.reading} {list(paths)}", schema=None)


def _unnest(paths: Sequence[str], block: Block) -> tuple[bytes, list[Problem]]:
    text, known = block.to_lines()
    pieces, problems, count, bad = [], [], 0, {problem.line: problem for problem in known}
    for number, line in enumerate(map(tidy, text.split(b"\n")[:-1])):
        try:
            if number in bad:
                raise BadInputError(bad[number].cause, bad[number].hint)
            lines, found = encode_rows(list(_inner_rows(parse_row(line), paths, "outer"))) if line else (b"", [])
        except BadInputError as error:
            lines, found = b"\n", [Problem(0, error.message, error.hint)]
        pieces.append(lines)
        problems += [problem._replace(line=count + problem.line) for problem in found]
        count += lines.count(b"\n")
    return b"".join(pieces), problems


def _inner_rows(row: Row, paths: Sequence[str], level: str) -> Iterator[Row]:
    """An outer field whose name an inner one has gets the name of its `level` before it."""
    if not paths:
        yield row
        return
    items, rest = _taken_out(row, keys := [paths[0]] if paths[0] in row else paths[0].split("."))
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise BadInputError(f"{paths[0]!r} is no array of objects here", f"beside it lie: {', '.join(list(rest)[:30])}")
    inner = [each for item in items for each in _inner_rows(item, paths[1:], keys[-1])]
    taken = set[str]().union(*inner)
    outer = {f"{level}_{key}" if key in taken else key: value for key, value in rest.items()}
    yield from (outer | each for each in inner)


def _taken_out(row: Row, keys: list[str]) -> tuple[Any, Row]:
    """What the keys lead to, and all else."""
    value, rest = row.get(keys[0]), {key: value for key, value in row.items() if key != keys[0]}
    if not keys[1:]:
        return value, rest
    found, beside = _taken_out(value if isinstance(value, dict) else {}, keys[1:])
    return found, rest | ({keys[0]: beside} if beside else {})
