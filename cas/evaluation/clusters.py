"""Which examples of some runs are not independent of each other, and which tags they have."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from xxhash import xxh3_128_digest

from cas.datasets.mapping.logged import Keys
from cas.datasets.read.dataset import load_joined
from cas.datasets.read.groups import Grouping, examples_and_grouping
from cas.evaluation.runs import Run
from cas.evaluation.scoring import Scoring
from cas.store.sorting import among, distinct, heads


class Known:
    """What was read for one run, and holds for the others of a command."""

    def __init__(self) -> None:
        self.joined: dict[str, tuple[Keys, Grouping] | None] = {}
        self._inputs: dict[bytes, list[tuple[Keys, Keys]]] = {}

    def has_inputs(self, run: Run) -> bool:
        return _examples_key(run) in self._inputs

    def shared_inputs(self, scoring: Scoring) -> list[tuple[Keys, Keys]]:
        if any(facts.inputs is not None for facts in scoring.facts):
            self._inputs[_examples_key(scoring.run)] = list(_shared_inputs(scoring))
        return self._inputs.get(_examples_key(scoring.run), [])


def _examples_key(run: Run) -> bytes:
    return xxh3_128_digest(np.sort(heads(run.columns.example)).data)


class Clusters:
    """An example's cluster is its group, or else its input."""

    def __init__(self, scorings: Sequence[Scoring], known: Known) -> None:
        grouped, tagged = [], defaultdict(list)
        for examples, groups, tags in (each for scoring in scorings for each in _groupings(scoring, known)):
            grouped.append((examples[groups != 0], groups[groups != 0]))
            for tag, found in tags.items():
                tagged[tag].append(found)
        self.tags = {tag: distinct(np.concatenate(parts)) for tag, parts in tagged.items()}
        """The examples that have each, sorted."""
        self._examples = self._clusters = np.empty(0, np.uint64)
        if grouped := grouped + [each for scoring in scorings for each in known.shared_inputs(scoring)]:
            examples, clusters = map(np.concatenate, zip(*grouped, strict=True))
            self._examples, first = np.unique(examples, return_index=True)
            self._clusters = clusters[first]

    def of(self, examples: Keys) -> Keys:
        if not len(self._examples):
            return examples
        places = np.minimum(np.searchsorted(self._examples, examples), len(self._examples) - 1)
        return np.where(self._examples[places] == examples, self._clusters[places], examples)


def _groupings(scoring: Scoring, known: Known) -> Iterator[tuple[Keys, Keys, dict[str, Keys]]]:
    """Examples, their groups, and the examples with each tag."""
    run, joined = scoring.run, known.joined
    for id in sorted({against for file in run.datasets if (against := (file.mapping.traces or {})["against"])}):
        if id not in joined:
            dataset = load_joined(run.store, id)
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
            is_shared = among(inputs, repeated)
            yield np.concatenate([scoring.examples[part] for part, _ in parts])[is_shared], inputs[is_shared]
