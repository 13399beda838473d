"""The chunks of a pull. A difference stays one only if this store has its base, or is getting that anyway."""

import contextlib
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cache, partial

from cas.errors import DamagedError
from cas.remotes.mirror import Mirror
from cas.remotes.transports.interface import REQUESTS_AT_ONCE
from cas.store.chunks.chunk_writer import ChunkWriter
from cas.store.chunks.differences import Move, encode_move, plan_moves
from cas.store.chunks.extents import Encoded, Extent, chunk_id, decode_chain, locate, read_chunk, read_extents
from cas.store.writer import Writer
from cas.support.batching import batched
from cas.support.parallel import on_threads

# Chunks are kept in stages, so that downloads need little room and a killed pull loses little.
FILES_PER_STAGE = 64


def forged(mirror: Mirror, what: str, id: str) -> DamagedError:
    return DamagedError(f"the {what} that {mirror.remote.name} has for {id[:12]} do not hash to that id", None)


def take_chunks(writer: Writer, mirror: Mirror, wanted: Iterable[str], heals: bool) -> dict[str, int]:
    """Gives the size of each that it had to fetch."""
    present = ChunkWriter(writer)
    lacking = present.take_on(dict.fromkeys(wanted))
    with mirror.read():
        extents = {chunk: locate(mirror, chunk) for chunk in lacking}

    @cache
    def depth_here(chunk: str) -> int | None:
        return len(chain) - 1 if (chain := present.stored([chunk]).get(chunk)) else None

    moves, sizes = plan_moves(mirror, extents, depth_here), dict[str, int]()
    waves: dict[int, dict[int, list[Move]]] = defaultdict(lambda: defaultdict(list))
    for move in moves:
        waves[move.depth][move.extent.segment].append(move)
    needed = Counter(segment for move in moves for segment in _files_of(move))
    for stage in (stage for depth in sorted(waves) for stage in batched(waves[depth].values(), FILES_PER_STAGE)):
        take = partial(_take, writer, mirror, ChunkWriter(writer), heals)
        for found in on_threads(take, stage, threads=REQUESTS_AT_ONCE):
            sizes |= found
            writer.store.reporter.progress("downloading", len(sizes), len(moves))
        with writer.publish(last=False):
            pass
        needed.subtract(used := Counter(segment for own in stage for move in own for segment in _files_of(move)))
        mirror.let_go(segment for segment in used if not needed[segment])
    return sizes


def _files_of(move: Move) -> list[int]:
    return [move.extent.segment] if move.keeps_base else [extent.segment for extent in move.chain.values()]


def _take(writer: Writer, mirror: Mirror, chunks: ChunkWriter, heals: bool, moves: list[Move]) -> dict[str, int]:
    """Those of one file."""
    encoded, sizes = dict[str, Encoded](), dict[str, int]()
    for move, stored in zip(moves, read_extents(mirror, [move.extent for move in moves]), strict=True):
        data = None
        with contextlib.suppress(ValueError, TypeError, LookupError):  # not the byte planes of any floats
            own = (move.extent.codec, stored) if move.keeps_base else encode_move(mirror, move, writer.store)
            if (base := Extent.of(0, 0, own).base if move.extent.base else None) in (None, move.base):
                data = decode_chain([(0, read_chunk(writer.store, base)), own] if base else [own])
        if data is None or chunk_id(data) != move.chunk:
            raise forged(mirror, "bytes", move.chunk)
        encoded[move.chunk], sizes[move.chunk] = own, len(data)
    # Only a writer that has seen the damage replaces a chunk.
    chunks.put_encoded({chunk: encoded[chunk] for chunk in chunks.take_on(encoded)} if heals else encoded)
    return sizes
