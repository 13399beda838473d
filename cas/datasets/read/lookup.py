"""Finding single examples by id. This is on the path of quick commands, so it does without numpy."""

from bisect import bisect_right, insort
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

from cas.datasets.mapping.fields import Example, Mapping
from cas.errors import CasError, DamagedError
from cas.formats.jsonl import parse_row
from cas.identity.text import UNICODE_VERSION
from cas.store.catalogue.tables import Table, number_key
from cas.store.catalogue.transaction import Transaction
from cas.store.chunks.extents import read_chunk
from cas.store.contents import RowList
from cas.store.rows import packs, row_index
from cas.store.rows.index_entry import ID_BYTES
from cas.store.rows.packs import Pack
from cas.store.rows.row_lists import NUMBERS_PER_CHUNK
from cas.store.store import Store


class Found(NamedTuple):
    id: str
    example: Example
    row: dict[str, Any]


def unicode_mismatch(stored_under: str) -> CasError:
    return CasError(
        f"a row was added under Unicode {stored_under}, and this Python, with Unicode {UNICODE_VERSION}, "
        "normalises its text differently",
        f"use a Python whose unicodedata.unidata_version is {stored_under}",
    )


def rows_at(store: Store, contents: RowList, positions: Sequence[int]) -> list[dict[str, Any]]:
    """A few rows of a dataset."""
    listed, rows = cache(partial(read_chunk, store)), []
    for chunk, place in (divmod(position, NUMBERS_PER_CHUNK) for position in positions):
        number = int.from_bytes(listed(contents.chunks[chunk])[8 * place : 8 * place + 8], "little")
        with store.read() as txn:
            if (pack := packs.find_pack(txn, number)) is None:
                raise packs.missing_rows()
        frame, line = packs.frame_of(pack, number)
        rows.append(parse_row(packs.read_frames(store, pack, [frame])[1][0].split(b"\n")[line]))
    return rows


class ExampleFinder:
    """Sees the examples that the store held when it was made."""

    def __init__(self, store: Store) -> None:
        self._store = store
        with store.read() as txn:
            self._files = row_index.open_parts(store, txn)
        self._batches: dict[int, tuple[Mapping, str]] = {}
        self._packs: dict[int, Pack] = {}
        self._firsts: list[int] = []

    def with_prefix(self, prefix: str, limit: int) -> list[Found]:
        found: list[Found] = []
        for start in dict.fromkeys(row_index.id_starts(self._files, prefix)):
            match = self._first_readable([start])[0]
            if match is not None and match.id.startswith(prefix):
                found.append(match)
                if len(found) == limit:
                    break
        return found

    def find_all(self, ids: Sequence[str]) -> list[Found | None]:
        """Faster than one by one, since rows that share a frame are read together."""
        matches = self._first_readable([bytes.fromhex(id[: 2 * ID_BYTES]) for id in ids])
        return [match if match and match.id == id else None for id, match in zip(ids, matches, strict=True)]

    def rows_of(self, id: str) -> set[int]:
        """The numbers of the rows that hold an example."""
        return row_index.all_row_numbers(self._files, bytes.fromhex(id[: 2 * ID_BYTES]))

    def _first_readable(self, starts: Sequence[bytes]) -> list[Found | None]:
        """For each start of an id, its example. One that lies in several rows survives damage to some."""
        found: list[Found | None] = [None] * len(starts)
        candidates = {index: row_index.row_numbers(self._files, start) for index, start in enumerate(starts)}
        damage: dict[int, DamagedError] = {}
        while candidates:
            for (first, frame), wanted in self._next_rows(candidates).items():
                try:
                    pack, (plain,) = packs.read_frames(self._store, self._packs[first], [frame])
                except DamagedError as error:
                    damage.update((index, error) for index, _ in wanted)
                    continue
                self._packs[first] = pack
                lines = plain.split(b"\n", max(line for _, line in wanted) + 1)
                for index, line in wanted:
                    if lines[line]:
                        found[index] = self._example(lines[line], packs.batch_of(first), starts[index])
                        del candidates[index]
        for index, failure in damage.items():
            if found[index] is None:
                raise failure
        return found

    def _next_rows(self, candidates: dict[int, Iterator[int]]) -> dict[tuple[int, int], list[tuple[int, int]]]:
        """By (pack, frame): which candidate wants which line. Candidates with no row left are dropped."""
        wanted = defaultdict(list)
        with self._store.read() as txn:
            for index, numbers in list(candidates.items()):
                for number in numbers:
                    if (pack := self._pack(txn, number)) is not None and pack.holds(number):
                        frame, line = packs.frame_of(pack, number)
                        wanted[pack.first, frame].append((index, line))
                        break
                else:
                    del candidates[index]
        return wanted

    def _pack(self, txn: Transaction, number: int) -> Pack | None:
        at = bisect_right(self._firsts, number)
        if at and number < (known := self._packs[self._firsts[at - 1]]).first + known.rows:
            return known
        if (pack := packs.find_pack(txn, number)) is not None:
            self._packs[pack.first] = pack
            insort(self._firsts, pack.first)
            if (batch := packs.batch_of(number)) not in self._batches:
                record = txn.load(Table.BATCHES, number_key(batch))
                self._batches[batch] = Mapping.from_json(record["mapping"]), record["unicode"]
        return pack

    def _example(self, line: bytes, batch: int, start: bytes) -> Found:
        mapping, unicode = self._batches[batch]
        row = parse_row(line)
        example = mapping.example(row)
        id = example.id
        if not id.startswith(start.hex()):
            if unicode != UNICODE_VERSION:
                raise unicode_mismatch(unicode)
            raise DamagedError(f"the row of example {start.hex()} does not hash to its id")
        return Found(id, example, row)
