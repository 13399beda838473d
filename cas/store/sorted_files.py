"""Runs: segments of sorted, fixed-width entries, followed by a checksum for each page of them.

This module looks up single keys and does not need numpy; `sorting` does the bulk work.
"""

import mmap
import os
from bisect import bisect_left
from collections.abc import Iterable

from xxhash import xxh3_64_digest

from cas.errors import DamagedError
from cas.store.segments import bad_checksum, open_segment, read_segment, segment_name
from cas.store.store import Store

PAGE_ENTRIES = 256
_CHECKSUM_BYTES = 8


def page_checksum(entries: bytes | memoryview, page: int) -> bytes:
    return xxh3_64_digest(entries, page)


def run_bytes(count: int, width: int) -> int:
    return count * width + -(-count // PAGE_ENTRIES) * _CHECKSUM_BYTES


class _Unmapped:
    """Reads like a map. On NFS, touching the map of a file that another host has deleted would be a SIGBUS."""

    def __init__(self, store: Store, segment: int) -> None:
        self._store, self._segment = store, segment

    def __getitem__(self, span: slice) -> bytes:
        return read_segment(self._store, self._segment, span.start, span.stop - span.start)


class Run:
    def __init__(self, store: Store, segment: int, count: int, width: int) -> None:
        self.segment, self.count, self.width = segment, count, width
        self.pages = -(-count // PAGE_ENTRIES)
        self.checked = bytearray(self.pages)
        fd = open_segment(store, segment)
        try:
            if os.fstat(fd).st_size != run_bytes(count, width):
                raise DamagedError(f"segment {segment_name(segment)} is truncated")
            self.mapped = mmap.mmap(fd, 0, prot=mmap.PROT_READ)
        finally:
            os.close(fd)
        self.data = _Unmapped(store, segment) if store.catalogue.filesystem.network else self.mapped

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
