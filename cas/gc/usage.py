"""`du`: the stored bytes that each ref or user holds alone, and those that it shares."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cas.errors import UsageError
from cas.gc.survey import row_weights
from cas.graph import links, objects, refs
from cas.graph.links import Link
from cas.graph.walk import walk
from cas.store.catalogue.tables import Table
from cas.store.catalogue.transaction import Transaction
from cas.store.chunks.extents import Extent, bases_of
from cas.store.contents import RowList, chunks_of
from cas.store.rows.packs import Pack
from cas.store.rows.row_reader import Numbers, chunk_numbers
from cas.store.rows.row_sets import RowSet, RowValues
from cas.store.store import Store


class Holder(NamedTuple):
    name: str
    alone: int
    shared: int
    versions: int


class Usage(NamedTuple):
    holders: list[Holder]
    """The largest first."""
    held: int
    """By any of them, counted once."""
    stored: int
    """All files and rows, with those that were removed or are kept for another reason."""


def usage(store: Store, by: str) -> Usage:
    if by not in ("ref", "user"):
        raise UsageError(f"usage goes by ref or by user, not by {by!r}")
    with store.read() as txn:
        versions = [v for v in refs.all_versions(txn) if not v.removed and not v.ref.startswith(refs.SPLITS)]
    grouped = defaultdict(list)
    for version in versions:
        grouped[version.user if by == "user" else version.name].append(version)
    held = {name: _chunks(store, [id for v in own for id in v.keeps]) for name, own in grouped.items()}
    sizes = {key.hex(): Extent.from_bytes(value).length for key, value in store.scan(Table.CHUNKS) if value}
    weights, row_holders, stored = RowValues(np.float32), RowValues(np.int32), float(sum(sizes.values()))
    for pack in (Pack.from_entry(key, value) for key, value in store.scan(Table.PACKS) if value):
        weights.set(np.arange(pack.first, pack.first + pack.rows), weight := row_weights(pack))
        stored += weight.sum()
    chunk_holders, row_bytes = Counter(chunk for chunks, _ in held.values() for chunk in chunks), 0.0
    for numbers in (each for _, lists in held.values() for each in _rows(store, lists)):
        row_bytes += weights.get(numbers[(before := row_holders.get(numbers)) == 0]).sum(dtype=float)
        row_holders.set(numbers, before + 1)
    holders = []
    for name, (chunks, lists) in held.items():
        totals = np.zeros(2)
        for chunk in chunks:
            totals[int(chunk_holders[chunk] > 1)] += sizes.get(chunk, 0)
        for numbers in _rows(store, lists):
            totals += np.bincount(row_holders.get(numbers) > 1, weights.get(numbers), 2)
        holders.append(Holder(name, round(totals[0]), round(totals[1]), len(grouped[name])))
    holders.sort(key=lambda each: (-each.alone, -each.shared, each.name))
    return Usage(holders, round(row_bytes) + sum(sizes.get(chunk, 0) for chunk in chunk_holders), round(stored))


def _chunks(store: Store, ids: list[str]) -> tuple[set[str], set[str]]:
    """All that some objects keep, and those of them that are lists of rows."""
    chunks, lists = set[str](), set[str]()

    def edges(txn: Transaction, id: str) -> list[Link]:
        if contents := objects.find_contents(txn, id):
            chunks.update(chunks_of(contents))
            lists.update(contents.chunks if isinstance(contents, RowList) else ())
        return links.kept(txn, id)

    for _ in walk(store, ids, edges):
        pass
    return chunks.union(bases_of(store, chunks).values()), lists


def _rows(store: Store, lists: set[str]) -> Iterator[Numbers]:
    """Each once."""
    seen = RowSet()
    for chunk in lists:
        yield seen.take_new(chunk_numbers(store, chunk))
