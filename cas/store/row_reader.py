"""Reading many rows, in any order, in linear time. Users get rows only through `cas.splits.gate`."""

import os
from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from cas.errors import DamagedError
from cas.identity.bulk import line_ends
from cas.parallel import on_threads
from cas.store import packs
from cas.store.chunks import read_chunk
from cas.store.lines import Indexes, groups, take_lines
from cas.store.objects import Contents
from cas.store.packs import Pack
from cas.store.row_lists import NUMBERS_PER_CHUNK
from cas.store.sorting import Mask, firsts
from cas.store.store import Store

Numbers = NDArray[np.int64]

WINDOW_BYTES = 2 << 20
# A shuffle is put together in pieces of this size: fewer and larger pieces mean fewer seeks.
SCATTER_WINDOW_BYTES = 8 << 20
_STEP = 1 << 18


def load_numbers(store: Store, contents: Contents) -> Numbers:
    """A dataset's row numbers, in its order."""
    numbers = np.empty(contents["rows"], np.int64)
    for index, chunk in enumerate(contents["chunks"]):
        part = np.frombuffer(read_chunk(store, chunk), "<i8")
        numbers[index * NUMBERS_PER_CHUNK :][: len(part)] = part
    return numbers


def collected_rows(pack: Pack) -> Mask:
    if not pack.collected:
        return np.zeros(pack.rows, bool)
    return np.unpackbits(np.frombuffer(pack.collected, np.uint8), count=pack.rows, bitorder="little").view(bool)


class RowReader:
    """Reads the rows of some batches."""

    def __init__(self, store: Store, batches: Iterable[int]) -> None:
        self._store = store
        with store.read() as txn:
            self._packs = [pack for batch in sorted(set(batches)) for pack in packs.packs_of(txn, batch)]
        # One entry for every frame of every pack.
        counts = [len(pack.row_ends) for pack in self._packs]
        self._pack = np.repeat(np.arange(len(counts)), counts)
        self._first_frame = np.cumsum([0, *counts])
        self._stop = _column(pack.first + end for pack in self._packs for end in pack.row_ends)
        self._rows = _column(b - a for pack in self._packs for a, b in pairwise((0, *pack.row_ends)))
        self._bytes = _column(b - a for pack in self._packs for a, b in pairwise((0, *pack.plain_ends)))
        self._start = self._stop - self._rows

    def blocks(self, numbers: Numbers) -> Iterator[bytes]:
        """The rows as JSON Lines, in the order given, a few megabytes at a time."""
        cuts, rereading = self._plan(numbers, WINDOW_BYTES)
        if rereading > 2.5 and len(cuts) > 3:
            return self._scattered(numbers)
        return on_threads(self.window, (numbers[start:stop] for start, stop in pairwise(cuts)), self._weigh)

    def window(self, numbers: Numbers) -> bytes:
        """As many rows as fit in memory at once."""
        if not len(numbers):
            return b""
        frames = self._frames(numbers)
        distinct = _distinct(frames)
        pieces: list[bytes] = []
        for index, places in groups(self._pack[distinct]):
            wanted = (distinct[places] - self._first_frame[index]).tolist()
            pack, plain = packs.read_frames(self._store, self._packs[index], wanted)
            if pack.collected and collected_rows(pack)[numbers[self._pack[frames] == index] - pack.first].any():
                raise packs.missing_rows()
            pieces += plain
        rows = self._rows[distinct]
        if len(numbers) == rows.sum() and (np.diff(numbers) > 0).all():
            return b"".join(pieces)
        lines_before = np.cumsum(rows) - rows
        wanted_lines = lines_before[np.searchsorted(distinct, frames)] + numbers - self._start[frames]
        return take_lines(b"".join(pieces), wanted_lines)

    def check(self, numbers: Numbers, *, read: bool = True) -> None:
        """Raise unless every row is there and, with `read`, its frame passes its checksum."""
        used = np.zeros(len(self._rows), bool)
        sparse = np.array([bool(pack.collected) for pack in self._packs])
        for start in range(0, len(numbers), _STEP):
            part = numbers[start : start + _STEP]
            frames = self._frames(part)
            used[frames] = True
            for index, places in groups(self._pack[frames]) if sparse.any() else ():
                if sparse[index] and collected_rows(self._packs[index])[part[places] - self._packs[index].first].any():
                    raise packs.missing_rows()
        frames = np.flatnonzero(used)
        for index, places in groups(self._pack[frames]):
            wanted = (frames[places] - self._first_frame[index]).tolist()
            packs.checked_frames(self._store, self._packs[index], wanted if read else wanted[-1:])

    def _frames(self, numbers: Numbers) -> Indexes:
        frames = np.searchsorted(self._stop, numbers, "right")
        if frames.max() == len(self._stop) or (numbers < self._start[frames]).any():
            raise packs.missing_rows()
        return frames

    def _weigh(self, numbers: Numbers) -> int:
        """Only a window of one giant row can be much larger than planned."""
        return int(self._bytes[self._frames(numbers[-1:])[0]]) + WINDOW_BYTES

    def _plan(self, numbers: Numbers, size: int) -> tuple[list[int], float]:
        """Where to cut the list into windows, and how often that would read each frame."""
        cuts, reads = [0], 0
        used = np.zeros(len(self._rows), bool)
        for start in range(0, len(numbers), _STEP):
            frames = self._frames(numbers[start : start + _STEP])
            used[frames] = True
            # A window ends with a frame if it can, so that whole frames pass through uncut.
            total = np.cumsum(self._bytes[frames] / self._rows[frames])
            low = 0
            while low < len(frames):
                high = int(np.searchsorted(total, (total[low - 1] if low else 0) + size, "right"))
                high = min(max(high, low + 1), len(frames))
                rest = int(self._stop[frames[high - 1]] - numbers[start + high - 1] - 1)
                if high + rest <= len(frames) and frames[high + rest - 1] == frames[high - 1]:
                    high += rest
                reads += len(_distinct(frames[low:high]))
                cuts.append(start + high)
                low = high
        return cuts, reads / max(int(used.sum()), 1)

    def _scattered(self, numbers: Numbers) -> Iterator[bytes]:
        """Read each frame once, deal its rows out to the windows on disk, then put each window in order."""
        size = max(SCATTER_WINDOW_BYTES, int((self._bytes.sum() * 16384) ** 0.5))
        cuts = np.array(self._plan(numbers, size)[0])
        order = np.argsort(numbers)
        bounds = self._plan(numbers[order], size)[0]

        def deal(places: Indexes) -> tuple[bytes, Indexes]:
            windows = np.searchsorted(cuts, places, "right") - 1
            lines = self.window(numbers[places][np.argsort(windows.astype(np.uint32), kind="stable")])
            rows_before = np.cumsum(np.bincount(windows + 1, minlength=len(cuts)))
            return lines, np.append(0, line_ends(lines))[rows_before]

        with self._store.scratch_file() as spill:
            offsets = np.empty((len(bounds) - 1, len(cuts)), np.int64)
            dealt = on_threads(deal, (order[start:stop] for start, stop in pairwise(bounds)), lambda _: 2 * size)
            for index, (lines, starts) in enumerate(dealt):
                offsets[index] = starts + spill.tell()
                spill.write(lines)
            spill.flush()

            def gather(window: int) -> bytes:
                spans = offsets[:, window : window + 2].tolist()
                lines = b"".join([os.pread(spill.fileno(), stop - start, start) for start, stop in spans])
                arrival = np.argsort(numbers[cuts[window] : cuts[window + 1]])
                wanted = np.empty_like(arrival)
                wanted[arrival] = np.arange(len(arrival))
                return take_lines(lines, wanted)

            yield from on_threads(gather, range(len(cuts) - 1), lambda _: 2 * size)


def is_whole(store: Store, contents: Contents) -> bool:
    """Whether every row of a dataset can be read."""
    try:
        RowReader(store, contents["batches"]).check(load_numbers(store, contents))
    except DamagedError:
        return False
    return True


def _column(values: Iterable[int]) -> Numbers:
    return np.fromiter(values, np.int64)


def _distinct(values: Indexes) -> Indexes:
    values = np.sort(values[firsts(values)])
    return values[firsts(values)]
