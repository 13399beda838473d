"""Proof that a step only picked among its input rows, and so wrote nothing that could be a test item in other words."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from cas.auditing.searching import Searcher, Source
from cas.auditing.wanted import Probe, parsed
from cas.files.unpacking import Piece, is_table
from cas.identity.bulk import split_lines
from cas.matching.encoded import encoded_in
from cas.matching.spelling import spelled
from cas.matching.texts import is_prose, values_in
from cas.matching.words import Hashes
from cas.store.sorting import distinct
from cas.support.sharing import Shared

_MOST_TALLY_BYTES = 1024


def only_picks(searcher: Searcher, number: int, outputs: Iterable[Source], inputs: Iterable[Source]) -> bool:
    """Whether each text in the outputs stands in an input row that holds none of the `number`th wanted items.

    Rows may be saved in another way, and lose or rename fields. Output rows that hold an item are findings anyway.
    """
    work = partial(_contents, searcher.probe, number)
    pieces = [(_is_tally(piece), hashes) for source in outputs for piece, hashes in searcher.map(work, source)]
    written = [hashes for is_tally, hashes in pieces if not is_tally] or [hashes for _, hashes in pieces]
    unexplained = distinct(np.concatenate([np.empty(0, np.uint64), *written]))
    is_left = np.ones(len(unexplained), bool)
    for source in inputs:
        for _, hashes in searcher.map(work, source) if is_left.any() and not searcher.search(source).is_gone else ():
            at = np.minimum(np.searchsorted(unexplained, hashes), len(unexplained) - 1)
            is_left[at[unexplained[at] == hashes]] = False
    return not is_left.any()


def _is_tally(piece: Piece) -> bool:
    """Such as a few counts, written beside the rows."""
    if piece.block is None or not piece.name or is_table(piece.name) or len(piece.block.data) > _MOST_TALLY_BYTES:
        return False
    return not is_prose(piece.block.data.decode(errors="replace")) and not any(encoded_in(parsed(piece.block.data)))


def _contents(probe: Shared[Probe], number: int, piece: Piece) -> Hashes:
    if piece.block is None:
        return np.empty(0, np.uint64)
    # In plain text, each line is taken for a row.
    block, alone = piece.block._replace(are_rows=True), probe.value._replace(wanted=[probe.value.wanted[number]])
    holding = {hit.line for hit in alone.all_hits(block)[0][0] if hit.by != "paraphrase"}
    lines = (line for at, line in enumerate(split_lines(block.data)) if at not in holding and line.strip())
    texts = (text for line in lines for text in _texts(parsed(line)))
    return np.fromiter((xxh3_64_intdigest(text.encode(errors="replace")) for text in texts), np.uint64)


def _texts(row: Any) -> Iterator[str]:
    """A row with no prose counts whole. Beside prose, so does whatever could be text in another form."""
    values = list(values_in(row))
    prose = [" ".join(value.split()) for value in values if isinstance(value, str) and is_prose(value)]
    return iter(
        prose + list(map(spelled, encoded_in(row)))
        if prose
        else ["\0".join(sorted(filter(None, (spelled(value).strip() for value in values))))]
    )
