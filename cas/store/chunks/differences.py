"""Choosing what a chunk of floats is stored against, when it is added and when it loses its base."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from cas.store.chunks.extents import (
    IS_DIFFERENCE,
    Chain,
    Encoded,
    Extent,
    encode,
    locate_chain,
    read_chunk,
    read_encoded,
)
from cas.store.store import Store

MOST_DEPTH = 2
"""The differences between a chunk and one that is stored alone. Each costs a read about half as much again."""
# What a first difference, and then a second, must bring the size down to.
_WORTH_A_BASE, _WORTH_ANOTHER = 0.97, 0.8
_SAMPLE_FLOATS = 4096


def encode_against(data: bytes | memoryview, width: int, bases: Iterable[tuple[str, bytes]]) -> Encoded:
    """`bases` are chunks with their bytes, each a difference from the one before. A sample picks one, or none."""
    from cas.store.chunks.planes import encode_difference, encode_floats, in_order

    def sample(floats: bytes | memoryview) -> bytes:
        view = memoryview(floats).cast("B").cast({2: "H", 4: "I", 8: "Q"}[width])  # type: ignore[call-overload]
        return bytes(view[:: len(view) // _SAMPLE_FLOATS | 1].tobytes())

    best, own = None, sample(data)
    limit = _WORTH_A_BASE * len(encode_floats(own, width))
    for base, plain in (each for each in bases if len(each[1]) == len(data)):
        if (size := len(encode_difference(in_order(own, width), in_order(sample(plain), width)))) < limit:
            best, limit = (base, plain), _WORTH_ANOTHER * size
    if best is None:
        return encode(data, width)
    packed = encode_difference(in_order(data, width), in_order(best[1], width))
    return width | IS_DIFFERENCE, bytes.fromhex(best[0]) + packed


class Move(NamedTuple):
    """Of one chunk to a place that may lack its base."""

    chunk: str
    chain: Chain
    base: str | None
    depth: int

    @property
    def extent(self) -> Extent:
        return self.chain[self.chunk]

    @property
    def keeps_base(self) -> bool:
        return self.base == self.extent.base


def plan_moves(source: Store, chunks: Mapping[str, Extent], depth_there: Callable[[str], int | None]) -> list[Move]:
    """Each comes after its base. The first that loses a base stands in for that, for the sake of the others."""
    chains = {chunk: locate_chain(source, chunk) if own.base else {chunk: own} for chunk, own in chunks.items()}
    moves, stand_ins = dict[str, Move](), dict[str, str]()

    def nearest(bases: Sequence[str]) -> tuple[str | None, int, Sequence[str]]:
        """With the depth that it gives, and those that were passed over."""
        for at, base in enumerate(bases):
            for each in filter(None, (base, stand_ins.get(base))):
                depth = moves[each].depth if each in moves else depth_there(each)
                if depth is not None and depth < MOST_DEPTH:
                    return each, depth + 1, bases[:at]
        return None, 0, bases

    for chunk in sorted(chains, key=lambda chunk: len(chains[chunk])):
        base, depth, passed = nearest(list(chains[chunk])[-2::-1]) if chunks[chunk].base else (None, 0, ())
        moves[chunk] = Move(chunk, chains[chunk], base, depth)
        stand_ins |= {each: chunk for each in passed if depth < MOST_DEPTH and each not in stand_ins}
    return list(moves.values())


def encode_move(source: Store, move: Move, has_base: Store) -> Encoded:
    if move.keeps_base:
        encoded = read_encoded(source, move.chunk, move.extent)
        if Extent.of(0, 0, encoded).base == move.base if encoded[0] & IS_DIFFERENCE else True:
            return encoded  # or else a gc has just given it another
    bases = [(move.base, read_chunk(has_base, move.base))] if move.base else []
    return encode_against(read_chunk(source, move.chunk), move.extent.codec & ~IS_DIFFERENCE, bases)
