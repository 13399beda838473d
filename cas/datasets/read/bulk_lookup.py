"""Finding thousands of examples at once. `lookup` does the same for a few, without numpy's start-up."""

from collections.abc import Sequence

import numpy as np

from cas.datasets.mapping.fields import Mapping
from cas.datasets.read.scan import examples_of
from cas.store import sorting
from cas.store.catalogue.tables import Table, number_key
from cas.store.rows import row_index
from cas.store.rows.index_entry import ENTRY_BYTES, ID_BYTES
from cas.store.rows.lines import groups
from cas.store.rows.packs import BATCH_SHIFT
from cas.store.rows.row_reader import RowReader
from cas.store.rows.row_writer import entry_numbers
from cas.store.store import Store


def canonical_examples(store: Store, ids: Sequence[str]) -> dict[str, bytes]:
    """The JSON of those that are found. It tries only one row for each, which may have been collected."""
    with store.read() as txn:
        files = [sorting.Sorted.of_file(file) for file in row_index.open_parts(store, txn)]
        starts = sorting.prefixes(np.frombuffer(bytes.fromhex("".join(ids)), "S32"), ID_BYTES)
        hit, entries = sorting.find_last(files, sorting.sort_distinct(starts), ENTRY_BYTES)
    numbers, found = np.sort(entry_numbers(entries[hit])), dict[str, bytes]()
    for batch, places in groups(numbers >> BATCH_SHIFT):
        with store.read() as txn:
            record, reader = txn.load(Table.BATCHES, number_key(batch)), RowReader(store, numbers[places])
        if not len(wanted := numbers[places][reader.holds(numbers[places])]):
            continue
        for lines in reader.blocks(wanted):
            examples = examples_of(lines, Mapping.from_json(record["mapping"]))
            found.update(zip(examples.ids().hex(" ", 32).split(), examples.canonical, strict=True))
    return found
