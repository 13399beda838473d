"""Working out the row index from the rows, to check it or to build it again."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from cas.datasets.ingest.identify import index_keys
from cas.datasets.mapping.fields import Mapping
from cas.datasets.read.scan import examples_of
from cas.errors import DamagedError
from cas.store import sorting
from cas.store.catalogue.tables import Table, key_number
from cas.store.compression import decompress
from cas.store.rows import packs
from cas.store.rows.batch_facts import all_batches
from cas.store.rows.index_entry import KEY_BYTES
from cas.store.rows.index_merge import replace_parts
from cas.store.rows.lines import take_lines
from cas.store.rows.packs import Pack
from cas.store.rows.row_reader import collected_rows
from cas.store.rows.row_writer import row_seed
from cas.store.sorting import Entries, Sorter
from cas.store.store import Store
from cas.support.parallel import Workers


def _entries(item: tuple[Mapping, int, Pack, list[bytes]]) -> Entries:
    mapping, seed, pack, frames = item
    slots = np.flatnonzero(~collected_rows(pack))
    lines = b"".join(map(decompress, frames))
    examples = examples_of(take_lines(lines, slots) if pack.collected else lines, mapping)
    keys = np.frombuffer(index_keys(examples.ids(), examples.lines, seed), f"S{KEY_BYTES}")
    return sorting.sort_distinct(sorting.join_fields(keys, (slots + pack.first).astype(">i8")))


def expected_entries(store: Store, batches: dict[int, dict[str, Any]]) -> Iterator[Entries]:
    """The sorted index entries of each pack of these batches that can be read."""
    with store.read() as txn:
        total = sum(pack.plain_ends[-1] for batch in batches for pack in packs.packs_of(txn, batch))

    def readable() -> Iterator[tuple[Mapping, int, Pack, list[bytes]]]:
        for batch, record in batches.items():
            mapping, seed = Mapping.from_json(record["mapping"]), row_seed(store, record["mapping"])
            with store.read() as txn:
                found = packs.packs_of(txn, batch)
            for listed in found:
                with contextlib.suppress(DamagedError):
                    pack, frames = packs.checked_frames(store, listed, range(len(listed.row_ends)))
                    yield mapping, seed, pack, list(map(bytes, frames))

    with Workers(__name__) as workers:
        workers.expect(total)
        done = 0
        for item, entries in workers.map(_entries, readable(), lambda item: item[2].length):
            done += item[2].plain_ends[-1]
            store.reporter.progress("checking rows", done, total)
            yield entries


def rebuild_index(store: Store) -> None:
    with store.read() as txn:
        old, batches = list(map(key_number, txn.keys(Table.ROW_INDEX))), all_batches(txn)
    sorter = Sorter(store)
    for entries in expected_entries(store, batches):
        sorter.add(entries)
    replace_parts(store, old, lambda _: sorting.merge(sorter.parts))
