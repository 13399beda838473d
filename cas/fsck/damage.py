"""Which objects a pull should fetch again. A large store is read for that only once fsck has found damage."""

import contextlib
from collections import deque

from cas.errors import CasError, DamagedError
from cas.graph import links
from cas.graph.links import Relation
from cas.store.catalogue.tables import Table
from cas.store.chunks.extents import Extent, bases_of, read_extents
from cas.store.contents import RowList, chunks_of, from_json
from cas.store.disk import file_sizes
from cas.store.rows import packs
from cas.store.rows.row_reader import is_whole
from cas.store.store import Store
from cas.support.batching import batched

ALWAYS_CHECKED_BYTES = 64 << 20
_SUSPECT, _CHUNKS_AT_ONCE = b"suspect", 200


def note_damage(store: Store, is_damaged: bool) -> None:
    with contextlib.suppress(CasError, OSError):
        with store.read() as txn:
            if txn.has(Table.META, _SUSPECT) == is_damaged:
                return
        with store.write() as txn:
            txn.put(Table.META, _SUSPECT) if is_damaged else txn.delete(Table.META, _SUSPECT)


def damaged_objects(store: Store) -> set[str]:
    """With the folders that hold them."""
    with store.read() as txn:
        is_suspect = txn.has(Table.META, _SUSPECT)
    if not is_suspect and sum(file_sizes(store.path / "segments").values()) > ALWAYS_CHECKED_BYTES:
        return set()
    chunks, are_rows_sound = _damaged_chunks(store), not is_suspect and _are_packs_sound(store)
    if not chunks and are_rows_sound:
        return set()
    with store.read() as txn:
        held = {key.hex(): from_json(fields) for key, fields in txn.load_all(Table.CONTENTS)}
    bases = bases_of(store, needed := {chunk for each in held.values() for chunk in chunks_of(each)})
    with store.read() as txn:
        chunks.update(map(bytes.hex, txn.absent(Table.CHUNKS, set(map(bytes.fromhex, (*needed, *bases.values()))))))
    while resting := [chunk for chunk, base in bases.items() if base in chunks and chunk not in chunks]:
        chunks.update(resting)
    found = {
        id
        for id, contents in held.items()
        if chunks.intersection(chunks_of(contents))
        or (isinstance(contents, RowList) and not are_rows_sound and not is_whole(store, contents))
    }
    with store.read() as txn:
        found.update([link.target for id in found for link in links.to(txn, id, Relation.FILE)])
    note_damage(store, bool(found))
    return found


def _damaged_chunks(store: Store) -> set[str]:
    def are_sound(values: list[bytes | None]) -> bool:
        with contextlib.suppress(DamagedError):
            deque(read_extents(store, [Extent.from_bytes(value) for value in values if value]), maxlen=0)
            return all(values)
        return False

    found = set[str]()
    for some in batched(store.scan(Table.CHUNKS), _CHUNKS_AT_ONCE):
        if not are_sound([value for _, value in some]):
            found.update(key.hex() for key, value in some if not are_sound([value]))
    return found


def _are_packs_sound(store: Store) -> bool:
    with contextlib.suppress(DamagedError):
        for key, value in store.scan(Table.PACKS):
            if value is None:
                return False
            packs.checked_frames(store, pack := packs.Pack.from_entry(key, value), list(range(len(pack.row_ends))))
        return True
    return False
