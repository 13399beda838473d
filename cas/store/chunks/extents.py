"""Chunks: byte strings of bounded size, each stored once under its BLAKE3."""

import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import accumulate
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

_PLAIN, _ZSTD = 0, 1
# The other codecs: 2, 4 and 8 are the byte planes of floats of that width, and this one is for lists of rows.
ROW_NUMBERS = 3
IS_INLINE = 0x80
_EXTENT = struct.Struct("<QQIQB")
pack_extent, unpack_extent = _EXTENT.pack, _EXTENT.unpack_from
_BYTES_PER_OPENING = 1 << 18

Encoded = tuple[int, bytes]
"""A codec, and what it made of a chunk."""


class Extent(NamedTuple):
    segment: int
    offset: int
    length: int
    checksum: int
    codec: int
    data: bytes | None = None

    def to_bytes(self) -> bytes:
        segment, offset, length, checksum, codec, data = self
        return pack_extent(segment, offset, length, checksum, codec if data is None else codec | IS_INLINE) + (
            data or b""
        )

    @staticmethod
    def from_bytes(value: bytes) -> "Extent":
        segment, offset, length, checksum, codec = _EXTENT.unpack_from(value)
        data = value[_EXTENT.size :] if codec & IS_INLINE else None
        return Extent(segment, offset, length, checksum, codec & ~IS_INLINE, data)

    def moved_to(self, segment: int, offset: int) -> "Extent":
        return self._replace(segment=segment, offset=offset, data=None)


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


def locate(store: Store, chunk: str) -> Extent:
    with store.read() as txn:
        extent = find_chunk(txn, chunk)
    if extent is None:
        raise DamagedError(f"chunk {chunk[:12]} is missing: it was collected during this read, or is lost")
    return extent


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
    return decode(*read_encoded(store, chunk))


def read_chunks(store: Store, chunks: Sequence[str]) -> Iterator[bytes]:
    from cas.support.parallel import on_threads  # quick commands do without it

    return on_threads(partial(read_chunk, store), chunks)
