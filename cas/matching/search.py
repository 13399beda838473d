"""Where in some words an item stands, or nearly."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cas.matching.index import LENGTHS, Index
from cas.matching.words import Hashes, Indexes, Words, shingles, spread

Scores = NDArray[np.float64]

# A copy has this share of an item's three-word shingles, all its numbers and all but this share of its words.
COPY_SHINGLES, COPY_WORDS = 0.9, 0.98
NEAR, _WORDS_OF_NEAR = 0.6, 0.45
# A place is looked at if its anchors carry this share. An item of more words than these needs two.
_GATE, _WORDS_FOR_ONE_ANCHOR = 0.1, 12
_MOST_WORDS_AT_ONCE = 1 << 20


class Places(NamedTuple):
    """Each is a window of the words, in which an item was looked for."""

    items: Indexes
    lines: Indexes
    is_copy: NDArray[np.bool_]
    scores: Scores
    """Of a copy, its share of the shingles. Else the mean of the shares of words and pairs, less for short items."""
    word_scores: Scores


def matches(index: Index, words: Words, across_lines: bool = False) -> Places:
    """The places that are copies or near copies."""
    places = search(index, words, _WORDS_OF_NEAR, across_lines)
    return Places._make(column[places.is_copy | (places.scores >= NEAR)] for column in places)


def search(index: Index, words: Words, least_word_score: float, across_lines: bool = False) -> Places:
    """The places that are copies, or have at least that score for single words."""
    bounds = (
        np.array([0, len(words.hashes)]) if across_lines else np.concatenate([[0], words.ends, [len(words.hashes)]])
    )
    units, firsts, starts, stops = _windows(index, words.hashes, bounds)
    matched, numbers_missed = np.zeros((len(LENGTHS), len(units))), np.zeros(len(units))
    totals = index.totals[:, units].astype(np.float64)
    cuts = np.flatnonzero(np.diff(np.cumsum(stops - starts) // _MOST_WORDS_AT_ONCE)) + 1
    for which in np.split(np.arange(len(units)), cuts):
        for length in LENGTHS:
            if len(which):
                owners, at, found = _look_up(index, words.hashes, units[which], starts[which], stops[which], length)
                matched[length - 1, which] = np.bincount(owners, index.weights[length - 1, at] * found, len(which))
            if len(which) and length == 1:
                numbers_missed[which] = np.bincount(owners, (index.words[at] & np.uint64(1)) > found, len(which))
                have, total = matched[0, which], totals[0, which]
                which = which[(have >= least_word_score * (total + 1)) | (have >= COPY_WORDS * total)]
    word_scores, pair_scores = matched[:2] / (totals[:2] + 1)
    near, shares = (word_scores + pair_scores) / 2, matched[2] / np.maximum(totals[2], 1e-12)
    is_copy = (shares >= COPY_SHINGLES) & (matched[0] >= COPY_WORDS * totals[0]) & (numbers_missed == 0)
    is_copy &= ~index.units.is_part[units] | (near >= NEAR)  # a stock question tells nothing without its choices
    lines, scores = np.searchsorted(words.ends, firsts, "right"), np.where(is_copy, np.minimum(shares, 1), near)
    kept = is_copy | (word_scores >= least_word_score)
    columns = index.units.items[units], lines, is_copy, scores, word_scores
    return Places(*(column[kept] for column in columns))


def _windows(index: Index, words: Hashes, bounds: Indexes) -> tuple[Indexes, Indexes, Indexes, Indexes]:
    """Around each cluster of one unit's anchors in one line: the unit, the first of them, the start and the stop."""
    at, anchors = index.anchors.find(shingles(words, index.anchor_length))
    units = index.anchors.units[anchors].astype(np.int64)
    order = np.argsort(places := units << 32 | at)
    places, at, anchors, units = places[order], at[order], anchors[order], units[order]
    sizes, lines = index.units.sizes[units], np.searchsorted(bounds, at, "right")
    reach = sizes * 3 // 2 + 4
    beyond = np.searchsorted(places, places + np.minimum(reach, bounds[lines] - at))
    running = np.concatenate([[0], np.cumsum(index.anchors.shares[anchors], dtype=np.float64)])
    shares, is_several = running[beyond] - running[:-1], beyond - np.arange(len(at)) > 1
    hits = np.flatnonzero((shares >= _GATE) & (is_several | (sizes < _WORDS_FOR_ONE_ANCHOR) | (shares > 1 - _GATE)))
    # A long page may have several clusters. Of each stretch, the hit that most others follow is taken.
    stretches = units[hits] << 32 | np.maximum(bounds[lines[hits] - 1], at[hits] // reach[hits] * reach[hits])
    order = np.lexsort((-shares[hits], stretches))
    hits = hits[order][np.diff(stretches[order], prepend=-1) != 0]
    hits = hits[~_is_tail(hits, beyond, shares)]
    middles, begins = (at[hits] + at[beyond[hits] - 1]) // 2, at[hits] - index.anchors.offsets[anchors[hits]]
    starts = np.maximum(np.minimum(middles - sizes[hits] - 4, begins - 2), bounds[lines[hits] - 1])
    stops = np.minimum(np.maximum(middles + sizes[hits] + 4, begins + sizes[hits] + 2), bounds[lines[hits]])
    return units[hits], at[hits], starts, stops


def _is_tail(hits: Indexes, beyond: Indexes, shares: Scores) -> NDArray[np.bool_]:
    """Whether the cluster before has all the anchors of this one."""
    is_tail = np.zeros(len(hits), bool)
    is_tail[1:] = (beyond[hits[1:]] == beyond[hits[:-1]]) & (shares[hits[1:]] < 1 - _GATE)
    return is_tail


def _look_up(
    index: Index, words: Hashes, units: Indexes, starts: Indexes, stops: Indexes, length: int
) -> tuple[Indexes, Indexes, NDArray[np.bool_]]:
    """For each shingle of each unit: which unit, its place in the index, and whether the unit's window has it."""

    def keys(source: Hashes, firsts: Indexes, counts: Indexes) -> tuple[Indexes, Indexes, Hashes]:
        owners, at = spread(firsts, counts)
        hashes = shingles(source[at], length)
        whole = np.flatnonzero(owners[: len(hashes)] == owners[length - 1 :])
        # With the window in the high bits, those of one window lie together, and are found quickly.
        return owners[whole], at[whole], hashes[whole] >> np.uint64(24) | owners[whole].view(np.uint64) << np.uint64(40)

    there = np.append(np.sort(keys(words, starts, stops - starts)[2]), ~np.uint64(0))
    owners, at, wanted = keys(index.words, index.units.starts[units], index.units.sizes[units])
    return owners, at, there[np.searchsorted(there, wanted)] == wanted
