"""What the reader of a log finds in a row, and how that is written into it."""

import contextlib
import pickle
from collections.abc import Callable, Generator
from functools import partial
from typing import Any

from blake3 import blake3

from cas.datasets.mapping import logged
from cas.datasets.read.normalised import parse_stored
from cas.errors import BadInputError
from cas.formats.blocks import Block, Problem, RowSource
from cas.formats.jsonl import tidy
from cas.formats.rows import with_fields
from cas.identity.bulk import split_lines
from cas.version import __version__

Row = dict[str, Any]


class NoAnswerError(BadInputError):
    """The log says that the model failed on this row."""


def answer(
    input: Any,
    reference: Any,
    output: Any,
    repeat: int = 0,
    *,
    task: str | None = None,
    item: Any = None,
    scores: dict[str, float] | None = None,
    notes: dict[str, str] | None = None,
) -> Row:
    """The fields to add. A list of outputs is a list of repeats."""
    fields = {logged.INPUT: input, logged.REFERENCE: reference, logged.OUTPUT: output, logged.REPEAT: repeat}
    optional = {logged.TASK: task, logged.ITEM: item, logged.SCORES: scores or None, logged.NOTES: notes or None}
    return fields | {name: value for name, value in optional.items() if value is not None}


def extended(source: RowSource, read: Callable[[Row], Row], *, in_workers: bool = True) -> RowSource:
    """Each row gets the fields that `read` gives for it. That must pickle, with all that its answers depend on."""

    def blocks() -> Generator[Block, None, None]:
        with contextlib.closing(source.blocks()) as given:
            for block in given:
                if in_workers:
                    yield Block(block, block.size, partial(_extend, read))
                else:
                    lines, problems = _extend(read, block)
                    yield Block(lines, len(lines), problems=problems)

    reading = f"{source.reading} {__version__} {blake3(pickle.dumps(read)).hexdigest()}"
    return source._replace(blocks=blocks, reading=reading)


def _extend(read: Callable[[Row], Row], block: Block) -> tuple[bytes, list[Problem]]:
    text, problems = block.to_lines()
    lines, added = list(map(tidy, split_lines(text))), list[Row]()
    for number, line in enumerate(lines):
        try:
            added.append(read(_parsed(line)) if line else {})
        except BadInputError as error:
            problems.append(Problem(number, error.message, error.hint, isinstance(error, NoAnswerError)))
            added.append({})
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else "a field has another type"
            problems.append(Problem(number, f"the row is not like the others of this log: {cause}"))
            added.append({})
    return with_fields(lines, added), problems


def _parsed(line: bytes) -> Row:
    if not isinstance(row := parse_stored(line), dict):
        raise BadInputError("the row is not an object")
    return row
