"""Which of many texts are near duplicates of each other, by MinHash of their pairs of words."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cas.matching.index import words_of_texts
from cas.matching.words import Indexes, shingles
from cas.support.parallel import on_threads

_BANDS, _BAND_HASHES = 20, 3
_LEAST_AGREEING = _BANDS * _BAND_HASHES // 2
_NEIGHBOURS = 3
_COUNTING_BITS = 22
# Odd numbers that are the same on every machine.
_FACTORS = (
    np.arange(1, _BANDS * _BAND_HASHES + 1, dtype=np.uint64) ** 5 * np.uint64(0x9E3779B97F4A7C15) >> 32 | 1
).astype(np.uint32)


class Pairs(NamedTuple):
    """Those of some texts."""

    hashes: NDArray[np.uint32]
    counts: Indexes


def pairs_of(texts: Sequence[str]) -> Pairs:
    words, ends = words_of_texts(texts)
    is_within = np.ones(len(words), bool)
    is_within[ends[ends > 0] - 1] = False
    hashes = shingles(words, 2)[is_within[:-1]]
    return Pairs((hashes >> np.uint64(32)).astype(np.uint32), np.maximum(np.diff(ends, prepend=0) - 1, 0))


def near_duplicates(blocks: Sequence[Pairs]) -> Iterator[tuple[Indexes, Indexes]]:
    """Links between texts, which are numbered through all blocks."""
    frequency, total = np.zeros(1 << _COUNTING_BITS, np.int32), sum(len(block.counts) for block in blocks)
    for block in blocks:
        np.add.at(frequency, block.hashes >> 32 - _COUNTING_BITS, np.int32(1))
    # What many texts have is a template, and says nothing about two of them.
    is_telling = frequency <= max(min(30, total // 2), 3, total // 200)
    signed = list(on_threads(lambda block: _signatures(block, is_telling), blocks))
    if not signed:
        return
    texts, signatures = np.flatnonzero(np.concatenate([has for has, _ in signed])), np.vstack([s for _, s in signed])
    for band in range(_BANDS):
        keys = np.zeros(len(texts), np.uint64)
        for column in signatures[:, band * _BAND_HASHES : (band + 1) * _BAND_HASHES].T:
            keys = keys << np.uint64(16) | column
        keys = keys[order := np.argsort(keys, kind="stable")]
        for gap in range(1, _NEIGHBOURS + 1):
            at = np.flatnonzero(keys[gap:] == keys[:-gap])
            first, second = order[at], order[at + gap]
            agree = np.count_nonzero(signatures[first] == signatures[second], axis=1) >= _LEAST_AGREEING
            yield texts[first[agree]], texts[second[agree]]


def _signatures(block: Pairs, is_telling: NDArray[np.bool_]) -> tuple[NDArray[np.bool_], NDArray[np.uint16]]:
    """Which texts have one, and a row for each of those."""
    owners, kept = (
        np.repeat(np.arange(len(block.counts)), block.counts),
        is_telling[block.hashes >> 32 - _COUNTING_BITS],
    )
    kept |= np.bincount(owners[kept], minlength=len(block.counts))[owners] == 0
    counts, hashes = np.bincount(owners[kept], minlength=len(block.counts)), block.hashes[kept]
    starts = (np.cumsum(counts) - counts)[counts > 0]
    least = [np.minimum.reduceat(hashes * factor, starts) if len(starts) else starts for factor in _FACTORS]
    return counts > 0, (np.array(least).T >> 4).astype(np.uint16)


def components(count: int, first: Indexes, second: Indexes) -> Indexes:
    """For each of `count` nodes, the lowest that the links connect it to."""
    lowest = np.arange(count)
    while len(first):
        np.minimum.at(lowest, np.maximum(first, second), np.minimum(first, second))
        while not np.array_equal(further := lowest[lowest], lowest):
            lowest = further
        first, second = lowest[first], lowest[second]
        first, second = first[first != second], second[first != second]
    return lowest
