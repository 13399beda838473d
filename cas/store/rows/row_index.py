"""The index from example ids to row numbers: a few sorted files, merged as they pile up.

An entry can outlive its row; the pack says whether the row is still there.
"""

import struct
from collections.abc import Iterator
from operator import itemgetter

from cas.errors import DamagedError
from cas.store.catalogue.tables import Table, key_number
from cas.store.catalogue.transaction import Transaction
from cas.store.rows.index_entry import ENTRY_BYTES, ID_BYTES, KEY_BYTES
from cas.store.sorted_files import SortedFile
from cas.store.store import Store


def part_sizes(txn: Transaction) -> dict[int, int]:
    """The number of entries in each sorted file, by segment."""
    return {key_number(key): count for key, count in txn.load_all(Table.ROW_INDEX)}


def open_parts(store: Store, txn: Transaction) -> list[SortedFile]:
    return [SortedFile(store, txn, segment, count, ENTRY_BYTES) for segment, count in part_sizes(txn).items()]


def row_numbers(files: list[SortedFile], id_start: bytes) -> Iterator[int]:
    """The rows whose example's id begins with these eight bytes."""
    return (key_number(entry[KEY_BYTES:]) for file in files for entry in file.starting_with(id_start))


def all_row_numbers(files: list[SortedFile], id_start: bytes) -> set[int]:
    """The same, all at once: there may be a million."""
    entries = b"".join(file.span(id_start) for file in files)
    return set(map(itemgetter(0), struct.iter_unpack(f">{KEY_BYTES}xQ", entries)))


def id_starts(files: list[SortedFile], prefix: str) -> Iterator[bytes]:
    """The first eight bytes of the ids that begin with some hex digits. One may come once from each sorted file."""
    prefix = prefix[: 2 * ID_BYTES]
    for file in files:
        index = file.position(bytes.fromhex(prefix.ljust(2 * ID_BYTES, "0")))
        while index < file.count and (start := file.entry(index)[:ID_BYTES]).hex().startswith(prefix):
            yield start
            index = file.position(start + b"\xff" * ENTRY_BYTES)


def is_sound(store: Store, most_entries: int | None = None) -> bool:
    """Whether the index passes its checksums. The pages of sorted files with more entries are taken on trust."""
    try:
        with store.read() as txn:
            files = open_parts(store, txn)
        for file in files:
            file.check(range(file.pages) if most_entries is None or file.count <= most_entries else ())
    except DamagedError:
        return False
    return True
