"""Picking lines out of a buffer in which every line is ended by LF."""

import numpy as np
from numpy.typing import NDArray

from cas.identity.bulk import line_ends

Indexes = NDArray[np.intp]


def take_lines(lines: bytes, wanted: Indexes, ends: Indexes | None = None) -> bytes:
    """The wanted lines, in that order. Neighbours are copied together, so a few edits cost a few slices."""
    if not len(wanted):
        return b""
    offsets = np.append(0, line_ends(lines) if ends is None else ends)
    breaks = np.flatnonzero(np.diff(wanted) != 1)
    starts = offsets[wanted[np.append(0, breaks + 1)]].tolist()
    stops = offsets[wanted[np.append(breaks, -1)] + 1].tolist()
    return b"".join([lines[start:stop] for start, stop in zip(starts, stops, strict=True)])


def groups(labels: NDArray[np.integer]) -> list[tuple[int, Indexes]]:
    """Each label with the places where it occurs, both in rising order."""
    if not len(labels):
        return []
    if labels[0] == labels[-1] and (labels == labels[0]).all():
        return [(int(labels[0]), np.arange(len(labels)))]
    order = np.argsort(labels, kind="stable")
    cuts = np.flatnonzero(np.diff(labels[order])) + 1
    return [(int(labels[places[0]]), places) for places in np.split(order, cuts)]
