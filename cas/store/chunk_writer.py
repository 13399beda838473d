"""Storing chunks: those that the store has, and can still read, are not written again."""

import threading

from xxhash import xxh3_64_intdigest

from cas.errors import DamagedError
from cas.store.chunks import Extent, chunk_id, encode, find_chunk, read_extent
from cas.store.tables import Table
from cas.store.transaction import Transaction
from cas.store.writer import Writer


class ChunkWriter:
    """Several threads may call `put` at once."""

    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._mutex = threading.Lock()
        self._seen: set[str] = set()
        self._written: dict[str, Extent] = {}
        self._damaged: dict[str, Extent] = {}
        writer.on_publish(self._publish)

    def put(self, data: bytes | memoryview, float_bytes: int = 0) -> str:
        """`float_bytes` is the width of the floats that the data consists of, if it does."""
        chunk = chunk_id(data)
        with self._mutex:
            if chunk in self._seen:
                return chunk
            self._seen.add(chunk)
        if not self._is_stored(chunk):
            codec, stored = encode(data, float_bytes)
            segment, offset = self._writer.data.append(stored)
            self._written[chunk] = Extent(segment, offset, len(stored), xxh3_64_intdigest(stored), codec)
        return chunk

    def _is_stored(self, chunk: str) -> bool:
        store, lease = self._writer.store, self._writer.lease
        with store.read() as txn:
            extent = find_chunk(txn, chunk)
            unpinned = extent is not None and not lease.pins(extent.segment)
        if unpinned:
            with store.write() as txn:
                if extent := find_chunk(txn, chunk):
                    lease.pin(txn, [extent.segment])
        if extent is None:
            return False
        try:
            read_extent(store, extent)
        except DamagedError:
            self._damaged[chunk] = extent
            return False
        return True

    def _publish(self, txn: Transaction) -> None:
        for chunk in sorted(self._written):
            # If another writer was first, its copy stands: a third may have pinned it.
            if find_chunk(txn, chunk) in (None, self._damaged.get(chunk)):
                txn.put(Table.CHUNKS, bytes.fromhex(chunk), self._written[chunk].to_bytes())
