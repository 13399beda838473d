"""The row index turned round, for some batches: from a row's checksum to its entry."""

import mmap
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from cas.store import sorting
from cas.store.rows.index_entry import ENTRY_BYTES, ID_BYTES, KEY_BYTES
from cas.store.sorting import Entries, Mask, Sorted
from cas.store.store import Store

_MOST_HELD_BYTES, _MOST_TABLES, _PLACES_AT_ONCE = 64 << 20, 5, 1 << 20


class ByChecksum:
    def __init__(self, store: Store, index: Sequence[Sorted], batches: Sequence[int]) -> None:
        wanted, held, count = np.array(sorted(batches), np.uint32), list[Entries](), 0
        with store.scratch_file() as file:
            for entries in (entries for part in index for entries in part.in_slices()):
                own = sorting.field(entries, KEY_BYTES, ">u4").astype(np.uint32)
                is_wanted = wanted.take(wanted.searchsorted(own), mode="clip") == own
                held.append(entries if is_wanted.all() else entries[is_wanted])
                count += len(held[-1])
                if count * ENTRY_BYTES > _MOST_HELD_BYTES:
                    file.writelines(each.data for each in held)
                    held.clear()
            file.flush()
            mapped = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) if file.tell() else None
        self._entries = np.frombuffer(mapped or b"".join(each.data for each in held), f"S{ENTRY_BYTES}")
        # Tables of places, by hash. An entry that loses its slot to another goes into the next table.
        self._tables: list[NDArray[np.uint32]] = []
        left = np.arange(count, dtype=np.uint32)
        while len(left) and len(self._tables) < _MOST_TABLES:
            self._tables.append(table := np.zeros(1 << (2 * len(left)).bit_length(), np.uint32))
            parts = np.array_split(left, len(left) // _PLACES_AT_ONCE + 1)
            heads = sorting.field(self._entries, ID_BYTES, "<u8")
            for part in parts:
                table[self._slots(heads[part], len(self._tables) - 1)] = part
            left = np.concatenate(
                [part[table[self._slots(heads[part], len(self._tables) - 1)] != part] for part in parts]
            )

    def _slots(self, heads: NDArray[np.uint64], level: int) -> NDArray[np.int64]:
        return np.asarray((heads >> np.uint64(6 * level)).view(np.int64) & len(self._tables[level]) - 1)

    def find(self, checksums: Entries) -> tuple[Mask, Entries]:
        """Which it has found, and an entry for each. It misses the odd one that has no slot."""
        heads, left = sorting.field(checksums, 0, "<u8").copy(), np.arange(len(checksums))
        entries = np.zeros(len(checksums), self._entries.dtype)
        for level, table in enumerate(self._tables):
            if not len(left):
                break
            entries[left] = found = self._entries.take(table.take(self._slots(heads[left], level)))
            left = left[sorting.field(found, ID_BYTES, "<u8") != heads[left]]
        is_found = sorting.field(entries, ID_BYTES + 8, "<u2") == sorting.field(checksums, 8, "<u2")
        is_found[left] = False
        return is_found, entries
