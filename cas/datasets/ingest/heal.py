"""After an add has stored damaged rows afresh, the other datasets that hold them get the new copies too."""

import contextlib

import numpy as np

from cas.errors import DamagedError
from cas.graph import objects
from cas.graph.kinds.dataset import drawing_on, row_list
from cas.store.chunks.chunk_writer import ChunkWriter
from cas.store.contents import MANY_BATCHES
from cas.store.rows.packs import batch_of
from cas.store.rows.row_reader import load_numbers
from cas.store.rows.row_writer import RowListWriter
from cas.store.writer import Writer


def repoint_datasets(writer: Writer, chunks: ChunkWriter, replaced: dict[int, int]) -> None:
    old, new = np.array(sorted(replaced.items()), np.int64).T
    with writer.store.write() as txn:
        held = {id: row_list(txn, id) for id in drawing_on(txn, {MANY_BATCHES, *map(batch_of, replaced)})}
        writer.lease.hold(txn, held)
    repointed = {}
    for id, contents in held.items():
        with contextlib.suppress(DamagedError):
            if contents is not None and (hit := np.isin(numbers := load_numbers(writer.store, contents), old)).any():
                numbers[hit] = new[np.searchsorted(old, numbers[hit])]
                listed = RowListWriter(chunks.put)
                listed.extend(numbers)
                fresh = listed.finish(contents.size, contents.examples)
                repointed[id] = contents._replace(chunks=fresh.chunks, ranges=fresh.ranges, batches=fresh.batches)
    writer.on_publish(lambda txn: objects.set_contents(txn, repointed))
