"""Blobs: any file, as a list of chunks. A checkpoint is cut where its tensors begin, and so shares their chunks."""

from collections.abc import Iterator, Sequence
from hashlib import sha256
from itertools import chain, islice
from typing import TYPE_CHECKING, NamedTuple

from blake3 import blake3

from cas.errors import DamagedError
from cas.formats.input import Input
from cas.formats.weights import DTYPES, PIECE_BYTES, TensorData
from cas.parallel import on_threads
from cas.store import objects
from cas.store.chunk_writer import ChunkWriter
from cas.store.chunks import read_chunks
from cas.store.objects import Contents
from cas.store.store import Store
from cas.store.transaction import Transaction
from cas.store.writer import Writer

if TYPE_CHECKING:
    from cas.records.base import Record

Piece = tuple[bytes | memoryview, int]
"""Some bytes, and the width of the floats that they are, or 0."""


class StagedFile(NamedTuple):
    id: str
    kind: str
    contents: Contents


class Span(NamedTuple):
    """The part of a blob that is one tensor."""

    digest: str
    chunks: list[str]


def _canonical(digest: str) -> bytes:
    """What `BlobRecord` hashes. Building a model for each of a folder's files would take longer than storing it."""
    return b'["blob-v1","%b"]' % digest.encode()


def blob_id_of(digest: str) -> str:
    return sha256(_canonical(digest)).hexdigest()


def _stage(writer: Writer, digest: str, contents: Contents) -> StagedFile:
    def publish(txn: Transaction) -> None:
        objects.set_contents(txn, objects.put_canonical(txn, "blob", _canonical(digest)), contents)

    writer.on_publish(publish)
    return StagedFile(blob_id_of(digest), "blob", contents)


def stage_small_blobs(writer: Writer, chunks: ChunkWriter, files: Sequence[bytes]) -> list[StagedFile]:
    """Each is one chunk, which has the file's own digest for its name."""
    digests = chunks.put_all(files)
    return [
        _stage(writer, digest, {"size": len(data), "chunks": [digest]})
        for digest, data in zip(digests, files, strict=True)
    ]


def blob_id(file: Input) -> str:
    digest = file.digest()
    file.check_unchanged()
    return blob_id_of(digest)


def put_pieces(chunks: ChunkWriter, pieces: Iterator[Piece]) -> list[str]:
    def put(piece: Piece) -> str:
        return chunks.put(*piece)

    head = list(islice(pieces, 2))
    return list(map(put, head) if len(head) < 2 else on_threads(put, chain(head, pieces)))


def stage_record(writer: Writer, record: "Record", contents: Contents) -> StagedFile:
    def publish(txn: Transaction) -> None:
        objects.set_contents(txn, objects.put(txn, record), contents)

    writer.on_publish(publish)
    return StagedFile(record.id, record.object_kind, contents)


def stage_blob(
    writer: Writer, chunks: ChunkWriter, file: Input, tensors: Sequence[TensorData] = ()
) -> tuple[StagedFile, list[Span]]:
    """`tensors` are those that lie in the file as they are, in its order."""
    digest, size, count = blake3(), 0, 0
    spans: list[tuple[str, slice]] = []

    def pieces() -> Iterator[Piece]:
        def up_to(end: int | None) -> Iterator[bytes]:
            nonlocal size, count
            while piece := stream.read(PIECE_BYTES if end is None else min(PIECE_BYTES, end - size)):
                digest.update(piece)  # the very buffer that is stored
                size, count = size + len(piece), count + 1
                if size > PIECE_BYTES:
                    writer.store.reporter.progress("adding", size, file.size)
                yield piece

        with file.open() as stream:
            for tensor in tensors:
                yield from ((piece, 0) for piece in up_to(tensor.offset))
                own, first = blake3(), count
                for piece in up_to(size + tensor.size):
                    own.update(piece)
                    yield piece, DTYPES[tensor.dtype].float_bytes
                spans.append((own.hexdigest(), slice(first, count)))
            yield from ((piece, 0) for piece in up_to(None))

    ids = put_pieces(chunks, pieces())
    file.check_unchanged()
    blob = _stage(writer, digest.hexdigest(), {"size": size, "chunks": ids})
    return blob, [Span(own, ids[places]) for own, places in spans]


def read_blob(store: Store, id: str) -> Iterator[bytes]:
    """A blob's or a tensor's bytes. Each piece has passed its checksum; the whole is checked at the end."""
    with store.read() as txn:
        expected, chunks = objects.get(txn, id).value[-1], objects.contents(txn, id)["chunks"]
    digest = blake3()
    for piece in read_chunks(store, chunks):
        digest.update(piece)
        yield piece
    if digest.hexdigest() != expected:
        raise DamagedError(f"the bytes of {id[:12]} do not hash to its id")
