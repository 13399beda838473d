"""A dataset's rows are a list of row numbers, kept in chunks as little-endian 64-bit integers."""

import struct
from collections.abc import Collection, Iterator

from cas.graph import objects
from cas.graph.objects import Contents
from cas.store.catalogue.tables import Table, number_key
from cas.store.catalogue.transaction import Transaction
from cas.store.chunks.extents import read_chunk
from cas.store.rows.packs import batch_of
from cas.store.store import Store

NUMBERS_PER_CHUNK = 1 << 16
_FEW = 8


def save_row_list(txn: Transaction, dataset: str, contents: Contents) -> None:
    objects.set_contents(txn, dataset, contents)
    txn.put(Table.ROWS_DIGESTS, bytes.fromhex(objects.get(txn, dataset).value[1] + dataset))
    if "trace_chunks" in contents:
        txn.put(Table.TRACE_FILES, bytes.fromhex(dataset))
    for batch in contents["batches"]:
        txn.put(Table.BATCH_USERS, number_key(batch) + bytes.fromhex(dataset))


def datasets_drawing_on(txn: Transaction, numbers: Collection[int]) -> list[str]:
    """Every dataset that may hold one of these rows."""
    batches = sorted(set(map(batch_of, numbers)))
    return list({key[8:].hex(): 0 for batch in batches for key in txn.keys(Table.BATCH_USERS, number_key(batch))})


def positions_of(store: Store, contents: Contents, numbers: Collection[int]) -> Iterator[int]:
    """Where in a dataset these rows stand, in rising order."""
    low, high = min(numbers), max(numbers)
    for index, (chunk, (least, most)) in enumerate(zip(contents["chunks"], contents["ranges"], strict=True)):
        if most < low or least > high:
            continue
        data = read_chunk(store, chunk)
        if len(numbers) <= _FEW and not any(number.to_bytes(8, "little") in data for number in numbers):
            continue
        listed = struct.unpack(f"<{len(data) // 8}Q", data)
        yield from (at for at, number in enumerate(listed, index * NUMBERS_PER_CHUNK) if number in numbers)
