"""The row index turned round, for some batches: from a row's checksum to its entry."""

import mmap
from collections.abc import Sequence

import numpy as np

from cas.store import sorting
from cas.store.rows.index_entry import ENTRY_BYTES, ID_BYTES, KEY_BYTES
from cas.store.sorting import Entries, Mask, Sorted
from cas.store.store import Store

_MOST_HELD_BYTES = 64 << 20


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
        # The start of the checksum and the entry's place share one number, since numbers sort fastest.
        self._places = np.uint64((1 << count.bit_length()) - 1)
        self._keys = sorting.field(self._entries, ID_BYTES, ">u8").astype(np.uint64)
        self._keys &= ~self._places
        for start in range(0, count, sorting.SLICE_ENTRIES):
            part = self._keys[start : start + sorting.SLICE_ENTRIES]
            part |= np.arange(start, start + len(part), dtype=np.uint64)
        self._keys.sort()

    def find(self, checksums: Entries) -> tuple[Mask, Entries]:
        """Which it has found, and an entry for each. It misses the odd one whose start another shares."""
        if not len(self._keys):
            return np.zeros(len(checksums), bool), np.zeros(len(checksums), self._entries.dtype)
        order, at = np.argsort(heads := sorting.heads(checksums)), np.empty(len(checksums), np.intp)
        at[order] = self._keys.searchsorted(heads[order] & ~self._places)
        entries = self._entries.take((self._keys.take(at, mode="clip") & self._places).astype(np.intp))
        is_same = sorting.field(entries, ID_BYTES, "<u8") == sorting.field(checksums, 0, "<u8")
        return is_same & (sorting.field(entries, ID_BYTES + 8, "<u2") == sorting.field(checksums, 8, "<u2")), entries
