"""What a store remembers of things outside it. Each memo belongs to an object, and goes when its bytes do."""

import os
from collections.abc import Iterable, Mapping
from enum import Enum
from typing import NamedTuple

from xxhash import xxh3_128_digest

from cas.store.catalogue.tables import Table
from cas.store.catalogue.transaction import Transaction


class Topic(bytes, Enum):
    DIGEST = b"d"  # a path that a step read -> its signature and digest then
    WRITTEN = b"w"  # the digest of a file that `export` converted -> the object
    EXPORTED = b"e"  # a folder -> the tree that was last written there
    PICTURE = b"l"  # a blob -> what `cas.matching.pictures` makes of it
    HUB = b"h"  # an address on the Hub, with its commit -> what it gave


class Memo(NamedTuple):
    owner: str
    text: str = ""


def _key(topic: Topic, key: str) -> bytes:
    return topic + xxh3_128_digest(os.fsencode(key))


def remember(txn: Transaction, topic: Topic, memos: Mapping[str, Memo]) -> None:
    txn.put_all(Table.MEMOS, {_key(topic, key): bytes.fromhex(m.owner) + m.text.encode() for key, m in memos.items()})


def recall_texts(txn: Transaction, topic: Topic, keys: Iterable[str]) -> dict[str, str]:
    keyed = {_key(topic, key): key for key in keys}
    return {keyed[key]: value[32:].decode() for key, value in txn.salvage_all(Table.MEMOS, keyed).items()}


def recall(txn: Transaction, topic: Topic, key: str) -> Memo | None:
    """None, too, once its owner's bytes are gone."""
    value = _if_owned(txn, _key(topic, key))
    return Memo(value[:32].hex(), value[32:].decode()) if value else None


def drop_if_stale(txn: Transaction, key: bytes) -> None:
    if not _if_owned(txn, key):
        txn.delete(Table.MEMOS, key)


def _if_owned(txn: Transaction, key: bytes) -> bytes | None:
    value = txn.salvage(Table.MEMOS, key)
    return value if value and txn.has(Table.CONTENTS, value[:32]) else None
