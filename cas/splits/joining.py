"""`--join-copies` and `--join-near`: rows that must not be parted all get one pile."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from cas.datasets.mapping.extract import Examples
from cas.datasets.read.dataset import Dataset
from cas.datasets.read.scan import scan
from cas.datasets.read.spellings import Role, as_keys, files_of
from cas.files.prints import first_alike
from cas.identity.piles import PILES, Pile
from cas.matching import search
from cas.matching.clusters import Pairs, components, near_duplicates, pairs_of, prose_of
from cas.matching.index import Index, build_index, words_of_texts
from cas.matching.texts import Text, texts_of
from cas.splits import assigner, sets
from cas.splits.assign import Lookout, assign, bound_piles
from cas.splits.assigner import Bits
from cas.splits.assignments import KEY_BITS, TEST_BIT, Assignments
from cas.splits.inheriting import Traced
from cas.splits.locked_rows import rows_by_pile
from cas.splits.sets import Join, SplitSet
from cas.store import sorting
from cas.store.rows.lines import Indexes
from cas.store.rows.row_reader import Numbers, load_numbers
from cas.store.sorting import Entries, Mask
from cas.store.store import Store

_HIGHEST_PILE = np.array([0, 0, 1, 1, 2, 2, 2, 2], np.uint8)  # for each set of bits
Links = tuple[Indexes, Indexes]


def joined_piles(
    store: Store,
    dataset: Dataset,
    split_set: SplitSet,
    locked: Assignments,
    lookout: Lookout,
    join: Join,
    to: Pile | None,
    traced: Traced | None,
) -> tuple[Bits, int]:
    """Each row's pile, and how many that differs for from their own draw, or from `to`.

    A cluster follows what is locked already, test before all. Otherwise it follows its first row.
    """
    keys, drawn, bound, spellings, start = [], [], [], [], 0
    spelled: list[tuple[Indexes, Entries, Mask]] = []
    numbers = load_numbers(store, dataset.contents)
    for _, block in scan(store, dataset, numbers, partial(assign, split_set, lookout), "finding copies"):
        keys.append(assigner.keys_of(block.proposals).copy())
        drawn.append(assigner.piles_of(block.proposals).copy())
        bound.append(bound_piles(locked, assigner.inputs_of(block.proposals), block.spellings, others := block.others))
        spellings.append(block.spellings)
        own_rows, stored = np.arange(len(block.spellings)), others.roles != Role.UNDER_MAPPING
        spelled.append((own_rows + start, block.spellings, np.ones(len(own_rows), bool)))
        spelled.append((others.rows[stored] + start, others.keys[stored], others.roles[stored] == Role.UNORDERED))
        start += len(own_rows)
    if not keys:
        return np.empty(0, np.uint8), 0
    own = np.full(len(numbers), PILES.index(to), np.uint8) if to else np.concatenate(drawn)
    fixed = assigner.marks_of(locked.marks, np.concatenate(keys)) & KEY_BITS
    bits = (np.concatenate(bound) | fixed).astype(np.uint8)
    if traced:
        bits |= traced.piles(np.concatenate(spellings), bits)
    links = [_equal(np.concatenate(keys)), _copies(*map(np.concatenate, zip(*spelled, strict=True)))]
    if join == "near":
        bits = _with_near(store, dataset, numbers, split_set, bits, links)
    first = components(len(bits), *map(np.concatenate, zip(*links, strict=True)))
    np.bitwise_or.at(together := np.zeros(len(bits), np.uint8), first, bits)
    together, first = together[first[: len(own)]], first[: len(own)]
    piles = np.where(fixed, _HIGHEST_PILE[fixed], np.where(together, _HIGHEST_PILE[together], own[first]))
    return piles, int(np.count_nonzero((piles != own) & ((fixed == 0) | (to is not None))))


def _copies(rows: Indexes, keys: Entries, is_whole: Mask) -> Links:
    """Rows that share a key, if it is all of the input of one of them."""
    kept = is_whole if is_whole.all() else np.isin(keys, keys[is_whole])
    first, second = _equal(keys[kept])
    return rows[kept][first], rows[kept][second]


def _equal(keys: Entries) -> Links:
    keys = keys[order := sorting.sort_order(keys)]
    at = np.flatnonzero(keys[1:] == keys[:-1])
    return order[at], order[at + 1]


def _with_near(
    store: Store, dataset: Dataset, numbers: Numbers, split_set: SplitSet, bits: Bits, links: list[Links]
) -> Bits:
    """The rows that were locked before become further nodes. Test rows are also sought as `audit` seeks them."""
    earlier, piles, tests, files = [], [bits], [], _files(store, dataset, numbers)
    for pile, other, rows in _locked_rows(store, split_set, numbers):
        files += _files(store, other, rows) if dataset.mapping.files else []
        for _, items in scan(store, other, rows, _items, "reading locked rows"):
            earlier.append(pairs_of(list(map(prose_of, items))))
            piles.append(np.full(len(items), 1 << PILES.index(pile), np.uint8))
            tests += items if pile == "test" else []
    blocks, start = [], 0
    look = partial(_pairs_and_matches, build_index(tests) if tests else None)
    for _, (pairs, matching) in scan(store, dataset, numbers, look, "finding near copies"):
        blocks.append(pairs)
        bits[start + matching] |= TEST_BIT
        start += len(pairs.counts)
    with store.scratch_file() as spill:
        lowest = near_duplicates(blocks + earlier, spill)
    links.append((np.arange(len(lowest)), lowest))
    if named := [(row, blob) for row, own in enumerate(files) for blob in own]:
        first, rows = first_alike(store, (blob for _, blob in named)), np.array([row for row, _ in named])
        ends = _equal(as_keys([first[blob] for _, blob in named]))
        links.append((rows[ends[0]], rows[ends[1]]))
    return np.concatenate(piles)


def _files(store: Store, dataset: Dataset, numbers: Numbers) -> list[list[str]]:
    if not dataset.mapping.files:
        return [[]] * len(numbers)
    return [own for _, block in scan(store, dataset, numbers, files_of, "reading") for own in block]


def _locked_rows(store: Store, split_set: SplitSet, but_for: Numbers) -> Iterator[tuple[Pile, Dataset, Numbers]]:
    with store.read() as txn:
        splits = sets.splits_in(txn, split_set.id)
    return rows_by_pile(store, splits, but_for)


def _items(examples: Examples) -> list[list[Text]]:
    return list(map(texts_of, examples.plain_inputs()))


def _pairs_and_matches(tests: Index | None, examples: Examples) -> tuple[Pairs, Indexes]:
    texts = list(map(prose_of, _items(examples)))
    return pairs_of(texts), search.matches(tests, words_of_texts(texts)).lines if tests else np.empty(0, np.intp)
