"""What `NAME:train`, `NAME:dev` and `NAME:test` stand for."""

import shlex
from collections.abc import Iterable
from itertools import chain

from cas.errors import AmbiguousNameError, NotFoundError, command
from cas.graph import objects, refs
from cas.graph.kinds.pile import PileRecord
from cas.graph.origins import inside
from cas.graph.target import Target
from cas.identity.piles import Pile
from cas.identity.text import normalize_text
from cas.splits import sets
from cas.splits.sets import Split
from cas.store.catalogue.transaction import Transaction
from cas.store.store import Store


def find_pile(store: Store, name: str, whole: Target, pile: Pile, salt: str | None) -> Target:
    """If the dataset has yet to be locked, the pile is worked out and not stored."""
    with store.read() as txn:
        salt, split = _choose_split(txn, name, whole, salt)
        target = Target(split.piles[pile], PileRecord.object_kind, origins=inside(whole.use(txn).origins, whole.id))
        if _is_cut(txn, whole, split, pile):
            return target
    from cas.splits.split import Request
    from cas.splits.split import split as cut

    report = cut(store, name, whole, Request(salt, declared=split.declared, dry_run=True))
    record = PileRecord(report.bodies[pile], report.id, pile)
    return target._replace(id=report.piles[pile], unstored=record)


def lock_version(store: Store, name: str, whole: Target, pile: Pile, salt: str | None) -> None:
    """A new version of a ref that was split is locked into the same set, in the way that the last was."""
    with store.read() as txn:
        salt, split = _choose_split(txn, name, whole, salt)
        if _is_cut(txn, whole, split, pile):
            return
    from cas.splits.split import Request
    from cas.splits.split import split as cut

    report = cut(store, name, whole, Request(salt, declared=split.declared))
    store.reporter.notice(f"locked this version of {name} into the split set {salt}: {report.new:,} new examples")
    for warning in report.warnings:
        store.reporter.notice(f"warning: {warning}")


def _is_cut(txn: Transaction, whole: Target, split: Split, pile: Pile) -> bool:
    """A collected pile is cut again, if its dataset has come back."""
    record = objects.find_as(txn, split.piles[pile], PileRecord) if split.dataset == whole.id else None
    return record is not None and (objects.has_contents(txn, record.dataset) or not objects.has_contents(txn, whole.id))


def _choose_split(txn: Transaction, name: str, whole: Target, salt: str | None) -> tuple[str, Split]:
    """The dataset's own split under that salt, or else the newest of its ref."""
    own = sets.splits_of(txn, whole.id)
    versions = [whole.version] if whole.version else [] if own else refs.naming(txn, whole.id)
    inherited = (split for version in versions for split in sets.splits_of_ref(txn, version.ref, whole.output))
    candidates = _by_salt(txn, chain(own, inherited))
    if salt is not None and normalize_text(salt) not in candidates:
        raise NotFoundError(f"{name} was not split under the salt {salt}", command("split", name, "--salt", salt))
    if not candidates:
        raise NotFoundError(f"{name} has not been split", command("split", name))
    if salt is None and len(candidates) > 1:
        raise AmbiguousNameError(
            f"{name} was split under several salts: {', '.join(sorted(candidates))}",
            f"say which, as in --salt {shlex.quote(min(candidates))}",
        )
    salt = next(iter(candidates)) if salt is None else normalize_text(salt)
    return salt, candidates[salt]


def _by_salt(txn: Transaction, splits: Iterable[Split]) -> dict[str, Split]:
    first: dict[str, Split] = {}
    salts = len(refs.all_current(txn, refs.SPLITS))
    for split in splits:
        first.setdefault(split.split_set, split)
        if len(first) == salts:
            break
    return {sets.load_set(txn, id).salt: split for id, split in first.items()}
