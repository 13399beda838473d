"""Storing chunks: those that the store has, and can still read, are not written again."""

import threading
from collections import deque
from collections.abc import Collection, Iterable, Mapping, Sequence

from xxhash import xxh3_64_intdigest

from cas.errors import DamagedError
from cas.store.catalogue.tables import Table
from cas.store.catalogue.transaction import Transaction
from cas.store.chunks.extents import (
    Encoded,
    Extent,
    chunk_id,
    encode,
    find_chunks,
    pack_extent,
    read_extent,
    read_extents,
    save_extents,
)
from cas.store.writer import Writer


class ChunkWriter:
    """Several threads may call `put` at once."""

    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._mutex = threading.Lock()
        self._seen: set[str] = set()
        self._written: dict[str, bytes] = {}
        self._damaged: dict[str, Extent] = {}
        writer.on_publish(self._publish)

    def put(self, data: bytes | memoryview, codec: int = 0) -> str:
        """`codec` is the width of the floats that the data consists of, if it does, or `ROW_NUMBERS`."""
        return self.put_all([data], codec)[0]

    def put_all(self, pieces: Sequence[bytes | memoryview], codec: int = 0) -> list[str]:
        """Many small pieces share one transaction and one write."""
        ids = list(map(chunk_id, pieces))
        by_id = dict(zip(ids, pieces, strict=True))
        self.put_encoded({chunk: encode(by_id[chunk], codec) for chunk in self.take_on(by_id)})
        return ids

    def take_on(self, chunks: Iterable[str]) -> list[str]:
        """Those of some distinct chunks that the store lacks. The caller must now put them."""
        with self._mutex:
            unseen = [chunk for chunk in chunks if chunk not in self._seen]
            self._seen.update(unseen)
        stored = self._stored(unseen) if unseen else ()
        return [chunk for chunk in unseen if chunk not in stored]

    def put_encoded(self, encoded: Mapping[str, Encoded]) -> None:
        if encoded:
            segment, offset = self._writer.data.append(b"".join([data for _, data in encoded.values()]))
            for chunk, (codec, data) in encoded.items():
                self._written[chunk] = pack_extent(segment, offset, len(data), xxh3_64_intdigest(data), codec)
                offset += len(data)

    def _stored(self, chunks: Collection[str]) -> set[str]:
        store, lease = self._writer.store, self._writer.lease

        with store.read() as txn:
            extents = find_chunks(txn, chunks)
            are_anchored = all(lease.anchors(extent.segment) for extent in extents.values())
        if not are_anchored:
            with store.write() as txn:
                extents = find_chunks(txn, chunks)
                lease.anchor(txn, {extent.segment for extent in extents.values()})
        try:
            deque(read_extents(store, extents.values()), maxlen=0)
        except DamagedError:
            self._damaged |= {chunk: extent for chunk, extent in extents.items() if not self._is_sound(extent)}
        return {chunk for chunk in extents if chunk not in self._damaged}

    def _is_sound(self, extent: Extent) -> bool:
        try:
            read_extent(self._writer.store, extent)
        except DamagedError:
            return False
        return True

    def _publish(self, txn: Transaction) -> None:
        # If another writer was first, its copy stands: a third may have anchored it.
        found = find_chunks(txn, self._written)
        others = {chunk: extent for chunk, extent in found.items() if extent != self._damaged.get(chunk)}
        self._writer.lease.anchor(txn, [extent.segment for extent in others.values()])
        ours, file = {c: extent for c, extent in self._written.items() if c not in others}, self._writer.data
        if file.inline:
            extents = zip(ours, map(Extent.from_bytes, ours.values()), strict=True)
            save_extents(txn, {chunk: extent._replace(data=file.inline_bytes(extent)) for chunk, extent in extents})
        else:
            txn.put_all(Table.CHUNKS, dict(zip(map(bytes.fromhex, ours), ours.values(), strict=True)))
