"""Picking lines out of a buffer in which every line is ended by LF."""

import numpy as np
from numpy.typing import NDArray

from cas.identity.bulk import line_ends

Indexes = NDArray[np.intp]

_MANY_PIECES = 2000


def take_lines(lines: bytes, wanted: Indexes, ends: Indexes | None = None) -> bytes:
    """The wanted lines, in that order. Neighbours are copied together, so a few edits cost a few slices."""
    if not len(wanted):
        return b""
    offsets = np.append(0, line_ends(lines) if ends is None else ends)
    breaks = np.flatnonzero(np.diff(wanted) != 1)
    starts, stops = offsets[wanted[np.append(0, breaks + 1)]], offsets[wanted[np.append(breaks, -1)] + 1]
    if len(starts) >= _MANY_PIECES:
        return _gather(lines, starts, stops - starts)
    return b"".join([lines[start:stop] for start, stop in zip(starts.tolist(), stops.tolist(), strict=True)])


def _gather(data: bytes, starts: Indexes, lengths: Indexes) -> bytes:
    """With no Python object for each piece. numpy copies only items of one width, so a piece is copied as its
    head and its tail, which overlap: each is as wide as the largest power of two that fits."""
    places = np.cumsum(lengths) - lengths
    gathered, powers = np.empty(places[-1] + lengths[-1], np.uint8), np.frexp(lengths)[1] - 1
    for power in np.flatnonzero(np.bincount(powers)).tolist():
        width, which = 1 << power, np.flatnonzero(powers == power)
        source = np.ndarray(len(data) - width + 1, f"V{width}", data, strides=(1,))
        target = np.ndarray(len(gathered) - width + 1, f"V{width}", gathered, strides=(1,))
        for shift in (0, lengths[which] - width):
            target[places[which] + shift] = source[starts[which] + shift]
    return gathered.tobytes()


def groups(labels: NDArray[np.integer]) -> list[tuple[int, Indexes]]:
    """Each label with the places where it occurs, both in rising order."""
    if not len(labels):
        return []
    if labels[0] == labels[-1] and (labels == labels[0]).all():
        return [(int(labels[0]), np.arange(len(labels)))]
    order = np.argsort(labels, kind="stable")
    cuts = np.flatnonzero(np.diff(labels[order])) + 1
    return [(int(labels[places[0]]), places) for places in np.split(order, cuts)]
