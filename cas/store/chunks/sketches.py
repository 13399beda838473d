"""A few floats of each stored tensor, filed by its dtype and shape. They tell which is most like a new one."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from cas.store.catalogue.tables import Table
from cas.store.catalogue.transaction import Transaction

SORT_BYTES, FLOATS = 8, 96


class Place(NamedTuple):
    sort: bytes
    """A digest of all that two tensors must share."""
    holder: str
    first: int = 0
    """Among the holder's chunks."""

    @property
    def key(self) -> bytes:
        return self.sort + bytes.fromhex(self.holder) + self.first.to_bytes(4, "big")


def _place(key: bytes) -> Place:
    return Place(key[:SORT_BYTES], key[SORT_BYTES:-4].hex(), int.from_bytes(key[-4:], "big"))


def sketch_of(chunk: bytes | memoryview, width: int) -> bytes:
    """Of a tensor's first. An odd step does not keep to one column."""
    step = (len(chunk) // width // FLOATS - 1 | 1) * width
    return b"".join(chunk[at * step : at * step + width] for at in range(FLOATS))


def save(txn: Transaction, sketches: Mapping[Place, bytes]) -> None:
    """An empty one is worked out when it is first needed."""
    txn.put_all(Table.SKETCHES, {place.key: sketch for place, sketch in sketches.items() if sketch})
    txn.put_missing(Table.SKETCHES, {place.key: sketch for place, sketch in sketches.items() if not sketch})


def find(txn: Transaction, sort: bytes, holders: Iterable[str] = ("",), limit: int | None = None) -> dict[Place, bytes]:
    keys = [key for holder in holders for key in txn.keys(Table.SKETCHES, sort + bytes.fromhex(holder), limit=limit)]
    return {_place(key): sketch for key, sketch in txn.salvage_all(Table.SKETCHES, keys).items()}


def drop_if_stale(txn: Transaction, key: bytes) -> None:
    if not txn.has(Table.CONTENTS, key[SORT_BYTES:-4]):
        txn.delete(Table.SKETCHES, key)
