"""Storing files, folders and weights within one write."""

import contextlib
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Any

from cas.datasets.erased import matcher_of
from cas.errors import BadInputError
from cas.files import erased_files
from cas.files.bases import Likely
from cas.files.blobs import StagedFile, stage_blob, stage_record
from cas.files.folders import gather, is_executable
from cas.files.index import Index
from cas.files.models import model_tensors
from cas.files.small import read_files
from cas.formats import checkpoints
from cas.formats.input import LFS_POINTER_BYTES, FileSource, Input, is_lfs_pointer
from cas.formats.model_folders import has_too_many_torch_files, left_out_notice, model_in
from cas.formats.shards import by_numbers
from cas.formats.weights import NotTensorsError
from cas.graph import objects
from cas.graph.kinds.tree import TreeFiles, TreeRecord
from cas.graph.target import Target
from cas.identity.formulas import blob_id_of
from cas.store.chunks.chunk_writer import ChunkWriter
from cas.store.chunks.extents import decode
from cas.store.contents import Listing
from cas.store.writer import Writer

if TYPE_CHECKING:
    from cas.files.weights import WeightWriter


class FileWriter:
    """Without `find_tensors`, a checkpoint is just bytes."""

    def __init__(
        self, writer: Writer, chunks: ChunkWriter, find_tensors: bool = True, likely: Likely | None = None
    ) -> None:
        self._writer, self._chunks, self._find_tensors, self._likely = writer, chunks, find_tensors, likely or Likely()
        self._tensors: dict[str, dict[str, str]] = {}
        """Of each checkpoint so far, by its blob."""
        self._entries: TreeFiles = {}
        """Of the last tree."""

    @cached_property
    def weights(self) -> "WeightWriter":
        from cas.files.weights import WeightWriter

        return WeightWriter(self._writer, self._chunks, self._likely)

    def base(self) -> str | None:
        return self.weights.base() if self._tensors else None

    def path(self, file: Input) -> StagedFile:
        """A tree for a folder, or for a shard index with its shards; a blob for anything else."""
        if file.folder:
            gather(file)
            return self.tree(file.files or {}, file.empty_folders)
        if self._find_tensors and file.path and checkpoints.is_index(file.path.name):
            return self.tree(checkpoints.sharded_files(file.path), must_be_model=True)
        return self.file(file)

    def file(self, file: Input, may_hold_tensors: bool = True) -> StagedFile:
        checkpoint = None
        if is_pointer := is_lfs_pointer(file.head(LFS_POINTER_BYTES)):
            self._writer.store.reporter.notice(f"warning: {file.label} is only a Git LFS pointer")
        if self._find_tensors and may_hold_tensors and not is_pointer:
            try:
                checkpoint = checkpoints.read_checkpoint(file)
            except NotTensorsError as error:
                self._writer.store.reporter.notice(f"{file.label} is stored as bytes alone: {error.message}")
        if checkpoint is None:
            return stage_blob(self._writer, self._chunks, file)[0]
        blob, tensors = self.weights.checkpoint(file, checkpoint)
        self._tensors |= {} if tensors is None else {blob.id: tensors}
        return blob

    def folder(self, file: Input, earlier: str | None, trusts_all: bool) -> StagedFile:
        """Files that are unchanged since they were stored, in the tree `earlier`, are not read.

        Unless it `trusts_all`, a folder with no change at all is read again, which mends what is damaged.
        """
        gather(file)
        index = Index(self._writer.store, file)
        unchanged = self._held(index.known(), index.sources, earlier)
        if len(unchanged) == len(index.sources) and not trusts_all:
            unchanged = {}
        sizes = index.sizes() if unchanged else {}
        tree = self.tree(index.sources, file.empty_folders, unchanged, sum(map(sizes.__getitem__, unchanged)))
        index.learn(self._entries, tree.id)
        return tree

    def _checkpoints_among(self, files: Mapping[str, Any]) -> set[str]:
        if not self._find_tensors:
            return set()
        fits = checkpoints.is_checkpoint if has_too_many_torch_files(files) else checkpoints.may_hold_tensors
        return {path for path in files if fits(path) and not checkpoints.is_litter(path)}

    def _held(self, files: TreeFiles, sources: Mapping[str, FileSource], tree: str | None) -> TreeFiles:
        if not (files and tree):
            return {}
        with self._writer.store.write() as txn:
            if not objects.find_contents_as(txn, tree, Listing):
                return {}
            self._writer.lease.hold(txn, [tree])
        with self._writer.store.read() as txn:
            blobs = {blob for blob, _ in objects.load_as(txn, tree, TreeRecord).files.values()}
            held = {path: entry for path, entry in files.items() if entry[0] in blobs}
            for path in self._checkpoints_among(sources) & held.keys():
                if (tensors := model_tensors(txn, Target(held[path][0], "blob"))) is not None:
                    self._tensors[held[path][0]] = tensors
                elif checkpoints.is_checkpoint(path) or _is_state_dict(sources[path]):
                    del held[path]
        return held

    def tree(
        self,
        files: Mapping[str, FileSource],
        empty_folders: Sequence[str] = (),
        stored: TreeFiles | None = None,
        stored_bytes: int = 0,
        must_be_model: bool = False,
    ) -> StagedFile:
        apart = self._checkpoints_among(files)
        entries, size = self.blobs({path: file for path, file in files.items() if path not in (stored or ())}, apart)
        self._entries, size = (entries := entries | (stored or {})), size + stored_bytes
        record = TreeRecord.of(files=entries, empty_folders=list(empty_folders))
        tree = stage_record(self._writer, record, Listing(size, len(entries)))
        if not (apart or must_be_model):
            return tree
        tensors = {name: self._tensors[entries[name][0]] for name in apart if entries[name][0] in self._tensors}
        for subfolder, inner in _by_subfolder(files, tensors).items():
            own = {name: tensors[f"{subfolder}/{name}"] for name in inner if f"{subfolder}/{name}" in tensors}
            with contextlib.suppress(NotTensorsError):  # its files keep their own fingerprints
                if found := model_in(inner, own.get).tensors:
                    self.weights.attach_model(tree.id, subfolder, found)
        try:
            model = model_in(files, tensors.get)
        except NotTensorsError as error:
            if must_be_model:
                raise BadInputError(error.message, "--blob stores the index alone") from None
            self._writer.store.reporter.notice(f"the folder gets no model fingerprint: {error.message}")
            return tree
        if model.left_out:
            self._writer.store.reporter.notice(left_out_notice(model))
        return tree._replace(model=self.weights.attach_model(tree.id, "", model.tensors)) if model.tensors else tree

    def blobs(self, files: Mapping[str, FileSource], checkpoint_paths: Container[str] = ()) -> tuple[TreeFiles, int]:
        """With their size."""
        entries, size, pointers, others = TreeFiles(), 0, list[str](), dict[str, FileSource]()
        erased = matcher_of(self._writer.store)
        for batch in read_files(files, encoded=True, apart=checkpoint_paths):
            if erased:
                data = {blob_id_of(chunk): [decode(*encoded)] for chunk, encoded in batch.chunks.items()}
                for name, (id, _) in batch.entries.items():
                    erased_files.refuse(erased, name, id, data[id].copy)
            self._chunks.put_encoded({chunk: batch.chunks[chunk] for chunk in self._chunks.take_on(batch.chunks)})
            self._writer.on_publish(batch.blobs.put)
            entries |= batch.entries
            size += batch.size
            pointers += batch.pointers
            others |= batch.others
            self._writer.store.reporter.progress("adding files", len(entries), len(files))
        for name in sorted(others, key=by_numbers):  # so that a checkpoint follows the one before it
            file = Input(others[name])
            blob = self.file(file, name in checkpoint_paths and bool(file.size))
            entries[name] = blob.id, is_executable(others[name])
            size += blob.size
            self._writer.store.reporter.progress("adding files", len(entries), len(files))
        if pointers:
            more = f", as are {len(pointers) - 1:,} more files" if pointers[1:] else ""
            self._writer.store.reporter.notice(
                f"warning: {pointers[0]} is only a Git LFS pointer{more}; `git lfs pull` fetches the data"
            )
        return entries, size


def _is_state_dict(source: FileSource) -> bool:
    """An older release stored one as bytes."""
    with contextlib.suppress(NotTensorsError):
        return bool((found := checkpoints.read_checkpoint(Input(source))) and found.tensors)
    return False


def _by_subfolder(files: Mapping[str, FileSource], checkpoint_paths: Iterable[str]) -> dict[str, dict[str, FileSource]]:
    """Each subfolder that has a checkpoint in it or below it, with its files."""
    wanted = {str(folder) for path in checkpoint_paths for folder in PurePosixPath(path).parents[:-1]}
    found: dict[str, dict[str, FileSource]] = defaultdict(dict)
    for path, source in files.items() if wanted else ():
        for folder in wanted.intersection(map(str, PurePosixPath(path).parents)):
            found[folder][path[len(folder) + 1 :]] = source
    return found
