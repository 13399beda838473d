"""Rows that the store has are told by their checksums, so that a new version costs only the parsing of its changes."""

import contextlib
from collections import deque
from collections.abc import Callable, Collection, Generator, Iterator
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from cas.datasets.ingest.identify import Identified, checksums_of
from cas.formats.blocks import Block, Problem, UnreadableError
from cas.identity.bulk import split_lines
from cas.identity.text import UNICODE_VERSION
from cas.store import sorting
from cas.store.rows.batch_facts import all_batches, normalized_slots
from cas.store.rows.by_checksum import ByChecksum
from cas.store.rows.index_entry import ENTRY_BYTES, KEY_BYTES
from cas.store.rows.lines import Indexes
from cas.store.rows.packs import BATCH_SHIFT
from cas.store.rows.row_reader import Numbers
from cas.store.rows.row_sets import RowSet
from cas.store.rows.row_writer import RowWriter, entry_numbers
from cas.store.sorting import Entries, Mask
from cas.store.store import Store
from cas.support.parallel import Workers

# Going through this many entries of the index takes less time than parsing one byte.
_ENTRIES_FOR_A_BYTE = 0.05
_LEAST_KNOWN_SHARE, _MOST_MISSES = 0.5, 8


class Recognised(NamedTuple):
    """A block, of which only the other lines are to be parsed."""

    text: bytes
    lines: list[bytes]
    is_known: Mask
    entries: Entries
    normalized: Mask
    problems: list[Problem]

    @property
    def others(self) -> Indexes:
        return np.flatnonzero(~self.is_known)

    def rest(self) -> Block:
        text = b"".join(map(self.lines.__getitem__, self.others.tolist()))
        return Block(text, len(text))

    def with_rest(self, rest: Identified | Problem) -> tuple[Identified | Problem, Numbers]:
        """As if all had been parsed; and the number of each row, or zero."""
        others, lines, numbers = self.others, self.lines, entry_numbers(self.entries) * self.is_known
        if isinstance(rest, Problem):
            return rest._replace(line=int(others[rest.line])), numbers
        parsed, is_kept = others[np.asarray(rest.kept, np.intp)], self.is_known.copy()
        keys, normalized = sorting.prefixes(self.entries, KEY_BYTES).copy(), self.normalized.copy()
        keys[parsed], normalized[parsed], is_kept[parsed] = rest.arrays()[1], rest.normalized, True
        kept = np.flatnonzero(is_kept)
        if rest.lines is not None:
            tidied = dict(zip(parsed.tolist(), split_lines(rest.lines), strict=True))
            lines = [tidied.get(at, lines[at]) for at in kept.tolist()]
        problems = self.problems + [problem._replace(line=int(others[problem.line])) for problem in rest.problems]
        whole = rest._replace(
            lines=self.text if rest.lines is None else b"".join(lines),
            ends=np.fromiter(map(len, lines), np.int64, len(lines)).cumsum().tobytes(),
            keys=keys[kept].tobytes(),
            kept=range(len(kept)) if len(kept) == len(is_kept) else kept.tolist(),
            total=len(is_kept),
            problems=sorted(problems, key=lambda problem: problem.line),
            normalized=normalized[kept],
        )
        return whole, numbers[kept]


def _as_text(item: tuple[int, Block]) -> tuple[int, Block]:
    """A worker's share, for a format that must be converted. One that is unreadable fails again in its turn."""
    try:
        text, problems = item[1].to_lines()
    except UnreadableError:
        return item
    return item[0], Block(text, len(text), problems=problems)


class KnownRows:
    """Of one mapping. It knows only rows that are sure to lack the `watched` fields."""

    def __init__(self, store: Store, rows: RowWriter, seed: int, batches: dict[int, dict[str, Any]]) -> None:
        self._rows, self._seed, self._table = rows, seed, ByChecksum(store, rows.index, list(batches))
        self._misses = 0
        self._normalized = RowSet() if any(record["normalized"] for record in batches.values()) else None
        for batch, record in batches.items():
            if self._normalized is not None:
                self._normalized.add(normalized_slots(record) + (batch << BATCH_SHIFT))

    @staticmethod
    def if_worthwhile(
        store: Store,
        rows: RowWriter,
        mapping: dict[str, Any],
        seed: int,
        watched: Collection[str],
        size: int,
        first: Callable[[], Entries] | None,
    ) -> "KnownRows | None":
        """`size` is that of the files. Unless they are a new version, `first` gives the keys of their first rows."""
        if not rows.index or sum(map(len, rows.index)) > size * _ENTRIES_FOR_A_BYTE:
            return None
        with store.read() as txn:
            batches = {
                batch: record
                for batch, record in all_batches(txn).items()
                if "lacks" in record and (record["mapping"], record["unicode"]) == (mapping, UNICODE_VERSION)
                if set(watched) <= set(record["lacks"])
            }
        if batches and first:
            is_found, entries = sorting.find_last(rows.index, np.sort(first()), ENTRY_BYTES)
            is_found &= np.isin(entry_numbers(entries) >> BATCH_SHIFT, list(batches))
            if np.count_nonzero(is_found) <= _LEAST_KNOWN_SHARE * len(is_found):
                return None
        return KnownRows(store, rows, seed, batches) if batches else None

    def recognise(self, block: Block) -> Recognised | None:
        """After some blocks with no known row, it tries only now and then."""
        self._misses += 1
        if block.convert is not None or (self._misses > _MOST_MISSES and self._misses % _MOST_MISSES):
            return None
        text = block.payload.replace(b"\r\n", b"\n") if b"\r" in block.payload else block.payload
        is_known, entries = self._table.find(checksums_of(lines := split_lines(text), self._seed))
        if not is_known.any():
            return None
        self._misses, numbers = 0, entry_numbers(entries)
        is_known[is_known] = self._rows.are_sound(numbers[is_known])
        normalized = np.zeros(len(lines), bool) if self._normalized is None else self._normalized.get(numbers)
        return Recognised(text, lines, is_known, entries, normalized, list(block.problems))


def identified(
    workers: Workers,
    work: Callable[[tuple[int, Block]], Identified | Problem],
    blocks: Iterator[tuple[int, Block]],
    known: KnownRows | None,
) -> Generator[tuple[int, Block, Identified | Problem, Numbers | None], None, None]:
    """Each block with the number of its source; and the numbers of those rows that were recognised."""
    if known is None:
        with contextlib.closing(workers.map(work, blocks, lambda item: item[1].size)) as results:
            yield from ((index, block, result, None) for (index, block), result in results)
        return
    waiting: deque[tuple[Block, Recognised | None]] = deque()

    def texts() -> Iterator[tuple[int, Block]]:
        for is_text, run in groupby(blocks, lambda item: item[1].convert is None):
            yield from run if is_text else (result for _, result in converters.map(_as_text, run, lambda x: x[1].size))

    def rests() -> Iterator[tuple[int, Block]]:
        for index, block in texts():
            waiting.append((block, found := known.recognise(block)))
            yield index, found.rest() if found else block

    with (
        Workers(__name__) as converters,
        contextlib.closing(workers.map(work, rests(), lambda item: item[1].size)) as results,
    ):
        for (index, _), result in results:
            block, found = waiting.popleft()
            yield (index, block, *found.with_rest(result)) if found else (index, block, result, None)
