"""What the `cas.lock` files of a store's projects name, now and in any git commit. gc keeps all of it."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from xxhash import xxh3_128_digest

from cas.errors import ConflictError
from cas.graph import links, objects, ref_names, refs
from cas.graph.links import Relation
from cas.graph.refs import Version
from cas.store.catalogue.tables import Table
from cas.store.catalogue.transaction import Transaction
from cas.store.project import LOCK_NAME, top_of
from cas.store.store import Store
from cas.support.git import git, git_top

_PROJECT, _SEEN, _LET_GO, _STEPS = b"p", b"s", b"g", b"h"
_ID = re.compile(rb'^(?:id|file|build) *= *"([0-9a-f]{64})"', re.MULTILINE)


class Project(NamedTuple):
    host: str
    top: str
    placed: dict[str, str]
    """For each tracked path, the id of the bytes that cas last stored from there, or wrote there."""


def _key(top: str | Path, host: str | None = None) -> bytes:
    return xxh3_128_digest(os.fsencode(f"{host or os.uname().nodename}\0{top}"))


def placed_in(txn: Transaction, top: Path) -> dict[str, str]:
    fields = txn.load(Table.PROJECTS, _PROJECT + _key(top))
    return Project(*fields).placed if fields else {}


class Steps(NamedTuple):
    """A ref is one for all branches and checkouts, so each project remembers its own builds."""

    locked: dict[str, str]
    """By ref, those that its lock named then."""
    own: dict[str, str]
    """By ref, those that were last asked for in it."""


def steps_of(txn: Transaction, top: Path) -> Steps:
    return Steps(*txn.load(Table.PROJECTS, _STEPS + _key(top)) or ({}, {}))


def note_steps(txn: Transaction, top: Path, steps: Steps) -> None:
    txn.save(Table.PROJECTS, _STEPS + _key(top), steps)


def is_noted(txn: Transaction, top: Path, ids: Iterable[str]) -> bool:
    return not txn.absent(Table.PROJECTS, [_SEEN + _key(top) + bytes.fromhex(id) for id in ids])


def note(txn: Transaction, top: Path, ids: Iterable[str], placed: Mapping[str, str | None]) -> None:
    """The ids are for when gc cannot read that lock, as from another host."""
    now = {path: id for path, id in {**placed_in(txn, top), **placed}.items() if id}
    txn.save(Table.PROJECTS, _PROJECT + _key(top), Project(os.uname().nodename, str(top), now))
    txn.put_missing(Table.PROJECTS, {_SEEN + _key(top) + bytes.fromhex(id): b"" for id in ids})


def named_by_locks(store: Store) -> dict[str, str]:
    """Each id, with a lock that names it."""
    with store.read() as txn:
        projects = [Project(*fields) for _, fields in txn.load_all(Table.PROJECTS, _PROJECT)]
    ours, found = top_of(store.start), dict[str, str]()
    for host, top in dict.fromkeys([(os.uname().nodename, str(ours)), *(each[:2] for each in projects)]):
        is_known = any(each[:2] == (host, top) for each in projects)
        ids = _read(Path(top), is_known) if host == os.uname().nodename else None
        if ids is None:
            with store.read() as txn:
                seen = txn.keys(Table.PROJECTS, _SEEN + _key(top, host))
            ids = dict.fromkeys((key[-32:].hex() for key in seen), f"{top}/{LOCK_NAME} on {host}")
        found = ids | found
    return found


def _read(top: Path, is_known: bool) -> dict[str, str] | None:
    """None if this user cannot tell."""
    try:
        found = dict.fromkeys(_ids((top / LOCK_NAME).read_bytes()), str(top / LOCK_NAME))
    except (FileNotFoundError, NotADirectoryError):
        found = {}
    except OSError:
        return None
    if not ((found or is_known) and top.is_dir() and git_top(top)):
        return found
    if (commits := git(top, "rev-list", "--all", "--full-history", "--", LOCK_NAME)) is None:
        return None if is_known else found
    wanted = b"".join(b"%b:./%b\n" % (commit, LOCK_NAME.encode()) for commit in commits.split())
    texts = git(top, "cat-file", "--batch", stdin=wanted) or b""
    return dict.fromkeys(_ids(texts), f"a commit of {top / LOCK_NAME}") | found


def _ids(text: bytes) -> list[str]:
    return list(map(bytes.decode, _ID.findall(text)))


def keeping(store: Store) -> dict[str, str]:
    """As `named_by_locks`, of what this store or remote has, less what was removed by force."""

    def is_kept(txn: Transaction, id: str) -> bool:
        is_let_go = txn.has(Table.PROJECTS, _LET_GO + bytes.fromhex(id))
        return objects.exists(txn, id) and not is_let_go

    named = named_by_locks(store.home)
    return {id: lock for (id, lock), kept in zip(named.items(), store.read_each(is_kept, named), strict=True) if kept}


def release(txn: Transaction, named: Mapping[str, str], versions: list[Version], force: bool) -> None:
    """Call it before removing versions. `named` is what `named_by_locks` gave."""
    for version in versions:
        staying = (v for v in refs.naming(txn, version.subject) if v.ref == version.ref and v not in versions)
        if version.subject not in named or any(not each.removed for each in staying):
            continue
        if not force:
            raise ConflictError(
                f"{named[version.subject]} names {ref_names.label(txn, version)}, and `cas checkout` needs it",
                "`cas rm --force` removes it all the same",
            )
        parts = links.targets(links.of(txn, version.subject, Relation.SAVED_AS, Relation.OUTPUT))
        inner = (link.target for part in parts for link in links.of(txn, part, Relation.FILE))
        for id in (id for id in (version.subject, *parts, *inner) if id in named):
            txn.put(Table.PROJECTS, _LET_GO + bytes.fromhex(id))


def hold_again(txn: Transaction, ids: Iterable[str]) -> None:
    for id in ids:
        txn.delete(Table.PROJECTS, _LET_GO + bytes.fromhex(id))
