"""Chunks: byte strings of bounded size, each stored once under its BLAKE3."""

import struct
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import accumulate, groupby
from operator import xor
from typing import NamedTuple

from blake3 import blake3
from xxhash import xxh3_64_intdigest

from cas.errors import DamagedError
from cas.store import inline
from cas.store.catalogue.tables import Table
from cas.store.catalogue.transaction import Transaction
from cas.store.compression import compress, decompress
from cas.store.segments import bad_checksum, following_moves, read_spans
from cas.store.store import Store
from cas.support.batching import batched

_PLAIN, _ZSTD = 0, 1
# The other codecs: 2, 4 and 8 are the byte planes of floats of that width, and this one is for lists of rows.
ROW_NUMBERS = 3
# With this added to a width, it is a difference from another chunk, whose name comes first in its bytes.
IS_DIFFERENCE, IS_INLINE, NAME_BYTES = 0x40, 0x80, 32
# Writers keep chains far shorter, but two at once can each lengthen one.
_LONGEST_CHAIN = 64
_EXTENT = struct.Struct("<QQIQB")
unpack_extent = _EXTENT.unpack_from
_BYTES_PER_OPENING, _LOOKUPS_AT_ONCE = 1 << 18, 5000

Encoded = tuple[int, bytes]
"""A codec, and what it made of a chunk."""


class Extent(NamedTuple):
    segment: int
    offset: int
    length: int
    checksum: int
    codec: int
    data: bytes | None = None
    base: str | None = None

    @staticmethod
    def of(segment: int, offset: int, encoded: Encoded) -> "Extent":
        codec, stored = encoded
        base = stored[:NAME_BYTES].hex() if codec & IS_DIFFERENCE else None
        return Extent(segment, offset, len(stored), xxh3_64_intdigest(stored), codec, None, base)

    def to_bytes(self) -> bytes:
        segment, offset, length, checksum, codec, data, base = self
        head = _EXTENT.pack(segment, offset, length, checksum, codec if data is None else codec | IS_INLINE)
        return head + (data or (bytes.fromhex(base) if base else b""))

    @staticmethod
    def from_bytes(value: bytes) -> "Extent":
        segment, offset, length, checksum, codec = _EXTENT.unpack_from(value)
        data = value[_EXTENT.size :] if codec & IS_INLINE else None
        base = value[_EXTENT.size :][:NAME_BYTES].hex() if codec & IS_DIFFERENCE else None
        return Extent(segment, offset, length, checksum, codec & ~IS_INLINE, data, base)

    def moved_to(self, segment: int, offset: int) -> "Extent":
        return self._replace(segment=segment, offset=offset, data=None)


Chain = dict[str, Extent]
"""What it takes to read a chunk: first the one that is stored alone, then each difference, and last itself."""


def chunk_id(data: bytes | memoryview) -> str:
    return blake3(data).hexdigest()


def encode(data: bytes | memoryview, codec: int) -> Encoded:
    """`codec` is the one that suits the data, or 0."""
    if codec == ROW_NUMBERS:
        from cas.store.chunks.planes import encode_numbers

        packed = encode_numbers(data)
    elif codec and len(data) % codec == 0:
        from cas.store.chunks.planes import encode_floats

        packed = encode_floats(data, codec)
    else:
        codec, packed = _ZSTD, compress(data)
    return (codec, packed) if len(packed) < len(data) else (_PLAIN, bytes(data))


def as_it_is(data: bytes) -> Encoded:
    return _PLAIN, data


def decode(codec: int, stored: bytes) -> bytes:
    if codec == ROW_NUMBERS:
        return _decode_numbers(decompress(stored))
    if codec > _ZSTD:
        from cas.store.chunks.planes import decode_floats

        return decode_floats(stored, codec)
    return stored if codec == _PLAIN else decompress(stored)


def decode_chain(encoded: Sequence[Encoded]) -> bytes:
    first, *differences = encoded
    if not differences:
        return decode(*first)
    from cas.store.chunks.planes import decode_difference, in_order

    data: bytes | memoryview = decode(*first)
    for width, run in groupby(differences, lambda each: each[0] & ~IS_DIFFERENCE):
        ordered = in_order(data, width)
        for _, stored in run:
            ordered = decode_difference(memoryview(stored)[NAME_BYTES:], ordered)
        data = in_order(ordered.data, width).data
    return bytes(data)


def _decode_numbers(planes: bytes) -> bytes:
    """Undoes `planes.encode_numbers` without numpy, which quick commands must not import."""
    count, steps = len(planes) // 8, bytearray(len(planes))
    for byte in range(8):
        steps[byte::8] = planes[byte * count : (byte + 1) * count]
    return struct.pack(f"<{count}q", *accumulate(struct.unpack(f"<{count}q", steps), xor))


def save_extents(txn: Transaction, extents: Mapping[str, Extent]) -> None:
    keyed = {bytes.fromhex(chunk): extent for chunk, extent in extents.items()}
    txn.put_all(Table.CHUNKS, {key: extent.to_bytes() for key, extent in keyed.items()})
    inline.note(txn, Table.CHUNKS, {key: extent.length for key, extent in keyed.items() if extent.data is not None})


def find_chunk(txn: Transaction, chunk: str) -> Extent | None:
    """None also if its entry is damaged, so that it will be stored again."""
    value = txn.salvage(Table.CHUNKS, bytes.fromhex(chunk))
    return None if value is None else Extent.from_bytes(value)


def find_chunks(txn: Transaction, chunks: Iterable[str]) -> dict[str, Extent]:
    found = txn.salvage_all(Table.CHUNKS, map(bytes.fromhex, chunks))
    return {key.hex(): Extent.from_bytes(value) for key, value in found.items()}


def chain_of(find: Callable[[str], Extent | None], chunk: str) -> Chain | None:
    """None if a part of it is missing."""
    chain: Chain = {}
    while len(chain) < _LONGEST_CHAIN and chunk not in chain and (extent := find(chunk)):
        chain = {chunk: extent, **chain}
        if extent.base is None:
            return chain
        chunk = extent.base
    return None


def find_chain(txn: Transaction, chunk: str) -> Chain | None:
    return chain_of(partial(find_chunk, txn), chunk)


def locate_chain(store: Store, chunk: str) -> Chain:
    with store.read() as txn:
        if chain := find_chain(txn, chunk):
            return chain
        what = "the base of chunk" if find_chunk(txn, chunk) else "chunk"
    raise DamagedError(f"{what} {chunk[:12]} is missing: it was collected during this read, or is lost")


def locate(store: Store, chunk: str) -> Extent:
    return locate_chain(store, chunk)[chunk]


def bases_of(store: Store, chunks: Iterable[str]) -> dict[str, str]:
    """Of those that are differences, and of their bases that are too."""
    bases, waiting = dict[str, str](), set(chunks)
    while waiting:
        found: dict[str, str] = {}
        for batch in batched(waiting, _LOOKUPS_AT_ONCE):
            with store.read() as txn:
                values = txn.salvage_all(Table.CHUNKS, map(bytes.fromhex, batch))
            flagged = (each for each in values.items() if each[1][_EXTENT.size - 1] & IS_DIFFERENCE)
            found |= {key.hex(): Extent.from_bytes(value).base or "" for key, value in flagged}
        bases |= found
        waiting = set(found.values()) - bases.keys()
    return bases


def read_extent(store: Store, extent: Extent) -> bytes:
    """The stored bytes, checked but not decoded."""
    return _read_neighbours(store, [extent])[0]


def read_extents(store: Store, extents: Iterable[Extent]) -> Iterator[bytes]:
    """`read_extent` for many. Small ones that come in a row from one segment share the opening of it."""
    waiting: list[Extent] = []
    size = 0
    for extent in extents:
        if waiting and (extent.segment != waiting[0].segment or size > _BYTES_PER_OPENING):
            yield from _read_neighbours(store, waiting)
            waiting, size = [], 0
        waiting.append(extent)
        size += extent.length
    if waiting:
        yield from _read_neighbours(store, waiting)


def _read_neighbours(store: Store, extents: list[Extent]) -> list[bytes]:
    if extents[0].data is not None:
        return [extent.data or b"" for extent in extents]
    pieces = read_spans(store, extents[0].segment, [extent[1:3] for extent in extents])
    if list(map(xxh3_64_intdigest, pieces)) != [extent.checksum for extent in extents]:
        raise bad_checksum(extents[0].segment)
    return pieces


def read_encoded(store: Store, chunk: str, last_seen: Extent | None = None) -> Encoded:
    def read(extent: Extent) -> Encoded:
        return extent.codec, read_extent(store, extent)

    return following_moves(last_seen or locate(store, chunk), read, lambda: locate(store, chunk))


def read_chunk(store: Store, chunk: str) -> bytes:
    def read(chain: Chain) -> list[Encoded]:
        return [(extent.codec, read_extent(store, extent)) for extent in chain.values()]

    find = partial(locate_chain, store, chunk)
    return decode_chain(following_moves(find(), read, find))


def read_chunks(store: Store, chunks: Sequence[str]) -> Iterator[bytes]:
    from cas.support.parallel import on_threads  # quick commands do without it

    return on_threads(partial(read_chunk, store), chunks)
