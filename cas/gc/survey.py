"""Where the dead bytes lie, segment by segment, and which segments are worth writing again."""

import re
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from cas.errors import DamagedError
from cas.gc.copying import alive_rows, frames_with
from cas.gc.marking import Marks
from cas.splits import assignments
from cas.store.catalogue.tables import Table
from cas.store.catalogue.transaction import Transaction
from cas.store.chunks.extents import Extent, read_extents
from cas.store.disk import file_sizes
from cas.store.locks.leases import anchored_segments, live_leases
from cas.store.rows import packs, row_index
from cas.store.rows.packs import Pack
from cas.store.rows.row_reader import collected_rows
from cas.store.segments import Place, segment_lease, segment_name
from cas.store.store import Store

# Writing a large segment again for a few dead bytes would make gc's work follow the store, not the garbage.
SMALL_SEGMENT_BYTES = 32 << 20
WORTHWHILE_SHARE = 0.05
TINY_SEGMENT_BYTES, MOST_TINY_SEGMENTS = 1 << 20, 64


def row_weights(pack: Pack) -> NDArray[np.float64]:
    """About how many stored bytes each row takes."""
    counts = np.diff(pack.row_ends, prepend=0)
    present = ~collected_rows(pack)
    filled = np.add.reduceat(present, np.array(pack.row_ends) - counts, dtype=np.int64)
    return np.asarray(np.repeat(np.diff(pack.stored_ends, prepend=0) / np.maximum(filled, 1), counts) * present)


def end_of(*parts: Iterable[Place]) -> int:
    """How long their segment's file must be."""
    return max((place.offset + place.length for place in chain(*parts) if place.data is None), default=0)


@dataclass
class Segment:
    id: int
    size: int
    chunks: dict[str, Extent] = field(default_factory=dict)
    packs: list[Pack] = field(default_factory=list)
    live: int = 0
    """Bytes; for rows, an estimate."""
    has_live_chunk: bool = False
    """That of an empty file has no bytes."""

    @property
    def dead(self) -> int:
        return self.size - self.live

    def parts(self) -> list[tuple[str | None, Extent | Pack]]:
        """Each chunk with its name, and each pack."""
        return [*self.chunks.items(), *((None, pack) for pack in self.packs)]


def sorted_segments(txn: Transaction) -> set[int]:
    layers = [layer for id in assignments.split_sets(txn) for layer in assignments.layers_of(txn, id)]
    return {*row_index.part_sizes(txn), *(segment for layer in layers for segment in layer.segments)}


class Survey:
    """The files of a store and what lies in them. `sizes` lists the files, and is called after the tables are read."""

    def __init__(self, store: Store, sizes: Callable[[], dict[int, int]]) -> None:
        self._store = store
        self.busy: set[int] = set()
        self.leftovers: dict[int, int] = {}
        self.segments: dict[int, Segment] = {}
        """Those that hold chunks or packs."""
        for key, value in store.scan(Table.CHUNKS):
            if value is not None:  # if a live object needs a damaged entry, `weigh` will miss it
                extent = Extent.from_bytes(value)
                self._segment(extent.segment).chunks[key.hex()] = extent
        for key, value in store.scan(Table.PACKS):
            if value is not None:
                self._segment((pack := Pack.from_entry(key, value)).segment).packs.append(pack)
        self.sizes = sizes()
        for segment in self.segments.values():
            inline = (place.length for _, place in segment.parts() if place.data is not None)
            segment.size = self.sizes.get(segment.id) or sum(inline)

    def _segment(self, id: int) -> Segment:
        return self.segments.setdefault(id, Segment(id, 0))

    def weigh(self, marks: Marks, read: bool) -> None:
        """Also makes sure that all that is live is there, and with `read`, that what gc may move is sound."""
        chunks = rows = 0
        for segment in self.segments.values():
            extents = [extent for chunk, extent in segment.chunks.items() if chunk in marks.chunks]
            kept = [(pack, alive_rows(marks, pack)) for pack in segment.packs]
            kept = [(pack, alive) for pack, alive in kept if alive.any()]
            chunks, segment.has_live_chunk = chunks + len(extents), bool(extents)
            rows += sum(int(np.count_nonzero(alive)) for _, alive in kept)
            if end_of(extents, (pack for pack, _ in kept)) > segment.size:
                raise DamagedError(
                    f"segment {segment_name(segment.id)} is {'truncated' if segment.size else 'missing'}"
                )
            segment.live = sum(extent.length for extent in extents) + sum(
                pack.length if (alive | collected_rows(pack)).all() else int(row_weights(pack)[alive].sum())
                for pack, alive in kept
            )
            if read and (segment.dead or segment.size <= SMALL_SEGMENT_BYTES // 8):
                deque(read_extents(self._store, extents), maxlen=0)
                for pack, alive in kept:
                    packs.stored_frames(self._store, pack, frames_with(pack, alive))
        if chunks < len(marks.chunks) or rows < len(marks.rows):
            raise DamagedError("chunks or rows of a live object are missing")

    def worth_rewriting(self, purge: bool) -> list[Segment]:
        """Those that need the least room come first."""
        free = [segment for segment in self.segments.values() if segment.id not in self.busy]
        tiny = {segment.id for segment in free if segment.size < TINY_SEGMENT_BYTES}
        return sorted(
            (
                segment
                for segment in free
                if (segment.id in tiny and len(tiny) > MOST_TINY_SEGMENTS)
                or not (segment.live or segment.has_live_chunk)
                or (segment.dead and (purge or segment.size <= SMALL_SEGMENT_BYTES))
                or segment.dead > WORTHWHILE_SHARE * segment.size
            ),
            key=lambda segment: segment.live,
        )


def survey_local(store: Store, marks: Marks, writing: bool) -> Survey:
    """Leases are read first: a file may be touched only if its writer was gone before we looked for its uses."""
    with store.write() if writing else store.read() as txn:
        leases, last_lease = live_leases(store, txn), txn.load(Table.META, b"leases") or 0
        runs = sorted_segments(txn)

    def sizes() -> dict[int, int]:
        files = file_sizes(store.path / "segments")
        return {int(name, 16): size for name, size in files.items() if re.fullmatch("[0-9a-f]{16}", name)}

    survey = Survey(store, sizes)
    # We may have seen only some of the entries of a segment that was published while we looked.
    known = survey.sizes.keys() | survey.segments.keys()
    survey.busy = {id for id in known if segment_lease(id) > last_lease or segment_lease(id) in leases}
    survey.busy |= anchored_segments(leases.values())
    used = runs | survey.segments.keys() | survey.busy
    survey.leftovers = {id: size for id, size in survey.sizes.items() if id not in used}
    survey.weigh(marks, read=True)
    return survey
