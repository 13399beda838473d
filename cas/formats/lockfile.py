"""`cas.lock`: TOML with one table for each tracked path. It comes through git, so nothing in it is trusted."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from cas.errors import BadInputError, UsageError
from cas.formats.output import writing
from cas.graph import refs
from cas.store.folder import FOLDER_NAME
from cas.store.project import LOCK_NAME

FORMAT = 1
_HEADER = "# Written by cas. `cas checkout` makes the files equal it."
_TYPES = {"size": int, "rows": int, "executable": bool, "exclude": list}
_IDS = ("id", "file", "build")


class Entry(NamedTuple):
    ref: str
    id: str
    rows: int | None = None
    size: int = 0
    """Of the file or folder."""
    file: str | None = None
    """For a dataset: the id that the file has as a blob, or the folder as a tree."""
    build: str | None = None
    """If it is a step's output: the build that `ref` named."""
    output: str | None = None
    """And its path among that build's outputs."""
    executable: bool = False
    exclude: tuple[str, ...] = ()
    manifest: str | None = None
    """Of a folder: the file in it whose rows name the others."""
    files: str | None = None
    """Of a manifest: the tracked folder in which its files lie."""
    root: str | None = None
    """And its `--root`."""

    @property
    def bytes_id(self) -> str:
        return self.file or self.id

    @property
    def subject(self) -> str:
        """What its version names."""
        return self.build or self.id

    @property
    def full_ref(self) -> str:
        return refs.ROOTS + self.ref


class Lock(NamedTuple):
    entries: dict[str, Entry]
    remote: str | None = None


def path_fault(path: str) -> str | None:
    """Why a path cannot be written by `checkout`. Some filesystems take `.GIT` for `.git`."""
    parts = [part.rstrip(". ").lower() or part for part in path.split("/")]
    if "\0" in path or not {"", ".", ".."}.isdisjoint(parts):
        return "is no plain path inside the project"
    return "belongs to git or to cas" if not {".git", FOLDER_NAME}.isdisjoint(parts) else None


def read_lock(top: Path) -> Lock:
    try:
        return parse_lock((top / LOCK_NAME).read_bytes(), str(top / LOCK_NAME))
    except FileNotFoundError:
        return Lock({})


def parse_lock(data: bytes, label: str) -> Lock:
    import tomllib

    if re.search(rb"^(<{7}|>{7}) ", data, re.MULTILINE):
        raise BadInputError(
            f"{label} has a merge conflict",
            "in each conflict keep one side's lines, and run `cas checkout`; `cas diff ID ID` compares the two",
        )
    try:
        tables = tomllib.loads(data.decode("utf-8-sig"))
    except ValueError as error:
        raise BadInputError(f"{label} is broken: {error}", f"git checkout {LOCK_NAME}") from None
    if (format := tables.get("format", FORMAT)) != FORMAT:
        raise BadInputError(f"{label} has format {format}, and this cas knows only {FORMAT}", "upgrade cas")
    paths, remote = tables.get("path", {}), tables.get("remote")
    if (
        not isinstance(paths, dict)
        or not isinstance(remote, str | None)
        or tables.keys() - {"format", "remote", "path"}
    ):
        raise BadInputError(f"{label} is no lock of cas")
    for path, fields in paths.items():
        if fault := next(_faults(path, fields, paths), None):
            raise BadInputError(f"in {label}, the entry {path!r} {fault}")
    return Lock({p: Entry(**{**f, "exclude": tuple(f.get("exclude", ()))}) for p, f in sorted(paths.items())}, remote)


def _faults(path: str, fields: Any, others: dict[str, Any]) -> Iterator[str]:
    yield from filter(None, [path_fault(path), path == LOCK_NAME and "is the lock itself"])
    yield from ("lies in another" for at, char in enumerate(path) if char == "/" and path[:at] in others)
    if (
        not isinstance(fields, dict)
        or not {"ref", "id"} <= fields.keys()
        or ("build" in fields) != ("output" in fields)
    ):
        yield "lacks a key"
    for key, value in fields.items():
        is_typed = key in Entry._fields and type(value) is _TYPES.get(key, str)
        if not is_typed or (key in _IDS and not (len(value) == 64 and refs.is_hex(value))):
            yield f"has a bad {key}"
    for key in ("manifest", "files", "root"):
        yield from [f"has a bad {key}"] if fields.get(key, ".") != "." and path_fault(fields[key]) else []
    yield from ("has a bad exclude" for pattern in fields.get("exclude", ()) if not isinstance(pattern, str))
    try:
        refs.root_ref(fields["ref"])
    except UsageError:
        yield "has a bad ref"


def as_text(lock: Lock) -> bytes:
    """Unchanged lines part the entries, so git merges changes to neighbours."""

    def value(given: Any) -> str:
        return json.dumps(given, ensure_ascii=False).replace("\x7f", "\\u007f")

    lines = [_HEADER, f"format = {FORMAT}", *([f"remote = {value(lock.remote)}"] if lock.remote else [])]
    for path, entry in sorted(lock.entries.items()):
        fields = {k: v for k, v in entry._asdict().items() if v is not None and v is not False and v != ()}
        lines += ["", f"[path.{value(path)}]", *(f"{key} = {value(given)}" for key, given in fields.items())]
    return "\n".join([*lines, ""]).encode()


def write_lock(top: Path, lock: Lock) -> None:
    with writing(top / LOCK_NAME, follow=False) as file:
        file.write(as_text(lock))


def merged(base: Lock, ours: Lock, theirs: Lock) -> Lock | None:
    """None if both sides changed the same thing in different ways."""
    sides: list[dict[str, Any]] = [{**each.entries, "": each.remote} for each in (base, ours, theirs)]
    result = {}
    for key in {key for side in sides for key in side}:
        old, mine, other = (side.get(key) for side in sides)
        if old not in (mine, other) and mine != other:
            return None
        result[key] = other if mine == old else mine
    remote = result.pop("")
    return Lock({path: entry for path, entry in result.items() if entry}, remote)
