"""Refs: names that move. A root keeps every version that it has named; a split ref never moves."""

import re
import unicodedata
from typing import Any, NamedTuple

from cas.errors import ConflictError, UsageError, command
from cas.graph import objects
from cas.store.catalogue.tables import Table, key_number, number_key
from cas.store.catalogue.transaction import Transaction
from cas.store.locks import journal
from cas.store.stamp import stamp

ROOTS, SPLITS = "refs/roots/", "refs/splits/"
MAX_NAME_BYTES = 400
_HEX = re.compile("[0-9a-f]+")


class Version(NamedTuple):
    """One value of a ref."""

    ref: str
    number: int
    """Counts from 0, oldest first."""
    id: str
    kind: str
    size: int | None
    rows: int | None
    user: str
    host: str
    time: str
    message: str | None = None
    source: str | None = None
    """The file that it was added from."""
    archived: str | None = None
    removed: str | None = None
    """When `rm` released it."""

    @property
    def name(self) -> str:
        return short_name(self.ref)

    @property
    def is_live(self) -> bool:
        return not self.archived and not self.removed


def is_hex(text: str) -> bool:
    return _HEX.fullmatch(text) is not None


def short_name(ref: str) -> str:
    return ref.removeprefix(ROOTS)


def root_ref(name: str) -> str:
    """The full name of a root, checked."""
    name = unicodedata.normalize("NFC", name).removeprefix(ROOTS)
    faults = {
        "must not hold control characters": any(unicodedata.category(c) in ("Cc", "Cs") for c in name),
        "must not hold ':' or '@{'": ":" in name or "@{" in name,
        "must not have an empty, '.' or '..' part": not {"", ".", ".."}.isdisjoint(name.split("/")),
        "must not begin with '-' or 'refs/'": name.startswith(("-", "refs/")),
        "must not begin or end with a space": name != name.strip(),
        "must not look like an id": len(name) == 64 and is_hex(name),
        f"must be at most {MAX_NAME_BYTES} bytes long": len(name.encode(errors="replace")) > MAX_NAME_BYTES,
    }
    for fault, present in faults.items():
        if present:
            raise UsageError(f"the ref name {name!r} {fault}", "choose another, such as --name data")
    return ROOTS + name


def _key(ref: str) -> bytes:
    return ref.encode(errors="surrogatepass")


def _load(txn: Transaction, table: Table, key: bytes) -> Version | None:
    fields = txn.load(table, key)
    return None if fields is None else Version(*fields)


def current(txn: Transaction, ref: str) -> Version | None:
    return _load(txn, Table.REFS, _key(ref))


def newest(txn: Transaction, ref: str) -> Version | None:
    """The last version, even if the ref has been removed."""
    return version_at(txn, ref, next_number(txn, ref) - 1)


def lookup(txn: Transaction, name: str, *, removed_too: bool = False) -> Version | None:
    """The last version of a ref whose prefix may be left out."""
    name = unicodedata.normalize("NFC", name)
    if len(_key(name)) > MAX_NAME_BYTES + len(SPLITS) or "\0" in name:
        return None
    candidates = (ROOTS + name, SPLITS + name, name, "refs/" + name)
    return next(filter(None, ((newest if removed_too else current)(txn, ref) for ref in candidates)), None)


def all_names(txn: Transaction) -> list[str]:
    return [short_name(key.decode()) for key in txn.keys(Table.REFS)]


def all_current(txn: Transaction, prefix: str = "refs/") -> list[Version]:
    return [Version(*fields) for _, fields in txn.load_all(Table.REFS, _key(prefix))]


def all_versions(txn: Transaction) -> list[Version]:
    return [Version(*fields) for _, fields in txn.load_all(Table.VERSIONS)]


def version_at(txn: Transaction, ref: str, number: int) -> Version | None:
    return _load(txn, Table.VERSIONS, _key(ref) + b"\0" + number_key(number)) if number >= 0 else None


def history(txn: Transaction, ref: str) -> list[Version]:
    """Newest first."""
    return [Version(*fields) for _, fields in reversed(txn.load_all(Table.VERSIONS, _key(ref) + b"\0"))]


def naming(txn: Transaction, id: str) -> list[Version]:
    """Every version, of any ref, that names an object."""
    keys = txn.keys(Table.NAMED, bytes.fromhex(id))
    return list(filter(None, (version_at(txn, key[40:].decode(), key_number(key[32:40])) for key in keys)))


def label(txn: Transaction, version: Version) -> str:
    """The NAME of a version: `data` for the newest, else `data@{N}`."""
    age = next_number(txn, version.ref) - 1 - version.number
    return f"{version.name}@{{{age}}}" if age else version.name


def next_number(txn: Transaction, ref: str) -> int:
    last = txn.last_key(Table.VERSIONS, _key(ref) + b"\0")
    return key_number(last[-8:]) + 1 if last else 0


def save(txn: Transaction, version: Version) -> None:
    key, number = _key(version.ref), number_key(version.number)
    journal.touch(txn, [version.id])
    txn.save(Table.VERSIONS, key + b"\0" + number, version)
    txn.put(Table.NAMED, bytes.fromhex(version.id) + number + key)
    if version.number == next_number(txn, version.ref) - 1:
        if version.removed:
            txn.delete(Table.REFS, key)
        else:
            txn.save(Table.REFS, key, version)


def advance(txn: Transaction, ref: str, id: str, kind: str, size: int | None = None, **details: Any) -> bool:
    """Point a ref at an object. False if it points there already."""
    old = current(txn, ref)
    if old is not None and old.id == id:
        if old.archived:
            save(txn, old._replace(archived=None))
        return False
    if old is not None:
        _refuse_split_ref(ref)
    held = objects.find_contents(txn, id) or {}
    number = next_number(txn, ref)
    save(txn, Version(ref, number, id, kind, held.get("size", size), held.get("rows"), **stamp(), **details))
    return True


def expect(txn: Transaction, ref: str, id: str | None) -> None:
    """The "compare" of compare-and-swap. None means that the ref must not exist."""
    found = current(txn, ref)
    actual = found.id if found else None
    if actual != id:
        raise ConflictError(
            f"{ref} is {actual or 'absent'}, but was expected to be {id or 'absent'}",
            command("log", short_name(ref)) if found else None,
        )


def remove(txn: Transaction, ref: str) -> None:
    for version in reversed(history(txn, ref)):
        remove_version(txn, version)


def remove_version(txn: Transaction, version: Version) -> None:
    """It stays in the history. If it is the current one, the newest that is left becomes current again."""
    _refuse_split_ref(version.ref)
    was_current = version == current(txn, version.ref)
    save(txn, version._replace(removed=version.removed or stamp()["time"]))
    left = [other for other in history(txn, version.ref) if not other.removed]
    if was_current and left:
        make_newest(txn, left[0])


def make_newest(txn: Transaction, version: Version) -> None:
    if version.number < (number := next_number(txn, version.ref)) - 1:
        save(txn, version._replace(number=number))
        forget(txn, version)


def forget(txn: Transaction, version: Version) -> None:
    """Take a version out of the history. The others keep their numbers."""
    key, number = _key(version.ref), number_key(version.number)
    txn.delete(Table.VERSIONS, key + b"\0" + number)
    txn.delete(Table.NAMED, bytes.fromhex(version.id) + number + key)


def _refuse_split_ref(ref: str) -> None:
    if ref.startswith(SPLITS):
        raise ConflictError(f"{ref} can never move or go", "split again under another --salt")
