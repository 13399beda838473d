"""Reads and writes of catalogue entries, with the checksums that LMDB lacks."""

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice, repeat
from operator import add
from typing import Any
from zlib import crc32

import lmdb

from cas.errors import ConflictError, DamagedError
from cas.store.catalogue.phrases import compress_short, decompress_short
from cas.store.catalogue.tables import APPEND_ONLY, Table
from cas.store.compression import compress, decompress

_PLAIN, _ZSTD, _PHRASED = b"p", b"z", b"d"
_COMPRESS_FROM_BYTES = 500
# These tables grow with every version. A file's record and contents are shorter than this, and not worth the time.
_PHRASED_TABLES = {
    Table.OBJECTS,
    Table.CONTENTS,
    Table.EVENTS,
    Table.VERSIONS,
    Table.SPLITS,
    Table.SEEN_FILES,
    Table.BATCHES,
}
_PHRASED_BYTES = range(120, 2000)
_SEALED_AT_ONCE = 1000
_decode = json.JSONDecoder().raw_decode
_dumps = json.JSONEncoder(separators=(",", ":")).encode

_Change = tuple[Table, Mapping[bytes, bytes] | bytes]
"""Entries to put, or a key to delete."""


def _seal_key(key: bytes) -> bytes:
    return key + crc32(key).to_bytes(5, "big")  # the leading NUL keeps "a" ahead of "a/b"


def _open_key(sealed: bytes) -> bytes:
    key = sealed[:-5]
    if crc32(key).to_bytes(5, "big") != sealed[-5:]:
        raise DamagedError("the catalogue is damaged: a key fails its checksum")
    return key


def _body(table: Table, value: bytes) -> bytes:
    if len(value) in _PHRASED_BYTES and table in _PHRASED_TABLES:
        return _PHRASED + compress_short(value)
    return _PLAIN + value if len(value) < _COMPRESS_FROM_BYTES else _ZSTD + compress(value)


def _seal_value(table: Table, key: bytes, value: bytes) -> bytes:
    body, key = _body(table, value), table + key
    return crc32(body, crc32(key)).to_bytes(4, "big") + body


def _seal_keys(keys: list[bytes], sums: Iterable[int]) -> Iterable[bytes]:
    return map(add, keys, map(int.to_bytes, sums, repeat(5)))


def _seal_all(table: Table, entries: Mapping[bytes, bytes]) -> Iterator[Iterable[tuple[bytes, bytes]]]:
    """`_seal_key` and `_seal_value`, with the loops in C, and in parts so that the same memory serves again."""
    all_keys, all_values = iter(entries), iter(entries.values())
    while values := list(islice(all_values, _SEALED_AT_ONCE)):
        keys = list(map(add, repeat(table.value, len(values)), all_keys))
        are_short = max(map(len, values)) < (_PHRASED_BYTES.start if table in _PHRASED_TABLES else _COMPRESS_FROM_BYTES)
        sums, bodies = list(map(crc32, keys)), list(map(_PLAIN.__add__ if are_short else partial(_body, table), values))
        sealed = map(add, map(int.to_bytes, map(crc32, bodies, sums), repeat(4)), bodies)
        yield zip(_seal_keys(keys, sums), sealed, strict=True)


def _salvage_value(key: bytes, sealed: bytes) -> bytes | None:
    if not sealed.startswith(crc32(body := sealed[4:], crc32(key)).to_bytes(4, "big")):
        return None
    if body.startswith(_PLAIN):
        return body[1:]
    return decompress_short(body[1:]) if body.startswith(_PHRASED) else decompress(body[1:])


def _open_value(key: bytes, sealed: bytes) -> bytes:
    if (value := _salvage_value(key, sealed)) is None:
        table = Table(key[:1]).name.lower()
        raise DamagedError(f"the catalogue is damaged: an entry in its {table} table fails its checksum")
    return value


def _append_only(table: Table, verb: str) -> ConflictError:
    return ConflictError(f"an entry in the {table.name.lower()} table can never be {verb}")


class Transaction:
    """`restart` enlarges the map and begins a new LMDB transaction; without it, this one only reads."""

    def __init__(self, txn: "lmdb.Transaction[bytes]", restart: "Callable[[], lmdb.Transaction[bytes]] | None") -> None:
        self._txn, self._cursor = txn, txn.cursor()
        self._restart = restart
        self._settings: dict[bytes, Any] = {}
        self._changes: list[_Change] = []

    @property
    def writable(self) -> bool:
        return self._restart is not None

    def has(self, table: Table, key: bytes) -> bool:
        return self._seek(_seal_key(table + key)) == table + key

    def get(self, table: Table, key: bytes) -> bytes | None:
        if (sealed := self._txn.get(whole := _seal_key(table + key))) is None:
            self._seek(whole)  # raises if it only seems absent
            return None
        return _open_value(table + key, sealed)

    def get_all(self, table: Table, keys: Sequence[bytes]) -> list[bytes | None]:
        """`get` for many keys, but that a damaged key counts as absent."""
        whole = list(map(add, repeat(table.value), keys))
        sums = list(map(crc32, whole))
        found = zip(whole, sums, map(self._txn.get, _seal_keys(whole, sums)), strict=True)
        return [
            # A sound, plain value spares two calls.
            sealed[5:]
            if sealed and sealed[:5] == crc32(sealed[4:], sum).to_bytes(4) + _PLAIN
            else sealed and _open_value(key, sealed)
            for key, sum, sealed in found
        ]

    def load(self, table: Table, key: bytes) -> Any:
        """The JSON stored under a key, or None."""
        value = self.get(table, key)
        return None if value is None else _decode(value.decode())[0]

    def salvage(self, table: Table, key: bytes) -> bytes | None:
        """As `get`, but a damaged value counts as absent, for a caller that can write it again."""
        sealed = self._txn.get(_seal_key(table + key))
        return None if sealed is None else _salvage_value(table + key, sealed)

    def salvage_all(self, table: Table, keys: Iterable[bytes]) -> dict[bytes, bytes]:
        """`salvage` for many keys. Those that are absent cost almost nothing."""
        found = zip(wanted := list(keys), self._sealed_values(table, wanted), strict=True)
        values = ((key, _salvage_value(table + key, sealed)) for key, sealed in found if sealed)
        return {key: value for key, value in values if value is not None}

    def absent(self, table: Table, keys: Collection[bytes]) -> list[bytes]:
        """Those of many keys that have no entry, sound or damaged."""
        return [key for key, sealed in zip(keys, self._sealed_values(table, keys), strict=True) if sealed is None]

    def setting(self, name: bytes) -> Any:
        """An entry of the META table as it was when first asked for."""
        if name not in self._settings:
            self._settings[name] = self.load(Table.META, name)
        return self._settings[name]

    def keys(
        self, table: Table, prefix: bytes = b"", *, after: bytes | None = None, limit: int | None = None
    ) -> list[bytes]:
        """The keys that begin with `prefix`, in order."""
        return self._range(table, prefix, after, limit, values=False)[0]

    def items(self, table: Table, prefix: bytes = b"", limit: int | None = None) -> list[tuple[bytes, bytes]]:
        keys, values = self._open_range(table, prefix, limit)
        return list(zip(keys, values, strict=True)) if keys else []

    def salvage_items(self, table: Table, after: bytes | None, limit: int | None) -> list[tuple[bytes, bytes | None]]:
        keys, sealed = self._range(table, b"", after, limit)
        return list(zip(keys, map(_salvage_value, map(table.value.__add__, keys), sealed), strict=True))

    def load_all(self, table: Table, prefix: bytes = b"") -> list[tuple[bytes, Any]]:
        keys, values = self._open_range(table, prefix)
        return list(zip(keys, _decode((b"[%b]" % b",".join(values)).decode())[0], strict=True)) if keys else []

    def last_key(self, table: Table, prefix: bytes, up_to: bytes = b"\xff" * 8) -> bytes | None:
        """The greatest key that begins with `prefix` and is at most `prefix + up_to`."""
        cursor, beyond = self._cursor, self._seek(table + prefix + up_to + b"\x01")
        if not (cursor.last() if beyond is None else cursor.prev()):
            return None
        key = _open_key(cursor.key())
        return key[1:] if key.startswith(table + prefix) else None

    def put(self, table: Table, key: bytes, value: bytes = b"") -> None:
        if table in APPEND_ONLY and self.has(table, key):
            raise _append_only(table, "changed")
        self._change(table, {key: value})

    def put_all(self, table: Table, entries: dict[bytes, bytes]) -> None:
        """Many times faster than `put`. If they seem to be there already, only those that differ are written."""
        ends = (*islice(entries, 1), *islice(reversed(entries), 1))
        if table in APPEND_ONLY or self.salvage_all(table, ends):
            known = self.salvage_all(table, entries)
            entries = {key: value for key, value in entries.items() if known.get(key) != value}
        if table in APPEND_ONLY and any(self._sealed_values(table, entries)):
            raise _append_only(table, "changed")
        if entries:
            self._change(table, entries)

    def put_missing(self, table: Table, entries: Mapping[bytes, bytes]) -> None:
        if missing := {key: entries[key] for key in self.absent(table, entries)}:
            self._change(table, missing)

    def save(self, table: Table, key: bytes, value: Any) -> None:
        self.put(table, key, _dumps(value).encode())

    def delete(self, table: Table, key: bytes) -> None:
        if table in APPEND_ONLY:
            raise _append_only(table, "deleted")
        self._change(table, key)

    def supersede(self, table: Table, key: bytes) -> None:
        """Delete even from an append-only table. The caller writes all that the entry said under another key."""
        self._change(table, key)

    def next_number(self, counter: bytes) -> int:
        """Counts from 1, and never gives a number twice."""
        number: int = (self.load(Table.META, counter) or 0) + 1
        self.save(Table.META, counter, number)
        return number

    def changes(self) -> dict[bytes, bytes | None]:
        """The net effect so far, by table and key. None stands for a deletion."""
        net: dict[bytes, bytes | None] = {}
        for table, change in self._changes:
            entries = {change: None} if isinstance(change, bytes) else change
            net.update(zip(map(table.value.__add__, entries), entries.values(), strict=True))
        return net

    def commit(self) -> bool:
        """False if there was nothing to write."""
        while self._changes:
            try:
                self._txn.commit()
                return True
            except lmdb.MapFullError:
                self._replay()
        return False

    def abort(self) -> None:
        self._txn.abort()

    def _sealed_values(self, table: Table, keys: Iterable[bytes]) -> Iterator[bytes | None]:
        whole = list(map(add, repeat(table.value), keys))
        return map(self._txn.get, _seal_keys(whole, map(crc32, whole)))

    def _open_range(self, table: Table, prefix: bytes, limit: int | None = None) -> tuple[list[bytes], list[bytes]]:
        keys, sealed = self._range(table, prefix, limit=limit)
        return keys, list(map(_open_value, map(table.__add__, keys), sealed)) if keys else []

    def _range(
        self, table: Table, prefix: bytes, after: bytes | None = None, limit: int | None = None, values: bool = True
    ) -> tuple[list[bytes], list[bytes]]:
        """Opened keys, and values that are still sealed. The key that ends the range is checked too."""
        cursor, start = self._cursor, table + prefix
        keys: list[bytes] = []
        sealed: list[bytes] = []
        key = self._seek(start if after is None else _seal_key(table + after) + b"\0")
        while key is not None and key.startswith(start) and len(keys) != limit:
            keys.append(key[1:])
            if values:
                sealed.append(cursor.value())
            key = _open_key(cursor.key()) if cursor.next() else None
        return keys, sealed

    def _seek(self, target: bytes) -> bytes | None:
        """Move to the first key at or after `target`. Sound keys on both sides prove that none was missed."""
        cursor = self._cursor
        if cursor.prev() if cursor.set_range(target) else cursor.last():
            _open_key(cursor.key())
            return _open_key(cursor.key()) if cursor.next() else None
        return _open_key(cursor.key()) if cursor.first() else None

    def _change(self, table: Table, change: Mapping[bytes, bytes] | bytes) -> None:
        assert self.writable, "this transaction only reads"
        self._changes.append((table, change))
        try:
            self._apply(table, change)
        except lmdb.MapFullError:
            self._replay()

    def _apply(self, table: Table, change: Mapping[bytes, bytes] | bytes) -> None:
        if isinstance(change, bytes):
            self._txn.delete(_seal_key(table + change))
        elif len(change) == 1:
            [(key, value)] = change.items()
            self._txn.put(_seal_key(table + key), _seal_value(table, key, value))
        else:
            for sealed in _seal_all(table, change):
                self._cursor.putmulti(sealed)

    def _replay(self) -> None:
        """Growing the map ends a transaction. We still hold the lock, so we can write it all again."""
        assert self._restart is not None
        while True:
            self._txn.abort()
            self._txn = self._restart()
            self._cursor = self._txn.cursor()
            try:
                for change in self._changes:
                    self._apply(*change)
                return
            except lmdb.MapFullError:
                continue
