"""Reading many files in any order, each with one system call."""

import contextlib
import os
import weakref
from collections.abc import Iterable
from typing import Any

import msgspec
from xxhash import xxh3_64_intdigest

from cas.errors import DamagedError
from cas.files.blobs import read_blob
from cas.store.catalogue.tables import Table
from cas.store.chunks.extents import IS_DIFFERENCE, IS_INLINE, decode, unpack_extent
from cas.store.segments import open_segment, read_segment
from cas.store.store import Store
from cas.support.batching import batched

_MOST_OPEN, _LOOKUPS_AT_ONCE = 64, 20_000


class _Contents(msgspec.Struct, gc=False):
    chunks: tuple[str, ...] = ()


def _close_all(fds: dict[int, int]) -> None:
    for fd in fds.values():
        os.close(fd)


class FileReader:
    """It can be used from several threads, after a fork, and after pickling."""

    def __init__(self, store: Store) -> None:
        self._store, self._fds = store, dict[int, int]()
        self._places: dict[str, bytes] = {}
        weakref.finalize(self, _close_all, self._fds)

    def __reduce__(self) -> tuple[Any, ...]:
        return FileReader, (self._store,), {"_places": self._places}

    def expect(self, blobs: Iterable[str]) -> None:
        """Looks up where those lie that fill one chunk."""
        read = msgspec.json.Decoder(_Contents).decode
        for batch in batched(blobs, _LOOKUPS_AT_ONCE):
            with self._store.read() as txn:
                found = txn.salvage_all(Table.CONTENTS, map(bytes.fromhex, batch))
                chunks = zip(found, (each.chunks for each in map(read, found.values())), strict=True)
                sole = {bytes.fromhex(own[0]): blob for blob, own in chunks if len(own) == 1}
                extents = txn.salvage_all(Table.CHUNKS, sole)
            self._places.update(zip(map(bytes.hex, map(sole.__getitem__, extents)), extents.values(), strict=True))

    def read(self, blob: str) -> bytes:
        """If gc has moved it meanwhile, its checksum fails, and it is looked up again."""
        if place := self._places.get(blob):
            segment, offset, length, checksum, codec = unpack_extent(place)
            if not codec & (IS_INLINE | IS_DIFFERENCE):
                fd = self._fds.get(segment) or self._open(segment)
                try:
                    data = os.pread(fd, length, offset) if fd else read_segment(self._store, segment, offset, length)
                    if xxh3_64_intdigest(data) == checksum:
                        return decode(codec, data) if codec else data
                except (OSError, DamagedError):
                    pass
        return b"".join(read_blob(self._store, blob))

    def _open(self, segment: int) -> int | None:
        with contextlib.suppress(DamagedError):
            if len(self._fds) < _MOST_OPEN:
                if (kept := self._fds.setdefault(segment, fd := open_segment(self._store, segment))) != fd:
                    os.close(fd)
                return kept
        return None
