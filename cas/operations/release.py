"""`archive` and `rm`, and their undoing: they change what gc may take, and delete nothing themselves."""

import re
from collections.abc import Callable
from datetime import datetime, timedelta
from fnmatch import fnmatchcase
from typing import NamedTuple

from cas.access.resolving import resolve
from cas.errors import ConflictError, NotFoundError, UsageError, command
from cas.graph import locked, names, objects, owners, ref_names, refs
from cas.graph.dates import parse_duration
from cas.graph.kinds import record_type
from cas.graph.refs import Version
from cas.store.catalogue.transaction import Transaction
from cas.store.disk import with_reserve
from cas.store.stamp import now, stamp
from cas.store.store import Store


class Choice(NamedTuple):
    """Of the versions that a name or a pattern stands for."""

    name: str
    keep_last: int = 0
    older_than: timedelta | str | None = None


def archive(store: Store, choice: Choice, force: bool) -> list[Version]:
    def change(txn: Transaction, versions: list[Version]) -> list[Version]:
        claim_release(txn, versions := [version for version in versions if not version.archived], "archived", force)
        return _saved(txn, [version._replace(archived=stamp()["time"]) for version in versions])

    return _change(store, choice, change)


def unarchive(store: Store, name: str) -> list[Version]:
    return _change(
        store, Choice(name), lambda txn, found: _saved(txn, [v._replace(archived=None) for v in found if v.archived])
    )


def remove(store: Store, choice: Choice, force: bool) -> list[Version]:
    # The exact time tells the versions of this `rm` from those of another.
    named, time = locked.named_by_locks(store.home), now().isoformat()

    def change(txn: Transaction, versions: list[Version]) -> list[Version]:
        claim_release(txn, versions, "removed", force)
        locked.release(txn, named, versions, force)
        return [removed for own in _by_ref(versions) for removed in refs.remove_versions(txn, own, time)]

    return _change(store, choice, change)


def claim_release(txn: Transaction, versions: list[Version], deed: str, force: bool) -> None:
    work = [(v.user, ref_names.label(txn, v)) for v in versions if owners.is_colleague(txn, v.user)]
    owners.require_force(work, force)
    owners.leave_notes(txn, work, deed)


def restore(store: Store, name: str, removed_at: str | None) -> list[Version]:
    """Undo the last `rm` of a ref or of those that fit a pattern, or the one at some time."""
    with store.write() as txn:
        if ref_names.is_pattern(name) and ref_names.lookup(txn, name, removed_too=True) is None:
            known = [v for v in refs.all_versions(txn) if v.ref.startswith(refs.ROOTS) and fnmatchcase(v.name, name)]
            known.reverse()
        else:
            known = refs.history(txn, names.full_ref(txn, name))
        time = removed_at or max((version.removed or "" for version in known), default="")
        if not (versions := [version for version in known if version.removed == time]):
            when = f" at {removed_at}" if removed_at else ""
            raise NotFoundError(f"no version of {name} was removed{when}", command("log", name) if known else None)
        whole = [version for version in versions if _is_there(txn, version)]
        if not whole:
            raise NotFoundError(f"gc has taken what was removed from {name}", "add it, or build it, again")
        restored = [version for own in _by_ref(whole) for version in refs.restore_versions(txn, own)]
        locked.hold_again(txn, (version.subject for version in restored))
    if lost := len(versions) - len(whole):
        store.reporter.notice(f"warning: gc has taken {lost} of the {len(versions)} versions, which stay removed")
    return restored


def _by_ref(versions: list[Version]) -> list[list[Version]]:
    found: dict[str, list[Version]] = {}
    for version in versions:
        found.setdefault(version.ref, []).append(version)
    return list(found.values())


def _is_there(txn: Transaction, version: Version) -> bool:
    """A step whose outputs were collected counts, since it may be built again."""
    if not all(objects.exists(txn, id) for id in version.mentions):
        return False
    held = [objects.has_contents(txn, id) for id in objects.holders_of_bytes(txn, version.id)]
    return any(held) if record_type(version.kind).grows else all(held)


def _saved(txn: Transaction, versions: list[Version]) -> list[Version]:
    for version in versions:
        refs.save(txn, version)
    return versions


def _change(
    store: Store, choice: Choice, change: Callable[[Transaction, list[Version]], list[Version]]
) -> list[Version]:
    name, keep_last, older_than = choice
    if keep_last < 0:
        raise UsageError("--keep-last must not be negative")
    before = None if older_than is None else now() - parse_duration(older_than, "--older-than")
    if ":" in re.sub(r"@\{[^{}]*\}", "", name):
        raise UsageError(f"{name} is only part of a version", f"name the whole: {name.partition(':')[0]}")
    with store.read() as txn:
        is_pattern = ref_names.is_pattern(name) and names.find_version(txn, name) is None
    id = None if is_pattern else resolve(store, name).id

    def attempt() -> list[Version]:
        with store.write() as txn:
            histories = [_versions(txn, name, id)] if id else _fitting(txn, name)
            chosen = (version for versions in histories for version in versions[keep_last:])
            return change(txn, [v for v in chosen if before is None or datetime.fromisoformat(v.time) < before])

    return with_reserve(store.path, attempt)


def _fitting(txn: Transaction, pattern: str) -> list[list[Version]]:
    """Tags are made to last, so only their own names release them."""
    if not (found := [each for each in refs.all_current(txn, refs.ROOTS) if fnmatchcase(each.name, pattern)]):
        raise NotFoundError(f"no ref fits the pattern {pattern!r}", "cas ls")
    return [[version for version in refs.history(txn, each.ref) if not version.removed] for each in found]


def _versions(txn: Transaction, name: str, id: str) -> list[Version]:
    """Newest first: all of a ref's, the one that `REF@{N}` names, or those of the one ref that names an id."""
    if not isinstance(name, names.Pinned) and (newest := ref_names.lookup(txn, name)):
        versions = refs.history(txn, newest.ref)
    else:
        versions = [one] if (one := names.find_version(txn, name)) else refs.naming(txn, id)[::-1]
    versions = [version for version in versions if not version.removed]
    if not versions:
        raise NotFoundError(f"no ref names {name}, so there is nothing to release", "cas ls")
    if len({version.ref for version in versions}) > 1:  # one of them may be a colleague's
        raise ConflictError(
            f"several refs name {name}", f"name one of: {', '.join(ref_names.label(txn, v) for v in versions)}"
        )
    if versions[0].ref.startswith(refs.SPLITS):
        raise ConflictError(f"{versions[0].ref} can never be released")
    return versions
