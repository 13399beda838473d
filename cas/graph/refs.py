"""Refs: names for objects. A root moves, and keeps every version that it has named. Tags and salts never move."""

import re
import unicodedata
from collections.abc import Hashable, Iterator
from datetime import datetime
from typing import Any, NamedTuple

from cas.errors import ConflictError, ErasedError, UsageError, command
from cas.graph import erasures, objects, owners
from cas.graph.kinds import record_type
from cas.graph.origins import ADDED, Origin, Origins, Use, builds_of, origins_from_json, wholes_of
from cas.store.catalogue.tables import Table, key_number, number_key
from cas.store.catalogue.transaction import Transaction
from cas.store.contents import RowList
from cas.store.locks import journal
from cas.store.stamp import current_user, stamp

ROOTS, TAGS, SPLITS = "refs/roots/", "refs/tags/", "refs/splits/"
MAX_NAME_BYTES = 400
_HEX = re.compile("[0-9a-f]+")


class Version(NamedTuple):
    """One value of a ref. What it exports and what lies upstream of it never change."""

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
    build: str | None = None
    """For a derivation, the build that it pins."""
    outputs_digest: str | None = None
    origins: Origins = ()
    """Where the object came from. Empty if it was just added."""
    earlier_numbers: tuple[tuple[int, str], ...] = ()
    """Each that it had until an `rm` made it current again, with the time of that."""
    forced_at: str | None = None
    """When a forced push or pull put it ahead of later versions."""
    migrated: bool | None = None
    """True if it was made in format 1, so that its build and origins were worked out afterwards."""
    replaces: str | None = None
    """What it named before an erasure."""

    @property
    def name(self) -> str:
        return short_name(self.ref)

    @property
    def is_live(self) -> bool:
        return not self.archived and not self.removed

    @property
    def subject(self) -> str:
        """The object that is read: for a derivation, its build."""
        return self.build or self.id

    @property
    def all_origins(self) -> Origins:
        return self.origins or (Origin(place=(self.source or "").rpartition("/")[2]),)

    @property
    def content(self) -> Hashable:
        """Equal for two versions that export the same."""
        return self.id, frozenset(self.origins) if record_type(self.kind).grows else self.outputs_digest

    @property
    def keeps(self) -> list[str]:
        """What lives as long as it does."""
        return [
            self.subject,
            *(builds_of(self.origins) if self.origins and record_type(self.kind).keeps_makers else ()),
        ]

    @property
    def mentions(self) -> list[str]:
        """The records that its history begins with."""
        return list(dict.fromkeys([self.id, self.subject, *builds_of(self.origins), *wholes_of(self.origins)]))


def is_hex(text: str) -> bool:
    return _HEX.fullmatch(text) is not None


def short_name(ref: str) -> str:
    return ref.removeprefix(TAGS if ref.startswith(TAGS) else ROOTS)


def root_ref(name: str, prefix: str = ROOTS) -> str:
    """The full name of a root or a tag, checked."""
    name = unicodedata.normalize("NFC", name).removeprefix(prefix)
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
    return prefix + name


def _key(ref: str) -> bytes:
    return ref.encode(errors="surrogatepass")


def _version(fields: list[Any]) -> Version:
    version = Version(*fields)
    if version.origins != ():  # JSON has made lists of them
        earlier = tuple((number, time) for number, time in version.earlier_numbers)
        return version._replace(origins=origins_from_json(version.origins), earlier_numbers=earlier)
    return version


def _fields(version: Version) -> list[Any]:
    fields = list(version)
    while fields[-1] in (None, ()):
        fields.pop()
    return fields


def _load(txn: Transaction, table: Table, key: bytes) -> Version | None:
    fields = txn.load(table, key)
    return None if fields is None else _version(fields)


def current(txn: Transaction, ref: str) -> Version | None:
    return _load(txn, Table.REFS, _key(ref))


def newest(txn: Transaction, ref: str) -> Version | None:
    """The last version, even if the ref has been removed."""
    return version_at(txn, ref, next_number(txn, ref) - 1)


def folder_of(user: str) -> str:
    return re.sub(r"[^\w.@-]|^[-.]|^refs$", "_", user)[:60]


def is_aside(txn: Transaction, ref: str) -> bool:
    """Whether a user got it in place of a colleague's."""
    return len(_key(ref)) <= MAX_NAME_BYTES + len(ROOTS) and txn.has(Table.META, b"aside " + _key(ref))


def _note_aside(txn: Transaction, ref: str) -> None:
    folder, _, name = short_name(ref).partition("/")
    other = current(txn, ROOTS + name) if name and folder == folder_of(current_user()) else None
    if other and ref.startswith(ROOTS) and owners.is_colleague(txn, other.user):
        txn.put(Table.META, b"aside " + _key(ref))


def all_names(txn: Transaction) -> list[str]:
    return [short_name(key.decode()) for key in txn.keys(Table.REFS)]


def all_current(txn: Transaction, prefix: str = "refs/") -> list[Version]:
    return [_version(fields) for _, fields in txn.load_all(Table.REFS, _key(prefix))]


def all_named_by_users(txn: Transaction) -> list[Version]:
    return all_current(txn, ROOTS) + all_current(txn, TAGS)


def all_versions(txn: Transaction) -> list[Version]:
    return [_version(fields) for _, fields in txn.load_all(Table.VERSIONS)]


def version_at(txn: Transaction, ref: str, number: int) -> Version | None:
    return _load(txn, Table.VERSIONS, _key(ref) + b"\0" + number_key(number)) if number >= 0 else None


def history(txn: Transaction, ref: str) -> list[Version]:
    """Newest first."""
    return [_version(fields) for _, fields in reversed(txn.load_all(Table.VERSIONS, _key(ref) + b"\0"))]


def newest_first(txn: Transaction, ref: str) -> Iterator[Version]:
    """`history`, for a caller that may stop early."""
    number = next_number(txn, ref)
    while number and (key := txn.last_key(Table.VERSIONS, _key(ref) + b"\0", number_key(number - 1))):
        yield (version := _version(txn.load(Table.VERSIONS, key)))
        number = version.number


def current_at(txn: Transaction, ref: str, moment: datetime) -> Version | None:
    """The version that the ref named at that time, if it is still in the history."""

    def is_past(time: str | None) -> bool:
        return time is not None and datetime.fromisoformat(time).replace(microsecond=0) <= moment

    def number_then(version: Version) -> int:
        return next((number for number, until in version.earlier_numbers if not is_past(until)), version.number)

    standing = [
        version
        for version in history(txn, ref)
        if is_past(version.forced_at or version.time) and not is_past(version.removed)
    ]
    return max(standing, key=number_then, default=None)


def mentioning(txn: Transaction, id: str) -> list[Version]:
    """Every version, of any ref, that names an object or has it among its origins."""
    keys = txn.keys(Table.NAMED, bytes.fromhex(id))
    return list(filter(None, (version_at(txn, key[40:].decode(), key_number(key[32:40])) for key in keys)))


def is_listed(txn: Transaction, version: Version) -> bool:
    """Whether `mentioning` finds it."""
    suffix = number_key(version.number) + _key(version.ref)
    return all(txn.has(Table.NAMED, bytes.fromhex(id) + suffix) for id in version.mentions)


def naming(txn: Transaction, id: str) -> list[Version]:
    return [version for version in mentioning(txn, id) if id in (version.id, version.build)]


def next_number(txn: Transaction, ref: str) -> int:
    last = txn.last_key(Table.VERSIONS, _key(ref) + b"\0")
    return key_number(last[-8:]) + 1 if last else 0


def save(txn: Transaction, version: Version) -> None:
    key, number = _key(version.ref), number_key(version.number)
    journal.touch(txn, version.mentions)
    txn.save(Table.VERSIONS, key + b"\0" + number, _fields(version))
    for id in version.mentions:
        txn.put(Table.NAMED, bytes.fromhex(id) + number + key)
    if version.number == next_number(txn, version.ref) - 1:
        if version.removed:
            txn.delete(Table.REFS, key)
        else:
            txn.save(Table.REFS, key, _fields(version))


def advance(
    txn: Transaction,
    ref: str,
    use: Use,
    *,
    size: int | None = None,
    message: str | None = None,
    source: str | None = None,
    same_bytes_stand: bool = False,
) -> tuple[Version, bool]:
    """Point a ref at an object or a build. Gives its version, and whether that is new.

    With `same_bytes_stand`, another history alone makes no new version.
    """
    if erasures.fate_of(txn, use.id):
        raise ErasedError(f"{use.id[:12]} held data that was erased", command("describe", use.id[:12]))
    held = objects.find_contents(txn, use.id)
    size, rows = held.size if held else size, held.rows if isinstance(held, RowList) else None
    size = size and size + objects.media_bytes(txn, use.id) if rows else size
    kind = objects.kind_of(txn, use.id) or ""
    new = Version(ref, next_number(txn, ref), use.id, kind, size, rows, **stamp(), message=message, source=source)  # type: ignore[arg-type]
    new = _pinning(txn, new, use)
    old = current(txn, ref)
    if old and (old.content == new.content if same_bytes_stand else is_same(old, new)):
        if old.archived:
            save(txn, old := old._replace(archived=None))
        return old, False
    refuse_move(txn, ref, new)
    owners.note_writer(txn)
    _note_aside(txn, ref)
    save(txn, new)
    return new, True


def is_same(one: Version, other: Version) -> bool:
    """In what they export, and in their history."""
    histories = [[origin for origin in each.origins if origin.build or origin.through] for each in (one, other)]
    return (one.content, one.build, histories[0]) == (other.content, other.build, histories[1])


def _pinning(txn: Transaction, version: Version, use: Use) -> Version:
    from cas.graph.kinds.build import BuildRecord
    from cas.graph.kinds.derivation import DerivationRecord

    if build := objects.find_as(txn, use.id, BuildRecord):
        step = version._replace(id=build.derivation, kind=DerivationRecord.object_kind)
        return step._replace(build=use.id, outputs_digest=build.outputs_digest)
    is_plain = use.origins == ADDED or (version.source and not builds_of(use.origins) and not wholes_of(use.origins))
    return version if is_plain else version._replace(origins=use.origins)


def refuse_move(txn: Transaction, ref: str, to: Version | None = None) -> None:
    """A tag or a salt keeps its one object, even once it is removed; and a tag shares its name with no root."""
    name = short_name(ref)
    if ref.startswith(ROOTS):
        if current(txn, TAGS + name):
            raise ConflictError(f"{name} is a tag, which never moves", "choose another name")
    elif ref.startswith(TAGS) and current(txn, ROOTS + name):
        raise ConflictError(f"there is already a ref {name}", "give the tag another name")
    elif (old := newest(txn, ref)) and not (old.removed and to and is_same(old, to)):
        _refuse_split_ref(ref)
        raise ConflictError(f"the tag {name} names {old.id[:12]}, and never moves", "choose another name")


def expect(txn: Transaction, ref: str, id: str | None) -> None:
    """The "compare" of compare-and-swap. `id` may be a build's. None means that the ref must not exist."""
    found = current(txn, ref)
    if id not in ((found.id, found.subject) if found else (None,)):
        raise ConflictError(
            f"{ref} is {found.id if found else 'absent'}{f' (build {found.build})' if found and found.build else ''}, "
            f"but was expected to be {id or 'absent'}",
            command("log", short_name(ref)) if found else None,
        )


def remove_versions(txn: Transaction, versions: list[Version], time: str) -> list[Version]:
    """Of one ref. They stay in its history. If the current one goes, the newest that is left is current again."""
    _refuse_split_ref(ref := versions[0].ref)
    removed = [version._replace(removed=time) for version in versions]
    for version in removed:
        save(txn, version)
    if not current(txn, ref) and (left := next((v for v in newest_first(txn, ref) if not v.removed), None)):
        make_newest(txn, left, time)
    return removed


def restore_versions(txn: Transaction, versions: list[Version]) -> list[Version]:
    """Undo one `remove_versions`. A version that it made current goes back to its place, unless another has come."""
    ref, time = versions[0].ref, versions[0].removed
    if ref.startswith(TAGS) or not current(txn, ref):
        refuse_move(txn, ref, versions[0])
    top = current(txn, ref)
    if top and top.earlier_numbers and top.earlier_numbers[-1][1] == time:
        forget(txn, top)
        save(txn, top._replace(number=top.earlier_numbers[-1][0], earlier_numbers=top.earlier_numbers[:-1]))
    restored = [version._replace(removed=None) for version in versions]
    for version in restored:
        save(txn, version)
    if (last := newest(txn, ref)) and last.removed:
        txn.delete(Table.REFS, _key(ref))
        make_newest(txn, next(version for version in history(txn, ref) if not version.removed), stamp()["time"])
    return restored


def make_newest(txn: Transaction, version: Version, time: str) -> None:
    if version.number < (number := next_number(txn, version.ref)) - 1:
        save(txn, version._replace(number=number, earlier_numbers=(*version.earlier_numbers, (version.number, time))))
        forget(txn, version)


def replace(txn: Transaction, version: Version) -> None:
    """The one that has its number."""
    if old := version_at(txn, version.ref, version.number):
        forget(txn, old)
    save(txn, version)


def forget(txn: Transaction, version: Version) -> None:
    """Take a version out of the history. The others keep their numbers."""
    key, number = _key(version.ref), number_key(version.number)
    txn.delete(Table.VERSIONS, key + b"\0" + number)
    for id in version.mentions:
        txn.delete(Table.NAMED, bytes.fromhex(id) + number + key)


def _refuse_split_ref(ref: str) -> None:
    if ref.startswith(SPLITS):
        raise ConflictError(f"{ref} can never move or go", "split again under another --salt")
