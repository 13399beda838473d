"""The sweep: short transactions, each of which first catches up with what others did meanwhile."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate, pairwise
from typing import TypeVar

import numpy as np
from xxhash import xxh3_64_intdigest

from cas.identity.bulk import split_lines
from cas.maintenance.marking import Marks
from cas.maintenance.survey import Segment, end_of, frames_with
from cas.store import journal, objects, packs, segments
from cas.store.chunks import Extent, find_chunk, read_extent
from cas.store.compression import compress_text, decompress
from cas.store.leases import Lease, live_leases, pinned_segments
from cas.store.packs import Pack
from cas.store.row_reader import collected_rows
from cas.store.sorting import Mask
from cas.store.store import Store
from cas.store.tables import Table, number_key
from cas.store.transaction import Transaction
from cas.store.writer import Writer

T = TypeVar("T")

ITEMS_PER_TRANSACTION = 500
_CATCH_UPS = 2
# A folder goes ahead of its files, so that whatever has its contents is whole.
_ORDER = ("tree", "blob", "tensor", "dataset")


class Sweeper:
    def __init__(self, store: Store, lease: Lease, marks: Marks) -> None:
        self.store, self._lease, self.marks = store, lease, marks
        self.freed = 0

    @contextmanager
    def transaction(self, writer: Writer | None = None) -> Iterator[Transaction]:
        """Inside it, the marks are up to date. Most of the catching up is done without the lock."""
        for _ in range(_CATCH_UPS):
            with self.store.write() as txn:
                touched = journal.drain(txn, self._lease.number)
            if not touched:
                break
            self.marks.revive(touched)
        with self.store.write() if writer is None else writer.publish() as txn:
            self._lease.check(txn)
            self.marks.revive(journal.drain(txn, self._lease.number))
            yield txn

    def each(self, items: Sequence[T], change: Callable[[Transaction, T], None]) -> None:
        for start in range(0, len(items), ITEMS_PER_TRANSACTION):
            with self.transaction() as txn:
                for item in items[start : start + ITEMS_PER_TRANSACTION]:
                    change(txn, item)

    def drop_contents(self, kinds: dict[str, str]) -> None:
        """This comes before any bytes go: from here on, nobody can come to depend on these objects' bytes."""

        def drop(txn: Transaction, id: str) -> None:
            if not self.marks.keeps(id) and (contents := objects.salvage_contents(txn, id)) is not None:
                for batch in contents.get("batches", ()):
                    txn.delete(Table.BATCH_USERS, number_key(batch) + bytes.fromhex(id))
                txn.delete(Table.TRACE_FILES, bytes.fromhex(id))
                txn.delete(Table.CONTENTS, bytes.fromhex(id))
                objects.add_event(txn, id, {"type": "collect"})

        self.each(sorted(kinds, key=lambda id: _ORDER.index(kinds[id])), drop)

    def remove_files(self, ids: Iterable[int]) -> None:
        """Only for segments that no entry names."""
        with self.store.write() as txn:
            unpinned = set(ids) - self._pinned(txn)
        for id in unpinned:
            self._cut(id, 0)

    def rewrite(self, group: list[Segment], step_bytes: int) -> None:
        """Move what lives in these segments to a new one, from their ends, and cut them off as they empty.

        Smaller steps need less free space. Each is a transaction, and others may read and write in between.
        """
        step: list[tuple[Segment, str | None, Extent | Pack]] = []
        size = 0
        for segment in group:
            parts: list[tuple[str | None, Extent | Pack]] = [
                *segment.chunks.items(),
                *((None, pack) for pack in segment.packs),
            ]
            for chunk, place in sorted(parts, key=lambda part: -part[1].offset):
                weight = place.length if self._is_needed(chunk, place) else 0
                if step and (size + weight > step_bytes or len(step) == 10 * ITEMS_PER_TRANSACTION):
                    self._move(step)
                    step, size = [], 0
                step.append((segment, chunk, place))
                size += weight
        self._move(step)

    def _is_needed(self, chunk: str | None, place: Extent | Pack) -> bool:
        return bool(self._alive(place).any()) if isinstance(place, Pack) else chunk in self.marks.chunks

    def _alive(self, pack: Pack) -> Mask:
        return self.marks.rows.of_pack(pack) & ~collected_rows(pack)

    def _move(self, step: list[tuple[Segment, str | None, Extent | Pack]]) -> None:
        with Writer(self.store, keeps_reserve=False) as writer:
            moved = [self._copy(writer, chunk, place) for _, chunk, place in step]
            with self.transaction(writer) as txn:
                pinned = self._pinned(txn)
                freed = [
                    (segment, chunk, old)
                    for (segment, chunk, old), new in zip(step, moved, strict=True)
                    if segment.id not in pinned and self._repoint(txn, chunk, old, new)
                ]
        for segment, chunk, old in freed:  # only now that it is committed
            if isinstance(old, Pack):
                segment.packs.remove(old)
            elif chunk is not None:
                del segment.chunks[chunk]
        for segment in {segment.id: segment for segment, _, _ in step if segment.id not in pinned}.values():
            self._cut(segment.id, end_of(segment.chunks.values(), segment.packs))
        self.freed -= writer.data.written

    def _copy(self, writer: Writer, chunk: str | None, place: Extent | Pack) -> Extent | Pack | None:
        if not self._is_needed(chunk, place):
            return None
        if isinstance(place, Pack):
            return self._copy_pack(writer, place)
        segment, offset = writer.data.append(read_extent(self.store, place))
        return place._replace(segment=segment, offset=offset)

    def _copy_pack(self, writer: Writer, pack: Pack) -> Pack:
        """Frames keep their rows, so that a reader in mid-flight finds its way; dead rows become empty lines."""
        alive, needed = self._alive(pack), frames_with(pack, self._alive(pack))
        stored = dict(zip(needed, packs.stored_frames(self.store, pack, needed), strict=True))
        dying = ~alive & ~collected_rows(pack)
        frames, plain_sizes = [], np.diff(pack.plain_ends, prepend=0)
        for frame, (start, stop) in enumerate(pairwise((0, *pack.row_ends))):
            if frame in stored and not dying[start:stop].any():
                frames.append(bytes(stored[frame]))
                continue
            lines = split_lines(decompress(stored[frame])) if frame in stored else [b""] * (stop - start)
            plain = b"".join(
                line if keep else b"\n" for line, keep in zip(lines, alive[start:stop].tolist(), strict=True)
            )
            frames.append(compress_text(plain))
            plain_sizes[frame] = len(plain)
        return Pack(
            pack.first,
            *writer.data.append(b"".join(frames)),
            pack.row_ends,
            list(accumulate(map(len, frames))),
            np.cumsum(plain_sizes).tolist(),
            list(map(xxh3_64_intdigest, frames)),
            b"" if alive.all() else np.packbits(~alive, bitorder="little").tobytes(),
        )

    def _repoint(self, txn: Transaction, chunk: str | None, old: Extent | Pack, new: Extent | Pack | None) -> bool:
        """Whether the old bytes are now free. They are not if something in them has come back to life."""
        if isinstance(old, Pack):
            if (self._alive(old) & (collected_rows(new) if isinstance(new, Pack) else True)).any():
                return False
            if isinstance(new, Pack):
                packs.save_pack(txn, new)
            else:
                txn.delete(Table.PACKS, number_key(old.first))
        elif chunk is not None and find_chunk(txn, chunk) == old:  # or else an add has just healed it
            if new is not None:
                txn.put(Table.CHUNKS, bytes.fromhex(chunk), new.to_bytes())
            elif chunk in self.marks.chunks:
                return False
            else:
                txn.delete(Table.CHUNKS, bytes.fromhex(chunk))
        return True

    def _pinned(self, txn: Transaction) -> set[int]:
        return pinned_segments(live_leases(self.store, txn).values())

    def _cut(self, segment: int, length: int) -> None:
        path = segments.segment_path(self.store, segment)
        with contextlib.suppress(FileNotFoundError):
            size = os.stat(path).st_size
            if not length:
                os.unlink(path)
            elif length < size and os.access(path, os.W_OK):
                os.truncate(path, length)
            else:
                return
            self.freed += size - length
