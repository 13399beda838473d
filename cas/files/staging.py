"""Storing files, folders and weights within one write."""

from collections.abc import Iterator, Mapping

from blake3 import blake3

from cas.files.blobs import Piece, Span, StagedFile, put_pieces, stage_blob, stage_record
from cas.files.folders import is_executable, list_files
from cas.files.small import read_files
from cas.formats import checkpoints
from cas.formats.input import FileSource, Input
from cas.formats.weights import DTYPES, NotTensorsError, TensorData
from cas.graph import objects
from cas.graph.objects import MODEL_ROLE, Link, Tie
from cas.store.chunks.chunk_writer import ChunkWriter
from cas.store.writer import Writer


class FileWriter:
    """Without `find_tensors`, a checkpoint is just bytes."""

    def __init__(self, writer: Writer, chunks: ChunkWriter, find_tensors: bool = True) -> None:
        self._writer, self._chunks, self._find_tensors = writer, chunks, find_tensors
        self._tensors: dict[str, dict[str, str]] = {}
        """Of each checkpoint so far, by its blob."""

    def path(self, file: Input) -> StagedFile:
        """A tree for a folder, or for a shard index with its shards; a blob for anything else."""
        if file.folder:
            return self.tree(list_files(file.folder))
        if self._find_tensors and file.path and checkpoints.is_index(file.path.name):
            return self.tree(checkpoints.sharded_files(file.path))
        return self.file(file)

    def file(self, file: Input) -> StagedFile:
        tensors = None
        if self._find_tensors and file.path and checkpoints.is_checkpoint(file.path.name):
            try:
                tensors = checkpoints.read_checkpoint(file)
            except NotTensorsError as error:
                self._writer.store.reporter.notice(f"{file.label} is stored as bytes alone: {error.message}")
        in_place = [tensor for tensor in tensors or () if tensor.offset is not None]
        blob, spans = stage_blob(self._writer, self._chunks, file, in_place)
        if tensors is not None:
            found = {tensor.name: span for tensor, span in zip(in_place, spans, strict=True)}
            self._tensors[blob.id] = {tensor.name: self._tensor(tensor, found.get(tensor.name)) for tensor in tensors}
            file.check_unchanged()
            self._attach_model(blob, self._tensors[blob.id])
        return blob

    def tree(self, files: Mapping[str, FileSource]) -> StagedFile:
        from cas.records.files import TreeRecord

        shards = checkpoints.model_files(files) if self._find_tensors else {}
        entries: dict[str, tuple[str, bool]] = {}
        size = 0
        for batch in read_files(files, encoded=True):
            self._chunks.put_encoded({chunk: batch.chunks[chunk] for chunk in self._chunks.take_on(batch.chunks)})
            self._writer.on_publish(batch.blobs.put)
            entries |= batch.entries
            size += batch.size
            for name, source in batch.others.items():
                blob = self.file(Input(source))
                entries[name] = blob.id, is_executable(source)
                size += blob.contents["size"]
            self._writer.store.reporter.progress("adding files", len(entries), len(files))
        tree = stage_record(
            self._writer, TreeRecord.of(files=entries), {"size": size, "chunks": [], "files": len(entries)}
        )
        if shards:
            tensors = {name: self._tensors[entries[name][0]] for name in shards if entries[name][0] in self._tensors}
            try:
                self._attach_model(tree, checkpoints.join_shards(shards, tensors))
            except NotTensorsError as error:
                self._writer.store.reporter.notice(f"the folder gets no model fingerprint: {error.message}")
        return tree

    def model(self, tensors: list[TensorData]) -> StagedFile:
        from cas.files.fingerprint import model_record

        record = model_record({tensor.name: self._tensor(tensor, None) for tensor in tensors})
        self._writer.on_publish(lambda txn: objects.put(txn, record))
        return StagedFile(record.id, "model", {"size": sum(tensor.size for tensor in tensors), "model": record.id})

    def _attach_model(self, holder: StagedFile, tensors: Mapping[str, str]) -> None:
        from cas.files.fingerprint import model_record

        record = model_record(tensors)
        holder.contents["model"] = record.id
        self._writer.on_publish(
            lambda txn: objects.link(txn, holder.id, Link(objects.put(txn, record), MODEL_ROLE, Tie.HOLDS))
        )

    def _tensor(self, tensor: TensorData, span: Span | None) -> str:
        from cas.files.fingerprint import tensor_record

        if span is None:
            digest = blake3()

            def pieces() -> Iterator[Piece]:
                for piece in map(bytes, tensor.pieces()):  # a copy: training may go on meanwhile
                    digest.update(piece)
                    yield piece, DTYPES[tensor.dtype].float_bytes

            ids = put_pieces(self._chunks, pieces())
            span = Span(digest.hexdigest(), ids)
        contents = {"size": tensor.size, "chunks": span.chunks}
        return stage_record(self._writer, tensor_record(tensor, span.digest), contents).id
