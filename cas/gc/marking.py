"""The mark phase: which objects, chunks and rows stay. It can be resumed as others write."""

import json
from collections.abc import Iterable
from datetime import datetime

from cas.errors import DamagedError
from cas.gc.retention import Shelf, is_after
from cas.graph import objects, refs
from cas.graph import walk as graph
from cas.graph.objects import Contents, Link, Tie
from cas.provenance import roots
from cas.store.catalogue.tables import Table
from cas.store.catalogue.transaction import Transaction
from cas.store.rows.row_reader import load_numbers
from cas.store.rows.row_sets import RowSet
from cas.store.store import Store


class Marks:
    def __init__(self, store: Store, cutoff: datetime, purge: bool) -> None:
        self._store, self._purge = store, purge
        self.chunks: set[str] = set()
        self.rows = RowSet()
        self.records: dict[str, str | None] = {}
        """With `purge`: the objects whose records stay."""
        self._live: dict[str, str | None] = {}
        self._shelved: dict[str, str | None] = {}
        with store.read() as txn:
            self.versions = refs.all_versions(txn)
            alive = roots.all_roots(store, txn)
        self._mark(alive, graph.kept, self._live)
        waiting = [v.id for v in self.versions if not v.is_live and (not v.removed or is_after(v.removed, cutoff))]
        waiting += self._recently_written(cutoff)
        self.shelf = Shelf(store, waiting, self._live)
        self._shelved.update(self._live)
        self._mark(waiting, self.shelf.edges, self._shelved)

    def keeps(self, id: str) -> bool:
        return id in self._live or id in self._shelved

    def is_live(self, id: str) -> bool:
        return id in self._live

    def revive(self, ids: list[str]) -> None:
        """Keep these and all that they keep now, whatever was known of them."""
        with self._store.read() as txn:
            ids = ids + [maker.id for id in ids for maker in objects.links(txn, id, Tie.BUILT_BY)]
        for id in ids:
            self._live.pop(id, None)
            self.records.pop(id, None)
        self._mark(ids, graph.kept, self._live)

    def _mark(self, starts: list[str], follow: graph.Edges, seen: dict[str, str | None]) -> None:
        held: dict[str, Contents | None] = {}

        def edges(txn: Transaction, id: str) -> list[Link]:
            stored, contents = objects.find(txn, id), objects.find_contents(txn, id)
            held[id] = contents
            if stored is None:
                if refs.naming(txn, id) or objects.backlinks(txn, id):
                    raise DamagedError(f"the record {id[:12]} is missing")
            elif stored.kind in objects.KINDS_WITH_BYTES and contents is None:
                if not objects.events(txn, id, "collect"):
                    raise DamagedError(f"the contents of {id[:12]} are missing")
                return []  # a collected folder keeps none of its files
            return follow(txn, id)

        reached = []
        for visit in graph.walk(self._store, starts, edges, seen):
            reached.append(visit.id)
            if contents := held.pop(visit.id):
                self.chunks.update(objects.chunks_of(contents))
                if "batches" in contents:
                    self.rows.add(load_numbers(self._store, contents))
        if self._purge:
            for _ in graph.walk(self._store, reached, graph.history, self.records):
                pass

    def _recently_written(self, cutoff: datetime) -> Iterable[str]:
        """What was stored under no ref waits out the grace period, as a loose object does in git."""
        for key, value in self._store.scan(Table.EVENTS):
            if value is None:
                raise DamagedError(f"the history of {key[:6].hex()} is damaged")
            event = json.loads(value)
            if event["type"] in ("write", "add") and not event.get("ref") and is_after(event["time"], cutoff):
                yield key[:32].hex()
