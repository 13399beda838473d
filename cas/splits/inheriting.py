"""The piles of what `filter` and `query` make are those of the rows that it came from."""

from typing import NamedTuple

import numpy as np

from cas.errors import ConflictError, NotFoundError, command
from cas.graph import names, objects
from cas.graph.kinds.pile import PileRecord
from cas.graph.target import Target
from cas.identity.piles import PILES, Pile
from cas.splits import sets
from cas.splits.assigner import Bits
from cas.splits.piles import find_pile, lock_version
from cas.splits.sets import Source, SplitSet
from cas.store import sorting
from cas.store.sorting import Entries
from cas.store.store import Store

Parts = dict[str, str | None]
"""For each of a query's sources that is split, by role: a pile to take in its place, or None for no rows."""


class Traced(NamedTuple):
    """The spellings of the inputs that a query gives when its split sources have no rows, or only one pile's."""

    name: str
    unsplit: Entries
    by_pile: list[Entries]

    def piles(self, spellings: Entries, bound: Bits) -> Bits:
        """A bit for each pile that a row came from. `bound` has those that it is locked to already."""
        heads, bits = sorting.heads(spellings), np.zeros(len(spellings), np.uint8)
        for index, keys in enumerate(self.by_pile):
            bits |= sorting.among(heads, sorting.heads(keys)) * np.uint8(1 << index)
        is_free = sorting.among(heads, sorting.heads(self.unsplit))
        if count := int(np.count_nonzero((bits == 0) & (bound == 0) & ~is_free)):
            raise ConflictError(
                f"{count:,} row(s) of {self.name} depend on rows of several piles, so they belong to none",
                'query each pile by itself, as in `from "NAME:train"`',
            )
        return np.where(is_free, np.uint8(0), bits)


def inherit(store: Store, name: str, whole: Target, split_set: SplitSet, traces: bool, dry_run: bool) -> Traced | None:
    """Locks the sources first. If it `traces`, a query is then run again on each of their piles."""
    with store.read() as txn:
        if (curation := sets.curation_of(txn, whole)) is None or sets.find_split(txn, whole.id, split_set.id):
            return None
        split = {
            role: source
            for role, source in curation.sources.items()
            if any(each.split_set == split_set.id for each in sets.lineage_of(txn, source.whole))
        }
    piles = {role: _piles(store, source, split_set, dry_run) for role, source in split.items()}
    if not (split and traces and curation.is_query):
        return None
    if store.query_again is None:
        raise ConflictError(f"the piles of {name} are not known yet", command("split", name))
    cases: list[Parts] = [dict.fromkeys(piles), *({r: own.get(pile) for r, own in piles.items()} for pile in PILES)]
    unsplit, *by_pile = store.query_again(curation.build, whole.id, cases)
    return Traced(name, unsplit, by_pile)


def _piles(store: Store, source: Source, split_set: SplitSet, dry_run: bool) -> dict[Pile, str]:
    if source.pile and source.pile.split_set == split_set.id:
        return {source.pile.pile: source.pile.id}
    with store.read() as txn:
        name = names.name_of(txn, source.whole.id, source.whole.origins or ())
    if not dry_run:
        lock_version(store, name, source.whole, "train", split_set.salt)
    found = {pile: find_pile(store, name, source.whole, pile, split_set.salt) for pile in PILES}
    with store.read() as txn:
        if not all(objects.find_as(txn, each.id, PileRecord) for each in found.values()):
            raise NotFoundError(f"{name} is not locked yet", command("split", name, "--salt", split_set.salt))
    return {pile: each.id for pile, each in found.items()}
