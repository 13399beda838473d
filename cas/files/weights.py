"""Storing checkpoints and their tensors within one write, each as its difference from a base where that is smaller."""

from collections import deque
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from blake3 import blake3

from cas.files.bases import Bases, Likely
from cas.files.blobs import Piece, StagedFile, put_pieces, stage_blob, stage_record
from cas.files.fingerprint import digest_of, model_record, tensor_record
from cas.formats.input import Input
from cas.formats.weights import DTYPES, Checkpoint, TensorData
from cas.graph import links, objects
from cas.graph.links import Link, Relation
from cas.store.catalogue.transaction import Transaction
from cas.store.chunks.chunk_writer import ChunkWriter
from cas.store.contents import Chunked
from cas.store.writer import Writer


class _Seen(NamedTuple):
    """What came of reading one array."""

    digest: str
    base: str
    sketch: bytes


class WeightWriter:
    def __init__(self, writer: Writer, chunks: ChunkWriter, likely: Likely) -> None:
        self._writer, self._chunks, self._bases = writer, chunks, Bases(writer, likely)
        self._seen: deque[_Seen] = deque()

    def checkpoint(self, file: Input, checkpoint: Checkpoint) -> tuple[StagedFile, dict[str, str] | None]:
        """With the ids of its tensors, if it is a model."""
        blob, chunks, spans = stage_blob(self._writer, self._chunks, file, checkpoint, self._cut)
        read = [(region, span, self._seen.popleft()) for region, span in zip(checkpoint.regions, spans, strict=True)]
        found = {(each[0].offset, each[0].size): each for each in read}
        ids, holders = dict[str, str](), dict[tuple[int | None, int], str]()
        for tensor in checkpoint.tensors or ():
            if (place := (tensor.offset, tensor.size)) not in found:
                ids[tensor.name] = self.tensor(tensor)
            elif tensor.axes is None:
                _, span, seen = found[place]
                ids[tensor.name] = holders[place] = self._record(tensor, seen.digest, chunks[span])
            else:
                ids[tensor.name] = self._record(tensor, digest_of(tensor), chunks[found[place][1]], _layout(tensor))
        for place, (region, span, seen) in found.items():
            holder, first = (holders[place], 0) if place in holders else (blob.id, span.start)
            self._learn(region, holder, first, chunks[span], seen)
        file.check_unchanged()
        if checkpoint.tensors is None:
            return blob, None
        return blob._replace(model=self.attach_model(blob.id, "", ids)), ids

    def tensor(self, tensor: TensorData) -> str:
        pieces = map(bytes, tensor.pieces())  # a copy: training may go on meanwhile
        chunks = put_pieces(self._chunks, self._cut(tensor := tensor._replace(axes=None), pieces))
        id = self._record(tensor, (seen := self._seen.popleft()).digest, chunks)
        self._learn(tensor, id, 0, chunks, seen)
        return id

    def model(self, tensors: list[TensorData]) -> StagedFile:
        record = model_record({tensor.name: self.tensor(tensor) for tensor in tensors})
        self._writer.on_publish(lambda txn: objects.put(txn, record))
        return StagedFile(record.id, record.object_kind, sum(each.size for each in tensors), record.id)

    def attach_model(self, holder: str, subfolder: str, tensors: Mapping[str, str]) -> str:
        record = model_record(tensors)

        def attach(txn: Transaction) -> None:
            link = Link(Relation.WEIGHTS, subfolder, objects.put(txn, record))
            for old in links.of(txn, holder, Relation.WEIGHTS):
                if old.name == subfolder and old != link:  # an older release left some weights out
                    links.remove(txn, holder, old)
            links.add(txn, holder, [link])

        self._writer.on_publish(attach)
        return record.id

    def base(self) -> str | None:
        with self._writer.store.read() as txn:
            return self._bases.main_one(txn)

    def _cut(self, tensor: TensorData, pieces: Iterator[bytes | memoryview]) -> Iterator[Piece]:
        digest, base, likes, sketch = blake3(), "", list[str](), b""
        for at, piece in enumerate(pieces):
            digest.update(piece)
            if at == 0:
                base, likes, sketch = self._bases.nearest(tensor, piece)
            yield piece, DTYPES[tensor.dtype].float_bytes, likes[at] if at < len(likes) else None
        self._seen.append(_Seen(digest.hexdigest(), base, sketch))

    def _record(self, tensor: TensorData, digest: str, chunks: list[str], layout: list[list[int]] | None = None) -> str:
        return stage_record(self._writer, tensor_record(tensor, digest), Chunked(tensor.size, chunks, layout)).id

    def _learn(self, tensor: TensorData, holder: str, first: int, chunks: list[str], seen: _Seen) -> None:
        self._bases.learn(tensor, holder, first, chunks, seen.sketch)
        if count := sum(map(self._chunks.is_difference, chunks)) if seen.base else 0:
            self._bases.used[seen.base] += count


def _layout(tensor: TensorData) -> list[list[int]]:
    axes = tensor.axes or ()
    return [[*tensor.stored_shape, DTYPES[tensor.dtype].bits // 8], list(map(axes.index, range(len(axes))))]
