"""What gc clears out of the catalogue and the row index once the bytes have gone."""

import json
from collections.abc import Callable, Iterator
from graphlib import CycleError, TopologicalSorter

from cas.gc.marking import Marks
from cas.gc.sweeping import Sweeper
from cas.graph import links, objects, owners, purged
from cas.store import memos, sorting
from cas.store.catalogue.tables import Table
from cas.store.catalogue.transaction import Transaction
from cas.store.chunks import sketches
from cas.store.rows import packs, row_index
from cas.store.rows.index_entry import ENTRY_BYTES
from cas.store.rows.index_merge import replace_parts
from cas.store.rows.row_reader import collected_rows
from cas.store.rows.row_sets import RowSet
from cas.store.rows.row_writer import entry_numbers
from cas.store.sorted_files import SortedFile, stored_bytes
from cas.store.sorting import Entries, Sorted
from cas.store.store import Store

_STALE_SHARE = 0.1


def drop_stale_entries(sweeper: Sweeper) -> None:
    def drop_seen_file(txn: Transaction, key: bytes) -> None:
        entry = txn.salvage(Table.SEEN_FILES, key)
        if entry is None or not txn.has(Table.CONTENTS, bytes.fromhex(json.loads(entry)["id"])):
            txn.delete(Table.SEEN_FILES, key)

    def drop_batch(txn: Transaction, key: bytes) -> None:
        if not txn.keys(Table.PACKS, key[4:], limit=1):
            txn.delete(Table.BATCHES, key)

    drops = {Table.SEEN_FILES: drop_seen_file, Table.BATCHES: drop_batch, Table.MEMOS: memos.drop_if_stale}
    drops[Table.SKETCHES] = sketches.drop_if_stale
    for table, drop in drops.items():
        sweeper.each([key for key, _ in sweeper.store.scan(table)], drop)


def prune_index(sweeper: Sweeper, purge: bool) -> None:
    """Entries of collected rows do no harm, so the index is written again only if it has many."""
    store, present = sweeper.store, RowSet()
    with store.read() as txn:
        sizes = row_index.part_sizes(txn)
    for key, value in store.scan(Table.PACKS):  # after the sorted files were listed, so all their packs are here
        if value is not None:
            present.add_pack(pack := packs.Pack.from_entry(key, value), ~collected_rows(pack))
    stale, kept = sum(sizes.values()) - len(present), 0
    if stale <= (0 if purge else _STALE_SHARE * sum(sizes.values())):
        return

    def entries(files: Callable[[], list[SortedFile]]) -> Iterator[Entries]:
        nonlocal kept
        for merged in sorting.merge([Sorted.of_file(file) for file in files()]):
            yield (alive := merged[present.get(entry_numbers(merged))])
            kept += len(alive)

    replace_parts(store, list(sizes), entries)
    sweeper.freed += sum(stored_bytes(count, ENTRY_BYTES) for count in sizes.values())
    sweeper.freed -= stored_bytes(kept, ENTRY_BYTES)


def tell_owners(txn: Transaction, marks: Marks, dead: list[str]) -> None:
    taken = set(dead)
    going = (v for v in marks.cut_short if taken.intersection(objects.holders_of_bytes(txn, v.subject)))
    owners.leave_notes(txn, ((v.user, v.name) for v in going), "deleted, ahead of the grace period,")


def purgeable(store: Store, records: dict[str, str | None]) -> list[str]:
    return [id for key, _ in store.scan(Table.OBJECTS) if (id := key.hex()) not in records]


def purge_records(sweeper: Sweeper, ids: list[str]) -> None:
    """Whatever links to a record goes before it, so a kill in between leaves no link that leads nowhere."""
    store, marks = sweeper.store, sweeper.marks
    sweeper.each(marks.expired, purged.forget)
    with store.read() as txn:
        doomed = set(ids)
        holders = {id: doomed.intersection(links.targets(links.to(txn, id))) for id in ids}
    order = _holders_first(holders)

    def purge(txn: Transaction, id: str) -> None:
        if id not in marks.records:
            objects.delete(txn, id)

    sweeper.each(order, purge)


def _holders_first(holders: dict[str, set[str]]) -> list[str]:
    while True:
        try:
            return list(TopologicalSorter(holders).static_order())
        except CycleError as error:  # a pile may be all of its own dataset, and a prediction may name its model
            first, second, *_ = error.args[1]
            holders[second].discard(first)
