"""Storing rows: each once per store and mapping."""

import json
from collections import deque
from collections.abc import Callable, Collection
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from cas.errors import DamagedError
from cas.identity.text import UNICODE_VERSION
from cas.store import sorting
from cas.store.catalogue.tables import Table, number_key
from cas.store.catalogue.transaction import Transaction
from cas.store.chunks.extents import ROW_NUMBERS
from cas.store.contents import RowList, listed_batches
from cas.store.rows import packs, row_index
from cas.store.rows.batch_facts import BatchFacts
from cas.store.rows.index_entry import ENTRY_BYTES, ID_BYTES, KEY_BYTES
from cas.store.rows.lines import Indexes, groups, take_lines
from cas.store.rows.packs import BATCH_SHIFT, Pack
from cas.store.rows.row_lists import NUMBERS_PER_CHUNK
from cas.store.rows.row_reader import Numbers, batches_of, collected_rows
from cas.store.sorting import Entries, Mask, Sorted, Sorter, firsts
from cas.store.store import Store
from cas.store.writer import Writer
from cas.support.parallel import MAX_BYTES_IN_FLIGHT, cores


class RowBlock(NamedTuple):
    lines: bytes
    ends: Indexes
    keys: Entries
    """The first part of each row's index entry."""
    normalized: Mask
    lacking: Collection[str] = ()
    """Fields that none of them has."""


class StoredRows(NamedTuple):
    numbers: Numbers
    new_rows: int
    new_examples: int


def row_seed(store: Store, mapping: dict[str, Any]) -> int:
    """Seeds the rows' checksums. It differs between stores, so nobody can prepare rows that collide."""
    with store.read() as txn:
        seed = txn.load(Table.META, b"seed")
    return xxh3_64_intdigest(json.dumps([seed, mapping], sort_keys=True).encode())


def entry_numbers(entries: Entries) -> Numbers:
    return sorting.field(entries, KEY_BYTES, ">i8").astype(np.int64)


class RowWriter:
    """Use it as a context manager, inside that of its `Writer`, and publish after it has closed."""

    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        store = writer.store
        with store.write() as txn:
            files = row_index.open_parts(store, txn)
            writer.lease.anchor(txn, [file.segment for file in files])
        self.index = [Sorted.of_file(file) for file in files]
        self._reusable = _ReusableRows(writer)
        self._pending = Sorter(store)
        self._filter = _BloomFilter()  # spares most rows a search of the pending entries
        self._next: int | None = None
        self._spare_batches: deque[int] = deque()
        self._pool = ThreadPoolExecutor(cores())
        self._packing: deque[tuple[Future[Pack], int]] = deque()
        self._packs: list[Pack] = []

    def __enter__(self) -> "RowWriter":
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        try:
            if failure is None:
                self._finish()
        finally:
            self._pool.shutdown(cancel_futures=True)

    @property
    def damaged(self) -> dict[int, int]:
        """For each damaged row that has now been stored again, its old and its new number."""
        return self._reusable.replaced

    def begin_dataset(self) -> None:
        """Each gets a batch of its own, so that reading one need not look at the packs of thousands of others."""
        self._next = None

    def are_sound(self, numbers: Numbers) -> Mask:
        """Which stored rows can serve again."""
        return self._reusable.check(numbers)

    def put(self, rows: RowBlock, mapping: dict[str, Any]) -> StoredRows:
        """Store the rows that the store lacks."""
        lines, ends, keys, normalized, lacking = rows
        order = sorting.sort_order(keys)
        is_first = firsts(keys[order])
        once = order[is_first]  # one of each set of equal rows
        distinct = keys[once]
        ids = sorting.prefixes(distinct, ID_BYTES)
        known, found = self._find(ids, self._filter.add(sorting.heads(distinct)))
        same = known & (sorting.prefixes(found, KEY_BYTES) == distinct)
        if (unsure := np.flatnonzero(known & ~same)).size:  # the same example, in another row
            same[unsure], found[unsure] = self._find(distinct[unsure], np.ones(len(unsure), bool))
        numbers = entry_numbers(found)
        lost = np.flatnonzero(same)[~self._reusable.check(numbers[same])]
        lost_numbers = numbers[lost]
        same[lost] = known[lost] = False

        fresh = np.flatnonzero(~same)
        if len(fresh):
            in_file_order = fresh[np.argsort(once[fresh])]
            first = self._allocate(mapping, len(fresh), lacking)
            self._facts.add(normalized[once[in_file_order]])
            self._facts.lacking.intersection_update(lacking)
            numbers[in_file_order] = np.arange(first, first + len(fresh))
            self._pack(first, lines, ends, once[in_file_order])
            self._pending.add(sorting.join_fields(distinct[fresh], numbers[fresh].astype(">i8")))
        if len(lost):
            self._reusable.note_replaced(lost_numbers, numbers[lost])
        result = np.empty(len(keys), np.int64)
        result[order] = numbers[np.cumsum(is_first) - 1]
        return StoredRows(result, len(fresh), int(np.count_nonzero(firsts(ids[~known]))))

    def put_others(self, rows: RowBlock, numbers: Numbers, mapping: dict[str, Any]) -> StoredRows:
        """Those that have a number other than zero are stored and sound."""
        if not len(at := np.flatnonzero(numbers == 0)):
            return StoredRows(numbers, 0, 0)
        lines, ends = take_lines(rows.lines, at, rows.ends), np.cumsum(np.diff(rows.ends, prepend=0)[at])
        stored = self.put(RowBlock(lines, ends, rows.keys[at], rows.normalized[at], rows.lacking), mapping)
        numbers[at] = stored.numbers
        return stored._replace(numbers=numbers)

    def _find(self, keys: Entries, maybe_pending: Mask) -> tuple[Mask, Entries]:
        hit, found = sorting.find_last(self.index, keys, ENTRY_BYTES)
        if (places := np.flatnonzero(maybe_pending)).size:
            ours, entries = sorting.find_last(self._pending.parts, keys[places], ENTRY_BYTES)
            hit[places[ours]], found[places[ours]] = True, entries[ours]
        return hit, found

    def _allocate(self, mapping: dict[str, Any], count: int, lacking: Collection[str]) -> int:
        first = self._next
        if first is None or packs.batch_of(first + count) != packs.batch_of(first):
            if not self._spare_batches:  # more each time, since it takes a commit
                with self._writer.store.write() as txn:
                    self._spare_batches += (txn.next_number(b"batches") for _ in range(len(self._reusable.ours) + 1))
            batch, record = self._spare_batches.popleft(), {"mapping": mapping, "unicode": UNICODE_VERSION}
            self._facts = facts = BatchFacts(lacking)
            self._writer.on_publish(lambda txn: txn.save(Table.BATCHES, number_key(batch), record | facts.to_json()))
            self._reusable.ours.add(batch)
            first = batch << BATCH_SHIFT
        self._next = first + count
        return first

    def _pack(self, first: int, lines: bytes, ends: Indexes, wanted: Indexes) -> None:
        if len(wanted) < len(ends):
            lines, ends = take_lines(lines, wanted, ends), np.cumsum(np.diff(ends, prepend=0)[wanted])
        task = self._pool.submit(
            lambda: packs.write_pack(self._writer.data.append, *packs.make_pack(first, lines, ends.data))
        )
        self._packing.append((task, len(lines)))
        while len(self._packing) > 2 * cores() or sum(size for _, size in self._packing) > MAX_BYTES_IN_FLIGHT:
            self._packs.append(self._packing.popleft()[0].result())

    def _finish(self) -> None:
        file = sorting.write_sorted(self._writer, sorting.merge(self._pending.parts))
        self._packs += [task.result() for task, _ in self._packing]

        def publish(txn: Transaction) -> None:
            for pack in self._packs:
                packs.save_pack(txn, pack._replace(data=self._writer.data.inline_bytes(pack)))
            for key in self._reusable.damaged_entries:
                txn.delete(Table.PACKS, key)
            if file is not None:
                txn.save(Table.ROW_INDEX, number_key(file[0]), file[1])

        self._writer.on_publish(publish)


class _BloomFilter:
    """Each hash sets four bits of one word, so that it costs one cache miss."""

    _WORD_BITS = 21

    def __init__(self) -> None:
        self._words = np.zeros(1 << self._WORD_BITS, np.uint64)

    def add(self, hashes: NDArray[np.uint64]) -> Mask:
        """Which of these sorted hashes may have been added before."""
        cells = (hashes >> (64 - self._WORD_BITS)).astype(np.intp)
        bits = np.zeros_like(hashes)
        for shift in (0, 6, 12, 18):
            bits |= 1 << (hashes >> shift & 63)
        words = self._words[cells]
        starts = np.flatnonzero(firsts(cells))
        self._words[cells[starts]] = words[starts] | np.bitwise_or.reduceat(bits, starts)
        return np.asarray(words & bits == bits)


class _ReusableRows:
    """Says whether stored rows are still there and undamaged, and keeps gc away from them if so."""

    _UNKNOWN, _SOUND, _COLLECTED, _DAMAGED = range(4)

    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self.ours: set[int] = set()
        self.replaced: dict[int, int] = {}
        self.damaged_entries: list[bytes] = []
        """The keys of packs that are beyond reading. Their rows count as damaged."""
        self._batches: dict[int, tuple[list[Pack], Numbers, NDArray[np.uint8]]] = {}

    def check(self, numbers: Numbers) -> Mask:
        return np.asarray(self._states(numbers) == self._SOUND)

    def note_replaced(self, old: Numbers, new: Numbers) -> None:
        damaged = self._states(old) == self._DAMAGED
        self.replaced.update(zip(old[damaged].tolist(), new[damaged].tolist(), strict=True))

    def _states(self, numbers: Numbers) -> NDArray[np.uint8]:
        states = np.full(len(numbers), self._SOUND, np.uint8)
        by_batch = [group for group in groups(numbers >> BATCH_SHIFT) if group[0] not in self.ours]
        self._load([batch for batch, _ in by_batch if batch not in self._batches])
        for batch, places in by_batch:
            batch_packs, stops, known = self._batches[batch]
            absent = known[-1]
            slots = np.minimum(numbers[places] - (batch << BATCH_SHIFT), len(known) - 1)
            for index in np.unique(np.searchsorted(stops, slots[known[slots] == self._UNKNOWN], "right")):
                start = stops[index - 1] if index else 0
                known[start : stops[index]] = absent  # gc drops packs that it has emptied
                known[stops[index] - batch_packs[index].rows : stops[index]] = self._inspect(batch_packs[index])
            states[places] = known[slots]
        return states

    def _load(self, batches: list[int]) -> None:
        if not batches:
            return
        with self._writer.store.write() as txn:
            loaded = {batch: packs.packs_of(txn, batch) for batch in batches}
            damaged = {batch: packs.damaged_entries(txn, batch) for batch in batches}
            self._writer.lease.anchor(txn, {pack.segment for found in loaded.values() for pack in found})
        for batch, found in loaded.items():
            stops = np.array([pack.first + pack.rows - (batch << BATCH_SHIFT) for pack in found], np.int64)
            known = np.zeros(stops.max(initial=0) + 1, np.uint8)
            known[-1] = self._DAMAGED if damaged[batch] else self._COLLECTED  # stands for every row in no pack
            self.damaged_entries += damaged[batch]
            self._batches[batch] = (found, stops, known)

    def _inspect(self, pack: Pack) -> NDArray[Any]:
        try:
            packs.stored_frames(self._writer.store, pack, range(len(pack.row_ends)))
        except DamagedError:
            return np.where(collected_rows(pack), self._COLLECTED, self._DAMAGED)
        return np.where(collected_rows(pack), self._COLLECTED, self._SOUND)


class RowListWriter:
    """Collects a dataset's row numbers into chunks. `put` stores one with a codec, and gives its name."""

    def __init__(self, put: Callable[[bytes, int], str]) -> None:
        self._put = put
        self._rest: Numbers = np.empty(0, np.int64)
        self._batches: set[int] = set()
        self._chunks: list[str] = []
        self._ranges: list[list[int]] = []
        self._rows = 0

    def extend(self, numbers: Numbers) -> None:
        self._rest = np.concatenate([self._rest, numbers])
        while len(self._rest) >= NUMBERS_PER_CHUNK:
            self._flush()

    def finish(self, size: int, examples: int) -> RowList:
        if len(self._rest):
            self._flush()
        return RowList(size, self._rows, examples, self._chunks, self._ranges, listed_batches(self._batches))

    def _flush(self) -> None:
        part, self._rest = self._rest[:NUMBERS_PER_CHUNK], self._rest[NUMBERS_PER_CHUNK:]
        self._chunks.append(self._put(part.astype("<i8").tobytes(), ROW_NUMBERS))
        self._ranges.append([int(part.min()), int(part.max())])
        self._rows += len(part)
        self._batches.update(batches_of(part))
