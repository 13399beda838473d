"""Most folders are of small files, which cost far less by the hundred than one by one, and on all cores."""

import contextlib
import stat
from collections.abc import Iterator, Mapping
from functools import partial
from hashlib import sha256
from itertools import islice
from typing import NamedTuple

from cas.formats.checkpoints import is_checkpoint
from cas.formats.input import FileSource, read_if_small
from cas.parallel import Workers
from cas.store.chunks import Encoded, chunk_id, encode

SMALL_FILE_BYTES = 64 << 10
_FILES_PER_BATCH = 500
# Opening a file costs as much as parsing this many bytes of rows.
_WORK_PER_FILE = 2500


class Batch(NamedTuple):
    entries: dict[str, tuple[str, bool]]
    """For each small file, its blob and whether it is executable."""
    size: int
    sizes: dict[str, int]
    chunks: dict[str, Encoded]
    """Each small file is one chunk, whose name is the file's own digest."""
    others: dict[str, FileSource]


def blob_record(digest: str) -> bytes:
    """What `BlobRecord` hashes. Building a model for each of a folder's files would take longer than storing it."""
    return b'["blob-v1","%b"]' % digest.encode()


def blob_id_of(digest: str) -> str:
    return sha256(blob_record(digest)).hexdigest()


def _read(encoded: bool, files: list[tuple[str, FileSource]]) -> Batch:
    batch, size = Batch({}, 0, {}, {}, {}), 0
    for name, source in files:
        if isinstance(source, bytes) or is_checkpoint(name) or not (found := read_if_small(source, SMALL_FILE_BYTES)):
            batch.others[name] = source
            continue
        data, mode = found
        batch.entries[name] = blob_id_of(digest := chunk_id(data)), bool(mode & stat.S_IXUSR)
        size += len(data)
        if encoded:
            batch.sizes[digest], batch.chunks[digest] = len(data), encode(data, 0)
    return batch._replace(size=size)


def in_batches(files: Mapping[str, FileSource], *, encoded: bool) -> Iterator[Batch]:
    remaining = iter(files.items())
    with Workers(__name__) as workers:
        workers.expect(len(files) * _WORK_PER_FILE)
        batches = iter(lambda: list(islice(remaining, _FILES_PER_BATCH)), [])
        with contextlib.closing(workers.map(partial(_read, encoded), batches, lambda _: 0)) as results:
            yield from (batch for _, batch in results)
