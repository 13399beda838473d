"""`update-ref`, `tag` and `log`: giving an object a name, and reading what a name has meant."""

from itertools import islice

from cas.access.resolving import keepable, resolve
from cas.errors import ConflictError, UsageError, command
from cas.graph import locked, names, owners, ref_names, refs
from cas.graph.refs import Version
from cas.graph.target import Target
from cas.store.catalogue.transaction import Transaction
from cas.store.stamp import now
from cas.store.store import Store


def update_ref(store: Store, name: str, new: str | None, old: str | None, message: str | None) -> None:
    if new is None and not (old or "").strip("0"):  # as with git's -d, that checks nothing
        old = None
    new = None if new in ("0" * 40, "0" * 64) else new
    target = None if new is None else resolve(store, new, locks=True)
    keep, expected = target and keepable(store, target), _expected(store, old)
    named = {} if target else locked.named_by_locks(store)
    with store.write() as txn:
        existing = ref_names.lookup(txn, name)
        ref = existing.ref if existing else refs.root_ref(name)
        if old is not None:
            refs.expect(txn, ref, expected)
        if target and keep:
            keep(txn)
            _point(txn, ref, target, message)
        elif existing is not None:
            locked.release(txn, named, versions := [v for v in refs.history(txn, ref) if not v.removed], force=False)
            if others := next((v.user for v in versions if owners.is_colleague(txn, v.user)), None):
                raise ConflictError(f"{name} has {others}'s work", f"ask {others}; or {command('rm', '--force', name)}")
            refs.remove_versions(txn, versions, now().isoformat())


def _expected(store: Store, old: str | None) -> str | None:
    """git spells "must not exist" as an empty string or as zeros. A derivation's id fits any of its builds."""
    if old is None or not old.strip("0"):
        return None
    if names.is_full_id(old):
        return old
    target = resolve(store, old)
    return target.subject if target.version else target.id


def tag(store: Store, name: str, named: str, message: str | None, salt: str | None) -> Version:
    ref, target = refs.root_ref(name, refs.TAGS), resolve(store, named, salt, locks=True)
    keep = keepable(store, target)
    with store.write() as txn:
        keep(txn)
        return _point(txn, ref, target, message)


def _point(txn: Transaction, ref: str, target: Target, message: str | None) -> Version:
    size = target.version and target.version.size
    return refs.advance(txn, ref, target.taken(txn), size=size, message=message)[0]


def log(store: Store, name: str, limit: int | None) -> list[Version]:
    if limit is not None and limit < 0:
        raise UsageError("the number of versions must not be negative")
    with store.read() as txn:
        ref = names.full_ref(txn, name)
        return refs.history(txn, ref) if limit is None else list(islice(refs.newest_first(txn, ref), limit))


def ls(store: Store, prefix: str) -> list[Version]:
    with store.read() as txn:
        return names.current_versions(txn, prefix)
