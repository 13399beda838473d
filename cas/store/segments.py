"""Segments: files of bulk bytes, written once without a lock, synced, and only then named in the catalogue.

A segment that stays small never becomes a file. Its pieces go into the catalogue, each in the entry that names it.
"""

import contextlib
import errno
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import TYPE_CHECKING, Protocol, TypeVar

from cas.errors import DamagedError
from cas.store.disk import copy_permissions, sync_file, sync_path
from cas.store.store import Store

if TYPE_CHECKING:
    from concurrent.futures import Future

T = TypeVar("T")
R = TypeVar("R")

Append = Callable[[bytes], tuple[int, int]]
"""Stores some bytes, and gives their segment and offset."""

# gc needs this much free space to rewrite a segment.
SEGMENT_BYTES = 256 << 20
# Up to this size, a commit that carries the bytes is quicker than syncing a file and its folder.
INLINE_BYTES = 64 << 10
_SYNC_EVERY_BYTES = 16 << 20


class MissingSegmentError(DamagedError):
    """Damage, unless gc has just moved the bytes."""


def segment_name(segment: int) -> str:
    return f"{segment:016x}"


def segment_path(store: Store, segment: int) -> str:
    return f"{store.path}/segments/{segment_name(segment)}"


def segment_lease(segment: int) -> int:
    """The lease under which a segment was written."""
    return segment >> 24


def new_segments(lease: int) -> Iterator[int]:
    """The random start keeps names apart even if an older catalogue is restored from a backup."""
    return count(lease << 24 | int.from_bytes(os.urandom(3), "big") >> 1)


def open_segment(store: Store, segment: int) -> int:
    store.bring(segment)
    try:
        return os.open(segment_path(store, segment), os.O_RDONLY)
    except FileNotFoundError:
        raise MissingSegmentError(f"segment {segment_name(segment)} is missing") from None


def read_segment(store: Store, segment: int, offset: int, length: int) -> bytes:
    return read_spans(store, segment, [(offset, length)])[0]


def read_spans(store: Store, segment: int, spans: Sequence[tuple[int, int]]) -> list[bytes]:
    """Each span is an offset and a length."""
    fd = open_segment(store, segment)
    try:
        pieces = [os.pread(fd, length, offset) for offset, length in spans]
    except OSError as error:
        if error.errno != errno.ESTALE:  # deleted by another NFS client
            raise
        pieces = []
    finally:
        os.close(fd)
    if list(map(len, pieces)) != [length for _, length in spans]:
        raise MissingSegmentError(f"segment {segment_name(segment)} is truncated")
    return pieces


class Place(Protocol):
    @property
    def segment(self) -> int: ...
    @property
    def offset(self) -> int: ...
    @property
    def length(self) -> int: ...
    @property
    def data(self) -> bytes | None:
        """The bytes themselves, if they lie in the catalogue."""


def check_present(store: Store, place: Place) -> None:
    if place.length and place.data is None:
        read_segment(store, place.segment, place.offset + place.length - 1, 1)


def bad_checksum(segment: int) -> DamagedError:
    return DamagedError(f"segment {segment_name(segment)} is damaged: a checksum fails")


def following_moves(place: T, read: Callable[[T], R], find_again: Callable[[], T]) -> R:
    """`read(place)`, even if gc moves the bytes to another segment meanwhile."""
    while True:
        try:
            return read(place)
        except MissingSegmentError:
            old, place = place, find_again()
            if place == old:
                raise


def remove_segment(store: Store, segment: int) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(segment_path(store, segment))


class SegmentWriter:
    """Appends to new segments. The disk catches up in the background, so the last sync is short."""

    def __init__(self, store: Store, names: Iterator[int], *, may_inline: bool = True) -> None:
        from concurrent.futures import ThreadPoolExecutor

        self._store, self._names, self._may_inline = store, names, may_inline
        self._current: int | None = None
        self.inline: dict[int, bytearray] = {}
        """The segments that are no files."""
        self._mutex = threading.Lock()
        self.segments: list[int] = []
        self._fd: int | None = None
        self.written = self._size = self._unsynced = 0
        self._syncer = ThreadPoolExecutor(1)
        self._syncing: Future[None] | None = None

    def append(self, data: bytes, *, may_roll: bool = True) -> tuple[int, int]:
        """The segment and offset at which `data` now lies. Threads may call it at once."""
        with self._mutex:
            return self._append(data, may_roll)

    def _append(self, data: bytes, may_roll: bool) -> tuple[int, int]:
        if may_roll and self._size + len(data) > SEGMENT_BYTES:
            self.finish()
        if self._current is None:
            self._current = next(self._names)
        offset = self._size
        self._size += len(data)
        if self._fd is None and self._may_inline and self._size <= INLINE_BYTES:
            self.inline.setdefault(self._current, bytearray()).extend(data)
            return self._current, offset
        fd = self._open(self._current) if self._fd is None else self._fd
        rest = memoryview(self.inline.pop(self._current) + data if self._current in self.inline else data)
        self.written += len(rest)
        while rest:
            rest = rest[os.write(fd, rest) :]
        self._unsynced += len(data)
        if self._unsynced >= _SYNC_EVERY_BYTES and (self._syncing is None or self._syncing.done()):
            self._await_sync()
            self._syncing, self._unsynced = self._syncer.submit(sync_file, fd), 0
        return self._current, offset

    def inline_bytes(self, place: Place) -> bytes | None:
        """What was appended there, if its segment is no file."""
        with self._mutex:
            held = self.inline.get(place.segment)
            return None if held is None else bytes(held[place.offset : place.offset + place.length])

    def finish(self) -> None:
        """Make everything so far durable. The next append begins a new segment."""
        if self._fd is not None:
            self._await_sync()
            sync_file(self._fd)
            self._close_file()
            sync_path(self._store.path / "segments")
        self._current, self._size = None, 0

    def close(self) -> None:
        self._syncer.shutdown()
        self._close_file()

    def _open(self, segment: int) -> int:
        self._fd = os.open(segment_path(self._store, segment), os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
        self.segments.append(segment)
        if self._store.shared or os.geteuid() == 0:
            copy_permissions(self._fd, self._store.path / "lock")
        return self._fd

    def _await_sync(self) -> None:
        if self._syncing is not None:
            self._syncing.result()

    def _close_file(self) -> None:
        if self._fd is not None:
            fd, self._fd, self._unsynced = self._fd, None, 0
            os.close(fd)
