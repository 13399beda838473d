"""Which examples of some runs are not independent of each other, and which tags they have."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from cas.datasets.mapping.logged import Keys
from cas.datasets.read.dataset import load_dataset
from cas.datasets.read.groups import Grouping, examples_and_grouping
from cas.evaluation.scoring import Scoring
from cas.store.sorting import distinct

Joined = dict[str, tuple[Keys, Grouping] | None]
"""What has been read of the datasets that runs were joined to."""


class Clusters:
    """An example's cluster is its group, or else its input."""

    def __init__(self, scorings: Sequence[Scoring], joined: Joined) -> None:
        grouped, tagged = [], defaultdict(list)
        for examples, groups, tags in (each for scoring in scorings for each in _groupings(scoring, joined)):
            grouped.append((examples[groups != 0], groups[groups != 0]))
            for tag, found in tags.items():
                tagged[tag].append(found)
        self.tags = {tag: distinct(np.concatenate(parts)) for tag, parts in tagged.items()}
        """The examples that have each, sorted."""
        self._examples = self._clusters = np.empty(0, np.uint64)
        if grouped := grouped + [each for scoring in scorings for each in _shared_inputs(scoring)]:
            examples, clusters = map(np.concatenate, zip(*grouped, strict=True))
            self._examples, first = np.unique(examples, return_index=True)
            self._clusters = clusters[first]

    def of(self, examples: Keys) -> Keys:
        if not len(self._examples):
            return examples
        places = np.minimum(np.searchsorted(self._examples, examples), len(self._examples) - 1)
        return np.where(self._examples[places] == examples, self._clusters[places], examples)


def _groupings(scoring: Scoring, joined: Joined) -> Iterator[tuple[Keys, Keys, dict[str, Keys]]]:
    """Examples, their groups, and the examples with each tag."""
    run = scoring.run
    for id in sorted({against for file in run.datasets if (against := (file.mapping.traces or {})["against"])}):
        if id not in joined:
            dataset = load_dataset(run.store, id)
            has_any = dataset.mapping.group is not None or dataset.mapping.tags
            joined[id] = examples_and_grouping(run.store, dataset) if has_any else None
        if found := joined[id]:
            examples, (groups, tags) = found
            yield examples, groups, {tag: examples[rows] for tag, rows in tags.items()}
    for file, facts in enumerate(scoring.facts):
        if facts.grouping:
            rows, examples = run.columns.position[part := run.columns.of_file(file)], np.zeros(facts.rows, np.uint64)
            examples[rows] = scoring.examples[part]
            yield examples, facts.grouping.groups, {tag: examples[at] for tag, at in facts.grouping.tags.items()}


def _shared_inputs(scoring: Scoring) -> Iterator[tuple[Keys, Keys]]:
    """The examples whose input occurs more than once, and those inputs."""
    columns = scoring.run.columns
    parts = [
        (columns.of_file(file), facts.inputs) for file, facts in enumerate(scoring.facts) if facts.inputs is not None
    ]
    if parts:
        inputs = np.concatenate([keys[columns.position[part]] for part, keys in parts])
        ordered = np.sort(inputs)
        if len(repeated := ordered[1:][(ordered[1:] == ordered[:-1]) & (ordered[1:] != 0)]):
            is_shared = np.isin(inputs, repeated)
            yield np.concatenate([scoring.examples[part] for part, _ in parts])[is_shared], inputs[is_shared]
