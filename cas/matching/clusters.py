"""Which of many texts are near duplicates of each other, by MinHash of their pairs of words."""

import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh32_intdigest

from cas.matching.index import words_of_texts
from cas.matching.texts import Text, is_prose
from cas.matching.words import Indexes, mixed, shingles
from cas.support.parallel import on_threads

_BANDS, _BAND_HASHES = 20, 3
_LEAST_AGREEING = _BANDS * _BAND_HASHES // 2
_NEIGHBOURS = 3
_COUNTING_BITS, _LINKS_AT_ONCE = 22, 1 << 18
_GIST_HASHES, _LEAST_GIST_AGREEING = 14, 9
# Odd numbers that are the same on every machine.
_FACTORS = (
    np.arange(1, _BANDS * _BAND_HASHES + 1, dtype=np.uint64) ** 5 * np.uint64(0x9E3779B97F4A7C15) >> 32 | 1
).astype(np.uint32)


class Pairs(NamedTuple):
    """Those of some texts."""

    hashes: NDArray[np.uint32]
    counts: Indexes
    gists: NDArray[np.uint8] | None = None
    """What must be alike besides, as `gists_of` gives it."""


def prose_of(item: Sequence[Text]) -> str:
    """Rows of numbers and labels have no near duplicates."""
    return " ".join([text.text for text in item]) if any(is_prose(text.text) for text in item) else ""


def gists_of(items: Sequence[Sequence[Text]]) -> NDArray[np.uint8] | None:
    """Two questions on one passage, or on two pictures, are no duplicates, however much text they share.

    So an item of several texts has MinHashes of the words in its shortest prose, and a hash of all that is no prose.
    """
    parts = {
        at: own for at, item in enumerate(items) if item[1:] and (own := [t.text for t in item if not t.is_choice])[1:]
    }
    if not parts:
        return None
    words, ends = words_of_texts([min(filter(is_prose, own), key=len, default="") + " x" for own in parts.values()])
    least = _least((words >> np.uint64(32)).astype(np.uint32), np.diff(ends, prepend=0), _FACTORS[:_GIST_HASHES])
    others = ("\0".join(text for text in own if not is_prose(text)).casefold() for own in parts.values())
    exact = np.array([xxh32_intdigest(text.encode(errors="replace")) | 1 for text in others], np.uint32).astype("<u2")
    gists = np.zeros((len(items), 2 + _GIST_HASHES), np.uint8)
    gists[list(parts)] = np.hstack([exact.view(np.uint8).reshape(-1, 2), least.T.astype(np.uint8)])
    return gists


def pairs_of(texts: Sequence[str]) -> Pairs:
    words, ends = words_of_texts(texts)
    is_within = np.ones(len(words), bool)
    is_within[ends[ends > 0] - 1] = False
    hashes = shingles(words, 2)[is_within[:-1]]
    return Pairs((hashes >> np.uint64(32)).astype(np.uint32), np.maximum(np.diff(ends, prepend=0) - 1, 0))


class _Spilled:
    """Arrays that wait on disk."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._size = file.fileno(), 0

    def put(self, array: NDArray[Any]) -> tuple[int, int, Any]:
        start, data = self._size, memoryview(array.tobytes())
        while data:
            self._size += (written := os.pwrite(self._file, data, self._size))
            data = data[written:]
        return start, array.nbytes, array.dtype

    def get(self, place: tuple[int, int, Any]) -> NDArray[Any]:
        return np.frombuffer(os.pread(self._file, place[1], place[0]), place[2])


def near_duplicates(blocks: Iterable[Pairs], scratch: IO[bytes]) -> Indexes:
    """For each text, the first of its cluster. They are numbered through all blocks, and each takes some 100 bytes."""
    frequency, spilled, places, sizes = np.zeros(1 << _COUNTING_BITS, np.int32), _Spilled(scratch), [], []
    some_gists: dict[int, tuple[int, int, Any]] = {}
    for number, block in enumerate(blocks):
        np.add.at(frequency, block.hashes >> 32 - _COUNTING_BITS, np.int32(1))
        places.append((spilled.put(block.hashes), spilled.put(block.counts)))
        sizes.append(len(block.counts))
        some_gists |= {} if block.gists is None else {number: spilled.put(block.gists)}
    *starts, total = accumulate(sizes, initial=0)
    # What many texts have is a template, and says nothing about two of them.
    is_telling = frequency <= max(min(30, total // 2), 3, total // 200)
    marks, has_any, bands = np.zeros((total, len(_FACTORS)), np.uint8), np.zeros(total, bool), []
    signed = on_threads(lambda each: _signatures(Pairs(*map(spilled.get, each)), is_telling), places)
    for start, (has, signatures) in zip(starts, signed, strict=True):
        has_any[start : start + len(has)] = has
        marks[start + np.flatnonzero(has)] = signatures.T
        bands.append(list(map(spilled.put, _band_keys(signatures))))
    gists = np.zeros((total if some_gists else 0, 2 + _GIST_HASHES), np.uint8)
    for number, place in some_gists.items():
        gists[starts[number] :][: sizes[number]] = spilled.get(place).reshape(sizes[number], -1)
    lowest = np.arange(total)
    for band in zip(*bands, strict=True):
        keys, ends = np.empty(np.count_nonzero(has_any), np.uint64), accumulate(place[1] // 8 for place in band)
        for part, end in zip(map(spilled.get, band), ends, strict=True):
            keys[end - len(part) : end] = part
        for links in _linked(keys, has_any, lowest, marks, gists):
            join(lowest, *links)
    return lowest


def join(lowest: Indexes, first: Indexes, second: Indexes) -> None:
    """Merge the clusters of these pairs, in place."""
    heads, places = np.unique(lowest[np.concatenate([first, second])], return_inverse=True)
    lowest[heads] = heads[components(len(heads), *places.reshape(2, -1))]
    for start in range(0, len(lowest) if len(heads) else 0, _LINKS_AT_ONCE):
        part = lowest[start : start + _LINKS_AT_ONCE]
        part[:] = lowest[part]


def _linked(
    keys: NDArray[np.uint64],
    has_any: NDArray[np.bool_],
    lowest: Indexes,
    marks: NDArray[np.uint8],
    gists: NDArray[np.uint8],
) -> Iterator[Indexes]:
    """In arrays of two rows: the texts that agree in this band and enough others, and are not in one cluster yet."""
    bits = np.uint64(len(has_any).bit_length())
    keys >>= bits
    keys <<= bits
    keys |= np.flatnonzero(has_any).view(np.uint64)
    keys.sort()  # far faster than an argsort
    links, mask = [np.empty((2, 0), np.intp)], (np.uint64(1) << bits) - np.uint64(1)
    for start, gap in (
        (start, gap) for start in range(0, len(keys), _LINKS_AT_ONCE) for gap in range(1, _NEIGHBOURS + 1)
    ):
        part = keys[start : start + _LINKS_AT_ONCE + gap]
        at = np.flatnonzero(part[gap:] ^ part[:-gap] <= mask)
        pairs = (part[np.array([at, at + gap])] & mask).view(np.int64)
        pairs = pairs[:, lowest[pairs[0]] != lowest[pairs[1]]]
        pairs = pairs[:, np.count_nonzero(marks[pairs[0]] == marks[pairs[1]], axis=1) >= _LEAST_AGREEING]
        if len(gists):
            same, is_plain = gists[pairs[0]] == gists[pairs[1]], (gists[pairs, 0] == 0).any(axis=0)
            pairs = pairs[:, is_plain | (same[:, :2].all(axis=1) & (same[:, 2:].sum(axis=1) >= _LEAST_GIST_AGREEING))]
        links.append(pairs)
        if sum(each.shape[1] for each in links) >= _LINKS_AT_ONCE:
            yield np.hstack(links)
            del links[1:]
    yield np.hstack(links)


def _band_keys(signatures: NDArray[np.uint16]) -> NDArray[np.uint64]:
    keys = np.zeros((_BANDS, signatures.shape[1]), np.uint64)
    for offset in range(_BAND_HASHES):
        keys = keys << np.uint64(16) | signatures[offset::_BAND_HASHES]
    return mixed(mixed(keys))


def _least(hashes: NDArray[np.uint32], counts: Indexes, factors: NDArray[np.uint32]) -> NDArray[np.uint16]:
    """A row for each factor, and a column for each text that has a hash."""
    starts = (np.cumsum(counts) - counts)[counts > 0]
    least = [np.minimum.reduceat(hashes * factor, starts) if len(starts) else starts for factor in factors]
    return (np.array(least) >> 4).astype(np.uint16)


def _signatures(block: Pairs, is_telling: NDArray[np.bool_]) -> tuple[NDArray[np.bool_], NDArray[np.uint16]]:
    """Which texts have one, and a column for each of those."""
    owners = np.repeat(np.arange(len(block.counts)), block.counts)
    kept = is_telling[block.hashes >> 32 - _COUNTING_BITS]
    kept |= np.bincount(owners[kept], minlength=len(block.counts))[owners] == 0
    counts = np.bincount(owners[kept], minlength=len(block.counts))
    return counts > 0, _least(block.hashes[kept], counts, _FACTORS)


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
