"""The assignments of a push: those of the examples that go, and that the remote does not have yet."""

import contextlib
from collections.abc import Collection, Iterable, Iterator
from functools import partial

import numpy as np

from cas.datasets.mapping.extract import Examples
from cas.datasets.read.dataset import load_dataset
from cas.datasets.read.scan import scan
from cas.errors import NotFoundError
from cas.graph.kinds.dataset import row_list
from cas.graph.kinds.pile import PileRecord
from cas.remotes import files
from cas.remotes.assignments import absorb, files_of, mark_absorbed
from cas.remotes.exchange import Exchange
from cas.remotes.files import File, Sort, Uploader
from cas.remotes.mirror import Mirror, note_files
from cas.splits import assigner, sets
from cas.splits.assign import Lookout
from cas.splits.assignments import DIGEST_BYTES, EXAMPLE_BYTES, INPUT_SHIFT, SPELLING_BIT, Assignments
from cas.splits.sets import Split
from cas.store import sorting
from cas.store.catalogue.tables import Table, number_key
from cas.store.catalogue.transaction import Transaction
from cas.store.compression import compress
from cas.store.contents import RowList
from cas.store.rows.row_reader import Numbers, load_numbers
from cas.store.rows.row_sets import RowSet
from cas.store.sorting import Entries, Sorter
from cas.store.store import Store


class AssignmentSender:
    """It adds the sets that it finds to the exchange. `lost` are the files that are gone from the remote."""

    def __init__(self, store: Store, mirror: Mirror, exchange: Exchange, lost: set[int]) -> None:
        self._store, self._mirror, self._exchange, self._lost = store, mirror, exchange, lost
        self._gatherers: dict[str, _Gatherer] = {}
        self._assigned: dict[bytes, bool] = {}
        self._sent: dict[str, list[File]] = {}
        self._checked: set[File] = set()
        for locked in sets.open_sets(store).values():
            self._gather(locked)
        exchange.add_sets(self._gatherers)

    def check(self) -> None:
        """A remote whose assignments contradict each other could never be pulled again."""
        for id in self._gatherers:
            unchecked = [
                f for f in files_of(self._mirror, id) if f.segment not in self._lost and f not in self._checked
            ]
            absorb(self._store, self._mirror, self._exchange.sets[id], unchecked, None)
            self._checked.update(unchecked)

    def send(self, uploader: Uploader) -> None:
        for id, gatherer in self._gatherers.items():
            sending = [uploader.start(sort, data) for sort, data in gatherer.encoded()]
            self._sent[id] = [task.result() for task in sending]
        with self._store.write() as txn:
            mark_absorbed(txn, [file for sent in self._sent.values() for file in sent])

    def write(self, txn: Transaction) -> None:
        for id, sent in self._sent.items():
            split_set, lost = bytes.fromhex(id), self._lost_of(id)
            for segment in lost:
                txn.delete(Table.ASSIGNMENT_FILES, split_set + number_key(segment))
            for key in txn.keys(Table.ASSIGNED) if lost else ():  # so that others send theirs again too
                if key[32:] == split_set:
                    txn.save(Table.ASSIGNED, key, False)
            note_files(txn, sent)
            for file in sent:
                txn.put(Table.ASSIGNMENT_FILES, split_set + number_key(file.segment))
        for key, is_whole in self._assigned.items():
            txn.save(Table.ASSIGNED, key, is_whole)

    def _lost_of(self, split_set: str) -> set[int]:
        return self._lost.intersection(file.segment for file in files_of(self._mirror, split_set))

    def _gather(self, locked: Assignments) -> None:
        """Of the piles that are new to the remote, and of the other datasets whose rows are."""
        id, closure, is_intact = locked.split_set, self._exchange.closure, not self._lost_of(locked.split_set)
        with self._mirror.read() as theirs, self._store.read() as ours:
            whole = (key for key, is_whole in theirs.load_all(Table.ASSIGNED) if is_whole and is_intact)
            covered, split_set = {key[:32].hex() for key in whole if key[32:].hex() == id}, sets.load_set(ours, id)
        held, piles = closure.held(RowList), closure.records(PileRecord).values()
        bodies = dict.fromkeys(
            p.dataset for p in piles if p.split_set == id and p.dataset in held and p.dataset not in covered
        )
        gatherer = _Gatherer(self._store, locked, sorted(covered))
        if split_set.by == "input" and not covered:
            splits = (split for facts in closure.facts.values() for split in facts.splits if split.split_set == id)
            gatherer.take_whole_set(splits, bodies)
        for dataset in bodies | (self._exchange.wanted_of(RowList) if is_intact else held):
            if gatherer.take(dataset) or dataset in bodies:
                self._assigned[bytes.fromhex(dataset + id)] = dataset in bodies or dataset in covered
                self._gatherers[id] = gatherer


class _Gatherer:
    """Collects one set's assignments for some datasets. `covered` are those whose assignments the remote has."""

    def __init__(self, store: Store, locked: Assignments, covered: list[str]) -> None:
        self._store, self._locked = store, locked
        listed = filter(None, store.read_each(row_list, covered))
        self._covered = sorted(listed, key=lambda rows: -rows.rows)
        self._examples = assigner.searchable(locked.examples)
        self._rows, self._found = RowSet(), Sorter(store)
        self._looked_at, self._spellings = RowSet(), Sorter(store)

    def take(self, id: str) -> bool:
        """Whether any row of the dataset is locked."""
        dataset = load_dataset(self._store, id)
        numbers = load_numbers(self._store, dataset.contents)
        self._cover(dataset.contents, numbers)
        rest, start, found = sorting.distinct(numbers[~self._looked_at.get(numbers)]), 0, Sorter(self._store)
        look = partial(_digests, Lookout(dataset.mapping, []))
        for _, (digests, rows, keys) in (
            scan(self._store, dataset, rest, look, "finding assignments") if len(rest) else ()
        ):
            is_locked = (
                assigner.marks_of(self._locked.marks, sorting.field(digests, DIGEST_BYTES, f"S{DIGEST_BYTES}")) != 0
            )
            self._add_spellings(keys[is_locked[rows]])
            found.add(sorting.sort_distinct(sorting.join_fields(digests, rest[start : start + len(digests)])))
            start += len(digests)
        for numbered in sorting.merge(found.parts):  # in order, they are found several times faster
            known, entries = sorting.find_last(self._examples, assigner.example_ids(numbered), EXAMPLE_BYTES)
            self._add(entries[known], sorting.field(numbered, DIGEST_BYTES, f"S{DIGEST_BYTES}")[known])
            self._rows.add(sorting.field(numbered, 2 * DIGEST_BYTES, "i8")[known])
        self._looked_at.add(rest)
        return bool(self._rows.get(numbers).any())

    def take_whole_set(self, splits: Iterable[Split], going: Collection[str]) -> None:
        """For a set that is split by input. If the piles of one ungrouped dataset go, and have as many examples as
        the set, then all of it goes and each key is an input, so no row need be read."""
        for split in splits:
            with contextlib.suppress(NotFoundError):  # collected
                piles = [load_dataset(self._store, id) for id in split.piles.values()]
                is_all = sum(pile.contents.examples for pile in piles) == sum(map(len, self._examples))
                if is_all and all(pile.id in going and pile.mapping.group is None for pile in piles):
                    for entries in sorting.merge(self._examples):
                        self._add(entries, assigner.keys_of(entries))
                    for marks in sorting.merge(assigner.searchable(self._locked.marks)):
                        is_spelling = sorting.field(marks, DIGEST_BYTES, "u1") >= SPELLING_BIT
                        self._add_spellings(sorting.prefixes(marks, DIGEST_BYTES)[is_spelling])
                    for pile in piles:
                        self._note_locked(pile.contents)
                    return

    def encoded(self) -> Iterator[tuple[Sort, bytes]]:
        sorters: dict[Sort, Sorter] = {"assignments": self._found, "spellings": self._spellings}
        for sort, sorter in sorters.items():
            waiting = bytearray()
            for entries in sorting.merge(sorter.parts):
                waiting += entries.data
                if len(waiting) >= files.FILE_BYTES:
                    yield sort, compress(bytes(waiting))
                    waiting.clear()
            if waiting:
                yield sort, compress(bytes(waiting))

    def _add_spellings(self, keys: Entries) -> None:
        marks = assigner.marks_of(self._locked.marks, keys)
        self._spellings.add(sorting.sort_distinct(sorting.join_fields(keys, marks)[marks != 0]))

    def _cover(self, contents: RowList, numbers: Numbers) -> None:
        if not len(rest := np.sort(numbers[~self._looked_at.get(numbers)])):
            return
        untried = []
        for other in self._covered:
            if len(rest) and other.may_share(contents) and other.may_hold(int(rest[0]), int(rest[-1])):
                self._note_locked(other)
                rest = rest[~self._looked_at.get(rest)]
            else:
                untried.append(other)
        self._covered = untried

    def _note_locked(self, contents: RowList) -> None:
        self._rows.add(rows := load_numbers(self._store, contents))
        self._looked_at.add(rows)

    def _add(self, entries: Entries, inputs: Entries) -> None:
        piles = assigner.marks_of(self._locked.marks, inputs) >> INPUT_SHIFT
        self._found.add(sorting.sort_distinct(sorting.join_fields(entries, inputs, piles)))


def _digests(lookout: Lookout, examples: Examples) -> tuple[Entries, Numbers, Entries]:
    """Of each row's example and input; and all the keys of spellings, with their rows."""
    ids, (inputs, own, others) = np.frombuffer(examples.ids(), "S32"), lookout.all_keys(examples)
    rows, keys = np.concatenate([np.arange(len(own)), others.rows]), np.concatenate([own, others.keys])
    return sorting.join_fields(sorting.prefixes(ids, DIGEST_BYTES), inputs), rows, keys
