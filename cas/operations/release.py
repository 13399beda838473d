"""`archive`, `unarchive` and `rm`: they change what gc may take, and delete nothing themselves."""

from collections.abc import Callable

from cas.access.names import find_version, resolve
from cas.errors import ConflictError, NotFoundError, UsageError
from cas.graph import refs
from cas.graph.refs import Version
from cas.store.catalogue.transaction import Transaction
from cas.store.disk import with_reserve
from cas.store.stamp import stamp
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


def remove(store: Store, name: str) -> list[Version]:
    def change(txn: Transaction, versions: list[Version]) -> list[Version]:
        for version in reversed(versions):  # the current one last, so that the ref does not fall back
            refs.remove_version(txn, version)
        return versions

    return _change(store, name, change)


def _saved(txn: Transaction, versions: list[Version]) -> list[Version]:
    for version in versions:
        refs.save(txn, version)
    return versions


def _change(store: Store, name: str, change: Callable[[Transaction, list[Version]], list[Version]]) -> list[Version]:
    if ":" in name:
        raise UsageError(f"{name} is only part of a version", f"name the whole: {name.partition(':')[0]}")
    id = resolve(store, name).id

    def attempt() -> list[Version]:
        with store.write() as txn:
            return change(txn, _versions(txn, name, id))

    return with_reserve(store.path, attempt)


def _versions(txn: Transaction, name: str, id: str) -> list[Version]:
    """Newest first: all of a ref's, the one that `REF@{N}` names, or those of the one ref that names an id."""
    if newest := refs.lookup(txn, name):
        versions = refs.history(txn, newest.ref)
    else:
        versions = [one] if (one := find_version(txn, name)) else refs.naming(txn, id)[::-1]
    versions = [version for version in versions if not version.removed]
    names = sorted({version.name for version in versions})
    if not names:
        raise NotFoundError(f"no ref names {name}, so there is nothing to release", "cas ls")
    if len(names) > 1:  # one of them may be a colleague's
        raise ConflictError(
            f"several refs name {name}", f"name one of: {', '.join(refs.label(txn, v) for v in versions)}"
        )
    if versions[0].ref.startswith(refs.SPLITS):
        raise ConflictError(f"{versions[0].ref} can never be released")
    return versions
