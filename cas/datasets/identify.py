"""A worker's share of an add: from a block of a file to its rows and their index keys."""

from itertools import repeat
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_128_digest

from cas.datasets.extract import extract
from cas.datasets.mapping import Mapping
from cas.datasets.paths import FieldPath
from cas.formats.blocks import MAX_ROW_BYTES, ROW_TOO_LONG, Block, Problem, UnreadableError
from cas.store.row_index import ID_BYTES, KEY_BYTES


class Identified(NamedTuple):
    lines: bytes | None
    """The good rows as JSON Lines; None if the block is just that already."""
    ends: bytes
    keys: bytes
    dropped: list[int]
    problems: list[Problem]
    normalized: int
    unexpected: set[str]
    present: set[FieldPath]


def index_keys(ids: list[bytes], lines: list[bytes], seed: int) -> bytes:
    checksums = b"".join(map(xxh3_128_digest, lines, repeat(seed)))
    return np.hstack(
        [
            np.frombuffer(b"".join(ids), np.uint8).reshape(-1, 32)[:, :ID_BYTES],
            np.frombuffer(checksums, np.uint8).reshape(-1, 16)[:, : KEY_BYTES - ID_BYTES],
        ]
    ).tobytes()


def identify(mapping: Mapping, watched: frozenset[str], seed: int, block: Block) -> Identified:
    text, problems = block.to_lines()
    examples = extract(text, mapping, watched)
    lengths = np.fromiter(map(len, examples.lines), np.int64, len(examples.lines))
    if lengths.max(initial=0) > MAX_ROW_BYTES:  # converting a row to JSON can make it longer
        raise UnreadableError(ROW_TOO_LONG, lines_on=int(lengths.argmax()))
    if examples.rewritten:
        text = b"\n".join([*examples.lines, b""])
    return Identified(
        None if text is block.payload else text,
        np.cumsum(lengths + 1).tobytes(),
        index_keys(examples.ids(), examples.lines, seed),
        examples.dropped,
        sorted(problems + examples.problems, key=lambda problem: problem.line),
        examples.normalized,
        examples.unexpected,
        examples.present,
    )
