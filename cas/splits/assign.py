"""A worker's share of a split: the bulk form of the rule in `cas.identity.piles`."""

import binascii
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from cas.datasets.extract import Examples
from cas.datasets.mapping import clean_tags
from cas.identity import bulk
from cas.identity.canonical import canonical_json
from cas.identity.piles import pile_limits
from cas.splits.sets import SplitSet
from cas.store import locking
from cas.store.lines import Indexes
from cas.store.sorting import Entries, field


class Assigned(NamedTuple):
    proposals: Entries
    """One for each row, with the pile that its key draws."""
    tags: dict[str, Indexes]
    """The rows that have each tag."""


def input_digests(examples: Examples) -> Entries:
    return bulk.tagged_digests("input", examples.inputs)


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
    return Assigned(locking.proposals(ids, keys, groups, _draw(split_set, keys), inputs), _rows_by_tag(examples))


def _draw(split_set: SplitSet, keys: Entries) -> locking.Bits:
    before, after = canonical_json(["split-v1", split_set.salt, "KEY"]).rsplit(b"KEY", 1)
    texts = np.empty((len(keys), len(before) + 64 + len(after)), np.uint8)
    texts[:] = np.frombuffer(before + bytes(64) + after, np.uint8)
    texts[:, len(before) : -len(after)] = np.frombuffer(binascii.hexlify(keys.tobytes()), np.uint8).reshape(-1, 64)
    digests = np.frombuffer(bulk.digests(texts.view(f"S{texts.shape[1]}").ravel().tolist()), "S32")
    return np.searchsorted(pile_limits(split_set.ratios), field(digests, 0, ">u4"), "right").astype(np.uint8)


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
