"""What `NAME:train`, `NAME:dev` and `NAME:test` stand for."""

import shlex

from cas.errors import AmbiguousNameError, NotFoundError, command
from cas.graph import objects, refs
from cas.graph.target import Target
from cas.identity.piles import Pile
from cas.identity.text import normalize_text
from cas.splits import sets
from cas.store.store import Store


def find_pile(store: Store, name: str, target: Target, pile: Pile, salt: str | None) -> str:
    """A new version of a ref that was split is locked into the same set now, in the way that the last was."""
    id, version = target.id, target.version
    with store.read() as txn:
        versions = [version] if version else refs.naming(txn, id)
        own = sets.splits_of(txn, id)
        inherited = [split for known in versions for split in sets.splits_of_ref(txn, known.ref, target.output)]
        candidates: dict[str, sets.Split] = {}
        for split in reversed(own + inherited if version or not own else own):
            candidates[sets.load_set(txn, split.split_set).salt] = split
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
        split = candidates[salt]
        stored = objects.find(txn, split.piles[pile]) if split.dataset == id else None
        # A collected pile is cut again, if its dataset has come back.
        if stored and (objects.find_contents(txn, stored.value[1]) or not objects.find_contents(txn, id)):
            return split.piles[pile]

    from cas.splits.split import Request
    from cas.splits.split import split as lock

    report = lock(store, name, target, Request(salt, declared=split.declared))
    store.reporter.notice(f"locked this version of {name} into the split set {salt}: {report.new:,} new examples")
    for warning in report.warnings:
        store.reporter.notice(f"warning: {warning}")
    return report.piles[pile]
