"""Blobs: any file, as a list of chunks. A checkpoint is cut where its tensors begin, and so shares their chunks."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from hashlib import sha256
from typing import NamedTuple

from blake3 import blake3

from cas.datasets.erased import matcher_of
from cas.errors import DamagedError
from cas.files import erased_files
from cas.files.small import SMALL_FILE_BYTES
from cas.formats.input import Input
from cas.formats.weights import DTYPES, PIECE_BYTES, Checkpoint, TensorData
from cas.graph import objects
from cas.graph.kinds.base import Record
from cas.graph.objects import Prepared
from cas.identity.canonical import valid_json
from cas.identity.formulas import blob_id_of, blob_json
from cas.store.catalogue.transaction import Transaction
from cas.store.chunks.chunk_writer import ChunkWriter
from cas.store.chunks.extents import chunk_id, decode, find_chunks, read_chunks, read_extents
from cas.store.contents import Chunked, Listing
from cas.store.store import Store
from cas.store.writer import Writer
from cas.support.batching import batched
from cas.support.parallel import cores, on_threads

_BLOBS_AT_ONCE = 256

Piece = tuple[bytes | memoryview, int, str | None]
"""Some bytes; the width of the floats that they are, or 0; and a chunk that they are like."""
Cut = Callable[[TensorData, Iterator[bytes | memoryview]], Iterator[Piece]]


class StagedFile(NamedTuple):
    id: str
    kind: str
    size: int
    model: str | None = None
    """The fingerprint of the weights in it."""


def blob_id(file: Input) -> str:
    digest = file.digest()
    file.check_unchanged()
    return blob_id_of(digest)


def put_pieces(chunks: ChunkWriter, pieces: Iterator[Piece]) -> list[str]:
    return list(on_threads(lambda piece: chunks.put(*piece), pieces, threads=cores() + 2))  # some wait for the disk


def stage_record(writer: Writer, record: Record, contents: Chunked | Listing) -> StagedFile:
    """The record must be fresh from its validation: that of a large tree is too slow to repeat."""
    canonical = valid_json(record.hashed())

    def publish(txn: Transaction) -> None:
        objects.set_contents(txn, {objects.put(txn, record, canonical): contents})

    writer.on_publish(publish)
    return StagedFile(sha256(canonical).hexdigest(), record.object_kind, contents.size)


def stage_blob(
    writer: Writer, chunks: ChunkWriter, file: Input, checkpoint: Checkpoint | None = None, cut: Cut | None = None
) -> tuple[StagedFile, list[str], list[slice]]:
    """With its chunks, and where those of each of a checkpoint's regions lie among them."""
    digest, size, count, spans = blake3(), 0, 0, list[slice]()
    erased = matcher_of(writer.store)
    # A stream cannot be read twice.
    copy = writer.store.scratch_file() if erased and not (checkpoint and checkpoint.tensors) else None

    def pieces() -> Iterator[Piece]:
        def up_to(end: int | None, is_text: bool = True) -> Iterator[bytes]:
            nonlocal size, count
            while piece := stream.read(PIECE_BYTES if end is None else min(PIECE_BYTES, end - size)):
                digest.update(piece)  # the very buffer that is stored
                size, count = size + len(piece), count + 1
                if copy and is_text:
                    copy.write(piece)
                if size > PIECE_BYTES:
                    writer.store.reporter.progress("adding", size, file.size)
                yield piece

        with file.open() as stream:
            for region in checkpoint.regions if checkpoint else ():
                assert cut
                yield from ((piece, 0, None) for piece in up_to(region.offset))
                first = count
                yield from cut(region, up_to(size + region.size, not DTYPES[region.dtype].float_bytes))
                spans.append(slice(first, count))
            yield from ((piece, 0, None) for piece in up_to(None))

    with copy or contextlib.nullcontext():
        ids = put_pieces(chunks, pieces())
        file.check_unchanged()
        blob = StagedFile(blob_id_of(digest.hexdigest()), "blob", size)
        if erased:
            erased_files.refuse(erased, file.label, blob.id, partial(erased_files.read_again, copy) if copy else None)
    writer.on_publish(Prepared.of("blob", {blob_json(digest.hexdigest()): Chunked(size, ids)}).put)
    return blob, ids, spans


def pieces_of(store: Store, contents: Chunked) -> Iterator[bytes]:
    if contents.layout is None:
        return read_chunks(store, contents.chunks)
    import numpy as np

    from cas.formats.arrays import array_pieces

    try:
        (*shape, width), axes = contents.layout
        array = np.frombuffer(b"".join(read_chunks(store, contents.chunks)), f"<u{width}").reshape(shape)
        return map(bytes, array_pieces(array.transpose(axes)))
    except (ValueError, TypeError):
        raise DamagedError("a tensor's chunks do not fit its shape") from None


def read_blob(store: Store, id: str) -> Iterator[bytes]:
    """A blob's or a tensor's bytes. Each piece has passed its checksum; the whole is checked at the end."""
    with store.read() as txn:
        expected, contents = objects.load(txn, id).bytes_digest(), objects.contents_as(txn, id, Chunked)
    digest = blake3()
    for piece in pieces_of(store, contents):
        digest.update(piece)
        yield piece
    if digest.hexdigest() != expected:
        raise DamagedError(f"the bytes of {id[:12]} do not hash to its id")


def read_small_blobs(store: Store, ids: Iterable[str]) -> dict[str, bytes]:
    """Those of a few hundred blobs that are small and of one chunk, checked. They share a transaction."""
    with store.read() as txn:
        sole = {
            id: contents.chunks[0]
            for id, contents in objects.salvage_all_contents(txn, ids).items()
            if isinstance(contents, Chunked) and contents.size <= SMALL_FILE_BYTES and len(contents.chunks) == 1
        }
        found = find_chunks(txn, sole.values())
        extents = {id: found[chunk] for id, chunk in sole.items() if chunk in found and not found[chunk].base}
        pieces = list(read_extents(store, extents.values()))
    blobs = {id: decode(extent.codec, piece) for (id, extent), piece in zip(extents.items(), pieces, strict=True)}
    return {id: data for id, data in blobs.items() if blob_id_of(chunk_id(data)) == id}


def with_small_bytes(store: Store, ids: Iterable[str]) -> Iterator[bytes | None]:
    """For each id, its bytes if it is a small blob. That is many times quicker than `read_blob` for each."""
    for some in batched(ids, _BLOBS_AT_ONCE):
        yield from map(read_small_blobs(store, some).get, some)
