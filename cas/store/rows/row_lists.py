"""A dataset's rows are a list of row numbers, kept in chunks as little-endian 64-bit integers."""

import struct
from collections.abc import Collection, Iterator

from cas.store.chunks.extents import read_chunk
from cas.store.contents import RowList
from cas.store.store import Store

NUMBERS_PER_CHUNK = 1 << 16
_FEW = 8


def positions_of(store: Store, contents: RowList, numbers: Collection[int]) -> Iterator[int]:
    """Where in a dataset these rows stand, in rising order."""
    low, high = min(numbers), max(numbers)
    for index, (chunk, (least, most)) in enumerate(zip(contents.chunks, contents.ranges, strict=True)):
        if most < low or least > high:
            continue
        data = read_chunk(store, chunk)
        if len(numbers) <= _FEW and not any(number.to_bytes(8, "little") in data for number in numbers):
            continue
        listed = struct.unpack(f"<{len(data) // 8}Q", data)
        yield from (at for at, number in enumerate(listed, index * NUMBERS_PER_CHUNK) if number in numbers)
