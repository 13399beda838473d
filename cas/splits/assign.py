"""A worker's share of a split: each row's key, pile and tags."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from cas.datasets.mapping.extract import Examples
from cas.datasets.mapping.fields import clean_tags
from cas.identity import bulk
from cas.splits import assigner
from cas.splits.sets import SplitSet
from cas.store.rows.lines import Indexes
from cas.store.sorting import Entries


class Assigned(NamedTuple):
    proposals: Entries
    """One for each row, with the pile that its key draws."""
    tags: dict[str, Indexes]
    """The rows that have each tag."""


def input_digests(examples: Examples) -> Entries:
    return bulk.input_digests(examples.inputs)


def assign(split_set: SplitSet, examples: Examples) -> Assigned:
    ids, inputs = np.frombuffer(examples.ids(), "S32"), input_digests(examples)
    keys = inputs if split_set.by == "input" else bulk.tagged_digests("example", map(bytes.decode, bulk.hex_texts(ids)))
    groups = np.zeros(len(ids), "S32")
    if any(examples.groups):
        names = {name: index for index, name in enumerate(set(examples.groups))}
        grouped = np.fromiter(map(bool, examples.groups), bool, len(ids))
        which = np.fromiter(map(names.__getitem__, examples.groups), np.intp, len(ids))
        groups[grouped] = bulk.tagged_digests("group", names)[which[grouped]]
        if split_set.by != "example_id":
            keys = np.where(grouped, groups, keys)
    return Assigned(
        assigner.proposals(ids, keys, groups, bulk.draw_piles(keys, split_set.salt, split_set.ratios), inputs),
        _rows_by_tag(examples),
    )


def _rows_by_tag(examples: Examples) -> dict[str, Indexes]:
    rows: dict[str, list[int]] = defaultdict(list)
    if any(examples.tags):
        spellings = defaultdict(list)  # most rows repeat the tags of another
        for index, text in enumerate(bulk.encode_all(examples.tags)):
            spellings[text].append(index)
        for indexes in spellings.values():
            for tag in clean_tags(examples.tags[indexes[0]]):
                rows[tag] += indexes
    return {tag: np.array(indexes) for tag, indexes in rows.items()}
