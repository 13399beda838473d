"""What `NAME:train`, `NAME:dev` and `NAME:test` stand for."""

from itertools import islice

from cas.errors import NotFoundError, command
from cas.graph import objects, refs
from cas.graph.kinds.pile import PileRecord
from cas.graph.origins import of_pile
from cas.graph.target import Target
from cas.identity.piles import Pile
from cas.identity.text import normalize_text
from cas.splits import sets
from cas.splits.sets import Split
from cas.store.catalogue.transaction import Transaction
from cas.store.store import Store
from cas.support.phrases import counted


def find_pile(store: Store, name: str, whole: Target, pile: Pile, salt: str | None) -> Target:
    """If the dataset has yet to be locked, the pile is worked out and not stored."""
    with store.read() as txn:
        salt, split = _choose_split(txn, name, whole, salt)
        target = Target(split.piles[pile], PileRecord.object_kind, origins=of_pile(whole.use(txn).origins, whole.id))
        if _is_cut(txn, whole, split, pile):
            return target
    from cas.splits.split import Request
    from cas.splits.split import split as cut

    report = cut(store, name, whole, Request(salt, dry_run=True))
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

    report = cut(store, name, whole, Request(salt))
    store.reporter.notice(
        f"locked this version of {name} into the split set {salt}: {counted(report.new, 'new example')}"
    )
    for warning in report.warnings:
        store.reporter.notice(f"warning: {warning}")


def _is_cut(txn: Transaction, whole: Target, split: Split, pile: Pile) -> bool:
    """A collected pile is cut again, if its dataset has come back."""
    record = objects.find_as(txn, split.piles[pile], PileRecord) if split.dataset == whole.id else None
    return record is not None and (objects.has_contents(txn, record.dataset) or not objects.has_contents(txn, whole.id))


def _choose_split(txn: Transaction, name: str, whole: Target, salt: str | None) -> tuple[str, Split]:
    """The dataset's own split under that salt, or else the newest of its ref. With no salt, the ref's first set."""
    is_only_set = len(refs.all_current(txn, refs.SPLITS)) == 1
    lineage = list(islice(sets.lineage_of(txn, whole), 1 if is_only_set else None))
    candidates = {split.split_set: split for split in reversed(lineage)}
    if (first := sets.first_set(lineage)) and objects.exists(txn, first):
        # If that set has no split of the ref any more, any other does to say that this one has to be cut.
        candidates = {first: lineage[0]._replace(dataset="")} | candidates
    by_salt = {sets.load_set(txn, id).salt: split for id, split in candidates.items()}
    if salt is not None and normalize_text(salt) not in by_salt:
        raise NotFoundError(f"{name} was not split under the salt {salt}", command("split", name, "--salt", salt))
    if not by_salt:
        raise NotFoundError(f"{name} has not been split", command("split", name))
    salt = next(iter(by_salt)) if salt is None else normalize_text(salt)
    return salt, by_salt[salt]
