"""Every file and row of a store that some erasures name."""

import contextlib
import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

import numpy as np

from cas.datasets.erased_rows import Matcher
from cas.datasets.read.dataset import Dataset, load_dataset
from cas.files.blobs import read_blob, with_small_bytes
from cas.files.erased_files import in_file
from cas.graph import events, links, objects, refs
from cas.graph.events import WasAdded
from cas.graph.links import Relation
from cas.graph.trace_table import TraceEntry, entries_in
from cas.store.catalogue.tables import Table
from cas.store.catalogue.transaction import Transaction
from cas.store.chunks.extents import read_chunk
from cas.store.rows.lines import Indexes, groups
from cas.store.rows.row_lists import NUMBERS_PER_CHUNK
from cas.store.rows.row_reader import Numbers, chunk_numbers, read_blocks
from cas.store.rows.row_sets import RowSet
from cas.store.sorting import distinct
from cas.store.store import Store
from cas.support.parallel import Workers, on_threads

R = TypeVar("R")


@dataclass
class Found:
    objects: dict[str, str] = field(default_factory=dict)
    """Each that holds some, with its erasure: files, folders, datasets and piles."""
    files: list[str] = field(default_factory=list)
    folders: list[str] = field(default_factory=list)
    piles: list[str] = field(default_factory=list)
    rows: dict[str, Indexes] = field(default_factory=dict)
    """By dataset, the positions of those that go."""
    traces: list[TraceEntry] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)
    """Parts of files that could not be searched."""


class Inventory:
    """What a store holds, but for what is known to be clean. Versions share most rows, and each is read once."""

    def __init__(self, store: Store, is_clean: Callable[[str], bool] = lambda _: False) -> None:
        self.store = store
        self.ids = [key.hex() for key, _ in store.scan(Table.CONTENTS)]
        doubtful = [id for id in self.ids if not is_clean(id)]
        kinds = dict(zip(doubtful, store.read_each(objects.kind_of, doubtful), strict=True))
        self.blobs = [id for id, kind in kinds.items() if kind == "blob"]
        self.datasets = {id: load_dataset(store, id) for id, kind in kinds.items() if kind == "dataset"}
        self._distinct: dict[frozenset[str], Numbers] = {}

    def by_mapping(self, ids: Iterable[str]) -> list[list[Dataset]]:
        alike = defaultdict(list)
        for dataset in map(self.datasets.__getitem__, ids):
            alike[json.dumps(dataset.mapping.to_json(), sort_keys=True)].append(dataset)
        return list(alike.values())

    def numbers_of(self, datasets: list[Dataset]) -> Numbers:
        """Sorted, and each once."""
        if (lists := frozenset(chunk for each in datasets for chunk in each.contents.chunks)) not in self._distinct:
            seen, parts = RowSet(), [np.empty(0, np.int64)]
            for numbers in on_threads(partial(chunk_numbers, self.store), lists):
                parts.append(numbers[~seen.get(numbers)])
                seen.add(parts[-1])
            self._distinct[lists] = distinct(np.concatenate(parts))
        return self._distinct[lists]

    def scan(
        self, workers: Workers, datasets: list[Dataset], numbers: Numbers, work: Callable[[bytes], R]
    ) -> Iterator[tuple[Numbers, R]]:
        workers.expect(max(each.contents.size for each in datasets))
        done = 0
        with contextlib.closing(workers.map(work, read_blocks(self.store, numbers), len)) as results:
            for lines, result in results:
                yield numbers[done : (done := done + lines.count(b"\n"))], result
                self.store.reporter.progress("searching", done, len(numbers))


def search(inventory: Inventory, matcher: Matcher, settled: Found | None = None) -> Found:
    """The datasets of `settled` are taken as they stand there."""
    store, found = inventory.store, Found()
    known = store.read_each(_names, inventory.blobs), with_small_bytes(store, inventory.blobs)
    for done, (blob, names, data) in enumerate(zip(inventory.blobs, *known, strict=True)):
        erasure = matcher.files.get(blob)
        if erasure is None and names is not None:
            erasure = in_file(matcher, names, [data].copy if data else partial(read_blob, store, blob), found.unread)
        found.objects |= {blob: erasure} if erasure else {}
        store.reporter.progress("searching files", done, len(inventory.blobs))
    matcher.files |= found.objects  # a row goes with a file that it names
    if settled:
        found.rows, found.objects = dict(settled.rows), found.objects | {id: settled.objects[id] for id in settled.rows}
    with Workers(Matcher.__module__) as workers:
        for datasets in inventory.by_mapping([id for id in inventory.datasets if id not in found.rows]):
            _search_rows(inventory, workers, datasets, partial(matcher.in_rows, datasets[0].mapping), found)
    with store.read() as txn:
        _add_holders(txn, found)
    for id, positions in found.rows.items():
        going, chunks = set(positions.tolist()), inventory.datasets[id].contents.trace_chunks
        found.traces += (e for chunk in chunks for e in entries_in(read_chunk(store, chunk), id) if e.position in going)
    return found


def _names(txn: Transaction, blob: str) -> list[str] | None:
    """Under which it was stored, since they tell its format. None for a checkpoint, which stays."""
    if links.of(txn, blob, Relation.WEIGHTS):
        return None
    names = [link.name for link in links.to(txn, blob, Relation.FILE, Relation.OUTPUT, Relation.CODE)]
    added = [blob, *links.targets(links.to(txn, blob, Relation.SAVED_AS))]
    names += [event.path or "" for id in added for event in events.of(txn, id, WasAdded)]
    return names + [version.source or "" for version in refs.naming(txn, blob)]


def _search_rows(
    inventory: Inventory,
    workers: Workers,
    datasets: list[Dataset],
    work: Callable[[bytes], dict[int, str]],
    found: Found,
) -> None:
    hits: dict[int, str] = {}
    for numbers, places in inventory.scan(workers, datasets, inventory.numbers_of(datasets), work):
        hits |= {int(numbers[at]): erasure for at, erasure in places.items()}
    if not hits:
        return
    going, in_chunk = np.array(sorted(hits)), dict[str, tuple[Indexes, Numbers]]()
    for dataset in datasets:
        positions = []
        for index, (chunk, (low, high)) in enumerate(
            zip(dataset.contents.chunks, dataset.contents.ranges, strict=True)
        ):
            if chunk not in in_chunk and np.searchsorted(going, low) < np.searchsorted(going, high, "right"):
                at = np.flatnonzero(np.isin(numbers := chunk_numbers(inventory.store, chunk), going, kind="sort"))
                in_chunk[chunk] = at, numbers[at]
            if chunk in in_chunk and len(in_chunk[chunk][0]):
                positions.append(in_chunk[chunk][0] + index * NUMBERS_PER_CHUNK)
                found.objects.setdefault(dataset.id, hits[int(in_chunk[chunk][1][0])])
        found.rows |= {dataset.id: np.concatenate(positions)} if positions else {}


def _add_holders(txn: Transaction, found: Found) -> None:
    def add(ids: Iterable[str], erasure: str, kind: str) -> list[str]:
        new = [id for id in ids if objects.kind_of(txn, id) == kind and id not in found.objects]
        new = [id for id in new if kind == "pile" or objects.has_contents(txn, id)]
        found.objects |= dict.fromkeys(new, erasure)
        return new

    found.files = [id for id in found.objects if id not in found.rows]
    for id in found.rows:
        as_files = links.targets([*links.to(txn, id, Relation.ROWS), *links.of(txn, id, Relation.SAVED_AS)])
        found.files += add(as_files, found.objects[id], "blob")
        found.piles += add(links.targets(links.to(txn, id, Relation.BODY)), found.objects[id], "pile")
    for id in found.files:
        found.folders += add(links.targets(links.to(txn, id, Relation.FILE)), found.objects[id], "tree")


def numbers_going(store: Store, datasets: list[Dataset], going: dict[str, Indexes]) -> Numbers:
    parts = {
        (each.contents.chunks[index], tuple(going[each.id][places] % NUMBERS_PER_CHUNK))
        for each in datasets
        for index, places in groups(going[each.id] // NUMBERS_PER_CHUNK)
    }
    return np.unique(np.concatenate([chunk_numbers(store, chunk)[list(places)] for chunk, places in parts]))
