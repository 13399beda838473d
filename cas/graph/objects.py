"""Records by id, and where their bytes lie."""

import json
from collections.abc import Iterable, Mapping
from hashlib import sha256
from typing import NamedTuple, TypeVar

from cas.errors import DamagedError, NotFoundError, UsageError
from cas.graph import erasures, links
from cas.graph.kinds import record_type
from cas.graph.kinds.base import Record
from cas.graph.links import PARTS, Relation
from cas.store.catalogue.tables import Table, number_key
from cas.store.catalogue.transaction import Transaction
from cas.store.contents import Chunked, Contents, Listing, Made, RowList, from_json, to_json
from cas.store.locks import journal

R = TypeVar("R", bound=Record)
C = TypeVar("C", Chunked, Listing, RowList, Made)

# A longer record lies apart from its kind, which can then be read in no time.
LONG_RECORD_BYTES = 2000


class Stored(NamedTuple):
    kind: str
    canonical: bytes

    @property
    def record(self) -> Record:
        return record_type(self.kind).from_stored(json.loads(self.canonical.decode()))


def put(txn: Transaction, record: Record, canonical: bytes | None = None) -> str:
    """`canonical` spares a record that is known to be valid a second validation."""
    [id] = put_all(txn, [Stored(record.object_kind, canonical or record.canonical())])
    links.add(txn, id, record.links())
    record.index(txn, id)
    return id


def put_all(txn: Transaction, records: Iterable[Stored]) -> list[str]:
    """For records that are known to be valid. Their links and indexes are up to the caller."""
    keyed = {sha256(stored.canonical).digest(): stored for stored in records}
    long = {key: text for key, (_, text) in keyed.items() if len(text) > LONG_RECORD_BYTES}
    txn.put_all(Table.OBJECTS, {k: _entry(kind, b"" if k in long else text) for k, (kind, text) in keyed.items()})
    if long:
        txn.put_all(Table.LONG_RECORDS, long)
    journal.touch(txn, ids := list(map(bytes.hex, keyed)))
    return ids


def _entry(kind: str, canonical: bytes) -> bytes:
    return b"%b\0%b" % (kind.encode(), canonical)


class Prepared(NamedTuple):
    """The entries of some short records that link to none. Any process can make them, ahead of the transaction."""

    records: dict[bytes, bytes]
    contents: dict[bytes, bytes]

    @staticmethod
    def of(kind: str, contents: dict[bytes, Chunked]) -> "Prepared":
        """`contents` is keyed by canonical JSON."""
        from msgspec.json import encode

        records = {sha256(canonical).digest(): _entry(kind, canonical) for canonical in contents}
        return Prepared(
            records,
            dict(zip(records, (encode({"size": c.size, "chunks": c.chunks}) for c in contents.values()), strict=True)),
        )

    def put(self, txn: Transaction) -> None:
        txn.put_all(Table.OBJECTS, self.records)
        txn.put_all(Table.CONTENTS, self.contents)
        journal.touch(txn, map(bytes.hex, self.records))


def exists(txn: Transaction, id: str) -> bool:
    return txn.has(Table.OBJECTS, bytes.fromhex(id))


def kind_of(txn: Transaction, id: str) -> str | None:
    value = txn.get(Table.OBJECTS, bytes.fromhex(id))
    return None if value is None else value[: value.index(0)].decode()


def get_kind(txn: Transaction, id: str) -> str:
    if (kind := kind_of(txn, id)) is None:
        raise NotFoundError(f"the store has no object {id}")
    return kind


def type_of(txn: Transaction, id: str) -> type[Record]:
    return record_type(kind_of(txn, id) or "")


def find(txn: Transaction, id: str) -> Stored | None:
    if (value := txn.get(Table.OBJECTS, key := bytes.fromhex(id))) is None:
        return None
    kind, _, canonical = value.partition(b"\0")
    canonical = canonical or txn.get(Table.LONG_RECORDS, key) or b""
    if sha256(canonical).digest() != key:
        raise DamagedError(f"the record {id[:12]} does not hash to its id")
    return Stored(kind.decode(), canonical)


def get(txn: Transaction, id: str) -> Stored:
    if (stored := find(txn, id)) is None:
        raise NotFoundError(f"the store has no object {id}")
    return stored


def load(txn: Transaction, id: str) -> Record:
    return get(txn, id).record


def load_as(txn: Transaction, id: str, sort: type[R]) -> R:
    if not isinstance(record := (stored := get(txn, id)).record, sort):
        raise UsageError(f"{id[:12]} is a {stored.kind}, not a {sort.object_kind}")
    return record


def find_as(txn: Transaction, id: str, sort: type[R]) -> R | None:
    """None if it is absent, or of another kind."""
    return load_as(txn, id, sort) if kind_of(txn, id) == sort.object_kind else None


def ids_with_prefix(txn: Transaction, prefix: str, limit: int) -> list[str]:
    halves = [prefix + digit for digit in "0123456789abcdef"] if len(prefix) % 2 else [prefix]
    keys = [key for half in halves for key in txn.keys(Table.OBJECTS, bytes.fromhex(half), limit=limit)]
    return [key.hex() for key in keys[:limit]]


def has_contents(txn: Transaction, id: str) -> bool:
    return txn.has(Table.CONTENTS, bytes.fromhex(id))


def find_contents(txn: Transaction, id: str) -> Contents | None:
    fields = txn.load(Table.CONTENTS, bytes.fromhex(id))
    return None if fields is None else from_json(fields)


def find_contents_as(txn: Transaction, id: str, sort: type[C]) -> C | None:
    return found if isinstance(found := find_contents(txn, id), sort) else None


def contents(txn: Transaction, id: str) -> Contents:
    if (found := find_contents(txn, id)) is None:
        if fate := erasures.fate_of(txn, id):
            successor = fate.successor and erasures.standing_for(txn, id)
            raise NotFoundError(
                f"{id[:12]} held data that was erased {erasures.load(txn, fate.erasure)}",
                successor and f"{successor[:12]} is the same without it",
            )
        makers, has_remote = links.to(txn, id, Relation.OUTPUT), txn.keys(Table.REMOTES, limit=1)
        raise NotFoundError(
            f"the bytes of {id[:12]} were collected{', or never pulled' if has_remote else ''}",
            f"run the step that `cas describe {makers[0].target[:12]}` shows, which builds them again"
            if makers
            else f"add it again{', or pull a ref that needs it' if has_remote else ''}",
        )
    return found


def contents_as(txn: Transaction, id: str, sort: type[C]) -> C:
    if not isinstance(found := contents(txn, id), sort):
        raise DamagedError(f"the contents of {id[:12]} are not those of its kind")
    return found


def holders_of_bytes(txn: Transaction, id: str) -> list[str]:
    """The objects whose contents it needs: itself, or else its parts."""
    if type_of(txn, id).has_bytes:
        return [id]
    return [holder for part in links.targets(links.of(txn, id, *PARTS)) for holder in holders_of_bytes(txn, part)]


def media_bytes(txn: Transaction, dataset: str) -> int:
    """The size of the files that its rows name."""
    held = (find_contents(txn, link.target) for link in links.of(txn, dataset, Relation.MEDIA))
    return sum(contents.size for contents in held if contents)


def is_whole(txn: Transaction, id: str) -> bool:
    """Whether the store has its record and all its bytes."""
    return exists(txn, id) and all(has_contents(txn, holder) for holder in holders_of_bytes(txn, id))


def salvage_contents(txn: Transaction, id: str) -> Contents | None:
    return salvage_all_contents(txn, [id]).get(id)


def salvage_all_contents(txn: Transaction, ids: Iterable[str]) -> dict[str, Contents]:
    found = txn.salvage_all(Table.CONTENTS, map(bytes.fromhex, ids))
    decoded = map(from_json, json.loads(b"[%b]" % b",".join(found.values())))
    return dict(zip(map(bytes.hex, found), decoded, strict=True))


def set_contents(txn: Transaction, contents: Mapping[str, Contents]) -> None:
    from msgspec.json import encode

    journal.touch(txn, contents)
    for id, rows in contents.items():
        if isinstance(rows, RowList):
            _unlist_rows(txn, id)
            for table, key in _row_entries(id, rows):
                txn.put(table, key)
    txn.put_all(Table.CONTENTS, {bytes.fromhex(id): encode(to_json(each)) for id, each in contents.items()})


def delete_contents(txn: Transaction, id: str) -> None:
    _unlist_rows(txn, id)
    txn.delete(Table.CONTENTS, bytes.fromhex(id))


def delete(txn: Transaction, id: str) -> None:
    """The record, with its links both ways, its events and its contents."""
    if (stored := find(txn, id)) is None:
        return
    stored.record.unindex(txn, id)
    for link in links.of(txn, id):
        links.remove(txn, id, link)
    for link in links.to(txn, id):
        links.remove(txn, link.target, link._replace(target=id))
    delete_contents(txn, id)
    for table in (Table.EVENTS, Table.SPLITS, Table.LONG_RECORDS, Table.OBJECTS):
        for key in txn.keys(table, bytes.fromhex(id)):
            txn.delete(table, key)


def _row_entries(id: str, rows: RowList) -> list[tuple[Table, bytes]]:
    """By these a dataset is found from a row or a trace."""
    users = [(Table.BATCH_USERS, number_key(batch) + bytes.fromhex(id)) for batch in rows.batches]
    return [*users, (Table.TRACE_FILES, bytes.fromhex(id))] if rows.trace_chunks else users


def _unlist_rows(txn: Transaction, id: str) -> None:
    if isinstance(old := salvage_contents(txn, id), RowList):
        for table, key in _row_entries(id, old):
            txn.delete(table, key)
