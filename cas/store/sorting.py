"""Sorting, searching and merging arrays of fixed-width entries that begin with a hash.

Entries are numpy byte strings (`S<width>`), which compare as their bytes do.
"""

import mmap
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cas.store.catalogue.tables import Table, number_key
from cas.store.sorted_files import PAGE_ENTRIES, SortedFile, page_checksum
from cas.store.store import Store
from cas.store.writer import Writer

Entries = NDArray[np.bytes_]
Mask = NDArray[np.bool_]

SLICE_ENTRIES = 1 << 16
SPILL_BYTES = 4 << 20
_FAN_IN = 16


def field(entries: Entries, offset: int, dtype: str) -> NDArray[Any]:
    """A view of part of each entry."""
    return entries.getfield(np.dtype(dtype), offset)


def prefixes(entries: Entries, width: int) -> Entries:
    return field(entries, 0, f"S{width}")


def heads(entries: Entries) -> NDArray[np.uint64]:
    """The first eight bytes, as numbers."""
    return field(entries, 0, ">u8").astype(np.uint64)


def join_fields(*columns: NDArray[Any]) -> Entries:
    joined = np.empty(len(columns[0]), [("", column.dtype) for column in columns])
    for name, column in zip(joined.dtype.names or (), columns, strict=True):
        joined[name] = column
    return joined.view(f"S{joined.itemsize}")


def sort_order(entries: Entries) -> NDArray[np.intp]:
    """Numbers sort several times faster than strings, so only ties are compared in full."""
    keys = heads(entries)
    order = np.argsort(keys)
    keys = keys[order]
    same = keys[1:] == keys[:-1]
    if same.any():
        tied = np.flatnonzero(np.append(same, False) | np.append(False, same))
        order[tied] = order[tied][np.argsort(entries[order[tied]])]
    return order


def firsts(values: NDArray[Any]) -> Mask:
    """Which elements of a sorted array differ from the one before."""
    mask = np.empty(len(values), bool)
    mask[:1], mask[1:] = True, values[1:] != values[:-1]
    return mask


def among(values: NDArray[Any], others: NDArray[Any]) -> Mask:
    """`np.isin`, which takes several times as long for many keys that lie far apart."""
    found = np.zeros(len(values), bool)
    if len(values) and len(others):
        order, others = np.argsort(values), np.sort(others)
        found[order] = others[np.minimum(np.searchsorted(others, values := values[order]), len(others) - 1)] == values
    return found


def distinct(values: NDArray[Any]) -> NDArray[Any]:
    """`np.unique`, which hashes and is several times slower on values that are almost in order."""
    if len(values := values[firsts(values)]) > 1:
        values.sort()
        values = values[firsts(values)]
    return values


class Sorted:
    """Sorted entries, in memory or in a sorted file whose pages are checked as they are used."""

    def __init__(self, entries: Entries, file: SortedFile | None = None) -> None:
        self.entries, self._file = entries, file

    @staticmethod
    def of_file(file: SortedFile) -> "Sorted":
        """On a network filesystem the file must be anchored or unmapped, or the lock held."""
        file.data = file.whole
        return Sorted(np.frombuffer(file.whole, f"S{file.width}", file.count), file)

    def __len__(self) -> int:
        return len(self.entries)

    def find_last(self, keys: Entries) -> tuple[Mask, Entries]:
        """Which keys begin an entry, and for each key the last such entry, or else an unrelated one."""
        bounds = keys
        if missing := self.entries.itemsize - keys.itemsize:
            bounds = join_fields(keys, np.full(len(keys), b"\xff" * missing))
        beyond = np.searchsorted(self.entries, bounds, "right")
        last = np.maximum(beyond - 1, 0)
        if self._file is not None:
            pages = np.append(last, np.minimum(beyond, len(self) - 1)) // PAGE_ENTRIES
            self._file.check(pages[np.frombuffer(self._file.checked, np.uint8)[pages] == 0].tolist())
        found = self.entries[last]
        return prefixes(found, keys.itemsize) == keys, found

    def slices(self, bounds: Entries) -> Iterator[Entries]:
        return self._up_to(np.searchsorted(self.entries, bounds).tolist())

    def in_slices(self) -> Iterator[Entries]:
        return self._up_to(range(SLICE_ENTRIES, len(self), SLICE_ENTRIES))

    def _up_to(self, stops: Iterable[int]) -> Iterator[Entries]:
        start = 0
        for stop in [*stops, len(self)]:
            if self._file is not None:
                self._file.check(range(start // PAGE_ENTRIES, min(stop // PAGE_ENTRIES + 1, self._file.pages)))
            yield self.entries[start:stop]
            start = stop


def find_last(parts: Iterable[Sorted], keys: Entries, width: int) -> tuple[Mask, Entries]:
    """`Sorted.find_last` over several parts. Sorted keys are found faster."""
    found, best = np.zeros(len(keys), bool), np.zeros(len(keys), f"S{width}")
    for part in parts:
        hit, entries = part.find_last(keys)
        if hit.any():
            better = hit & (entries > best) if found.any() else hit
            best[better] = entries[better]
            found |= hit
    return found, best


def merge(parts: Sequence[Sorted]) -> Iterator[Entries]:
    """The distinct entries of all parts, in sorted slices. Entries with one head share a slice."""
    if not parts:
        return
    count = sum(map(len, parts)) // SLICE_ENTRIES + 1
    bounds = np.array([(index << 64) // count for index in range(1, count)], ">u8").view("S8")
    bounds = bounds.astype(parts[0].entries.dtype)
    for pieces in zip(*(part.slices(bounds) for part in parts), strict=True):
        entries = np.concatenate(pieces)
        if len(entries):
            yield entries if len(parts) == 1 else sort_distinct(entries)


def sort_distinct(entries: Entries) -> Entries:
    entries = entries[sort_order(entries)]
    return entries if firsts(heads(entries)).all() else entries[firsts(entries)]


class Sorter:
    """Collects any number of entries in bounded memory, and keeps them searchable."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._levels: list[list[Sorted]] = [[]]

    @property
    def parts(self) -> list[Sorted]:
        return [part for level in self._levels for part in level]

    def add(self, entries: Entries) -> None:
        """The entries must be sorted and distinct."""
        if not len(entries):
            return
        self._levels[0].append(Sorted(entries))
        for depth, level in enumerate(self._levels):
            if len(level) < _FAN_IN:
                break
            if depth + 1 == len(self._levels):
                self._levels.append([])
            self._levels[depth + 1].append(self._combine(level))
            level.clear()

    def _combine(self, parts: list[Sorted]) -> Sorted:
        if sum(part.entries.nbytes for part in parts) < SPILL_BYTES:
            return Sorted(np.concatenate(list(merge(parts))))
        with self._store.scratch_file() as file:
            for entries in merge(parts):
                file.write(entries.data)
            file.flush()
            mapped = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
        return Sorted(np.frombuffer(mapped, parts[0].entries.dtype))


def write_sorted(writer: Writer, slices: Iterable[Entries]) -> tuple[int, int] | None:
    """Write sorted slices as one sorted file. Gives its segment and its number of entries, if it has any."""
    file, count, rest = writer.new_file(), 0, b""
    checksums: list[bytes] = []
    for entries in slices:
        if not len(entries):
            continue
        count += len(entries)
        data = entries.tobytes()
        file.append(data, may_roll=False)
        size, unsummed = PAGE_ENTRIES * entries.itemsize, memoryview(rest + data)
        whole = len(unsummed) - len(unsummed) % size
        for at in range(0, whole, size):
            checksums.append(page_checksum(unsummed[at : at + size], len(checksums)))
        rest = bytes(unsummed[whole:])
    if not count:
        return None
    if rest:
        checksums.append(page_checksum(rest, len(checksums)))
    segment, _ = file.append(b"".join(checksums), may_roll=False)
    if small := file.inline.get(segment):
        writer.on_publish(lambda txn: txn.put(Table.INLINE_SORTED, number_key(segment), bytes(small)))
    return segment, count
