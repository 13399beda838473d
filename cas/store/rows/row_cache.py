"""Single rows in any order. A frame is unpacked once, into memory that forked and spawned workers share."""

import contextlib
import mmap
import os
import weakref
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np

from cas.identity.bulk import line_ends
from cas.store.rows.packs import missing_rows
from cas.store.rows.row_reader import Numbers, RowReader

MOST_BYTES = 1 << 30
# A smaller one is not worth two descriptors.
_LEAST_NAMED_BYTES = 16 << 20
_TOKEN_BYTES, _LOW = 16, (1 << 32) - 1


class _Shared:
    """Zeros that take no memory until they are written. A copy in another process of this host is the same memory."""

    def __init__(self, size: int, name: tuple[str, bytes] | None = None) -> None:
        self._size, self._name = size, name
        self._fd: int | None = None
        with contextlib.suppress(OSError, ValueError):
            if name and os.readlink(name[0]).startswith(f"/memfd:cas-{name[1].hex()}"):
                self._map(os.open(name[0], os.O_RDWR))
                return
        if size < _LEAST_NAMED_BYTES or not hasattr(os, "memfd_create"):
            self.data = mmap.mmap(-1, size)
            return
        fd = os.memfd_create(f"cas-{(token := os.urandom(_TOKEN_BYTES)).hex()}")
        os.ftruncate(fd, size)
        self._map(fd)
        self._name = f"/proc/{os.getpid()}/fd/{fd}", token

    def _map(self, fd: int) -> None:
        weakref.finalize(self, os.close, fd)
        self.data, self._fd = mmap.mmap(fd, self._size), fd

    def write(self, at: int, data: bytes) -> None:
        """One system call costs less than a fault for each page."""
        if self._fd is None or os.pwrite(self._fd, data, at) < len(data):
            self.data[at : at + len(data)] = data

    def __reduce__(self) -> tuple[Any, ...]:
        return _Shared, (self._size, self._name)


class RowCache:
    """Whoever unpacks a frame writes the same bytes to the same place, so it needs no lock."""

    def __init__(self, reader: RowReader, numbers: Numbers) -> None:
        self._reader, self._numbers = reader, numbers
        self._table_bytes = 8 * int(reader.frame_rows.sum())
        self._room = min(int(reader.frame_bytes.sum()), MOST_BYTES)
        self._memory = _Shared(self._table_bytes + self._room + 1)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_layout", "_views")}

    @cached_property
    def _layout(self) -> tuple[Any, Any, Any]:
        """For each frame, its first slot and its place, or -1 if there is no room; and the slot of each row."""
        reader, frames = self._reader, self._reader.frames_of(self._numbers)
        is_used, first_slots = np.zeros(len(reader.frame_rows), bool), np.cumsum(reader.frame_rows) - reader.frame_rows
        is_used[frames] = True
        ends = np.cumsum(reader.frame_bytes * is_used)
        places = np.where(ends <= self._room, ends - reader.frame_bytes, -1)
        return first_slots, places, self._numbers - (reader.frame_starts - first_slots)[frames]

    @cached_property
    def _views(self) -> tuple[memoryview, memoryview, memoryview]:
        """Each row's slot; each slot's start and end as one number, or zero; and the frames."""
        whole = memoryview(self._memory.data)
        return self._layout[2].data, whole[: self._table_bytes].cast("Q"), whole[self._table_bytes :]

    @property
    def holds_all(self) -> bool:
        return not len(self._numbers) or bool(
            self._layout[1][self._reader.frames_of(self._numbers.max(keepdims=True))] >= 0
        )

    def line(self, position: int) -> bytes | memoryview:
        slots, spans, data = self._views
        return data[span >> 32 : span & _LOW] if (span := spans[slots[position]]) else self._unpack(slots[position])

    def lines(self, positions: Iterable[int]) -> list[bytes | memoryview]:
        slots, spans, data = self._views
        return [
            data[span >> 32 : span & _LOW] if (span := spans[slot]) else self._unpack(slot)
            for slot in map(slots.__getitem__, positions)
        ]

    def _unpack(self, slot: int) -> bytes:
        (first_slots, places, _), (_, spans, _) = self._layout, self._views
        frame = int(first_slots.searchsorted(slot, "right")) - 1
        first, place = int(first_slots[frame]), int(places[frame])
        ends = line_ends(plain := self._reader.frame(frame))
        line = plain[ends[slot - first - 1] if slot > first else 0 : ends[slot - first]]
        if len(line) == 1:
            raise missing_rows()
        if place >= 0 and len(plain) == self._reader.frame_bytes[frame]:  # or else gc has since taken rows out of it
            self._memory.write(self._table_bytes + place, plain)
            ends += place
            own = ends + (place << 32)
            own[1:] += ends[:-1] - place << 32
            spans[first : first + len(own)] = own.data.cast("B").cast("Q")
        return line
