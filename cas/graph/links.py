"""Links between objects. The relation alone decides what a link does; its name is only for users."""

from collections.abc import Iterable
from enum import Enum
from hashlib import sha256
from typing import NamedTuple

from cas.store.catalogue.tables import Table
from cas.store.catalogue.transaction import Transaction
from cas.store.locks import journal

# A longer name is cut off in the key, where a digest follows it, and stands whole in the value.
_NAME_BYTES = 300


class Relation(bytes, Enum):
    """What the target is to the holder."""

    MADE_FROM = b"^"  # what a record is about, or was made from
    PART = b"+"  # bytes or rows of a record's own
    FILE = b"f"  # of a tree, by path
    WEIGHTS = b"w"  # the model in a checkpoint, by the subfolder that holds it
    ROWS = b"v"  # the dataset that a step's table was read as, by its fields and format
    SAVED_AS = b"y"  # the blob or tree of a tracked file that gave a dataset, if that is not just its rows
    MEDIA = b"m"  # of a dataset: a tree with some of the files that its rows name
    TENSOR = b"t"  # of a model
    PILE = b"p"  # cut from a dataset
    BODY = b"b"  # the dataset of a pile's own rows
    TRACES = b"r"  # a file of a run
    EXAMPLES = b"x"  # what that file was joined to
    LABEL = b"l"  # on a run
    JUDGED_WITH = b"j"  # a criterion or a judge that was used on a run
    PREDICTION = b"n"  # an input or the file of a model's prediction
    CODE = b"c"  # of a derivation
    PARENT = b"a"  # of a derivation
    STEP = b"d"  # the derivation of a build
    OUTPUT = b"o"  # of a build
    READS = b"s"  # the notes of what else a build was seen to read
    INPUT = b"i"  # an object that a build took as such
    USED = b"u"  # a build whose output a build took
    TOOK = b"k"  # an input that its own build keeps, or the build of a dataset of which only a pile was taken
    THROUGH = b"h"  # the whole of which a build took a part
    SUPERSEDED = b"e"  # an earlier build of the same step, which no version of format 1 could name


RECORD_ONLY = frozenset({Relation.PARENT, Relation.TOOK, Relation.THROUGH})
"""The holder needs the target's record, for its history, but not its bytes."""
KEEPING = tuple(relation for relation in Relation if relation not in RECORD_ONLY)
"""The target lives as long as the holder, and is pushed with it."""
SHALLOW = frozenset(KEEPING) - {Relation.INPUT, Relation.USED, Relation.PREDICTION, Relation.SUPERSEDED}
"""Those that even a shallow push follows."""
PARTS = (Relation.PART, Relation.BODY, Relation.TENSOR, Relation.OUTPUT, Relation.TRACES)
"""Where the bytes lie of an object that has none of its own."""
CONTAINING = (
    Relation.ROWS,
    Relation.FILE,
    Relation.WEIGHTS,
    Relation.TENSOR,
    Relation.PILE,
    Relation.BODY,
    Relation.PART,
)
"""The target lies inside the holder, and so comes from wherever that does."""

_RELATIONS = {relation[0]: relation for relation in Relation}


class Link(NamedTuple):
    relation: Relation
    name: str
    target: str
    """For a link that was followed backward, this is the holder."""


def _stored_name(name: str) -> tuple[bytes, bytes]:
    """For the key, and for the value."""
    text = name.encode()
    return (text, b"") if len(text) <= _NAME_BYTES else (text[:_NAME_BYTES] + sha256(text).digest(), text)


def _keys(holder: bytes, link: Link) -> tuple[bytes, bytes, bytes]:
    (name, value), target = _stored_name(link.name), bytes.fromhex(link.target)
    return b"%b%b%b\0%b" % (holder, link.relation, name, target), target + link.relation + holder + name, value


def add(txn: Transaction, holder: str, links: Iterable[Link]) -> None:
    source = bytes.fromhex(holder)
    if entries := [_keys(source, link) for link in links]:
        journal.touch(txn, [holder])
        txn.put_all(Table.LINKS, {forward: value for forward, _, value in entries})
        txn.put_all(Table.BACKLINKS, {backward: value for _, backward, value in entries})


def remove(txn: Transaction, holder: str, link: Link) -> None:
    forward, backward, _ = _keys(bytes.fromhex(holder), link)
    txn.delete(Table.LINKS, forward)
    txn.delete(Table.BACKLINKS, backward)


def has_backlink(txn: Transaction, holder: str, link: Link) -> bool:
    return txn.has(Table.BACKLINKS, _keys(bytes.fromhex(holder), link)[1])


def of(txn: Transaction, id: str, *relations: Relation) -> list[Link]:
    """By relation and name. With no relations, all."""
    return list(map(_forward, _entries(txn, Table.LINKS, id, relations)))


def named_from(txn: Transaction, id: str, relation: Relation, prefix: str, limit: int | None = None) -> list[Link]:
    """Those whose names begin with `prefix`. The others are not read: a folder may have a great many."""
    start = bytes.fromhex(id) + relation + prefix.encode()[:_NAME_BYTES]
    return [link for link in map(_forward, txn.items(Table.LINKS, start, limit)) if link.name.startswith(prefix)]


def to(txn: Transaction, id: str, *relations: Relation) -> list[Link]:
    """The links that lead here, each with its holder as the target."""
    entries = _entries(txn, Table.BACKLINKS, id, relations)
    return [Link(_RELATIONS[key[32]], (value or key[65:]).decode(), key[33:65].hex()) for key, value in entries]


def targets(links: Iterable[Link]) -> list[str]:
    return list(dict.fromkeys(link.target for link in links))


def kept(txn: Transaction, id: str) -> list[Link]:
    """What stays alive as long as an object does."""
    return [link for link in of(txn, id) if link.relation not in RECORD_ONLY]


def keepers(txn: Transaction, id: str) -> list[Link]:
    return [link for link in to(txn, id) if link.relation not in RECORD_ONLY]


def _forward(entry: tuple[bytes, bytes]) -> Link:
    key, value = entry
    return Link(_RELATIONS[key[32]], (value or key[33:-33]).decode(), key[-32:].hex())


def _entries(txn: Transaction, table: Table, id: str, relations: tuple[Relation, ...]) -> list[tuple[bytes, bytes]]:
    key = bytes.fromhex(id)
    return [entry for relation in relations or (b"",) for entry in txn.items(table, key + relation)]
