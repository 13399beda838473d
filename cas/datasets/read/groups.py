"""The groups and tags of examples, without their text."""

from collections import defaultdict
from collections.abc import Hashable, Iterable

from cas.datasets.mapping.extract import Examples
from cas.datasets.mapping.fields import clean_tags
from cas.datasets.read.dataset import Dataset
from cas.datasets.read.scan import scan
from cas.identity import bulk
from cas.store.rows.row_reader import load_numbers
from cas.store.store import Store


def _labels(examples: Examples) -> list[tuple[str, Hashable, list[str]]]:
    ids, inputs = examples.ids().hex(), bulk.input_keys(examples.inputs)
    rows = enumerate(zip(examples.groups, inputs, examples.tags, strict=True))
    return [(ids[64 * row : 64 * row + 64], group or input, clean_tags(tags)) for row, (group, input, tags) in rows]


def groups_and_tags(store: Store, datasets: Iterable[Dataset]) -> tuple[dict[str, Hashable], dict[str, set[str]]]:
    """By example. One with no group is grouped by its input."""
    groups: dict[str, Hashable] = {}
    tags = defaultdict(set)
    for dataset in datasets:
        for _, rows in scan(store, dataset, load_numbers(store, dataset.contents), _labels, "reading"):
            for example, group, found in rows:
                if not isinstance(groups.get(example), str):
                    groups[example] = group
                if found:
                    tags[example].update(found)
    return groups, tags
