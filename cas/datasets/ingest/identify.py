"""A worker's share of an add: from a block of a file to its rows and their index keys."""

from array import array
from collections.abc import Sequence
from itertools import accumulate, repeat
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128_digest

from cas.datasets.mapping.extract import extract
from cas.datasets.mapping.fields import Mapping
from cas.datasets.mapping.paths import FieldPath
from cas.errors import BadInputError
from cas.formats.blocks import MAX_ROW_BYTES, ROW_TOO_LONG, Block, Problem, UnreadableError
from cas.formats.jsonl import parse_row, tidy
from cas.store.rows.index_entry import ID_BYTES, KEY_BYTES

if TYPE_CHECKING:
    from cas.datasets.erased_rows import Matcher
    from cas.datasets.ingest.tracing import Traced, Tracer

ERASED = "the row was erased"
_DIGITS_AS_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)


class Identified(NamedTuple):
    lines: bytes | None
    """The good rows as JSON Lines; None if the block is just that already."""
    ends: bytes
    keys: bytes
    kept: Sequence[int]
    """The line that each row is."""
    total: int
    problems: list[Problem]
    normalized: NDArray[np.bool_]
    unexpected: set[str]
    present: set[FieldPath]
    traced: "Traced | None"

    def arrays(self) -> tuple[NDArray[np.intp], NDArray[np.bytes_]]:
        return np.frombuffer(self.ends, np.int64), np.frombuffer(self.keys, f"S{KEY_BYTES}")

    def gaps(self) -> list[tuple[int, int]]:
        """For each stretch of lines that began no row: the rows before it, and its length."""
        if len(self.kept) == self.total:
            return []
        lengths = np.diff([-1, *self.kept, self.total]) - 1
        return list(zip(np.flatnonzero(lengths).tolist(), lengths[lengths > 0].tolist(), strict=True))


def checksums_of(lines: list[bytes], seed: int) -> NDArray[np.bytes_]:
    checksums = np.frombuffer(b"".join(map(xxh3_128_digest, lines, repeat(seed))), "S16")
    return checksums.getfield(np.dtype(f"S{KEY_BYTES - ID_BYTES}"))


def index_keys(ids: bytes, lines: list[bytes], seed: int) -> bytes:
    checksums = checksums_of(lines, seed).copy().view(np.uint8).reshape(-1, KEY_BYTES - ID_BYTES)
    return np.hstack([np.frombuffer(ids, np.uint8).reshape(-1, 32)[:, :ID_BYTES], checksums]).tobytes()


def _without_endless_integers(text: bytes, problems: list[Problem]) -> tuple[bytes, list[Problem]]:
    """Python parses none of over 4,300 digits, and the fast reading skips over those in metadata."""
    if b"0" * 100 not in text[::43].translate(_DIGITS_AS_ZEROS):
        return text, problems
    lines = text.split(b"\n")
    for number, line in enumerate(lines):
        try:
            if b"0" * 4300 in line.translate(_DIGITS_AS_ZEROS):
                parse_row(tidy(line))
        except BadInputError as error:
            lines[number], problems = b"", [*problems, Problem(number, error.message)]
    return b"\n".join(lines), problems


def identify(
    mapping: Mapping,
    watched: frozenset[str],
    seed: int,
    tracer: "Tracer | None",
    is_new: bool,
    erased: "Matcher | None",
    item: tuple[object, Block],
) -> Identified | Problem:
    """A `Problem` is one that cannot be skipped."""
    _, block = item
    try:
        text, problems = block.to_lines()
    except UnreadableError as error:
        return error.problem
    if is_new:
        text, problems = _without_endless_integers(text, problems)
    if erased and (found := erased.in_rows(mapping, text)):
        text = b"\n".join(b"" if at in found else line for at, line in enumerate(text.split(b"\n")))
        problems = [*problems, *(Problem(at, f"{ERASED} {erased.erasures[id]}") for at, id in found.items())]
    examples = extract(text, mapping, watched)
    if examples.rewritten:
        text = b"".join(examples.lines)
    ends = array("q", accumulate(map(len, examples.lines)))
    if len(text) > MAX_ROW_BYTES and (lengths := np.diff(ends, prepend=0) - 1).max() > MAX_ROW_BYTES:
        return Problem(int(lengths.argmax()), ROW_TOO_LONG)  # as JSON, a row can be longer than it was
    return Identified(
        None if text is block.payload else text,
        ends.tobytes(),
        index_keys(examples.ids(), examples.lines, seed),
        examples.kept,
        examples.total,
        sorted(problems + examples.problems, key=lambda problem: problem.line),
        np.isin(examples.kept, list(examples.normalized)) if examples.normalized else np.zeros(len(ends), bool),
        examples.unexpected,
        examples.present,
        tracer(examples) if tracer else None,
    )
