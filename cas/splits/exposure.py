"""Which of a dataset's rows are test rows: those whose input lies, in any spelling, in the test pile of a set."""

from collections.abc import Iterator
from functools import cached_property, partial
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from cas.datasets.read.dataset import Dataset, load_dataset
from cas.errors import NotFoundError
from cas.graph import links, objects
from cas.graph.kinds.build import BuildRecord
from cas.graph.kinds.pile import PileRecord
from cas.graph.lineage import upstream
from cas.graph.links import Relation
from cas.graph.target import Target
from cas.graph.walk import walk
from cas.identity.piles import PILES
from cas.splits import sets
from cas.splits.assignments import EXAMPLE_BYTES, KEY_BITS, PILE_AT, TEST_BIT, Assignments
from cas.splits.sets import Split
from cas.store import sorting
from cas.store.contents import RowList
from cas.store.rows.lines import Indexes
from cas.store.rows.row_reader import Numbers, load_numbers
from cas.store.sorting import Entries, Mask
from cas.store.store import Store

NO_PILE = 255
_SPLITS_CONSULTED = 2
# Looking at one split takes as long as reading this many rows.
_ROWS_READ_PER_LOOK = 50


def piles_of(locked: Assignments, examples: Entries) -> NDArray[np.uint8]:
    """For the start of each example's id, the index of its pile, or `NO_PILE`."""
    order, piles = sorting.sort_order(examples), np.full(len(examples), NO_PILE, np.uint8)
    found, entries = sorting.find_last(map(sorting.Sorted.of_file, locked.examples), examples[order], EXAMPLE_BYTES)
    piles[order[found]] = sorting.field(entries, PILE_AT, "u1")[found]
    return piles


def test_rows(
    store: Store, dataset: Dataset, numbers: Numbers, locked: Assignments, earlier: "EarlierSplits | None"
) -> Mask:
    """The piles of earlier splits settle the rows that they share by number. Only the others are read."""
    is_test, unsettled = np.zeros(len(numbers), bool), np.ones(len(numbers), bool)
    for cut in islice(earlier.sharing_rows_with(dataset, len(numbers)), _SPLITS_CONSULTED) if earlier else ():
        for pile, rows in cut.items():
            here = np.isin(numbers, load_numbers(store, rows.contents))
            unsettled &= ~here
            if pile == "test":
                is_test |= here
        if not unsettled.any():
            return is_test

    from cas.datasets.read.scan import scan
    from cas.splits.assign import Lookout, bound_piles

    with store.read() as txn:
        lookout = Lookout(dataset.mapping, sets.mappings_in(txn, locked.split_set))
    places = np.flatnonzero(unsettled)
    places, start = places[np.argsort(numbers[places])], 0
    for _, (inputs, spellings, others) in scan(
        store, dataset, numbers[places], lookout.all_keys, "looking for test rows"
    ):
        is_test[places[start : start + len(inputs)]] = bound_piles(locked, inputs, spellings, others) & TEST_BIT
        start += len(inputs)
    return is_test


def must_not_show(store: Store, target: Target, positions: Indexes, relatives: list[Target]) -> Mask:
    """Which of some rows are test rows, or may be once this version is locked as its `relatives` were."""
    from cas.datasets.read.scan import scan
    from cas.splits import assigner
    from cas.splits.assign import Lookout, assign

    dataset = load_dataset(store, target.id)
    numbers, found = load_numbers(store, dataset.contents)[positions], np.zeros(len(positions), bool)
    if _is_made_from_tests(store, target):
        return ~found
    with store.read() as txn:
        lineage = [split for each in relatives for split in sets.lineage_of(txn, each)]
    for locked in sets.open_sets(store).values() if len(numbers) else ():
        found |= test_rows(store, dataset, numbers, locked, None)
        own = [split for split in lineage if split.split_set == locked.split_set]
        if not own or any(split.dataset == dataset.id for split in own) or own[0].declared in ("train", "dev"):
            continue
        with store.read() as txn:
            look = partial(assign, sets.load_set(txn, locked.split_set), Lookout(dataset.mapping, []))
        proposals = np.concatenate([block.proposals for _, block in scan(store, dataset, numbers, look, "looking")])
        fixed = assigner.marks_of(locked.marks, assigner.keys_of(proposals)) & KEY_BITS
        is_drawn = (assigner.piles_of(proposals) == PILES.index("test")) | bool(own[0].declared or own[0].joined)
        found |= np.where(fixed, fixed == TEST_BIT, is_drawn)
    return found


def _is_made_from_tests(store: Store, target: Target) -> bool:
    """A step may have put them into other words."""
    with store.read() as txn:
        start = target.use(txn)
    for visit in walk(store, [start], upstream):
        with store.read() as txn:
            build = objects.find_as(txn, visit.node.id, BuildRecord)
            for id, _, origins in (
                (x for role, x in build.inputs.items() if role not in build.step(txn).filter_roles) if build else ()
            ):
                pile, whole = objects.find_as(txn, id, PileRecord), Target(id, "", origins=origins)
                tables = (Target(each, "") for each in links.targets(links.of(txn, id, Relation.ROWS)))
                splits = (split for each in (whole, *tables) for split in sets.lineage_of(txn, each))
                if pile.pile == "test" if pile else any(split.declared in (None, "test") for split in splits):
                    return True
    return False


class EarlierSplits:
    """Those of one set, for any number of datasets."""

    def __init__(self, store: Store, split_set: str) -> None:
        self._store, self._split_set = store, split_set
        self._rows: dict[str, list[RowList]] = {}

    def sharing_rows_with(self, dataset: Dataset, rows: int) -> Iterator[dict[str, Dataset]]:
        with self._store.read() as txn:
            own = sets.find_split(txn, dataset.id, self._split_set)
        for split in [own] if own else self._newest_first[: _SPLITS_CONSULTED + rows // _ROWS_READ_PER_LOOK]:
            if split.dataset not in self._rows:
                self._rows[split.dataset] = [pile.contents for pile in self._load(split).values()]
            if any(pile.may_share(dataset.contents) for pile in self._rows[split.dataset]):
                yield self._load(split)  # afresh, since gc may have taken it

    @cached_property
    def _newest_first(self) -> list[Split]:
        with self._store.read() as txn:
            return sets.splits_in(txn, self._split_set)

    def _load(self, split: Split) -> dict[str, Dataset]:
        try:
            with self._store.read():
                return {str(pile): load_dataset(self._store, id) for pile, id in split.piles.items()}
        except NotFoundError:  # collected since
            return {}
