"""What every reader gives the one ingest path: blocks that can be turned into JSON Lines independently."""

from collections.abc import Callable, Generator, Sequence
from typing import Any, NamedTuple

from cas.formats.input import Input

BLOCK_BYTES = 2 << 20
MAX_ROW_BYTES = 64 << 20
ROW_TOO_LONG = f"the row is longer than the limit of {MAX_ROW_BYTES >> 20} MiB"


class Problem(NamedTuple):
    line: int
    """Counts from 0 within its block."""
    cause: str
    hint: str | None = None
    is_expected: bool = False
    """Whether the source itself says that the row is void, so that it is passed over without `--skip-invalid`."""


class Block(NamedTuple):
    payload: Any
    size: int
    convert: Callable[[Any], tuple[bytes, list[Problem]]] | None = None
    """Runs in a worker. It gives a line, empty if need be, for each line or row of the source."""

    problems: Sequence[Problem] = ()

    def to_lines(self) -> tuple[bytes, list[Problem]]:
        return (self.payload, list(self.problems)) if self.convert is None else self.convert(self.payload)


class UnreadableError(Exception):
    """A reader cannot go on. Only the ingest path counts lines, so it adds where."""

    def __init__(self, cause: str, hint: str | None = None, lines_on: int = 0, header_line: int | None = None) -> None:
        super().__init__(cause, hint, lines_on, header_line)
        self.header_line = header_line
        """The likeliest, if a table begins with a title."""
        self.problem = Problem(lines_on, cause, hint)


class RowSource(NamedTuple):
    label: str
    blocks: Callable[[], Generator[Block, None, None]]
    file: Input | None = None
    unit: str = "line"
    """What the numbers in messages and provenance count: "line" or "row"."""
    reading: str = "jsonl"
    """The format and every option that affects the rows."""
    repeatable: bool = True
    """Whether `blocks` may be called again."""
    schema: Callable[[], Any] | None = None
    """Gives the Arrow schema of its columns, or None."""
    may_be_document: bool = False
    """Whether it only has the layout of a table, as a file of settings can."""
