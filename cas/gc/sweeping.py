"""The sweep: short transactions, each of which first catches up with what others did meanwhile."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from cas.gc.copying import alive_rows, copy_live, is_needed
from cas.gc.marking import Marks
from cas.gc.survey import Segment, end_of
from cas.graph import events, objects
from cas.graph.events import Stamp, WasCollected
from cas.store import inline, segments
from cas.store.catalogue.tables import Table, number_key
from cas.store.catalogue.transaction import Transaction
from cas.store.chunks.extents import Extent, find_chunk, save_extents
from cas.store.locks import journal
from cas.store.locks.leases import Lease, anchored_segments, live_leases
from cas.store.rows import packs
from cas.store.rows.packs import Pack
from cas.store.rows.row_reader import collected_rows
from cas.store.store import Store
from cas.store.writer import Writer

T = TypeVar("T")

ITEMS_PER_TRANSACTION = 500
_CATCH_UPS = 2


def drop_contents(txn: Transaction, id: str) -> None:
    if objects.salvage_contents(txn, id) is not None:
        objects.delete_contents(txn, id)
        events.add(txn, id, WasCollected(Stamp.now()))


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

    def drop_contents(self, ids: list[str]) -> None:
        """This comes before any bytes go: from here on, nobody can come to depend on these objects' bytes."""

        def drop(txn: Transaction, id: str) -> None:
            if not self.marks.keeps(id):
                drop_contents(txn, id)

        self.each(ids, drop)

    def remove_files(self, ids: Iterable[int]) -> None:
        """Only for segments that no entry names."""
        with self.store.write() as txn:
            unanchored = set(ids) - self._anchored(txn)
        for id in unanchored:
            self._cut(id, 0)

    def rewrite(self, group: list[Segment], step_bytes: int) -> None:
        """Move what lives in these segments to a new one, from their ends, and cut them off as they empty.

        Smaller steps need less free space. Each is a transaction, and others may read and write in between.
        """
        step: list[tuple[Segment, str | None, Extent | Pack]] = []
        size = 0
        for segment in group:
            for chunk, place in sorted(segment.parts(), key=lambda part: -part[1].offset):
                weight = place.length if is_needed(self.marks, chunk, place) else 0
                if step and (size + weight > step_bytes or len(step) == 10 * ITEMS_PER_TRANSACTION):
                    self._move(step)
                    step, size = [], 0
                step.append((segment, chunk, place))
                size += weight
        self._move(step)

    def _move(self, step: list[tuple[Segment, str | None, Extent | Pack]]) -> None:
        with Writer(self.store, keeps_reserve=False) as writer:
            moved = [copy_live(self.store, self.marks, chunk, place, writer.data.append) for _, chunk, place in step]
            moved = [new and new._replace(data=writer.data.inline_bytes(new)) for new in moved]
            with self.transaction(writer) as txn:
                anchored = self._anchored(txn)
                freed = [
                    (segment, chunk, old)
                    for (segment, chunk, old), new in zip(step, moved, strict=True)
                    if segment.id not in anchored and self._repoint(txn, chunk, old, new)
                ]
        gone = set()
        for segment, chunk, old in freed:  # only now that it is committed
            self.freed += 0 if old.data is None else old.length
            if isinstance(old, Pack):
                gone.add(old.first)
            elif chunk is not None:
                del segment.chunks[chunk]
        for segment in {segment.id: segment for segment, _, _ in step if segment.id not in anchored}.values():
            segment.packs = [pack for pack in segment.packs if pack.first not in gone]
            self._cut(segment.id, end_of(segment.chunks.values(), segment.packs))
        self.freed -= writer.data.written + sum(map(len, writer.data.inline.values()))

    def _repoint(self, txn: Transaction, chunk: str | None, old: Extent | Pack, new: Extent | Pack | None) -> bool:
        """Whether the old bytes are now free. They are not if something in them has come back to life."""
        if isinstance(old, Pack):
            if (alive_rows(self.marks, old) & (collected_rows(new) if isinstance(new, Pack) else True)).any():
                return False
            inline.forget(txn, Table.PACKS, number_key(old.first))
            if isinstance(new, Pack):
                packs.save_pack(txn, new)
            else:
                txn.delete(Table.PACKS, number_key(old.first))
        elif chunk is not None and find_chunk(txn, chunk) == old:  # or else an add has just healed it
            if new is None and chunk in self.marks.chunks:
                return False
            inline.forget(txn, Table.CHUNKS, bytes.fromhex(chunk))
            if isinstance(new, Extent):
                save_extents(txn, {chunk: new})
            else:
                txn.delete(Table.CHUNKS, bytes.fromhex(chunk))
        return True

    def _anchored(self, txn: Transaction) -> set[int]:
        return anchored_segments(live_leases(self.store, txn).values())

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
