"""Some items, arranged so that their copies and near copies can be found in a stream of words."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cas.matching.texts import Text
from cas.matching.words import Hashes, Indexes, Words, shingles, spread, words_of

Weights = NDArray[np.float32]

LENGTHS = (1, 2, 3)
_MOST_ANCHORS, _LEAST_ANCHORS = 48, 4
# An anchor that more items have than this is kept only for an item that has few others. One that many keep is useless.
_RARE, _CROWDED = 4, 200
_LEAST_WORDS_ALONE, _LEAST_UNCOMMON_ALONE = 3, 2
_BATCH_TEXTS = 5000
# A small test set cannot show which words are common, so these always weigh less.
_COMMON_WEIGHT = 0.3
_COMMON = (
    "a about above after all also an and answer any are as at be because been before below best between both but by "
    "can correct could describes did do does each except false following for from had has have he her his how i if in "
    "into is it its many me more most much my no not of on one or our question she should so statement than that the "
    "their them then there these they this those to true was we were what when where which who why will with would you "
    "your"
)


class Anchors(NamedTuple):
    """The shingles that make a place worth a closer look, by the high bits of their hashes."""

    hashes: Hashes
    units: NDArray[np.int32]
    offsets: NDArray[np.int32]
    shares: Weights
    """Of all that the unit's anchors are worth."""
    firsts: NDArray[np.int32]
    """Where each value of the high bits begins."""
    sieve: NDArray[np.bool_]
    """By three more bits: whether any anchor has them."""

    def find(self, hashes: Hashes) -> tuple[Indexes, Indexes]:
        """Which of the hashes, and which anchor."""
        shift = 65 - len(self.sieve).bit_length()
        at = np.flatnonzero(self.sieve.take((hashes >> np.uint64(shift)).view(np.int64)))
        hashes = hashes[at]
        slots = (hashes >> np.uint64(shift + 3)).view(np.int64)
        firsts = self.firsts.take(slots)
        owners, anchors = spread(firsts, self.firsts[1:].take(slots) - firsts)
        same = np.flatnonzero(self.hashes.take(anchors) == hashes.take(owners))
        return at[owners[same]], anchors[same]


class Units(NamedTuple):
    """What is looked for: all of an item, or one text of it that may be the question."""

    items: Indexes
    starts: Indexes
    sizes: Indexes
    is_part: NDArray[np.bool_]


class Index(NamedTuple):
    words: Hashes
    weights: Weights
    """For each of `LENGTHS`, that of the shingle which begins at each word. It is zero across two texts."""
    units: Units
    totals: Weights
    """For each of `LENGTHS`, each unit's weight."""
    anchors: Anchors
    anchor_length: int


def words_of_texts(texts: Sequence[str]) -> Words:
    hashes, sizes = [np.empty(0, np.uint64)], [np.empty(0, np.intp)]
    for start in range(0, len(texts), _BATCH_TEXTS):
        lines = "".join([text.replace("\n", " ") + "\n" for text in texts[start : start + _BATCH_TEXTS]])
        words = words_of(lines.encode(errors="replace"))
        hashes.append(words.hashes)
        sizes.append(np.diff(words.ends, prepend=0))
    return Words(np.concatenate(hashes), np.cumsum(np.concatenate(sizes)))


def build_index(items: Sequence[Sequence[Text]], anchor_length: int = 3) -> Index:
    words, ends = words_of_texts([text.text for item in items for text in item])
    sizes, counts = np.diff(ends, prepend=0), np.fromiter(map(len, items), np.intp, len(items))
    item_at = np.repeat(np.repeat(np.arange(len(items), dtype=np.int32), counts), sizes)
    left = (np.repeat(ends, sizes) - np.arange(len(words))).astype(np.int32)
    is_common = np.isin(words, words_of(_COMMON.encode()).hashes)
    weights, have = np.zeros((len(LENGTHS), len(words)), np.float32), {}
    for length in LENGTHS:
        at = np.flatnonzero(left >= length)
        having = _items_having(shingles(words, length)[at], item_at[at])
        rarity = np.log((len(items) + 1) / having, dtype=np.float32) / np.float32(np.log(len(items) + 1) or 1)
        rarity[np.logical_and.reduce([is_common[at + step] for step in range(length)])] *= _COMMON_WEIGHT
        weights[length - 1, at] = rarity if length == 1 else rarity / having  # which discounts a template
        if length == anchor_length:
            have[length] = np.zeros(len(words), np.int32)
            have[length][at] = having
    units = _units(items, counts, ends, sizes, weights[0], is_common)
    totals = np.array([_sums(row, units.starts, units.sizes) for row in weights], np.float32)
    anchors = _anchors(words, weights, have[anchor_length], units, anchor_length)
    return Index(words, weights, units, totals, anchors, anchor_length)


def _sums(values: NDArray[Any], starts: Indexes, sizes: Indexes) -> NDArray[np.float64]:
    running = np.concatenate([[0], np.cumsum(values, dtype=np.float64)])
    return np.asarray(running[starts + sizes] - running[starts])


def _runs(values: NDArray[Any]) -> tuple[Indexes, Indexes]:
    """Where each run of equal values begins, and its length."""
    starts = np.flatnonzero(np.concatenate([[True], values[1:] != values[:-1]])[: len(values)])
    return starts, np.diff(starts, append=len(values))


def _items_having(hashes: Hashes, items: NDArray[np.int32]) -> NDArray[np.float32]:
    """For each shingle, how many items have it."""
    bits = np.uint64(max(len(hashes).bit_length(), 1))
    keys = hashes >> bits << bits | np.arange(len(hashes), dtype=np.uint64)  # sorts faster than an argsort
    keys.sort()
    order = (keys & (np.uint64(1) << bits) - np.uint64(1)).view(np.int64)
    starts, lengths = _runs(keys >> bits)
    is_new = np.diff(items[order], prepend=-1) != 0
    is_new[starts] = True
    having = np.empty(len(hashes), np.float32)
    having[order] = np.repeat(np.add.reduceat(is_new, starts, dtype=np.int32), lengths) if len(starts) else 0
    return having


def _units(
    items: Sequence[Sequence[Text]],
    counts: Indexes,
    ends: Indexes,
    sizes: Indexes,
    weights: Weights,
    is_common: NDArray[np.bool_],
) -> Units:
    """Of an item with several texts, also the first that can stand alone, and the one that tells most."""
    firsts, bounds = np.cumsum(counts) - counts, np.concatenate([[0], ends])
    worth, long_enough = _sums(weights, ends - sizes, sizes).tolist(), (sizes >= _LEAST_WORDS_ALONE).tolist()
    tells = (_sums(~is_common, ends - sizes, sizes) >= _LEAST_UNCOMMON_ALONE).tolist()
    parts, worded = [], []
    for number, (item, first) in enumerate(zip(items, firsts.tolist(), strict=True)):
        alone = [at for at, text in enumerate(item, first) if text.can_stand_alone and long_enough[at] and tells[at]]
        worded += [number] if any(long_enough[first : first + len(item)]) else []
        if alone and len(item) > 1:
            parts += [(number, at) for at in sorted({alone[0], max(alone, key=worth.__getitem__)})]
    wholes, (owners, texts) = np.array(worded, np.intp), np.array(parts, np.intp).reshape(-1, 2).T
    starts = bounds[np.concatenate([firsts[wholes], texts])]
    stops = bounds[np.concatenate([(firsts + counts)[wholes], texts + 1])]
    return Units(np.concatenate([wholes, owners]), starts, stops - starts, np.arange(len(starts)) >= len(wholes))


def _anchors(words: Hashes, weights: Weights, having: NDArray[np.int32], units: Units, length: int) -> Anchors:
    worth = weights[length - 1].copy()
    worth *= sum(np.roll(weights[0], -step) for step in range(length))
    chosen = [
        _rarest(worth, having, units.starts[start:stop], units.sizes[start:stop]) + np.array([[start], [0]])
        for start, stop in ((start, start + _BATCH_TEXTS) for start in range(0, len(units.starts), _BATCH_TEXTS))
    ]
    owners, at = np.concatenate([np.empty((2, 0), np.intp), *chosen], axis=1).astype(np.int32)
    hashes = shingles(words, length)[at]
    order = np.argsort(hashes)
    _, lengths = _runs(hashes[order])
    order = order[np.repeat(lengths <= _CROWDED, lengths)]
    hashes, owners, at = hashes[order], owners[order], at[order]
    shares = worth[at] / np.bincount(owners, worth[at], len(units.starts)).astype(np.float32)[owners]
    bits = max(12, len(hashes).bit_length())
    sieve, firsts = np.zeros(8 << bits, bool), np.zeros((1 << bits) + 1, np.int32)
    sieve[(hashes >> np.uint64(61 - bits)).view(np.int64)] = True
    np.cumsum(np.bincount((hashes >> np.uint64(64 - bits)).view(np.int64), minlength=1 << bits), out=firsts[1:])
    return Anchors(hashes, owners, (at - units.starts[owners]).astype(np.int32), shares, firsts, sieve)


def _rarest(worth: Weights, having: NDArray[np.int32], starts: Indexes, sizes: Indexes) -> Indexes:
    """Two rows: which of the units, and where its anchor begins."""
    owners, at = spread(starts, sizes)
    owners, at = owners[worth[at] > 0], at[worth[at] > 0]
    # A worth is at most 3, so it only breaks ties.
    order = np.argsort(owners * 2.0**24 + np.minimum(having[at], 1 << 20) * 4.0 - worth[at])
    firsts, lengths = _runs(owners)
    ranks = np.arange(len(order)) - np.repeat(firsts, lengths)
    order = order[(ranks < _MOST_ANCHORS) & ((having[at[order]] <= _RARE) | (ranks < _LEAST_ANCHORS))]
    return np.array([owners[order], at[order]])
