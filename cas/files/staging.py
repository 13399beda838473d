"""Storing files, folders and weights within one write."""

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import PurePosixPath

from blake3 import blake3

from cas.datasets.erased import matcher_of
from cas.errors import BadInputError
from cas.files import erased_files
from cas.files.blobs import Piece, Span, StagedFile, put_pieces, stage_blob, stage_record
from cas.files.folders import gather, is_executable
from cas.files.index import Index
from cas.files.models import model_tensors
from cas.files.small import read_files
from cas.formats import checkpoints
from cas.formats.input import LFS_POINTER_BYTES, FileSource, Input, is_lfs_pointer
from cas.formats.weights import DTYPES, NotTensorsError, TensorData
from cas.graph import links, objects
from cas.graph.kinds.tree import TreeFiles, TreeRecord
from cas.graph.links import Link, Relation
from cas.graph.target import Target
from cas.identity.formulas import blob_id_of
from cas.store.chunks.chunk_writer import ChunkWriter
from cas.store.chunks.extents import decode
from cas.store.contents import Chunked, Listing
from cas.store.writer import Writer


class FileWriter:
    """Without `find_tensors`, a checkpoint is just bytes."""

    def __init__(self, writer: Writer, chunks: ChunkWriter, find_tensors: bool = True) -> None:
        self._writer, self._chunks, self._find_tensors = writer, chunks, find_tensors
        self._tensors: dict[str, dict[str, str]] = {}
        """Of each checkpoint so far, by its blob."""
        self._entries: TreeFiles = {}
        """Of the last tree."""

    def path(self, file: Input) -> StagedFile:
        """A tree for a folder, or for a shard index with its shards; a blob for anything else."""
        if file.folder:
            gather(file)
            return self.tree(file.files or {}, file.empty_folders)
        if self._find_tensors and file.path and checkpoints.is_index(file.path.name):
            return self.tree(checkpoints.sharded_files(file.path))
        return self.file(file)

    def file(self, file: Input) -> StagedFile:
        tensors = None
        if is_pointer := is_lfs_pointer(file.head(LFS_POINTER_BYTES)):
            self._writer.store.reporter.notice(f"warning: {file.label} is only a Git LFS pointer")
        if self._find_tensors and file.path and checkpoints.is_checkpoint(file.path.name) and not is_pointer:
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
            return blob._replace(model=self._attach_model(blob.id, "", self._tensors[blob.id]))
        return blob

    def folder(self, file: Input, earlier: str | None, trusts_all: bool) -> StagedFile:
        """Files that are unchanged since they were stored, in the tree `earlier`, are not read.

        Unless it `trusts_all`, a folder with no change at all is read again, which mends what is damaged.
        """
        gather(file)
        index = Index(self._writer.store, file)
        unchanged = self._held(index.known(), earlier)
        if len(unchanged) == len(index.sources) and not trusts_all:
            unchanged = {}
        sizes = index.sizes() if unchanged else {}
        tree = self.tree(index.sources, file.empty_folders, unchanged, sum(map(sizes.__getitem__, unchanged)))
        index.learn(self._entries, tree.id)
        return tree

    def _held(self, files: TreeFiles, tree: str | None) -> TreeFiles:
        if not (files and tree):
            return {}
        with self._writer.store.write() as txn:
            if not objects.find_contents_as(txn, tree, Listing):
                return {}
            self._writer.lease.hold(txn, [tree])
        with self._writer.store.read() as txn:
            blobs = {blob for blob, _ in objects.load_as(txn, tree, TreeRecord).files.values()}
            held = {path: entry for path, entry in files.items() if entry[0] in blobs}
            for path in [path for path in held if self._find_tensors and checkpoints.is_checkpoint(path)]:
                if (tensors := model_tensors(txn, Target(held[path][0], "blob"))) is None:
                    del held[path]
                else:
                    self._tensors[held[path][0]] = tensors
        return held

    def tree(
        self,
        files: Mapping[str, FileSource],
        empty_folders: Sequence[str] = (),
        stored: TreeFiles | None = None,
        stored_bytes: int = 0,
    ) -> StagedFile:
        shards = checkpoints.model_files(files) if self._find_tensors else {}
        entries, size = self.blobs({path: file for path, file in files.items() if path not in (stored or ())})
        self._entries, size = (entries := entries | (stored or {})), size + stored_bytes
        record = TreeRecord.of(files=entries, empty_folders=list(empty_folders))
        tree = stage_record(self._writer, record, Listing(size, len(entries)))
        tensors = {name: self._tensors[blob] for name, (blob, _) in entries.items() if blob in self._tensors}
        for subfolder, inner in _by_subfolder(files, tensors).items():
            with contextlib.suppress(BadInputError):  # its files keep their own fingerprints
                own = {name: tensors[f"{subfolder}/{name}"] for name in inner if f"{subfolder}/{name}" in tensors}
                if chosen := checkpoints.model_files(inner):
                    self._attach_model(tree.id, subfolder, checkpoints.join_shards(chosen, own))
        if shards:
            try:
                return tree._replace(model=self._attach_model(tree.id, "", checkpoints.join_shards(shards, tensors)))
            except NotTensorsError as error:
                self._writer.store.reporter.notice(f"the folder gets no model fingerprint: {error.message}")
        return tree

    def blobs(self, files: Mapping[str, FileSource]) -> tuple[TreeFiles, int]:
        """With their size."""
        entries, size, pointers = TreeFiles(), 0, list[str]()
        erased = matcher_of(self._writer.store)
        for batch in read_files(files, encoded=True):
            if erased:
                data = {blob_id_of(chunk): [decode(*encoded)] for chunk, encoded in batch.chunks.items()}
                for name, (id, _) in batch.entries.items():
                    erased_files.refuse(erased, name, id, data[id].copy)
            self._chunks.put_encoded({chunk: batch.chunks[chunk] for chunk in self._chunks.take_on(batch.chunks)})
            self._writer.on_publish(batch.blobs.put)
            entries |= batch.entries
            size += batch.size
            pointers += batch.pointers
            for name, source in batch.others.items():
                blob = self.file(Input(source))
                entries[name] = blob.id, is_executable(source)
                size += blob.size
            self._writer.store.reporter.progress("adding files", len(entries), len(files))
        if pointers:
            more = f", as are {len(pointers) - 1:,} more files" if pointers[1:] else ""
            self._writer.store.reporter.notice(
                f"warning: {pointers[0]} is only a Git LFS pointer{more}; `git lfs pull` fetches the data"
            )
        return entries, size

    def model(self, tensors: list[TensorData]) -> StagedFile:
        from cas.files.fingerprint import model_record

        record = model_record({tensor.name: self._tensor(tensor, None) for tensor in tensors})
        self._writer.on_publish(lambda txn: objects.put(txn, record))
        return StagedFile(record.id, record.object_kind, sum(tensor.size for tensor in tensors), record.id)

    def _attach_model(self, holder: str, subfolder: str, tensors: Mapping[str, str]) -> str:
        from cas.files.fingerprint import model_record

        record = model_record(tensors)
        self._writer.on_publish(
            lambda txn: links.add(txn, holder, [Link(Relation.WEIGHTS, subfolder, objects.put(txn, record))])
        )
        return record.id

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
        return stage_record(self._writer, tensor_record(tensor, span.digest), Chunked(tensor.size, span.chunks)).id


def _by_subfolder(files: Mapping[str, FileSource], checkpoint_paths: Iterable[str]) -> dict[str, dict[str, FileSource]]:
    """Each subfolder that has a checkpoint in it or below it, with its files."""
    wanted = {str(folder) for path in checkpoint_paths for folder in PurePosixPath(path).parents[:-1]}
    found: dict[str, dict[str, FileSource]] = defaultdict(dict)
    for path, source in files.items() if wanted else ():
        for folder in wanted.intersection(map(str, PurePosixPath(path).parents)):
            found[folder][path[len(folder) + 1 :]] = source
    return found
