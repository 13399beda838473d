"""Each dataset less some rows. The rows that stay are unpacked once, however many versions must be hashed."""

import mmap
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from blake3 import blake3
from numpy.typing import NDArray

from cas.datasets.ingest.named_files import NamedFiles
from cas.datasets.read.dataset import Dataset
from cas.datasets.read.scan import examples_of
from cas.erasing.search import Inventory, numbers_going
from cas.graph.kinds.dataset import DatasetRecord
from cas.graph.trace_table import ENTRIES_PER_CHUNK, FIELDS
from cas.identity.bulk import line_ends
from cas.store.chunks.extents import read_chunk
from cas.store.contents import RowList
from cas.store.rows.lines import Indexes
from cas.store.rows.row_reader import Numbers, load_numbers, read_blocks
from cas.store.rows.row_sets import RowValues
from cas.store.rows.row_writer import RowListWriter
from cas.store.store import Store
from cas.support.parallel import on_threads

Put = Callable[[bytes, int], str]
"""Stores a chunk with a codec, and gives its name."""

_PIECE_ROWS = 512


class Remaining(NamedTuple):
    record: DatasetRecord
    contents: RowList
    named: NamedFiles


class _Unpacked(NamedTuple):
    data: memoryview
    offsets: Indexes
    places: RowValues
    examples: NDArray[np.uint64] | None
    """The start of each row's example id, if some dataset has an example twice."""


def remaining(inventory: Inventory, going: dict[str, Indexes], put: Put) -> Iterator[tuple[str, Remaining]]:
    store = inventory.store
    for datasets in inventory.by_mapping(going):
        numbers, has_twins = inventory.numbers_of(datasets), any(d.contents.examples < d.rows for d in datasets)
        numbers = np.setdiff1d(numbers, numbers_going(store, datasets, going), assume_unique=True)
        offsets, examples, places = [np.zeros(1, np.intp)], [np.empty(0, np.uint64)], RowValues(np.int64)
        places.set(numbers, np.arange(len(numbers)))
        with store.home.scratch_file() as file:
            for lines in read_blocks(store, numbers):
                offsets.append(line_ends(lines) + offsets[-1][-1])
                examples += (
                    [np.frombuffer(examples_of(lines, datasets[0].mapping).ids(), np.uint64)[::4]] if has_twins else []
                )
                file.write(lines)
            file.write(b"\n")  # an empty file cannot be mapped
            file.flush()
            data = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
            rows = _Unpacked(data, np.concatenate(offsets), places, np.concatenate(examples) if has_twins else None)
            hashed = on_threads(partial(_hashed, store, rows, going), datasets, lambda each: 16 * each.rows)
            for done, (dataset, (kept, digest, size, count, named)) in enumerate(zip(datasets, hashed, strict=True)):
                listed = RowListWriter(put)
                listed.extend(kept)
                contents = _with_traces(store, dataset.contents, listed.finish(size, count), going[dataset.id], put)
                record = DatasetRecord.of(rows_digest=digest, mapping=dataset.mapping.to_json())
                store.reporter.progress("replacing versions", done, len(datasets))
                yield dataset.id, Remaining(record, contents, named)


def _hashed(
    store: Store, rows: _Unpacked, going: dict[str, Indexes], dataset: Dataset
) -> tuple[Numbers, str, int, int, NamedFiles]:
    kept = np.delete(load_numbers(store, dataset.contents), going[dataset.id])
    places, digest, named, size = rows.places.get(kept), blake3(), NamedFiles(dataset.mapping.files), 0
    # Stretches of neighbours are joined into pieces, since BLAKE3 is fast only on long ones.
    is_first = np.diff(places, prepend=-2) != 1
    is_first[::_PIECE_ROWS] = True
    firsts = np.flatnonzero(is_first)
    starts, stops = rows.offsets[places[firsts]], rows.offsets[places[np.append(firsts, len(places))[1:] - 1] + 1]
    stretches = list(map(slice, starts.tolist(), stops.tolist()))
    for low, high in pairwise([*np.flatnonzero(firsts % _PIECE_ROWS == 0).tolist(), len(firsts)]):
        digest.update(piece := b"".join(map(rows.data.__getitem__, stretches[low:high])))
        named.add(piece)
        size += len(piece)
    count = len(kept) if rows.examples is None else len(np.unique(rows.examples[places]))
    return kept, digest.hexdigest(), size, count, named


def _with_traces(store: Store, old: RowList, new: RowList, going: Indexes, put: Put) -> RowList:
    if not old.trace_chunks:  # a remote has no tables
        return new._replace(traces=old.traces and max(old.traces - len(going), 0))
    entries = np.frombuffer(b"".join(read_chunk(store, chunk) for chunk in old.trace_chunks), FIELDS)
    entries = entries[~np.isin(entries["position"], going)]
    entries["position"] = entries["position"].astype(np.intp) - np.searchsorted(going, entries["position"])
    pieces = [entries[start : start + ENTRIES_PER_CHUNK] for start in range(0, len(entries), ENTRIES_PER_CHUNK)]
    return new._replace(
        traces=len(np.unique(entries["id"])),
        trace_chunks=[put(piece.tobytes(), 0) for piece in pieces],
        trace_lasts=[piece[-1:].tobytes()[:8].hex() for piece in pieces],
    )
