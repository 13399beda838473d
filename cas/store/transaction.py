"""Reads and writes of catalogue entries, with the checksums that LMDB lacks."""

import json
import zlib
from collections.abc import Callable
from typing import Any

import lmdb

from cas.errors import ConflictError, DamagedError
from cas.store.compression import compress, decompress
from cas.store.tables import APPEND_ONLY, Table

_PLAIN, _ZSTD = b"p", b"z"
_COMPRESS_FROM_BYTES = 200
_loads = json.JSONDecoder().decode
_dumps = json.JSONEncoder(separators=(",", ":")).encode


def _crc(data: bytes, start: int = 0) -> bytes:
    return zlib.crc32(data, start).to_bytes(4, "big")


def _seal_key(key: bytes) -> bytes:
    return key + b"\0" + _crc(key)  # the NUL keeps "a" ahead of "a/b"


def _open_key(sealed: bytes) -> bytes:
    key = sealed[:-5]
    if _seal_key(key) != sealed:
        raise DamagedError("the catalogue is damaged: a key fails its checksum")
    return key


def _seal_value(key: bytes, value: bytes) -> bytes:
    body = _PLAIN + value if len(value) < _COMPRESS_FROM_BYTES else _ZSTD + compress(value)
    return _crc(body, zlib.crc32(key)) + body


def _open_value(key: bytes, sealed: bytes) -> bytes:
    if sealed[:4] != _crc(sealed[4:], zlib.crc32(key)):
        table = Table(key[:1]).name.lower()
        raise DamagedError(f"the catalogue is damaged: an entry in its {table} table fails its checksum")
    return decompress(sealed[5:]) if sealed[4:5] == _ZSTD else sealed[5:]


class Transaction:
    """`restart` enlarges the map and begins a new LMDB transaction; without it, this one only reads."""

    def __init__(self, txn: "lmdb.Transaction[bytes]", restart: "Callable[[], lmdb.Transaction[bytes]] | None") -> None:
        self._txn = txn
        self._restart = restart
        self._settings: dict[bytes, Any] = {}
        self._changes: list[tuple[bytes, bytes | None]] = []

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
        try:
            return self.get(table, key)
        except DamagedError:
            return None

    def setting(self, name: bytes) -> Any:
        """An entry of the META table as it was when first asked for."""
        if name not in self._settings:
            self._settings[name] = self.load(Table.META, name)
        return self._settings[name]

    def keys(
        self, table: Table, prefix: bytes = b"", *, after: bytes | None = None, limit: int | None = None
    ) -> list[bytes]:
        """The keys that begin with `prefix`, in order."""
        cursor, found = self._txn.cursor(), list[bytes]()
        key = self._seek(cursor, table + prefix if after is None else _seal_key(table + after) + b"\0")
        while key is not None and key.startswith(table + prefix) and len(found) != limit:
            found.append(key[1:])
            key = _open_key(cursor.key()) if cursor.next() else None
        return found

    def items(self, table: Table, prefix: bytes = b"", **bounds: Any) -> list[tuple[bytes, bytes]]:
        return [(key, self.get(table, key) or b"") for key in self.keys(table, prefix, **bounds)]

    def load_all(self, table: Table, prefix: bytes = b"", **bounds: Any) -> list[tuple[bytes, Any]]:
        return [(key, _loads(value.decode())) for key, value in self.items(table, prefix, **bounds)]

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
            raise ConflictError(f"an entry in the {table.name.lower()} table can never be changed")
        self._change(_seal_key(table + key), _seal_value(table + key, value))

    def save(self, table: Table, key: bytes, value: Any) -> None:
        self.put(table, key, _dumps(value).encode())

    def delete(self, table: Table, key: bytes) -> None:
        if table in APPEND_ONLY:
            raise ConflictError(f"an entry in the {table.name.lower()} table can never be deleted")
        self._change(_seal_key(table + key), None)

    def next_number(self, counter: bytes) -> int:
        """Counts from 1, and never gives a number twice."""
        number: int = (self.load(Table.META, counter) or 0) + 1
        self.save(Table.META, counter, number)
        return number

    def changes(self) -> dict[bytes, bytes | None]:
        """The net effect so far, by table and key. None stands for a deletion."""
        opened = ((sealed[:-5], value) for sealed, value in dict(self._changes).items())
        return {key: None if value is None else _open_value(key, value) for key, value in opened}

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

    def _seek(self, cursor: "lmdb.Cursor[bytes]", target: bytes) -> bytes | None:
        """Move to the first key at or after `target`. Sound keys on both sides prove that none was missed."""
        if cursor.prev() if cursor.set_range(target) else cursor.last():
            _open_key(cursor.key())
        return _open_key(cursor.key()) if cursor.set_range(target) else None

    def _change(self, key: bytes, value: bytes | None) -> None:
        assert self.writable, "this transaction only reads"
        self._changes.append((key, value))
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
                for change in self._changes:
                    self._apply(*change)
                return
            except lmdb.MapFullError:
                continue
