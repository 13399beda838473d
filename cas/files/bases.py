"""Finding the stored tensor that is most like a new one. Names play no part, since a fine-tune often changes them."""

import contextlib
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from xxhash import xxh3_64_digest

from cas.errors import DamagedError
from cas.formats.checkpoints import may_hold_tensors
from cas.formats.weights import DTYPES, PIECE_BYTES, TensorData
from cas.graph import links, objects
from cas.graph.kinds.tensor import TensorRecord
from cas.graph.links import Link, Relation
from cas.graph.names import names_of
from cas.graph.walk import walk
from cas.store.catalogue.transaction import Transaction
from cas.store.chunks import sketches
from cas.store.chunks.extents import read_chunk
from cas.store.chunks.sketches import Place
from cas.store.contents import Chunked
from cas.store.store import Store
from cas.store.writer import Writer

# A smaller tensor saves less than its sketch costs.
_LEAST_BYTES = 16 << 10
# Of each dtype and shape. They bound the time in an old store; the likely bases are always tried.
_MOST_CANDIDATES, _MOST_SKETCHED_NOW = 4096, 256
# By how many bits a base must be nearer than a tensor is to other floats of its own.
_LEAST_GAIN = 1.5


class Likely(NamedTuple):
    """Objects that may hold a base."""

    ids: Sequence[str] = ()
    are_all: bool = False
    """Whether no other may serve."""


def _sort_of(dtype: str, shape: Sequence[int]) -> bytes | None:
    """The first axis may differ, as it does when a vocabulary has grown."""
    size = math.prod(shape) * DTYPES[dtype].bits // 8 if dtype in DTYPES and DTYPES[dtype].float_bytes else 0
    return (
        xxh3_64_digest(f"{dtype} {list(shape[1:])} {min(size, PIECE_BYTES)}".encode()) if size >= _LEAST_BYTES else None
    )


def list_tensors(txn: Transaction, tensors: Mapping[str, TensorRecord]) -> None:
    """Those that came without being added here."""
    sorts = {id: _sort_of(tensor.dtype, tensor.shape) for id, tensor in tensors.items()}
    sketches.save(txn, {Place(sort, id): b"" for id, sort in sorts.items() if sort})


def holders_in(store: Store, ids: Sequence[str]) -> list[str]:
    """The tensors and the files of tensors."""

    def parts(txn: Transaction, id: str) -> list[Link]:
        inner = links.of(txn, id, Relation.OUTPUT, Relation.FILE, Relation.WEIGHTS, Relation.TENSOR)
        return [link for link in inner if link.relation is not Relation.FILE or may_hold_tensors(link.name)]

    return [visit.node for visit in walk(store, ids, parts)]


class Bases:
    """Within one write, whose earlier files serve too."""

    def __init__(self, writer: Writer, likely: Likely) -> None:
        self._writer, self._store, self._likely = writer, writer.store, likely
        self._known: dict[bytes, dict[Place, bytes]] = {}
        self._own: dict[Place, list[str]] = {}
        self._new: dict[Place, bytes] = {}
        self.used = Counter[str]()
        """For each holder, the chunks that were stored as differences from it."""
        writer.on_publish(lambda txn: sketches.save(txn, self._new))

    def nearest(self, tensor: TensorData, first: bytes | memoryview) -> tuple[str, list[str], bytes]:
        """Given a tensor's first piece: the holder and the chunks of its base, if it has one; and its sketch."""
        if (sort := _sort_of(tensor.dtype, tensor.stored_shape)) is None or len(first) < min(tensor.size, PIECE_BYTES):
            return "", [], b""
        import numpy as np

        from cas.store.chunks.planes import distances, in_order

        own = sketches.sketch_of(first, width := DTYPES[tensor.dtype].float_bytes)
        known, floats = self._candidates(sort, width), in_order(own, width)
        table = in_order(b"".join(known.values()), width).reshape(-1, len(floats))
        bits = np.log2(1.0 + distances(floats, np.vstack([table, np.roll(floats, 1)]))).mean(axis=1)
        places = list(known)
        for at in np.argsort(bits, kind="stable").tolist():
            if bits[at] > bits[-1] - _LEAST_GAIN:
                break
            if chunks := self._chunks(places[at]):
                return places[at].holder, chunks, own
            del known[places[at]]
        return "", [], own

    def learn(self, tensor: TensorData, holder: str, first: int, chunks: list[str], sketch: bytes) -> None:
        if sketch and (sort := _sort_of(tensor.dtype, tensor.stored_shape)):
            self._own[place := Place(sort, holder, first)], self._new[place] = chunks, sketch
            if not self._likely.are_all:
                self._known[sort][place] = sketch

    def main_one(self, txn: Transaction) -> str | None:
        """A NAME of the stored model that served most."""
        models, own = Counter[str](), {place.holder for place in self._own}
        for holder, count in self.used.items():
            for model in links.targets(links.to(txn, holder, Relation.TENSOR)) if holder not in own else ():
                models[model] += count
        return next((name for model, _ in models.most_common() for name in _names(txn, model)), None)

    @cached_property
    def _likely_holders(self) -> list[str]:
        return holders_in(self._store, self._likely.ids)

    def _candidates(self, sort: bytes, width: int) -> dict[Place, bytes]:
        if sort not in self._known:
            with self._store.read() as txn:
                found = {} if self._likely.are_all else sketches.find(txn, sort, limit=_MOST_CANDIDATES)
            likely: dict[Place, bytes] = {}
            if self._likely.are_all or len(found) == _MOST_CANDIDATES or not all(found.values()):
                holders = self._likely_holders
                with self._store.read() as txn:
                    likely = sketches.find(txn, sort, holders)
            found = likely | found
            blank = [place for place, sketch in found.items() if not sketch]
            for place in blank[: _MOST_SKETCHED_NOW + len(likely)]:
                with contextlib.suppress(DamagedError):
                    for chunk in self._chunks(place)[:1]:
                        found[place] = self._new[place] = sketches.sketch_of(read_chunk(self._store, chunk), width)
            self._known[sort] = {place: each for place, each in found.items() if len(each) == sketches.FLOATS * width}
        return self._known[sort]

    def _chunks(self, place: Place) -> list[str]:
        if place in self._own:
            return self._own[place]
        with self._store.read() as txn:
            contents = objects.salvage_contents(txn, place.holder)
        return contents.chunks[place.first :] if isinstance(contents, Chunked) else []


def _names(txn: Transaction, model: str) -> list[str]:
    """Also of a checkpoint that lies in a folder."""
    holders = links.targets(links.to(txn, model, Relation.WEIGHTS))
    inner = (link for holder in holders for link in links.to(txn, holder, Relation.FILE))
    return names_of(txn, model) or [f"{name}:{link.name}" for link in inner for name in names_of(txn, link.target)]
