"""Sorted files: segments of sorted, fixed-width entries, followed by a checksum for each page of them.

This module looks up single keys and does not need numpy; `sorting` does the bulk work.
"""

import mmap
import os
from bisect import bisect_left
from collections.abc import Iterable

from xxhash import xxh3_64_digest

from cas.errors import DamagedError
from cas.store.catalogue.tables import Table, number_key
from cas.store.catalogue.transaction import Transaction
from cas.store.segments import bad_checksum, open_segment, read_segment, segment_name
from cas.store.store import Store

PAGE_ENTRIES = 256
_CHECKSUM_BYTES = 8
# A map keeps a descriptor open, so a file up to this size is read instead.
_READ_WHOLE_BYTES = 128 << 10


def page_checksum(entries: bytes | memoryview, page: int) -> bytes:
    return xxh3_64_digest(entries, page)


def stored_bytes(count: int, width: int) -> int:
    return count * width + -(-count // PAGE_ENTRIES) * _CHECKSUM_BYTES


class _Unmapped:
    """Reads like a map. On NFS, touching the map of a file that another host has deleted would be a SIGBUS."""

    def __init__(self, store: Store, segment: int) -> None:
        self._store, self._segment = store, segment

    def __getitem__(self, span: slice) -> bytes:
        return read_segment(self._store, self._segment, span.start, span.stop - span.start)


class SortedFile:
    """Open it in the transaction that names it. Without `may_map` it is read into memory, however large."""

    def __init__(
        self, store: Store, txn: Transaction, segment: int, count: int, width: int, *, may_map: bool = True
    ) -> None:
        self.segment, self.count, self.width = segment, count, width
        self.pages = -(-count // PAGE_ENTRIES)
        self.checked = bytearray(self.pages)
        self.whole = txn.get(Table.INLINE_SORTED, number_key(segment)) or self._open(store, may_map)
        is_at_risk = store.catalogue.filesystem.network and isinstance(self.whole, mmap.mmap)
        self.data = _Unmapped(store, segment) if is_at_risk else self.whole

    def _open(self, store: Store, may_map: bool) -> bytes | mmap.mmap:
        with open(open_segment(store, self.segment), "rb") as file:
            if (size := os.fstat(file.fileno()).st_size) != stored_bytes(self.count, self.width):
                raise DamagedError(f"segment {segment_name(self.segment)} is truncated")
            if may_map and size > _READ_WHOLE_BYTES:
                return mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
            return file.read()

    def unmap_on_network(self) -> None:
        """Call it ahead of bulk work on a file that no lease anchors."""
        if isinstance(self.data, _Unmapped):
            self.whole = self.data = self.data[0 : stored_bytes(self.count, self.width)]

    def check(self, pages: Iterable[int]) -> None:
        end, size = self.count * self.width, PAGE_ENTRIES * self.width
        for page in pages:
            if not self.checked[page]:
                at = end + page * _CHECKSUM_BYTES
                entries = self.data[page * size : min((page + 1) * size, end)]
                if page_checksum(entries, page) != self.data[at : at + _CHECKSUM_BYTES]:
                    raise bad_checksum(self.segment)
                self.checked[page] = True

    def entry(self, index: int) -> bytes:
        if not self.checked[index // PAGE_ENTRIES]:
            self.check([index // PAGE_ENTRIES])
        return self.data[index * self.width : (index + 1) * self.width]

    def position(self, key: bytes) -> int:
        """The first entry that is not below `key`."""
        data, width = self.data, self.width
        index = bisect_left(range(0, self.count * width, width), key, key=lambda at: data[at : at + width])
        # Whatever the search saw on its way, sound entries on both sides prove the result.
        self.check([max(index - 1, 0) // PAGE_ENTRIES, min(index, self.count - 1) // PAGE_ENTRIES])
        return index

    def span(self, prefix: bytes) -> bytes:
        """The entries that begin with a prefix, joined."""
        first = last = self.position(prefix)
        if first < self.count and self.entry(first).startswith(prefix):
            is_alone = first + 1 == self.count or not self.entry(first + 1).startswith(prefix)
            last = first + 1 if is_alone else self.position(prefix.ljust(self.width + 1, b"\xff"))
            self.check(range(first // PAGE_ENTRIES, (last - 1) // PAGE_ENTRIES + 1))
        return self.data[first * self.width : last * self.width]

    def starting_with(self, prefix: bytes) -> Iterable[bytes]:
        for index in range(self.position(prefix), self.count):
            entry = self.entry(index)
            if not entry.startswith(prefix):
                break
            yield entry
