"""Most folders are of small files, which cost far less by the hundred than one by one, and on all cores."""

import contextlib
import stat
from collections.abc import Collection, Generator, Iterator, Mapping
from functools import partial
from typing import NamedTuple, TypeVar

from cas.formats.checkpoints import is_checkpoint
from cas.formats.input import FileSource, is_lfs_pointer, read_if_small
from cas.graph.objects import Prepared
from cas.identity.formulas import blob_id_of, blob_json
from cas.store.chunks.extents import Encoded, chunk_id, encode
from cas.store.contents import Chunked
from cas.support.batching import batched
from cas.support.parallel import Workers

T = TypeVar("T")
R = TypeVar("R")

SMALL_FILE_BYTES = 64 << 10
_FILES_PER_BATCH = 500
# Opening a file costs as much as parsing this many bytes of rows.
_WORK_PER_FILE = 2500


class Batch(NamedTuple):
    entries: dict[str, tuple[str, bool]]
    """For each small file, its blob and whether it is executable."""
    size: int
    blobs: Prepared
    chunks: dict[str, Encoded]
    """Each small file is one chunk, whose name is the file's own digest."""
    others: dict[str, FileSource]
    pointers: list[str]
    """Those of Git LFS."""


def _read(encoded: bool, files: list[tuple[str, FileSource]]) -> Batch:
    entries, others, chunks, size, pointers = {}, {}, {}, 0, []
    contents: dict[bytes, Chunked] = {}
    for name, source in files:
        if isinstance(source, bytes) or is_checkpoint(name) or not (found := read_if_small(source, SMALL_FILE_BYTES)):
            others[name] = source
            continue
        data, mode = found
        entries[name] = blob_id_of(digest := chunk_id(data)), bool(mode & stat.S_IXUSR)
        size += len(data)
        if is_lfs_pointer(data):
            pointers.append(name)
        if encoded:
            chunks[digest] = encode(data, 0)
            contents[blob_json(digest)] = Chunked(len(data), [digest])
    return Batch(entries, size, Prepared.of("blob", contents), chunks, others, pointers)


def read_files(files: Mapping[str, FileSource], *, encoded: bool) -> Iterator[Batch]:
    with contextlib.closing(in_batches(partial(_read, encoded), files.items())) as results:
        yield from (batch for _, batch in results)


def in_batches(work: partial[R], files: Collection[T]) -> Generator[tuple[list[T], R], None, None]:
    """A few hundred at a time, each batch with what `work` makes of it; in other processes, if there are many."""
    with Workers(work.func.__module__) as workers:
        workers.expect(len(files) * _WORK_PER_FILE)
        yield from workers.map(work, batched(files, _FILES_PER_BATCH), lambda _: 0)
