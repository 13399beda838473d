"""The mark phase: which objects, chunks and rows stay. It can be resumed as others write."""

import json
from collections.abc import Iterable, Sequence

import numpy as np

from cas.errors import DamagedError
from cas.gc.grace import Grace
from cas.gc.retention import Shelf
from cas.graph import events, links, locked, objects, refs, roots
from cas.graph.events import WasAdded, WasCollected, WasWritten
from cas.graph.kinds import record_type
from cas.graph.links import Relation
from cas.graph.refs import Version
from cas.graph.walk import Edge, Edges, walk
from cas.store.catalogue.tables import Table
from cas.store.catalogue.transaction import Transaction
from cas.store.chunks.extents import bases_of, find_chunks
from cas.store.contents import Contents, RowList, chunks_of
from cas.store.rows.row_reader import chunk_numbers
from cas.store.rows.row_sets import RowSet
from cas.store.store import Store
from cas.support.batching import batched

_ROW_LISTS_AT_ONCE = 16


class Marks:
    def __init__(self, store: Store, grace: Grace | None, purge: bool) -> None:
        self._store, self._purge = store, purge
        self.chunks: set[str] = set()
        self.bases: dict[str, str] = {}
        """Of those that are differences."""
        self.mere_bases: set[str] = set()
        """Those that no object has, and that stay for the sake of others."""
        self.rows, self._row_lists = RowSet(), set[str]()
        self.records: dict[str, str | None] = {}
        """With `purge`: the objects whose records stay."""
        self._live: dict[str, str | None] = {}
        self._shelved: dict[str, str | None] = {}
        with store.read() as txn:
            self.versions = refs.all_versions(txn)
            alive = roots.all_roots(store, txn)
        self.locked = locked.keeping(store) if grace else {}
        alive += [] if grace else [key.hex() for key, _ in store.scan(Table.CONTENTS)]
        self._mark([*alive, *self.locked], links.kept, self._live)
        self.expired: list[Version] = []
        self.cut_short: list[Version] = []
        """Colleagues' versions that would have had longer."""
        staying: list[Version] = []
        for version in self.versions if grace else ():
            is_expired = grace and version.removed and not grace.holds(version.removed, version.user)
            (self.expired if is_expired else staying).append(version)
            if grace and version.removed and grace.is_cut_short(version.removed, version.user):
                self.cut_short.append(version)
        waiting = [id for version in staying if not version.is_live for id in version.keeps]
        waiting += self._recently_written(grace) if grace else ()
        self._keep_records(id for version in staying for id in version.mentions)
        self.shelf = Shelf(store, waiting, self._live)
        self._shelved.update(self._live)
        self._mark(waiting, self.shelf.edges, self._shelved)

    def keeps(self, id: str) -> bool:
        return id in self._live or id in self._shelved

    def is_live(self, id: str) -> bool:
        return id in self._live

    def revive(self, ids: list[str]) -> None:
        """Keep these and all that they keep now, whatever was known of them."""
        for id in ids:
            self._live.pop(id, None)
            self.records.pop(id, None)
        self._mark(ids, links.kept, self._live)

    def _mark(self, starts: list[str], follow: Edges[str], seen: dict[str, str | None]) -> None:
        held: dict[str, Contents | None] = {}

        def edges(txn: Transaction, id: str) -> Sequence[Edge[str]]:
            stored, held[id] = objects.find(txn, id), objects.find_contents(txn, id)
            if stored is None:
                if refs.mentioning(txn, id) or links.to(txn, id):
                    raise DamagedError(f"the record {id[:12]} is missing")
            elif held[id] is None and record_type(stored.kind).has_bytes:
                if not events.of(txn, id, WasCollected):
                    raise DamagedError(f"the contents of {id[:12]} are missing")
                return links.of(txn, id, Relation.PILE)  # one may have been pulled alone; a folder keeps no files
            return follow(txn, id)

        reached: list[str] = []
        chunks, row_lists = set[str](), set[str]()
        for visit in walk(self._store, starts, edges, seen):
            reached.append(visit.node)
            if contents := held.pop(visit.node):
                chunks.update(chunks_of(contents))
                row_lists.update(contents.chunks if isinstance(contents, RowList) else ())
        self.bases |= (bases := bases_of(self._store, chunks))
        self.mere_bases = (self.mere_bases | set(bases.values()) - self.chunks) - chunks
        self.chunks.update(chunks, bases.values())
        self._mark_rows(row_lists - self._row_lists)
        self._keep_records(reached)

    def _mark_rows(self, row_lists: set[str]) -> None:
        for chunks in batched(row_lists, _ROW_LISTS_AT_ONCE):
            with self._store.read() as txn:
                extents = find_chunks(txn, chunks)
            self.rows.add(np.concatenate([chunk_numbers(self._store, chunk, extents.get(chunk)) for chunk in chunks]))
        self._row_lists |= row_lists

    def _keep_records(self, ids: Iterable[str]) -> None:
        if self._purge:
            for _ in walk(self._store, ids, links.of, self.records):
                pass

    def _recently_written(self, grace: Grace) -> Iterable[str]:
        """What was stored under no ref waits out the grace period, as a loose object does in git."""
        for key, value in self._store.scan(Table.EVENTS):
            if value is None:
                raise DamagedError(f"the history of {key[:6].hex()} is damaged")
            event = events.from_json(json.loads(value))
            is_unnamed = isinstance(event, WasWritten) or (isinstance(event, WasAdded) and not event.ref)
            if is_unnamed and grace.holds(event.by.time, event.by.user):
                yield key[:32].hex()
