"""Reads and writes of catalogue entries, with the checksums that LMDB lacks."""

import json
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from itertools import repeat
from operator import add
from typing import Any
from zlib import crc32

import lmdb

from cas.errors import ConflictError, DamagedError
from cas.store.compression import compress, decompress
from cas.store.tables import APPEND_ONLY, Table

_PLAIN, _ZSTD = b"p", b"z"
_COMPRESS_FROM_BYTES = 500
_LARGE_BYTES = 1 << 18
_decompress_large = lru_cache(1)(decompress)  # one command asks for the record of a large tree many times
_loads = json.JSONDecoder().decode
_dumps = json.JSONEncoder(separators=(",", ":")).encode


def _seal_key(key: bytes) -> bytes:
    return key + crc32(key).to_bytes(5, "big")  # the leading NUL keeps "a" ahead of "a/b"


def _open_key(sealed: bytes) -> bytes:
    key = sealed[:-5]
    if crc32(key).to_bytes(5, "big") != sealed[-5:]:
        raise DamagedError("the catalogue is damaged: a key fails its checksum")
    return key


def _body(value: bytes) -> bytes:
    return _PLAIN + value if len(value) < _COMPRESS_FROM_BYTES else _ZSTD + compress(value)


def _seal_value(key: bytes, value: bytes) -> bytes:
    body = _body(value)
    return crc32(body, crc32(key)).to_bytes(4, "big") + body


def _seal_keys(keys: list[bytes], sums: Iterable[int]) -> Iterable[bytes]:
    return map(add, keys, map(int.to_bytes, sums, repeat(5)))


def _seal_all(table: Table, entries: Mapping[bytes, bytes]) -> dict[bytes, bytes]:
    """`_seal_key` and `_seal_value`, with the loops in C."""
    keys = list(map(add, repeat(table.value), entries))
    are_short = max(map(len, entries.values()), default=0) < _COMPRESS_FROM_BYTES
    sums, bodies = list(map(crc32, keys)), list(map(_PLAIN.__add__ if are_short else _body, entries.values()))
    sealed = map(add, map(int.to_bytes, map(crc32, bodies, sums), repeat(4)), bodies)
    return dict(zip(_seal_keys(keys, sums), sealed, strict=True))


def _salvage_value(key: bytes, sealed: bytes) -> bytes | None:
    if sealed[:4] != crc32(sealed[4:], crc32(key)).to_bytes(4, "big"):
        return None
    if sealed[4:5] == _PLAIN:
        return sealed[5:]
    return decompress(sealed[5:]) if len(sealed) < _LARGE_BYTES else _decompress_large(sealed[5:])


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
        self._txn = txn
        self._restart = restart
        self._settings: dict[bytes, Any] = {}
        self._changes: dict[bytes, bytes | None] = {}

    @property
    def writable(self) -> bool:
        return self._restart is not None

    def has(self, table: Table, key: bytes) -> bool:
        return self._seek(self._txn.cursor(), _seal_key(table + key)) == table + key

    def get(self, table: Table, key: bytes) -> bytes | None:
        sealed = self._txn.get(_seal_key(table + key))
        if sealed is None:
            self.has(table, key)  # raises if it only seems absent
            return None
        return _open_value(table + key, sealed)

    def load(self, table: Table, key: bytes) -> Any:
        """The JSON stored under a key, or None."""
        value = self.get(table, key)
        return None if value is None else _loads(value.decode())

    def salvage(self, table: Table, key: bytes) -> bytes | None:
        """As `get`, but a damaged value counts as absent, for a caller that can write it again."""
        sealed = self._txn.get(_seal_key(table + key))
        return None if sealed is None else _salvage_value(table + key, sealed)

    def salvage_all(self, table: Table, keys: Iterable[bytes]) -> dict[bytes, bytes]:
        """`salvage` for many keys. Those that are absent cost almost nothing."""
        whole = list(map(add, repeat(table.value), keys))
        found = zip(whole, map(self._txn.get, _seal_keys(whole, map(crc32, whole))), strict=True)
        return {key[1:]: value for key, sealed in found if sealed and (value := _salvage_value(key, sealed))}

    def setting(self, name: bytes) -> Any:
        """An entry of the META table as it was when first asked for."""
        if name not in self._settings:
            self._settings[name] = self.load(Table.META, name)
        return self._settings[name]

    def keys(
        self, table: Table, prefix: bytes = b"", *, after: bytes | None = None, limit: int | None = None
    ) -> list[bytes]:
        """The keys that begin with `prefix`, in order."""
        return [key[1:] for key, _ in self._range(table, prefix, after, limit, values=False)]

    def items(self, table: Table, prefix: bytes = b"") -> list[tuple[bytes, bytes]]:
        return [(key[1:], _open_value(key, value)) for key, value in self._range(table, prefix)]

    def salvage_items(self, table: Table, after: bytes | None, limit: int) -> list[tuple[bytes, bytes | None]]:
        return [(key[1:], _salvage_value(key, value)) for key, value in self._range(table, b"", after, limit)]

    def load_all(self, table: Table, prefix: bytes = b"") -> list[tuple[bytes, Any]]:
        if not (items := self.items(table, prefix)):
            return []
        values = _loads((b"[%b]" % b",".join([value for _, value in items])).decode())
        return list(zip([key for key, _ in items], values, strict=True))

    def last_key(self, table: Table, prefix: bytes, up_to: bytes = b"\xff" * 8) -> bytes | None:
        """The greatest key that begins with `prefix` and is at most `prefix + up_to`."""
        cursor = self._txn.cursor()
        beyond = self._seek(cursor, table + prefix + up_to + b"\x01")
        if not (cursor.last() if beyond is None else cursor.prev()):
            return None
        key = _open_key(cursor.key())
        return key[1:] if key.startswith(table + prefix) else None

    def put(self, table: Table, key: bytes, value: bytes = b"") -> None:
        if table in APPEND_ONLY and self.has(table, key):
            raise _append_only(table, "changed")
        self._change(_seal_key(table + key), _seal_value(table + key, value))

    def put_all(self, table: Table, entries: Mapping[bytes, bytes]) -> None:
        """Many times faster than `put`. If they seem to be there already, only those that differ are written."""
        assert self.writable, "this transaction only reads"
        get, changed = self._txn.get, _seal_all(table, entries)
        if changed and (table in APPEND_ONLY or get(next(iter(changed))) or get(next(reversed(changed)))):
            changed = {key: value for key, value in changed.items() if get(key) != value}
        if table in APPEND_ONLY and any(get(key) is not None for key in changed):
            raise _append_only(table, "changed")
        self._changes.update(changed)
        try:
            self._txn.cursor().putmulti(changed.items())
        except lmdb.MapFullError:
            self._replay()

    def save(self, table: Table, key: bytes, value: Any) -> None:
        self.put(table, key, _dumps(value).encode())

    def delete(self, table: Table, key: bytes) -> None:
        if table in APPEND_ONLY:
            raise _append_only(table, "deleted")
        self._change(_seal_key(table + key), None)

    def next_number(self, counter: bytes) -> int:
        """Counts from 1, and never gives a number twice."""
        number: int = (self.load(Table.META, counter) or 0) + 1
        self.save(Table.META, counter, number)
        return number

    def changes(self) -> Iterable[tuple[bytes, bytes | None]]:
        """The net effect so far, by table and key. None stands for a deletion."""
        return ((key[:-5], value and _open_value(key[:-5], value)) for key, value in self._changes.items())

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

    def _range(
        self, table: Table, prefix: bytes, after: bytes | None = None, limit: int | None = None, values: bool = True
    ) -> Iterable[tuple[bytes, bytes]]:
        """Opened keys, with values that are still sealed. The key that ends the range is checked too."""
        cursor, start, found = self._txn.cursor(), table + prefix, list[tuple[bytes, bytes]]()
        key = self._seek(cursor, start if after is None else _seal_key(table + after) + b"\0")
        while key is not None and key.startswith(start) and len(found) != limit:
            found.append((key, cursor.value() if values else b""))
            key = _open_key(cursor.key()) if cursor.next() else None
        return found

    def _seek(self, cursor: "lmdb.Cursor[bytes]", target: bytes) -> bytes | None:
        """Move to the first key at or after `target`. Sound keys on both sides prove that none was missed."""
        if cursor.prev() if cursor.set_range(target) else cursor.last():
            _open_key(cursor.key())
        return _open_key(cursor.key()) if cursor.set_range(target) else None

    def _change(self, key: bytes, value: bytes | None) -> None:
        assert self.writable, "this transaction only reads"
        self._changes[key] = value
        try:
            self._apply(key, value)
        except lmdb.MapFullError:
            self._replay()

    def _apply(self, key: bytes, value: bytes | None) -> None:
        if value is None:
            self._txn.delete(key)
        else:
            self._txn.put(key, value)

    def _replay(self) -> None:
        """Growing the map ends a transaction. We still hold the lock, so we can write it all again."""
        assert self._restart is not None
        while True:
            self._txn.abort()
            self._txn = self._restart()
            try:
                for change in self._changes.items():
                    self._apply(*change)
                return
            except lmdb.MapFullError:
                continue
