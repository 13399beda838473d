"""Blobs: any file, as a list of chunks."""

from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

from blake3 import blake3

from cas.errors import DamagedError
from cas.formats.input import Input
from cas.parallel import on_threads
from cas.store import objects
from cas.store.chunk_writer import ChunkWriter
from cas.store.chunks import CHUNK_BYTES, read_chunk
from cas.store.objects import Contents
from cas.store.store import Store
from cas.store.transaction import Transaction
from cas.store.writer import Writer


class StagedFile(NamedTuple):
    id: str
    kind: str
    contents: Contents


def blob_id_of(digest: str) -> str:
    from cas.records.files import BlobRecord

    return BlobRecord(digest=digest).id


def blob_id(file: Input) -> str:
    digest = file.digest()
    file.check_unchanged()
    return blob_id_of(digest)


def stage_blob(writer: Writer, chunks: ChunkWriter, file: Input) -> StagedFile:
    from cas.records.files import BlobRecord

    digest, size = blake3(), 0

    def pieces() -> Iterator[bytes]:
        nonlocal size
        with file.open() as stream:
            while piece := stream.read(CHUNK_BYTES):
                digest.update(piece)  # the very buffer that is stored
                size += len(piece)
                if size > CHUNK_BYTES:
                    writer.store.reporter.progress("adding", size, file.size)
                yield piece

    rest = pieces()
    head = list(islice(rest, 2))
    ids = list(map(chunks.put, head) if len(head) < 2 else on_threads(chunks.put, chain(head, rest), len))
    file.check_unchanged()
    record, contents = BlobRecord(digest=digest.hexdigest()), {"size": size, "chunks": ids}

    def publish(txn: Transaction) -> None:
        objects.set_contents(txn, objects.put(txn, record), contents)

    writer.on_publish(publish)
    return StagedFile(record.id, "blob", contents)


def read_blob(store: Store, id: str) -> Iterator[bytes]:
    """Each piece has passed its checksum; the whole is checked against the id at the end."""
    with store.read() as txn:
        expected, chunks = objects.get(txn, id).value[-1], objects.contents(txn, id)["chunks"]
    read, digest = partial(read_chunk, store), blake3()
    for piece in map(read, chunks) if len(chunks) < 3 else on_threads(read, chunks):
        digest.update(piece)
        yield piece
    if digest.hexdigest() != expected:
        raise DamagedError(f"the bytes of {id[:12]} do not hash to its id")
