"""A run's traces as arrays, which take some 60 bytes for each."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cas.datasets.mapping.logged import Keys
from cas.datasets.read.dataset import Dataset
from cas.graph.trace_table import ENTRIES_PER_CHUNK, ENTRY, FIELDS, TraceEntry, entries_in
from cas.splits.assignments import DIGEST_BYTES
from cas.store import sorting
from cas.store.chunks.extents import read_chunks
from cas.store.rows.lines import Indexes
from cas.store.sorting import Entries, firsts, heads
from cas.store.store import Store


class Columns(NamedTuple):
    """An entry for each row that gives a trace, in the order of files, rows and repeats."""

    id: Keys
    """Its first eight bytes."""
    example: Entries
    """The start of its id."""
    content: Entries
    position: Indexes
    file: NDArray[np.int32]
    place: NDArray[np.uint32]
    """In its file's table."""

    def of_file(self, file: int) -> slice:
        return slice(*np.searchsorted(self.file, [file, file + 1]).tolist())


def load_columns(store: Store, datasets: Sequence[Dataset]) -> Columns:
    files = [_of_file(store, dataset, number) for number, dataset in enumerate(datasets)]
    return files[0] if len(files) == 1 else Columns(*map(np.concatenate, zip(*files, strict=True)))


def _of_file(store: Store, dataset: Dataset, number: int) -> Columns:
    parts: list[list[Any]] = [[] for _ in range(6)]
    for at, chunk in enumerate(read_chunks(store, dataset.contents.trace_chunks)):
        entries = np.frombuffer(chunk, FIELDS)
        places = np.arange(len(entries), dtype=np.uint32) + np.uint32(at * ENTRIES_PER_CHUNK)
        examples = sorting.prefixes(entries["example"], DIGEST_BYTES)
        narrow = heads(entries["id"]), examples.copy(), entries["content"].copy(), entries["position"].astype(np.intp)
        for part, values in zip(parts, (*narrow, places, entries["repeat"].astype(np.intp)), strict=True):
            part.append(values)
    id, example, content, position, place, repeat = (np.concatenate(parts.pop(0)) for _ in range(6))
    order = np.argsort(position * (int(repeat.max()) + 1) + repeat)
    return Columns(
        id[order], example[order], content[order], position[order], np.full(len(id), number, np.int32), place[order]
    )


def first_of_each(keys: Keys) -> Indexes:
    """Where each distinct key comes first, in order."""
    return np.arange(len(keys)) if firsts(np.sort(keys)).all() else np.sort(np.unique(keys, return_index=True)[1])


def whole_entries(store: Store, datasets: Sequence[Dataset], columns: Columns, wanted: Indexes) -> list[TraceEntry]:
    found: list[Any] = [None] * len(wanted)
    for file, dataset in enumerate(datasets):
        ours = np.flatnonzero(columns.file[wanted] == file)
        ours = ours[np.argsort(columns.place[wanted[ours]])]
        chunks, offsets = np.divmod(columns.place[wanted[ours]], ENTRIES_PER_CHUNK)
        starts = np.flatnonzero(firsts(chunks))
        data = read_chunks(store, [dataset.contents.trace_chunks[at] for at in chunks[starts].tolist()])
        for chunk, part in zip(data, np.split(np.arange(len(ours)), starts[1:]), strict=False):
            picked = np.frombuffer(chunk, f"V{ENTRY.size}")[offsets[part]].tobytes()
            for at, entry in zip(ours[part].tolist(), entries_in(picked, dataset.id), strict=True):
                found[at] = entry
    return found
