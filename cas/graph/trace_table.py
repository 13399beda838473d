"""The traces of an imported file: a fixed-width entry for each row that gives one, sorted by trace id, in chunks.

Single lookups need no numpy.
"""

import struct
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from operator import attrgetter
from typing import NamedTuple

from cas.graph import objects
from cas.store.catalogue.tables import Table
from cas.store.chunks.extents import read_chunk
from cas.store.contents import RowList
from cas.store.store import Store

ENTRIES_PER_CHUNK = 1024
ENTRY = struct.Struct(">32s32s16sIQ")
FIELDS = [("id", "S32"), ("example", "S32"), ("content", "S16"), ("repeat", ">u4"), ("position", ">u8")]
"""The same, for numpy."""


class TraceEntry(NamedTuple):
    id: str
    example: str
    content: bytes
    """A digest of example, output and contexts, which is all that a verdict depends on."""
    repeat: int
    position: int
    """Of its row in `dataset`."""
    dataset: str


def entries_in(data: bytes, dataset: str) -> Iterator[TraceEntry]:
    return (TraceEntry(id.hex(), example.hex(), *rest, dataset) for id, example, *rest in ENTRY.iter_unpack(data))  # type: ignore[call-arg]


def distinct_traces(store: Store, files: Iterable[str]) -> list[TraceEntry]:
    """Of a run, in the order of its files and their rows."""
    distinct: dict[str, TraceEntry] = {}
    for id in files:
        with store.read() as txn:
            chunks = objects.contents_as(txn, id, RowList).trace_chunks
        entries = (entry for chunk in chunks for entry in entries_in(read_chunk(store, chunk), id))
        for entry in sorted(entries, key=attrgetter("position", "repeat")):
            distinct.setdefault(entry.id, entry)
    return list(distinct.values())


def judged_contents(store: Store, contents: RowList) -> set[bytes]:
    """Just the `content` of each trace."""
    return {entry[2] for chunk in contents.trace_chunks for entry in ENTRY.iter_unpack(read_chunk(store, chunk))}


def traces_with_prefix(store: Store, prefix: str) -> Iterator[TraceEntry]:
    """A trace comes once for each row that gives it."""
    with store.read() as txn:
        tables = {key.hex(): objects.find_contents_as(txn, key.hex(), RowList) for key in txn.keys(Table.TRACE_FILES)}
    for dataset, contents in tables.items():
        if contents is not None:
            yield from _search(store, dataset, contents, prefix)


def _search(store: Store, dataset: str, contents: RowList, prefix: str) -> Iterator[TraceEntry]:
    lowest = bytes.fromhex(prefix.ljust(64, "0"))
    for chunk in contents.trace_chunks[bisect_left(contents.trace_lasts, prefix[:16]) :]:
        data = read_chunk(store, chunk)
        start = bisect_left(range(0, len(data), ENTRY.size), lowest, key=lambda at: data[at : at + 32])
        for entry in entries_in(data[start * ENTRY.size :], dataset):
            if not entry.id.startswith(prefix):
                return
            yield entry
