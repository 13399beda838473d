"""Segments: files of bulk bytes, written once without a lock, synced, and only then named in the catalogue."""

import contextlib
import errno
import os
import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Protocol, TypeVar

from cas.errors import DamagedError
from cas.store.disk import copy_permissions, sync_path
from cas.store.store import Store

if TYPE_CHECKING:
    from concurrent.futures import Future

T = TypeVar("T")
R = TypeVar("R")

Append = Callable[[bytes], tuple[int, int]]
"""Stores some bytes, and gives their segment and offset."""

# gc needs this much free space to rewrite a segment.
SEGMENT_BYTES = 256 << 20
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


def check_present(store: Store, place: Place) -> None:
    if place.length:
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

    def __init__(self, store: Store, lease: int) -> None:
        from concurrent.futures import ThreadPoolExecutor

        self._store = store
        self._lease = lease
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
        fd = self._open() if self._fd is None else self._fd
        offset, rest = self._size, memoryview(data)
        while rest:
            rest = rest[os.write(fd, rest) :]
        self._size += len(data)
        self.written += len(data)
        self._unsynced += len(data)
        if self._unsynced >= _SYNC_EVERY_BYTES and (self._syncing is None or self._syncing.done()):
            self._await_sync()
            self._syncing, self._unsynced = self._syncer.submit(os.fsync, fd), 0
        return self.segments[-1], offset

    def finish(self) -> None:
        """Make everything so far durable. The next append begins a new segment."""
        if self._fd is not None:
            self._await_sync()
            os.fsync(self._fd)
            self._close_file()
            sync_path(self._store.path / "segments")

    def close(self) -> None:
        self._syncer.shutdown()
        self._close_file()

    def _open(self) -> int:
        # The random part keeps names apart even if an older catalogue is restored from a backup.
        segment = self._lease << 24 | int.from_bytes(os.urandom(3), "big")
        if segment in self.segments:
            return self._open()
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
            fd, self._fd, self._size, self._unsynced = self._fd, None, 0, 0
            os.close(fd)
