"""A worker's share of a split: each row's key, pile and tags."""

from typing import NamedTuple

import numpy as np

from cas.datasets.mapping.extract import Examples
from cas.datasets.mapping.fields import Mapping
from cas.datasets.read.groups import rows_by_tag
from cas.datasets.read.spellings import OtherKeys, Paths, Role, other_keys, own_keys
from cas.identity import bulk
from cas.splits import assigner
from cas.splits.assigner import Bits
from cas.splits.assignments import DIGEST_BYTES, KEY_BITS, TEST_BIT, Assignments
from cas.splits.sets import SplitSet
from cas.store import sorting
from cas.store.rows.lines import Indexes
from cas.store.sorting import Entries


class Assigned(NamedTuple):
    proposals: Entries
    """One for each row, with the pile that its key draws."""
    tags: dict[str, Indexes]
    """The rows that have each tag."""
    spellings: Entries
    others: OtherKeys


class Lookout(NamedTuple):
    """What it takes to know a set's inputs in the rows of one dataset."""

    mapping: Mapping
    locked_by: list[Paths]
    """The mappings of all that the set has."""

    def other_keys(self, examples: Examples) -> OtherKeys:
        return other_keys(examples, self.mapping, self.locked_by)

    def all_keys(self, examples: Examples) -> tuple[Entries, Entries, OtherKeys]:
        inputs = sorting.prefixes(bulk.input_digests(examples.inputs), DIGEST_BYTES)
        return inputs, own_keys(examples), self.other_keys(examples)


def bound_piles(locked: Assignments, inputs: Entries, spellings: Entries, others: OtherKeys) -> Bits:
    """For each row, a bit for each pile in which a copy of it lies."""
    marks = assigner.marks_of(locked.marks, spellings)
    piles = assigner.input_piles(marks | assigner.marks_of(locked.marks, inputs)) | marks & KEY_BITS
    np.bitwise_or.at(piles, others.rows, assigner.input_piles(assigner.marks_of(locked.marks, others.keys)))
    return np.asarray(piles, np.uint8)


def marks_for(spellings: Entries, others: OtherKeys, piles: Bits) -> Entries:
    """`piles` has a bit for each row. A test row's earlier turns are left out, since they may be worked examples."""
    theirs = piles[others.rows]
    kept = (others.roles != Role.UNDER_MAPPING) & ~((others.roles == Role.EARLIER_TURN) & (theirs == TEST_BIT))
    further = assigner.spelling_marks(others.keys, theirs, others.roles >= Role.PART)[kept]
    return np.concatenate([assigner.spelling_marks(spellings, piles), further])


def assign(split_set: SplitSet, lookout: Lookout, examples: Examples) -> Assigned:
    ids, inputs = np.frombuffer(examples.ids(), "S32"), bulk.input_digests(examples.inputs)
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
        rows_by_tag(examples.tags),
        own_keys(examples),
        lookout.other_keys(examples),
    )
