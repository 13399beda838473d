"""`archive` and `rm`, and their undoing: they change what gc may take, and delete nothing themselves."""

import re
from collections.abc import Callable

from cas.access.resolving import resolve
from cas.errors import ConflictError, NotFoundError, UsageError, command
from cas.graph import locked, names, objects, refs
from cas.graph.kinds import record_type
from cas.graph.refs import Version
from cas.store.catalogue.transaction import Transaction
from cas.store.disk import with_reserve
from cas.store.stamp import now, stamp
from cas.store.store import Store


def archive(store: Store, name: str, keep_last: int) -> list[Version]:
    if keep_last < 0:
        raise UsageError("--keep-last must not be negative")

    def change(txn: Transaction, versions: list[Version]) -> list[Version]:
        return _saved(txn, [v._replace(archived=stamp()["time"]) for v in versions[keep_last:] if not v.archived])

    return _change(store, name, change)


def unarchive(store: Store, name: str) -> list[Version]:
    return _change(
        store, name, lambda txn, found: _saved(txn, [v._replace(archived=None) for v in found if v.archived])
    )


def remove(store: Store, name: str, force: bool) -> list[Version]:
    named = locked.named_by_locks(store.home)

    def change(txn: Transaction, versions: list[Version]) -> list[Version]:
        locked.release(txn, named, versions, force)
        # The exact time tells the versions of this `rm` from those of another.
        return refs.remove_versions(txn, versions, now().isoformat())

    return _change(store, name, change)


def restore(store: Store, name: str, removed_at: str | None) -> list[Version]:
    """Undo a ref's last `rm`, or the one at some time."""
    with store.write() as txn:
        removed = [version for version in refs.history(txn, names.full_ref(txn, name)) if version.removed]
        time = removed_at or max((version.removed or "" for version in removed), default="")
        if not (versions := [version for version in removed if version.removed == time]):
            when = f" at {removed_at}" if removed_at else ""
            raise NotFoundError(f"no version of {name} was removed{when}", command("log", name))
        whole = [version for version in versions if _is_there(txn, version)]
        if not whole:
            raise NotFoundError(f"gc has taken what was removed from {name}", "add it, or build it, again")
        restored = refs.restore_versions(txn, whole)
        locked.hold_again(txn, (version.subject for version in restored))
    if lost := len(versions) - len(whole):
        store.reporter.notice(f"warning: gc has taken {lost} of the {len(versions)} versions, which stay removed")
    return restored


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


def _change(store: Store, name: str, change: Callable[[Transaction, list[Version]], list[Version]]) -> list[Version]:
    if ":" in re.sub(r"@\{[^{}]*\}", "", name):
        raise UsageError(f"{name} is only part of a version", f"name the whole: {name.partition(':')[0]}")
    id = resolve(store, name).id

    def attempt() -> list[Version]:
        with store.write() as txn:
            return change(txn, _versions(txn, name, id))

    return with_reserve(store.path, attempt)


def _versions(txn: Transaction, name: str, id: str) -> list[Version]:
    """Newest first: all of a ref's, the one that `REF@{N}` names, or those of the one ref that names an id."""
    if not isinstance(name, names.Pinned) and (newest := refs.lookup(txn, name)):
        versions = refs.history(txn, newest.ref)
    else:
        versions = [one] if (one := names.find_version(txn, name)) else refs.naming(txn, id)[::-1]
    versions = [version for version in versions if not version.removed]
    if not versions:
        raise NotFoundError(f"no ref names {name}, so there is nothing to release", "cas ls")
    if len({version.ref for version in versions}) > 1:  # one of them may be a colleague's
        raise ConflictError(
            f"several refs name {name}", f"name one of: {', '.join(refs.label(txn, v) for v in versions)}"
        )
    if versions[0].ref.startswith(refs.SPLITS):
        raise ConflictError(f"{versions[0].ref} can never be released")
    return versions
