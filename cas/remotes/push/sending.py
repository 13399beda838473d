"""The bytes of a push: only the rows and chunks that the remote lacks, packed afresh so that no other row goes."""

from collections.abc import Iterator
from functools import partial
from itertools import chain

import numpy as np

from cas.graph import objects
from cas.identity.bulk import line_ends
from cas.remotes.files import Bundler, Uploader
from cas.remotes.mirror import Mirror, note_files
from cas.remotes.row_map import RowMap
from cas.remotes.transports.interface import Listed
from cas.splits.gate import Released
from cas.store.catalogue.tables import Table
from cas.store.catalogue.transaction import Transaction
from cas.store.chunks.differences import encode_move, plan_moves
from cas.store.chunks.extents import Encoded, Extent, chunk_id, encode, find_chain, find_chunk, locate
from cas.store.contents import Chunked, Contents, RowList
from cas.store.rows import packs
from cas.store.rows.lines import Indexes
from cas.store.rows.packs import BATCH_SHIFT, Pack
from cas.store.rows.row_reader import batches_of, load_numbers
from cas.store.rows.row_writer import RowListWriter
from cas.store.store import Store
from cas.support.parallel import on_threads

_BATCHES = (1 << 31) - 1


class Holdings:
    """What a remote really has: whatever lay in a file that is gone, or cut short, counts as absent."""

    def __init__(self, mirror: Mirror, listing: dict[str, Listed]) -> None:
        self._mirror = mirror
        sizes = {name: file.size for name, file in listing.items()}
        self.lost = {segment for segment, file in mirror.files.items() if sizes.get(file.name) != file.size}

    def has_chunk(self, txn: Transaction, chunk: str) -> bool:
        return self.depth(txn, chunk) is not None

    def depth(self, txn: Transaction, chunk: str) -> int | None:
        parts = find_chain(txn, chunk)
        return len(parts) - 1 if parts and all(each.segment not in self.lost for each in parts.values()) else None

    def contents(self, id: str) -> Contents | None:
        with self._mirror.read() as txn:
            contents = objects.find_contents(txn, id)
            if contents is None or not self.lost:
                return contents
            if not isinstance(contents, (Chunked, RowList)) or not all(self.has_chunk(txn, c) for c in contents.chunks):
                return None
        batches = batches_of(load_numbers(self._mirror, contents)) if isinstance(contents, RowList) else []
        with self._mirror.read() as txn:
            of_rows = (pack.segment for batch in batches for pack in packs.packs_of(txn, batch))
            return contents if self.lost.isdisjoint(of_rows) else None

    def rows(self, id: str) -> RowList | None:
        return found if isinstance(found := self.contents(id), RowList) else None


class Sender:
    def __init__(self, store: Store, mirror: Mirror, holdings: Holdings, uploader: Uploader) -> None:
        self._store, self._mirror, self._holdings = store, mirror, holdings
        self._rows, self._lists, self._bytes = (Bundler(uploader, sort) for sort in ("rows", "lists", "chunks"))
        self._map = RowMap(store, mirror, holdings.rows)
        self._chunks: dict[str, tuple[Bundler, Extent]] = {}
        self._packs: list[Pack] = []
        self._batches: dict[str, int] = {}
        self._taken: set[int] = set()
        self.lacking: dict[str, Indexes] = {}
        """For each dataset that has rows to send, their positions."""

    def plan_rows(self, id: str, contents: RowList, dry_run: bool) -> RowList:
        """Give a dataset's rows their numbers on the remote, and send that list. Gives its contents there."""
        numbers = load_numbers(self._store, contents)
        if len(positions := self._map.lacking(numbers)):
            self.lacking[id], self._batches[id] = positions, self._free_batch(id)
            self._map.set(numbers[positions], np.arange(len(positions)) + (self._batches[id] << BATCH_SHIFT))
        listed = RowListWriter(self.put_list)
        if not dry_run:
            listed.extend(self._map.get(numbers))
        return listed.finish(contents.size, contents.examples)._replace(traces=contents.traces)

    def send_rows(self, released: list[Released]) -> None:
        """The rows of `lacking`, in its order."""
        self._lists.flush()

        def blocks() -> Iterator[tuple[int, bytes, Indexes]]:
            for id, rows in zip(self.lacking, released, strict=True):
                first = self._batches[id] << BATCH_SHIFT
                for lines in rows.blocks():
                    yield first, lines, (ends := line_ends(lines))
                    first += len(ends)

        for pack, data in on_threads(lambda b: packs.make_pack(b[0], b[1], b[2].data), blocks(), lambda b: len(b[1])):
            if not pack.first % (1 << BATCH_SHIFT):
                self._rows.part()
            self._packs.append(packs.write_pack(self._rows.append, pack, data))
        self._rows.flush()

    def send_chunks(self, groups: list[list[str]]) -> None:
        """Each of one file, folder or step. A base never goes along just for the sake of a difference."""
        group_of = {chunk: at for at, chunks in reversed(list(enumerate(groups))) for chunk in chunks}
        chunks = [chunk for chunk in dict.fromkeys(chain.from_iterable(groups)) if chunk not in self._chunks]
        held = self._mirror.read_each(self._holdings.has_chunk, chunks)
        lacking = [chunk for chunk, is_there in zip(chunks, held, strict=True) if not is_there]
        found = zip(lacking, self._store.read_each(find_chunk, lacking), strict=True)
        extents = {chunk: extent or locate(self._store, chunk) for chunk, extent in found}
        planned = {move.chunk: move for move in plan_moves(self._store, extents, self._depth_there)}
        moves, work = list(map(planned.__getitem__, lacking)), partial(encode_move, self._store, has_base=self._store)
        encoded = map(work, moves) if all(move.keeps_base for move in moves) else on_threads(work, moves)
        for done, (chunk, each) in enumerate(zip(lacking, encoded, strict=True)):
            if done and group_of[chunk] != group_of[lacking[done - 1]]:
                self._bytes.part()
            self._put(self._bytes, chunk, each)
            self._store.reporter.progress("sending files", done, len(lacking))

    def _depth_there(self, chunk: str) -> int | None:
        with self._mirror.read() as txn:
            return self._holdings.depth(txn, chunk)

    def finish(self) -> None:
        for bundler in (self._rows, self._lists, self._bytes):
            bundler.finish()

    def is_stale(self, txn: Transaction) -> bool:
        return any(txn.keys(Table.PACKS, batch.to_bytes(4, "big"), limit=1) for batch in self._batches.values())

    def write(self, txn: Transaction) -> None:
        note_files(txn, [*self._rows.files, *self._lists.files, *self._bytes.files])
        for pack in self._packs:
            packs.save_pack(txn, self._rows.placed(pack))
        lacking = (entry for entry in self._chunks.items() if not self._holdings.has_chunk(txn, entry[0]))
        txn.put_all(
            Table.CHUNKS, {bytes.fromhex(c): bundler.placed(extent).to_bytes() for c, (bundler, extent) in lacking}
        )

    def _free_batch(self, id: str) -> int:
        """It follows from the dataset, so a second attempt makes the same files, and two pushes seldom collide."""
        batch = int(id[:8], 16) % _BATCHES + 1
        with self._mirror.read() as txn:
            while batch in self._taken or txn.keys(Table.PACKS, batch.to_bytes(4, "big"), limit=1):
                batch = batch % _BATCHES + 1
        self._taken.add(batch)
        return batch

    def put_list(self, data: bytes, codec: int) -> str:
        with self._mirror.read() as txn:
            is_there = (chunk := chunk_id(data)) in self._chunks or self._holdings.has_chunk(txn, chunk)
        if not is_there:
            self._put(self._lists, chunk, encode(data, codec))
        return chunk

    def _put(self, bundler: Bundler, chunk: str, encoded: Encoded) -> None:
        self._chunks[chunk] = bundler, Extent.of(*bundler.append(encoded[1]), encoded)
