"""The groups and tags of rows, without their text."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from cas.datasets.mapping.extract import Examples
from cas.datasets.mapping.fields import clean_tags
from cas.datasets.mapping.logged import Keys, short_keys
from cas.datasets.read.dataset import Dataset
from cas.datasets.read.scan import scan
from cas.identity import bulk
from cas.identity.text import clean_group
from cas.store.rows.lines import Indexes
from cas.store.rows.row_reader import load_numbers
from cas.store.sorting import heads
from cas.store.store import Store


class Grouping(NamedTuple):
    groups: Keys
    """For each row; 0 for none."""
    tags: dict[str, Indexes]
    """The rows that have each tag."""


def rows_by_tag(tags: Sequence[Any]) -> dict[str, Indexes]:
    """Takes what each tag path leads to, for each row."""
    rows: dict[str, list[int]] = defaultdict(list)
    if any(tags):
        spellings = defaultdict(list)  # most rows repeat the tags of another
        for index, text in enumerate(bulk.encode_all(tags)):
            spellings[text].append(index)
        for indexes in spellings.values():
            for tag in clean_tags(tags[indexes[0]]):
                rows[tag] += indexes
    return {tag: np.array(indexes) for tag, indexes in rows.items()}


def grouping_of(groups: Sequence[Any], tags: Sequence[Any]) -> Grouping:
    names = set(groups)
    keys = dict(zip(names, short_keys(None if name is None else clean_group(name) for name in names), strict=True))
    return Grouping(np.fromiter(map(keys.__getitem__, groups), np.uint64, len(groups)), rows_by_tag(tags))


def joined_rows(blocks: Iterable[tuple[int, dict[Any, Indexes]]]) -> dict[Any, Indexes]:
    """From each block's length and its rows under some keys, the rows of all blocks under those keys."""
    parts, start = defaultdict(list), 0
    for length, keyed in blocks:
        for key, rows in keyed.items():
            parts[key].append(rows + start)
        start += length
    return {key: np.concatenate(each) for key, each in parts.items()}


def joined(blocks: Sequence[Grouping]) -> Grouping:
    tags = joined_rows((len(block.groups), block.tags) for block in blocks)
    return Grouping(np.concatenate([block.groups for block in blocks]), tags)


def _of_examples(examples: Examples) -> tuple[Keys, Grouping]:
    return heads(np.frombuffer(examples.ids(), "S32")), grouping_of(examples.groups, examples.tags)


def examples_and_grouping(store: Store, dataset: Dataset) -> tuple[Keys, Grouping]:
    """With the start of each row's example id."""
    blocks = [
        found for _, found in scan(store, dataset, load_numbers(store, dataset.contents), _of_examples, "reading")
    ]
    return np.concatenate([ids for ids, _ in blocks]), joined([grouping for _, grouping in blocks])
