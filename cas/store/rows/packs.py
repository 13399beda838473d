"""Packs: consecutively numbered rows, as JSON Lines, in zstd frames small enough to read one row from.

A row's number is its batch times 2**32 plus its place in the batch, and is never reused.
A row that gc has collected leaves an empty line.
"""

import struct
from bisect import bisect_right
from collections.abc import Sequence
from typing import NamedTuple

from xxhash import xxh3_64_intdigest

from cas.errors import DamagedError
from cas.store import inline
from cas.store.catalogue.tables import Table, key_number, number_key
from cas.store.catalogue.transaction import Transaction
from cas.store.compression import compress_text, decompress
from cas.store.segments import Append, bad_checksum, following_moves, read_segment, read_spans
from cas.store.store import Store

FRAME_BYTES = 32 << 10
BATCH_SHIFT = 32
_HEADER = struct.Struct("<QQI")
_IS_INLINE = 1 << 31


class Pack(NamedTuple):
    first: int
    segment: int
    offset: int
    row_ends: Sequence[int]
    """For each frame, the rows up to its end; likewise for stored and for plain bytes."""
    stored_ends: Sequence[int]
    plain_ends: Sequence[int]
    checksums: Sequence[int]
    collected: bytes = b""
    """A bit for each row, lowest first; empty if none was collected."""
    data: bytes | None = None

    @property
    def rows(self) -> int:
        return self.row_ends[-1]

    @property
    def length(self) -> int:
        return self.stored_ends[-1]

    def holds(self, number: int) -> bool:
        slot = number - self.first
        return 0 <= slot < self.rows and not (self.collected and self.collected[slot >> 3] >> (slot & 7) & 1)

    def to_bytes(self) -> bytes:
        count = len(self.checksums)
        columns = (*self.row_ends, *self.stored_ends, *self.plain_ends, *self.checksums)
        frames = struct.pack(f"<{3 * count}I{count}Q", *columns)
        header = _HEADER.pack(self.segment, self.offset, count if self.data is None else count | _IS_INLINE)
        return header + frames + (self.data or b"") + self.collected

    def moved_to(self, segment: int, offset: int) -> "Pack":
        return self._replace(segment=segment, offset=offset, data=None)

    @staticmethod
    def from_entry(key: bytes, value: bytes) -> "Pack":
        segment, offset, flagged = _HEADER.unpack_from(value)
        count = flagged & ~_IS_INLINE
        flat = struct.unpack_from(f"<{3 * count}I{count}Q", value, _HEADER.size)
        rows, stored, plain, checksums = (flat[index * count : (index + 1) * count] for index in range(4))
        rest = value[_HEADER.size + 20 * count :]
        data, collected = (rest[: stored[-1]], rest[stored[-1] :]) if flagged & _IS_INLINE else (None, rest)
        return Pack(key_number(key), segment, offset, rows, stored, plain, checksums, collected, data)


def batch_of(number: int) -> int:
    return number >> BATCH_SHIFT


def find_pack(txn: Transaction, number: int) -> Pack | None:
    """The pack whose range of numbers includes this one."""
    wanted = number_key(number)
    key = txn.last_key(Table.PACKS, wanted[:4], wanted[4:])
    pack = None if key is None else Pack.from_entry(key, txn.get(Table.PACKS, key) or b"")
    return pack if pack is not None and number < pack.first + pack.rows else None


def packs_of(txn: Transaction, batch: int, between: tuple[int, int] | None = None) -> list[Pack]:
    """Or only those for some numbers. A damaged entry is left out: only those who need its rows will miss them."""
    keys = txn.keys(Table.PACKS, batch.to_bytes(4, "big"))
    if between:
        low, high = (bisect_right(keys, number_key(number)) for number in between)
        keys = keys[max(low - 1, 0) : high]
    return [Pack.from_entry(key, value) for key in keys if (value := txn.salvage(Table.PACKS, key))]


def damaged_entries(txn: Transaction, batch: int) -> list[bytes]:
    return [key for key in txn.keys(Table.PACKS, batch.to_bytes(4, "big")) if not txn.salvage(Table.PACKS, key)]


def save_pack(txn: Transaction, pack: Pack) -> None:
    txn.put(Table.PACKS, number_key(pack.first), pack.to_bytes())
    if pack.data is not None:
        inline.note(txn, Table.PACKS, {number_key(pack.first): pack.length})


def missing_rows() -> DamagedError:
    return DamagedError("rows are missing: they were collected during this read, or are lost")


def make_pack(first: int, lines: bytes, ends: Sequence[int]) -> tuple[Pack, bytes]:
    """A pack that has no place yet, and its bytes. `ends` has the offset just past each line."""
    view, frames = memoryview(lines), []
    row_ends, stored_ends, plain_ends = [0], [0], [0]
    while row_ends[-1] < len(ends):
        stop = max(bisect_right(ends, plain_ends[-1] + FRAME_BYTES, row_ends[-1]), row_ends[-1] + 1)
        frames.append(compress_text(view[plain_ends[-1] : ends[stop - 1]]))
        row_ends.append(stop)
        stored_ends.append(stored_ends[-1] + len(frames[-1]))
        plain_ends.append(ends[stop - 1])
    checksums = list(map(xxh3_64_intdigest, frames))
    return Pack(first, 0, 0, row_ends[1:], stored_ends[1:], plain_ends[1:], checksums), b"".join(frames)


def write_pack(append: Append, pack: Pack, data: bytes) -> Pack:
    return pack.moved_to(*append(data))


def stored_frames(store: Store, pack: Pack, frames: Sequence[int]) -> list[memoryview]:
    """The given frames, in rising order, checked but still compressed."""
    starts = (0, *pack.stored_ends)
    if pack.data is not None:  # its entry has passed a checksum
        return [memoryview(pack.data)[starts[frame] : starts[frame + 1]] for frame in frames]
    if 2 * len(frames) <= frames[-1] - frames[0]:  # a few, far apart
        spans = [(pack.offset + starts[frame], starts[frame + 1] - starts[frame]) for frame in frames]
        pieces = [memoryview(piece) for piece in read_spans(store, pack.segment, spans)]
    else:
        low, high = starts[frames[0]], starts[frames[-1] + 1]
        data = memoryview(read_segment(store, pack.segment, pack.offset + low, high - low))
        pieces = [data[starts[frame] - low : starts[frame + 1] - low] for frame in frames]
    if any(xxh3_64_intdigest(piece) != pack.checksums[frame] for piece, frame in zip(pieces, frames, strict=True)):
        raise bad_checksum(pack.segment)
    return pieces


def checked_frames(store: Store, pack: Pack, frames: Sequence[int]) -> tuple[Pack, list[memoryview]]:
    """`stored_frames`, with the pack as it was when they were read. gc moves frames but keeps their rows."""

    def find_again() -> Pack:
        with store.read() as txn:
            if (moved := find_pack(txn, pack.first)) is None:
                raise missing_rows()
            return moved

    return following_moves(pack, lambda now: (now, stored_frames(store, now, frames)), find_again)


def read_frames(store: Store, pack: Pack, frames: Sequence[int]) -> tuple[Pack, list[bytes]]:
    pack, stored = checked_frames(store, pack, frames)
    return pack, list(map(decompress, stored))


def frame_of(pack: Pack, number: int) -> tuple[int, int]:
    """A row's frame, and its place in that frame."""
    frame = bisect_right(pack.row_ends, number - pack.first)
    return frame, number - pack.first - (pack.row_ends[frame - 1] if frame else 0)
