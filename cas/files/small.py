"""Most folders are of small files, which cost far less by the hundred than one by one, and on all cores."""

import contextlib
import stat
from collections.abc import Collection, Container, Generator, Iterator, Mapping
from functools import partial
from typing import NamedTuple, TypeVar

from cas.formats.input import FileSource, is_lfs_pointer, read_if_small
from cas.formats.weights import PIECE_BYTES
from cas.graph.objects import Prepared
from cas.identity.formulas import blob_id_of, blob_json
from cas.store.chunks.extents import Encoded, as_it_is, chunk_id, encode
from cas.store.contents import Chunked
from cas.support.batching import batched
from cas.support.parallel import Workers

T = TypeVar("T")
R = TypeVar("R")

SMALL_FILE_BYTES = 64 << 10
# Larger ones that fill one chunk still go by the batch, until that holds this much.
_BATCH_BYTES = 24 << 20
_FILES_PER_BATCH = 200
# JPEG, FLAC, Ogg and MP3 are not worth compressing, and are read faster as they are.
_PACKED = (b"\xff\xd8\xff", b"fLaC", b"OggS", b"ID3")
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


def _read(encoded: bool, apart: Container[str], files: list[tuple[str, FileSource]]) -> Batch:
    entries, others, chunks, size, pointers = {}, {}, {}, 0, []
    contents: dict[bytes, Chunked] = {}
    for name, source in files:
        most = PIECE_BYTES if size < _BATCH_BYTES else SMALL_FILE_BYTES
        if isinstance(source, bytes):
            found = (source, 0) if 0 < len(source) <= most else None
        else:
            found = None if name in apart else read_if_small(source, most)
        if not found:
            others[name] = source
            continue
        data, mode = found
        entries[name] = blob_id_of(digest := chunk_id(data)), bool(mode & stat.S_IXUSR)
        size += len(data)
        if is_lfs_pointer(data):
            pointers.append(name)
        if encoded:
            chunks[digest] = as_it_is(data) if data.startswith(_PACKED) else encode(data, 0)
            contents[blob_json(digest)] = Chunked(len(data), [digest])
    return Batch(entries, size, Prepared.of("blob", contents), chunks, others, pointers)


def read_files(files: Mapping[str, FileSource], *, encoded: bool, apart: Container[str] = ()) -> Iterator[Batch]:
    """Those that are `apart` are among the others, however small."""
    with contextlib.closing(in_batches(partial(_read, encoded, apart), files.items())) as results:
        yield from (batch for _, batch in results)


def in_batches(work: partial[R], files: Collection[T]) -> Generator[tuple[list[T], R], None, None]:
    """A few hundred at a time, each batch with what `work` makes of it; in other processes, if there are many."""
    with Workers(work.func.__module__) as workers:
        workers.expect(len(files) * _WORK_PER_FILE)
        yield from workers.map(work, batched(files, _FILES_PER_BATCH), lambda _: 0)
