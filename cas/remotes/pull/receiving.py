"""The bytes of a pull. They are stored under no name, and checked against their ids before any record leads to them."""

from collections import defaultdict

import numpy as np
from blake3 import blake3

from cas.datasets.ingest.dataset_writer import DatasetWriter, stage_dataset
from cas.datasets.ingest.named_files import NamedFiles
from cas.datasets.ingest.tracing import Tracer, TraceTableWriter
from cas.datasets.mapping.fields import Mapping
from cas.datasets.read.dataset import Dataset
from cas.datasets.read.scan import scan
from cas.errors import DamagedError
from cas.files.bases import list_tensors
from cas.files.blobs import pieces_of
from cas.graph import erasures, objects
from cas.graph.kinds.dataset import DatasetRecord, row_list
from cas.graph.kinds.tensor import TensorRecord
from cas.graph.links import Relation
from cas.identity.formulas import blob_id_of
from cas.remotes.exchange import Exchange
from cas.remotes.mirror import Mirror
from cas.remotes.pull.chunks import forged, take_chunks
from cas.remotes.row_map import RowMap
from cas.store.chunks.chunk_writer import ChunkWriter
from cas.store.chunks.extents import find_chunk
from cas.store.contents import Chunked, Contents, Listing, RowList
from cas.store.rows import packs
from cas.store.rows.row_digests import READ_AHEAD, RowDigests
from cas.store.rows.row_reader import Numbers, batches_of, load_numbers, read_blocks
from cas.store.rows.row_sets import RowSet
from cas.store.rows.row_writer import RowListWriter
from cas.store.writer import Writer


class Receiver:
    def __init__(self, writer: Writer, mirror: Mirror, exchange: Exchange, damaged: set[str]) -> None:
        self._damaged = damaged
        self._writer, self._store, self._mirror, self._exchange = writer, writer.store, mirror, exchange
        self._map = RowMap(mirror, writer.store, self._base)
        self._datasets = sorted(exchange.wanted_of(RowList).items(), key=lambda each: -each[1].rows)
        self._records = exchange.closure.records(DatasetRecord)
        self._lacking: dict[str, Numbers] = {}

    def plan_rows(self) -> int:
        """How many there are to fetch."""
        with self._mirror.read() as txn:
            lists = [find_chunk(txn, chunk) for _, contents in self._datasets for chunk in contents.chunks]
        self._mirror.bring_all(extent.segment for extent in lists if extent)
        planned: dict[str, RowSet] = defaultdict(RowSet)
        for id, contents in self._datasets:
            numbers, of_mapping = load_numbers(self._mirror, contents), planned[str(self._mapping(id))]
            lacking = numbers[self._map.lacking(numbers)]
            if len(lacking := lacking[~of_mapping.get(lacking)]):
                of_mapping.add(lacking)
                self._lacking[id] = lacking
        return sum(map(len, self._lacking.values()))

    def download_rows(self) -> None:
        segments = []
        with self._mirror.read() as txn:
            for numbers in self._lacking.values():
                for batch in batches_of(numbers):
                    for pack in packs.packs_of(txn, batch):
                        low, high = np.searchsorted(numbers, [pack.first, pack.first + pack.rows])
                        segments += [pack.segment] if high > low else []
        self._mirror.bring_all(segments)

    def take_files(self) -> dict[str, Contents]:
        """Blobs, tensors and trees. Gives their contents."""
        wanted = self._exchange.wanted_of(Chunked)
        chunks = (chunk for each in wanted.values() for chunk in each.chunks)
        sizes = take_chunks(self._writer, self._mirror, chunks, bool(self._damaged))
        for id, contents in wanted.items():
            self._check_file(id, contents, sizes)
        tensors = {id: each for id, each in self._exchange.closure.records(TensorRecord).items() if id in wanted}
        self._writer.on_publish(lambda txn: list_tensors(txn, tensors))
        return {**wanted, **self._exchange.wanted_of(Listing)}

    def take_rows(self) -> None:
        listed = dict(self._datasets)
        with DatasetWriter(self._writer, ChunkWriter(self._writer)) as datasets:
            for id, numbers in self._lacking.items():
                contents, done, blocks = listed[id], 0, read_blocks(self._mirror, numbers)
                size = contents.size * len(numbers) // contents.rows
                for ours in datasets.put_rows(blocks, self._mapping(id), size):
                    self._map.set(numbers[done : done + len(ours)], ours)
                    self._store.reporter.progress("storing rows", done := done + len(ours), len(numbers))
        if self._lacking:
            with self._writer.publish(last=False):
                pass

    def take_datasets(self) -> dict[str, RowList]:
        """Gives the contents of those that are not published yet."""
        arrived, traced, chunks = dict[str, RowList](), dict[str, RowList](), ChunkWriter(self._writer)
        digests, against = RowDigests(self._store), dict[str, str | None]()
        shortest_first = self._datasets[::-1]
        for done, (id, theirs) in enumerate(shortest_first):
            if not done % READ_AHEAD:
                digests.read_ahead((each for _, each in shortest_first[done : done + READ_AHEAD]), self._our_numbers)
            numbers, listed = self._our_numbers(theirs), RowListWriter(chunks.put)
            listed.extend(numbers)
            if digests.of(numbers, theirs.size) != (self._records[id].rows_digest, theirs.size):
                raise forged(self._mirror, "rows", id)
            if self._mapping(id).files:
                self._check_files(id, numbers)
            if traces := self._mapping(id).traces:
                with self._store.read() as txn:
                    against[id] = traces["against"] and erasures.standing_for(txn, traces["against"])
            (traced if traces else arrived)[id] = listed.finish(theirs.size, theirs.examples)
        # Traces are worked out again, so the dataset that they were joined to must be published first.
        while traced:
            ready = [id for id in traced if against[id] not in traced]
            joined = arrived.keys() & filter(None, map(against.get, ready))
            for id in joined:
                stage_dataset(self._writer, self._records[id].rows_digest, self._mapping(id), arrived.pop(id), None)
            with self._writer.publish(last=False) as txn:
                self._writer.lease.hold(txn, joined)
            chunks = ChunkWriter(self._writer)
            arrived |= {id: self._with_traces(id, traced.pop(id), chunks) for id in ready}
        return arrived

    def _check_files(self, id: str, numbers: Numbers) -> None:
        named, facts = NamedFiles(True), self._exchange.closure.facts
        for lines in read_blocks(self._store, numbers):
            named.add(lines)
        linked = {x.target for x in facts[id].links if x.relation is Relation.MEDIA and facts[x.target].contents}
        if linked != named.trees().keys():
            raise DamagedError(f"{self._mirror.remote.name} lacks files that the rows of {id[:12]} name", None)

    def _our_numbers(self, theirs: RowList) -> Numbers:
        return self._map.get(load_numbers(self._mirror, theirs))

    def _with_traces(self, id: str, contents: RowList, chunks: ChunkWriter) -> RowList:
        dataset = Dataset(id, self._records[id].rows_digest, self._mapping(id), contents)
        table, tracer, rows = TraceTableWriter(self._store), Tracer(self._store, dataset.mapping, new=False), 0
        for lines, traced in scan(self._store, dataset, load_numbers(self._store, contents), tracer, "finding traces"):
            table.add(traced, rows)
            rows += lines.count(b"\n")
        return table.finish(chunks, contents)

    def _check_file(self, id: str, contents: Chunked, sizes: dict[str, int]) -> None:
        chunks = contents.chunks
        if (
            len(chunks) == 1
            and not contents.layout
            and blob_id_of(chunks[0]) == id
            and sizes.get(chunks[0]) == contents.size
        ):
            return
        if (expected := self._exchange.closure.facts[id].stored.record.bytes_digest()) is None:  # an unknown kind
            return
        digest, size = blake3(), 0
        for piece in pieces_of(self._store, contents):
            digest.update(piece)
            size += len(piece)
        if (digest.hexdigest(), size) != (expected, contents.size):
            raise forged(self._mirror, "bytes", id)

    def _base(self, id: str) -> RowList | None:
        with self._store.read() as txn:
            if id in self._damaged or not objects.has_contents(txn, id):
                return None
        with self._store.write() as txn:
            self._writer.lease.hold(txn, [id])
            return row_list(txn, id)

    def _mapping(self, id: str) -> Mapping:
        return Mapping.from_json(self._records[id].mapping)
