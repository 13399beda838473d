"""Reading many rows, in any order, in linear time. Users get rows only through `cas.splits.gate`."""

import os
from collections.abc import Iterator
from itertools import chain, pairwise
from operator import attrgetter

import numpy as np
from numpy.typing import NDArray

from cas.errors import DamagedError
from cas.identity.bulk import line_ends
from cas.store.chunks.extents import ROW_NUMBERS, Extent, read_chunk, read_encoded
from cas.store.chunks.planes import decode_numbers
from cas.store.contents import RowList
from cas.store.rows import packs
from cas.store.rows.lines import Indexes, groups, take_lines
from cas.store.rows.packs import Pack
from cas.store.rows.row_lists import NUMBERS_PER_CHUNK
from cas.store.sorting import Mask, distinct, firsts
from cas.store.store import Store
from cas.support.parallel import on_threads

Numbers = NDArray[np.int64]

WINDOW_BYTES = 2 << 20
# A shuffle is put together in pieces of this size: fewer and larger pieces mean fewer seeks.
SCATTER_WINDOW_BYTES = 4 << 20
# Reading the frames this many times over costs as much as a detour by the disk.
_MOST_REREADING = 2.5
_STEP = 1 << 18


def chunk_numbers(store: Store, chunk: str, last_seen: Extent | None = None) -> Numbers:
    codec, stored = read_encoded(store, chunk, last_seen)
    return decode_numbers(stored) if codec == ROW_NUMBERS else np.frombuffer(read_chunk(store, chunk), "<i8")


def load_numbers(store: Store, contents: RowList) -> Numbers:
    """A dataset's row numbers, in its order."""
    numbers = np.empty(contents.rows, np.int64)
    for index, chunk in enumerate(contents.chunks):
        part = chunk_numbers(store, chunk)
        numbers[index * NUMBERS_PER_CHUNK :][: len(part)] = part
    return numbers


def batches_of(numbers: Numbers) -> list[int]:
    found: set[int] = set()
    for start in range(0, len(numbers), _STEP):
        found.update(distinct(numbers[start : start + _STEP] >> packs.BATCH_SHIFT).tolist())
    return sorted(found)


def collected_rows(pack: Pack) -> Mask:
    if not pack.collected:
        return np.zeros(pack.rows, bool)
    return np.unpackbits(np.frombuffer(pack.collected, np.uint8), count=pack.rows, bitorder="little").view(bool)


class RowReader:
    """Reads the given rows; and any others of their batches, unless it is for `only_these`."""

    def __init__(self, store: Store, numbers: Numbers, only_these: bool = False) -> None:
        between = (int(numbers.min()), int(numbers.max())) if only_these else None
        self._store, batches = store, batches_of(numbers)
        with store.read() as txn:
            self._packs = [pack for batch in batches for pack in packs.packs_of(txn, batch, between)]
        self._is_sparse = any(pack.collected for pack in self._packs)
        # One entry for every frame of every pack.
        counts = [len(pack.row_ends) for pack in self._packs]
        self._pack = np.repeat(np.arange(len(counts)), counts)
        self._first_frame = np.cumsum([0, *counts])
        row_ends, plain_ends = (
            np.fromiter(chain.from_iterable(map(attrgetter(name), self._packs)), np.int64)
            for name in ("row_ends", "plain_ends")
        )
        self._stop = row_ends + np.array([pack.first for pack in self._packs], np.int64)[self._pack]
        is_first = firsts(self._pack)
        self.frame_rows, self.frame_bytes = (
            np.where(is_first, ends, ends - np.concatenate((ends[:1], ends[:-1]))) for ends in (row_ends, plain_ends)
        )
        self.frame_starts = self._stop - self.frame_rows

    def blocks(self, numbers: Numbers) -> Iterator[bytes]:
        """The rows as JSON Lines, in the order given, a few megabytes at a time."""
        cuts = self._cuts(numbers, frames := self._all_frames(numbers), WINDOW_BYTES)
        budget, reads = _MOST_REREADING * np.count_nonzero(np.bincount(frames)), 0
        for start, stop in pairwise(cuts):
            if (reads := reads + len(distinct(frames[start:stop]))) > budget:
                return self._scattered(numbers, frames)
        return on_threads(self.window, (numbers[start:stop] for start, stop in pairwise(cuts)), self._weigh)

    def cuts(self, numbers: Numbers) -> list[int]:
        """Where `blocks` cuts them, if they are sorted."""
        return self._cuts(numbers, self._all_frames(numbers), WINDOW_BYTES)

    def _all_frames(self, numbers: Numbers) -> NDArray[np.int32]:
        frames = np.empty(len(numbers), np.int32)
        for start in range(0, len(numbers), _STEP):
            frames[start : start + _STEP] = self.frames_of(numbers[start : start + _STEP])
        return frames

    def window(self, numbers: Numbers) -> bytes:
        """As many rows as fit in memory at once."""
        if not len(numbers):
            return b""
        if not (numbers[1:] > numbers[:-1]).all():
            once, places = np.unique(numbers, return_inverse=True)
            return take_lines(self.window(once), places)
        frames = self.frames_of(numbers)
        bounds = np.flatnonzero(firsts(self._pack[frames])).tolist()
        parts = (self._from_pack(numbers[a:b], frames[a:b]) for a, b in pairwise([*bounds, len(numbers)]))
        return b"".join(chain.from_iterable(parts))

    def _from_pack(self, numbers: Numbers, frames: Indexes) -> list[bytes]:
        index, is_new = self._pack[frames[0]], firsts(frames)
        wanted = frames[is_new]
        pack, plain = packs.read_frames(self._store, self._packs[index], (wanted - self._first_frame[index]).tolist())
        if pack.collected and collected_rows(pack)[numbers - pack.first].any():
            raise packs.missing_rows()
        rows = self.frame_rows[wanted]
        if len(numbers) == rows.sum():
            return plain
        lines_before = (np.cumsum(rows) - rows)[np.cumsum(is_new) - 1]
        return [take_lines(b"".join(plain), lines_before + numbers - self.frame_starts[frames])]

    def frame(self, frame: int) -> bytes:
        index = self._pack[frame]
        return packs.read_frames(self._store, self._packs[index], [frame - int(self._first_frame[index])])[1][0]

    def holds(self, numbers: Numbers) -> Mask:
        """Which of these rows are still there."""
        frames = np.searchsorted(self._stop, numbers, "right")
        is_there = numbers >= np.append(self.frame_starts, np.iinfo(np.int64).max)[frames]
        inside = np.flatnonzero(is_there) if self._is_sparse else frames[:0]
        for index, places in groups(self._pack[frames[inside]]):
            pack, rows = self._packs[index], inside[places]
            is_there[rows] = ~collected_rows(pack)[numbers[rows] - pack.first]
        return np.asarray(is_there)

    def check(self, numbers: Numbers, *, read: bool = True) -> None:
        """Raise unless every row is there and, with `read`, its frame passes its checksum."""
        used = np.zeros(len(self.frame_rows), bool)
        for start in range(0, len(numbers), _STEP):
            used[self.frames_of(part := numbers[start : start + _STEP])] = True
            if self._is_sparse and not self.holds(part).all():
                raise packs.missing_rows()
        frames = np.flatnonzero(used)
        for index, places in groups(self._pack[frames]):
            wanted = (frames[places] - self._first_frame[index]).tolist()
            packs.checked_frames(self._store, self._packs[index], wanted if read else wanted[-1:])

    def frames_of(self, numbers: Numbers) -> Indexes:
        frames = np.searchsorted(self._stop, numbers, "right")
        if frames.max() == len(self._stop) or (numbers < self.frame_starts[frames]).any():
            raise packs.missing_rows()
        return frames

    def _weigh(self, numbers: Numbers) -> int:
        """Only a window of one giant row can be much larger than planned."""
        return int(self.frame_bytes[self.frames_of(numbers[-1:])[0]]) + WINDOW_BYTES

    def _cuts(self, numbers: Numbers, frames: NDArray[np.int32], size: int) -> list[int]:
        """Where to cut a list into windows. One ends with a frame if it can, so whole frames pass through."""
        cuts, row_bytes = [0], self.frame_bytes / self.frame_rows
        for start in range(0, len(numbers), _STEP):
            part, low = frames[start : start + _STEP], 0
            total = np.cumsum(row_bytes[part])
            while low < len(part):
                high = int(np.searchsorted(total, (total[low - 1] if low else 0) + size, "right"))
                high = min(max(high, low + 1), len(part))
                rest = int(self._stop[part[high - 1]] - numbers[start + high - 1] - 1)
                low = high + rest if high + rest <= len(part) and part[high + rest - 1] == part[high - 1] else high
                cuts.append(start + low)
        return cuts

    def _scattered(self, numbers: Numbers, frames: NDArray[np.int32]) -> Iterator[bytes]:
        """Read each frame once, deal its rows out to the windows on disk, then put each window in order."""
        size = max(SCATTER_WINDOW_BYTES, int((self.frame_bytes.sum() * 16384) ** 0.5))
        cuts, order = np.array(self._cuts(numbers, frames, size)), np.argsort(numbers)
        bounds = self._cuts(numbers[order], frames[order], size)
        lengths = np.empty(len(numbers), np.uint32)

        def deal(places: Indexes) -> tuple[bytes, Indexes]:
            is_first = firsts(numbers[places])
            lines = self.window(numbers[places][is_first])
            ends, which = line_ends(lines), np.cumsum(is_first) - 1
            lengths[places] = np.diff(ends, prepend=0)[which]
            windows = np.searchsorted(cuts, places, "right")
            starts = np.cumsum(np.bincount(windows, lengths[places], len(cuts))).astype(np.intp)
            return take_lines(
                lines, which[np.argsort(windows.astype(np.min_scalar_type(len(cuts))), kind="stable")], ends
            ), starts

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
                return take_lines(
                    lines, wanted, np.cumsum(lengths[cuts[window] : cuts[window + 1]][arrival], dtype=np.intp)
                )

            yield from on_threads(gather, range(len(cuts) - 1), lambda _: 2 * size)


def read_blocks(store: Store, numbers: Numbers) -> Iterator[bytes]:
    return RowReader(store, numbers).blocks(numbers)


def is_whole(store: Store, contents: RowList) -> bool:
    """Whether every row of a dataset can be read."""
    try:
        RowReader(store, numbers := load_numbers(store, contents)).check(numbers)
        for chunk in contents.trace_chunks:
            read_chunk(store, chunk)
    except DamagedError:
        return False
    return True
