"""Records by id, the links between them, and what is known of each beyond its id."""

import json
from collections.abc import Iterable, Mapping, Sequence
from enum import Enum
from hashlib import sha256
from itertools import repeat
from typing import TYPE_CHECKING, Any, NamedTuple

from cas.errors import DamagedError, NotFoundError
from cas.store.catalogue.tables import Table, key_number, number_key
from cas.store.catalogue.transaction import Transaction
from cas.store.locks import journal
from cas.store.stamp import stamp

if TYPE_CHECKING:
    from cas.records.base import Record

# Of the link from a checkpoint to its model. No path in a tree can look like this.
MODEL_ROLE = "/model"
KINDS_WITH_BYTES = ("dataset", "blob", "tree", "tensor")
_LONGEST_KIND = 64
# An id never changes its kind, and the record of a tree can take milliseconds just to check.
_known_trees: set[str] = set()

Contents = dict[str, Any]
"""Where an object's bytes lie in this store: at least `size` and `chunks`."""


class Stored(NamedTuple):
    kind: str
    canonical: bytes

    @property
    def value(self) -> Any:
        return json.loads(self.canonical.decode())


class Tie(bytes, Enum):
    """What a link says of its holder."""

    MADE_FROM = b"^"  # it depends on the target, and keeps it alive
    HOLDS = b"+"  # it keeps the target alive: a folder's file, a step's output, a dataset's pile
    BUILT_BY = b"<"  # the same bytes can come from many steps, so this keeps none of them alive


class Link(NamedTuple):
    id: str
    role: str
    tie: Tie


_TIES = {tie[0]: tie for tie in Tie}
UPSTREAM = (Tie.MADE_FROM, Tie.BUILT_BY)
KEEPING = (Tie.MADE_FROM, Tie.HOLDS)


def put(txn: Transaction, record: "Record", canonical: bytes | None = None) -> str:
    id = put_canonical(txn, record.object_kind, canonical or record.canonical())
    tie = Tie.HOLDS if record.is_container else Tie.MADE_FROM
    link_all(txn, id, [(target, role, tie) for role, target in record.links()])
    return id


def put_canonical(txn: Transaction, kind: str, canonical: bytes) -> str:
    """For a record that is known to be valid. Its links are up to the caller."""
    return put_all(txn, [(kind, canonical)])[0]


def put_all(txn: Transaction, records: Iterable[tuple[str, bytes]]) -> list[str]:
    entries = _record_entries(records)
    txn.put_all(Table.OBJECTS, entries)
    journal.touch(txn, ids := list(map(bytes.hex, entries)))
    return ids


def _record_entries(records: Iterable[tuple[str, bytes]]) -> dict[bytes, bytes]:
    return {sha256(canonical).digest(): b"%b\0%b" % (kind.encode(), canonical) for kind, canonical in records}


class Prepared(NamedTuple):
    """The entries of some objects that link to none. Any process can make them, ahead of the transaction."""

    records: dict[bytes, bytes]
    contents: dict[bytes, bytes]

    @staticmethod
    def of(kind: str, contents: dict[bytes, Contents]) -> "Prepared":
        """`contents` is keyed by canonical JSON."""
        from msgspec.json import encode

        records = _record_entries(zip(repeat(kind), contents))
        return Prepared(records, dict(zip(records, map(encode, contents.values()), strict=True)))

    def put(self, txn: Transaction) -> None:
        txn.put_all(Table.OBJECTS, self.records)
        txn.put_all(Table.CONTENTS, self.contents)
        journal.touch(txn, map(bytes.hex, self.records))


def exists(txn: Transaction, id: str) -> bool:
    return txn.has(Table.OBJECTS, bytes.fromhex(id))


def find(txn: Transaction, id: str) -> Stored | None:
    value = txn.get(Table.OBJECTS, bytes.fromhex(id))
    if value is None:
        return None
    kind, _, canonical = value.partition(b"\0")
    if sha256(canonical).hexdigest() != id:
        raise DamagedError(f"the record {id[:12]} does not hash to its id")
    return Stored(kind.decode(), canonical)


def kind_of(txn: Transaction, id: str) -> str | None:
    if id in _known_trees:
        return "tree" if exists(txn, id) else None
    value = txn.get(Table.OBJECTS, bytes.fromhex(id), head=_LONGEST_KIND)
    if (kind := None if value is None else value[: value.index(0)].decode()) == "tree":
        _known_trees.add(id)
    return kind


def record_head(txn: Transaction, id: str, count: int) -> bytes:
    """The first bytes of a record's JSON. That of a large tree takes long to unpack and hash."""
    return (txn.get(Table.OBJECTS, bytes.fromhex(id), head=_LONGEST_KIND + count) or b"").partition(b"\0")[2]


def get(txn: Transaction, id: str) -> Stored:
    if (stored := find(txn, id)) is None:
        raise NotFoundError(f"the store has no object {id}")
    return stored


def ids_with_prefix(txn: Transaction, prefix: str, limit: int) -> list[str]:
    halves = [prefix + digit for digit in "0123456789abcdef"] if len(prefix) % 2 else [prefix]
    keys = [key for half in halves for key in txn.keys(Table.OBJECTS, bytes.fromhex(half), limit=limit)]
    return [key.hex() for key in keys[:limit]]


def link(txn: Transaction, holder: str, to: Link) -> None:
    link_all(txn, holder, [to])


def link_all(txn: Transaction, holder: str, targets: Sequence[tuple[str, str, Tie]]) -> None:
    if targets:
        journal.touch(txn, [holder])
        source, ends = bytes.fromhex(holder), [(bytes.fromhex(id), role.encode(), tie) for id, role, tie in targets]
        txn.put_all(Table.LINKS, {source + tie + target: role for target, role, tie in ends})
        txn.put_all(Table.BACKLINKS, {target + tie + source: role for target, role, tie in ends})


def links(txn: Transaction, id: str, *ties: Tie) -> list[Link]:
    return _links(txn, Table.LINKS, id, ties)


def backlinks(txn: Transaction, id: str, *ties: Tie) -> list[Link]:
    """The objects that link to this one."""
    return _links(txn, Table.BACKLINKS, id, ties)


def checkpoints_of(txn: Transaction, model: str) -> list[Link]:
    return [link for link in backlinks(txn, model, Tie.HOLDS) if link.role == MODEL_ROLE]


def _links(txn: Transaction, table: Table, id: str, ties: tuple[Tie, ...]) -> list[Link]:
    holder, entries = bytes.fromhex(id), []
    for tie in ties or (b"",):
        entries += txn.items(table, holder + tie)
    return [Link(key[33:].hex(), role.decode(), _TIES[key[32]]) for key, role in entries] if entries else []


def find_contents(txn: Transaction, id: str) -> Contents | None:
    contents: Contents | None = txn.load(Table.CONTENTS, bytes.fromhex(id))
    return contents


def contents(txn: Transaction, id: str) -> Contents:
    if (found := find_contents(txn, id)) is None:
        makers, has_remote = links(txn, id, Tie.BUILT_BY), txn.keys(Table.REMOTES, limit=1)
        raise NotFoundError(
            f"the bytes of {id[:12]} were collected{', or never pulled' if has_remote else ''}",
            f"run the step that `cas describe {makers[0].id[:12]}` shows, which builds them again"
            if makers
            else f"add it again{', or pull a ref that needs it' if has_remote else ''}",
        )
    return found


def chunks_of(contents: Contents) -> list[str]:
    return [*contents["chunks"], *contents.get("trace_chunks", ())]


def salvage_contents(txn: Transaction, id: str) -> Contents | None:
    return salvage_all_contents(txn, [id]).get(id)


def salvage_all_contents(txn: Transaction, ids: Iterable[str]) -> dict[str, Contents]:
    found = txn.salvage_all(Table.CONTENTS, map(bytes.fromhex, ids))
    return dict(zip(map(bytes.hex, found), json.loads(b"[%b]" % b",".join(found.values())), strict=True))


def set_contents(txn: Transaction, id: str, contents: Contents) -> None:
    journal.touch(txn, [id])
    txn.save(Table.CONTENTS, bytes.fromhex(id), contents)


def set_all_contents(txn: Transaction, contents: Mapping[str, Contents]) -> None:
    from msgspec.json import encode

    journal.touch(txn, contents)
    txn.put_all(Table.CONTENTS, {bytes.fromhex(id): encode(each) for id, each in contents.items()})


def add_event(txn: Transaction, id: str, event: dict[str, Any]) -> None:
    """Note something that happened to an object, with who did it and when."""
    append_event(txn, id, {**event, **stamp()})


def append_event(txn: Transaction, id: str, event: dict[str, Any]) -> None:
    key = bytes.fromhex(id)
    last = txn.last_key(Table.EVENTS, key)
    txn.save(Table.EVENTS, key + number_key(key_number(last[32:]) + 1 if last else 0), event)


def events(txn: Transaction, id: str, type: str | None = None) -> list[dict[str, Any]]:
    """Oldest first."""
    found = txn.load_all(Table.EVENTS, bytes.fromhex(id))
    return [event for _, event in found if type in (None, event["type"])]
