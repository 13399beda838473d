"""`compare`: two runs, example by example."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from cas.datasets.mapping.logged import Keys
from cas.errors import NotFoundError
from cas.evaluation.clusters import Clusters, Known
from cas.evaluation.judging import ScoreOptions
from cas.evaluation.measures import Measure, means_by
from cas.evaluation.runs import Run
from cas.evaluation.scoring import Scoring
from cas.evaluation.statistics import DIFFERENCE_OF_RATES, are_rates, clustered_spread
from cas.evaluation.values import Floats
from cas.splits.gate import Gate
from cas.store.rows.lines import Indexes
from cas.store.store import Store
from cas.support.parallel import Workers
from cas.support.phrases import first_few

_LEAST_GAP = 1e-12


class CompareOptions(ScoreOptions, total=False):
    score: str | None
    """Only the criteria and scores whose names hold this."""


class Comparison(NamedTuple):
    """Of the examples that both runs have a score for. An example's score is the mean over its repeats."""

    criterion: str
    criterion_id: str
    judge_id: str
    tag: str | None
    """None for all examples."""
    examples: int
    wins: int
    """Where the first run scores higher."""
    losses: int
    ties: int
    a: float
    b: float
    """The sums of the runs' scores: for verdicts without repeats, how many passed."""
    difference: float
    """The mean of the first run's score less the second's."""
    interval: tuple[float, float] | None
    unpaired: int
    """Examples with a score in just one of the runs."""
    is_rate: bool = True
    """Whether all scores lie between 0 and 1."""


class Paired(NamedTuple):
    """One score of both runs. The arrays have an entry for each example that has it in both."""

    name: str
    measures: tuple[Measure, Measure]
    keys: Keys
    by_item: bool
    """Whether the keys are the evaluator's items, which they are if both runs have the same."""
    examples: Keys
    a: Floats
    b: Floats
    first_traces: Indexes
    """Of the first run."""
    unpaired: Keys

    @property
    def signs(self) -> Floats:
        gaps = self.a - self.b
        return np.where(np.abs(gaps) > _LEAST_GAP * np.maximum(np.abs(self.a), 1), np.sign(gaps), 0)


class Comparing:
    def __init__(self, store: Store, a: str, b: str, options: CompareOptions) -> None:
        runs, gate = (
            [Run(store, name, options.get("pile"), options.get("salt")) for name in (a, b)],
            Gate(store, "compare", options.get("purpose")),
        )
        self.traces = [run.release(gate) for run in runs]
        with Workers(Scoring.__module__) as workers:
            self.scorings = first, second = Scoring(runs[0], workers), Scoring(runs[1], workers, with_inputs=False)
            ours, theirs = first.measures(second.judged), second.measures(first.judged)
            self._clusters = Clusters(self.scorings, Known())
        self.pairs = [paired for each in _alike(ours, theirs) if len((paired := self._paired(*each)).keys)]
        if not self.pairs:
            has = (f"{run.name} has {_listed(measures)}" for run, measures in zip(runs, (ours, theirs), strict=True))
            raise NotFoundError(
                f"{a} and {b} have no example with the same score, or with verdicts by the same criterion and judge: "
                + "; ".join(has),
                "judge both; if their inputs or references differ, import both --against one dataset",
            )
        stated = [{"/".join(filter(None, each[:2])) for each in scoring.logged[1]} for scoring in self.scorings]
        left_out = sorted(stated[0] & stated[1])
        if wanted := options.get("score"):
            self.pairs = _named(self.pairs, wanted, left_out)
        elif left_out:
            store.reporter.notice(f"not compared, since they are no means over examples: {', '.join(left_out)}")

    def _paired(self, ours: Measure, theirs: Measure) -> Paired:
        sides = list(zip(self.scorings, (ours, theirs), strict=True))
        a, b = (means_by(measure.items, measure.outcomes) for _, measure in sides)
        if not (by_item := np.array_equal(a.keys, b.keys)):
            a, b = (means_by(scoring.examples[measure.traces], measure.outcomes) for scoring, measure in sides)
        at_a: Any
        at_b: Any
        if by_item:
            keys, at_a, at_b, unpaired = a.keys, slice(None), slice(None), a.keys[:0]
        else:
            keys, at_a, at_b = np.intersect1d(a.keys, b.keys, assume_unique=True, return_indices=True)
            unpaired = np.concatenate([np.delete(a.keys, at_a), np.delete(b.keys, at_b)])
        name, first = ours.key if ours.key == theirs.key else f"{ours.key} vs {theirs.key}", ours.traces[a.first[at_a]]
        name += "" if ours.is_listed and theirs.is_listed else " (plain mean, which the log does not report)"
        examples = self.scorings[0].examples[first]
        return Paired(name, (ours, theirs), keys, by_item, examples, a.values[at_a], b.values[at_b], first, unpaired)

    def rows(self) -> list[Comparison]:
        found = []
        for pair in self.pairs:
            is_rate = are_rates(pair.a, pair.b)
            parts = [*self._by_task(pair), *self._by_tag(pair)]
            for tag, part in [(None, pair), *sorted(parts, key=lambda each: each[0])]:
                found += [self._summed(pair.name, tag, part, is_rate)] if len(part.keys) else []
        return found

    def _by_task(self, pair: Paired) -> Iterator[tuple[str, Paired]]:
        """For a score that spans several tasks."""
        tasks = [scoring.tasks if len(scoring.tasks) > 1 else {} for scoring in self.scorings]
        for task in () if pair.measures[0].source == "log" else tasks[0].keys() | tasks[1].keys():
            if all(task in own or not own for own in tasks):
                sides = zip(pair.measures, tasks, strict=True)
                yield task, self._paired(*(m.among(np.isin(m.traces, own[task])) if own else m for m, own in sides))

    def _by_tag(self, pair: Paired) -> Iterator[tuple[str, Paired]]:
        if self._clusters.tags:
            ordered, unpaired = pair.examples[order := np.argsort(pair.examples)], np.sort(pair.unpaired)
        for tag, examples in self._clusters.tags.items():
            at = order[_places(ordered, examples)]
            parts = {field: getattr(pair, field)[at] for field in ("keys", "examples", "a", "b")}
            yield tag, pair._replace(**parts, unpaired=unpaired[_places(unpaired, examples)])

    def _summed(self, name: str, tag: str | None, pair: Paired, is_rate: bool) -> Comparison:
        gaps, signs, measure = pair.a - pair.b, pair.signs, pair.measures[0]
        spread = clustered_spread(gaps, self._clusters.of(pair.examples), DIFFERENCE_OF_RATES if is_rate else None)
        wins, losses = int((signs > 0).sum()), int((signs < 0).sum())
        counts = len(gaps), wins, losses, len(gaps) - wins - losses
        sums = float(pair.a.sum()), float(pair.b.sum()), float(gaps.mean())
        interval, ids = spread.interval if spread else None, (measure.criterion, measure.judge)
        return Comparison(name, *ids, tag, *counts, *sums, interval, len(pair.unpaired), is_rate)


def _named(pairs: list[Paired], wanted: str, left_out: list[str]) -> list[Paired]:
    """Scores of one name are told apart by their judges, as in `scores`."""
    plain = [pair.name for pair in pairs]
    names = [p.name + f" (judge {p.measures[0].judge[:7]})" * (plain.count(p.name) > 1) for p in pairs]
    if wanted in left_out:
        raise NotFoundError(f"{wanted} is no mean over examples, so they cannot be paired", "`cas scores` shows it")
    exact = [pair for pair, name in zip(pairs, names, strict=True) if wanted in (name, pair.name)]
    if not (found := exact or [pair for pair, name in zip(pairs, names, strict=True) if wanted in name]):
        raise NotFoundError(f"no score of both runs is named {wanted!r}", f"they have: {', '.join(names[:30])}")
    return found


def _places(ordered: Keys, wanted: Keys) -> Any:
    """Of all entries that are among the wanted."""
    starts = np.searchsorted(ordered, wanted)
    counts = np.searchsorted(ordered, wanted, "right") - starts
    return np.repeat(starts - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())


def _alike(ours: list[Measure], theirs: list[Measure]) -> Iterator[tuple[Measure, Measure]]:
    """Those of one criterion and judge. Tasks or fields that have other names pair only if none have the same."""
    families: dict[tuple[str, str], tuple[list[Measure], list[Measure]]] = defaultdict(lambda: ([], []))
    for side, measures in enumerate((ours, theirs)):
        for measure in measures:
            families[measure.criterion, measure.judge][side].append(measure)
    place = {id(measure): at for at, measure in enumerate(ours)}
    pairs = [list(product(*sides)) for sides in families.values()]
    chosen = (pair for each in pairs for pair in [(a, b) for a, b in each if a.key == b.key] or each)
    yield from sorted(chosen, key=lambda pair: place[id(pair[0])])


def _listed(measures: list[Measure]) -> str:
    return first_few([measure.key for measure in measures], 8) or "none"
