"""After an add has stored damaged rows afresh, the other datasets that hold them get the new copies too."""

import contextlib

import numpy as np

from cas.errors import DamagedError
from cas.graph import objects
from cas.store.catalogue.transaction import Transaction
from cas.store.chunks.chunk_writer import ChunkWriter
from cas.store.rows.row_lists import datasets_drawing_on, save_row_list
from cas.store.rows.row_reader import load_numbers
from cas.store.rows.row_writer import RowListWriter
from cas.store.writer import Writer


def repoint_datasets(writer: Writer, chunks: ChunkWriter, replaced: dict[int, int]) -> None:
    old, new = np.array(sorted(replaced.items()), np.int64).T
    with writer.store.write() as txn:
        held = {id: objects.find_contents(txn, id) for id in datasets_drawing_on(txn, replaced)}
        writer.lease.hold(txn, held)
    repointed = {}
    for id, contents in held.items():
        with contextlib.suppress(DamagedError):
            if contents is not None and (hit := np.isin(numbers := load_numbers(writer.store, contents), old)).any():
                numbers[hit] = new[np.searchsorted(old, numbers[hit])]
                listed = RowListWriter(chunks.put)
                listed.extend(numbers)
                repointed[id] = {**contents, **listed.finish()}

    def publish(txn: Transaction) -> None:
        for id, contents in repointed.items():
            save_row_list(txn, id, contents)

    writer.on_publish(publish)
