"""Storing chunks: those that the store has, and can still read, are not written again."""

import contextlib
import threading
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from cas.errors import DamagedError
from cas.store.catalogue.transaction import Transaction
from cas.store.chunks.differences import MOST_DEPTH, encode_against
from cas.store.chunks.extents import (
    Chain,
    Encoded,
    Extent,
    chain_of,
    chunk_id,
    decode_chain,
    encode,
    find_chain,
    find_chunks,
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
        self._written: dict[str, Extent] = {}
        self._damaged: dict[str, Extent] = {}
        self._anchored: dict[str, Extent] = {}
        """Of the chunks that served as bases."""
        writer.on_publish(self._publish)

    def put(self, data: bytes | memoryview, codec: int = 0, like: str | None = None) -> str:
        """`codec` is the width of the floats that the data consists of, if it does, or `ROW_NUMBERS`.

        Floats may be stored as their difference from the chunk that they are `like`, or from a base of that.
        """
        if self.take_on([chunk := chunk_id(data)]):
            bases = self._bases(like) if like and chunk not in self._damaged else None
            self.put_encoded({chunk: encode_against(data, codec, bases) if bases else encode(data, codec)})
        return chunk

    def put_all(self, pieces: Sequence[bytes | memoryview]) -> list[str]:
        """Many small pieces share one transaction and one write."""
        by_id = dict(zip(ids := list(map(chunk_id, pieces)), pieces, strict=True))
        self.put_encoded({chunk: encode(by_id[chunk], 0) for chunk in self.take_on(by_id)})
        return ids

    def is_difference(self, chunk: str) -> bool:
        """Whether this writer made it one."""
        return chunk in self._written and self._written[chunk].base is not None

    def take_on(self, chunks: Iterable[str]) -> list[str]:
        """Those of some distinct chunks that the store lacks. The caller must now put them."""
        with self._mutex:
            unseen = [chunk for chunk in chunks if chunk not in self._seen]
            self._seen.update(unseen)
        stored = self.stored(unseen) if unseen else ()
        return [chunk for chunk in unseen if chunk not in stored]

    def put_encoded(self, encoded: Mapping[str, Encoded]) -> None:
        if encoded:
            segment, offset = self._writer.data.append(b"".join([data for _, data in encoded.values()]))
            for chunk, each in encoded.items():
                self._written[chunk] = Extent.of(segment, offset, each)
                offset += len(each[1])

    def stored(self, chunks: Collection[str]) -> dict[str, Chain]:
        """Those that are sound. gc now leaves them, and their bases, where they are."""
        store, (extents, chains) = self._writer.store, self._anchor(chunks)
        try:
            deque(read_extents(store, _extents_in(chains)), maxlen=0)
        except DamagedError:
            chains = {chunk: chain for chunk, chain in chains.items() if all(map(self._is_sound, chain.values()))}
        self._damaged |= {chunk: extent for chunk, extent in extents.items() if chunk not in chains}
        return chains

    def _anchor(self, chunks: Collection[str]) -> tuple[dict[str, Extent], dict[str, Chain]]:
        store, lease = self._writer.store, self._writer.lease
        with store.read() as txn:
            chains = _chains(txn, extents := find_chunks(txn, chunks))
            if all(lease.anchors(extent.segment) for extent in _extents_in(chains)):
                return extents, chains
        with store.write() as txn:
            chains = _chains(txn, extents := find_chunks(txn, chunks))
            lease.anchor(txn, {extent.segment for extent in _extents_in(chains)})
        return extents, chains

    def _bases(self, like: str) -> list[tuple[str, bytes]]:
        """Those of its chain that can take another difference."""

        def find(chunk: str) -> Extent | None:
            if chunk not in self._written and chunk not in self._anchored:
                self._anchored |= self._anchor([chunk])[1].get(chunk, {})
            return self._written.get(chunk) or self._anchored.get(chunk)

        bases: list[tuple[str, bytes]] = []
        with contextlib.suppress(DamagedError):
            for chunk, extent in list((chain_of(find, like) or {}).items())[:MOST_DEPTH]:
                stored = extent.codec, self._writer.data.inline_bytes(extent) or read_extent(self._writer.store, extent)
                bases.append((chunk, decode_chain([(0, bases[-1][1]), stored] if bases else [stored])))
        return bases

    def _is_sound(self, extent: Extent) -> bool:
        try:
            read_extent(self._writer.store, extent)
        except DamagedError:
            return False
        return True

    def _publish(self, txn: Transaction) -> None:
        # If another writer was first, its copy stands: a third may have anchored it.
        found = find_chunks(txn, self._written)
        others = _chains(txn, {chunk: extent for chunk, extent in found.items() if extent != self._damaged.get(chunk)})
        self._writer.lease.anchor(txn, [extent.segment for extent in _extents_in(others)])
        ours, file = {c: extent for c, extent in self._written.items() if c not in others}, self._writer.data
        save_extents(txn, {c: e._replace(data=file.inline_bytes(e)) for c, e in ours.items()} if file.inline else ours)


def _chains(txn: Transaction, extents: Mapping[str, Extent]) -> dict[str, Chain]:
    """Of those that still have their bases."""
    chains = ((chunk, find_chain(txn, chunk) if own.base else {chunk: own}) for chunk, own in extents.items())
    return {chunk: chain for chunk, chain in chains if chain}


def _extents_in(chains: Mapping[str, Chain]) -> Iterator[Extent]:
    return (extent for chain in chains.values() for extent in chain.values())
