"""`compare`: two runs, example by example."""

from collections import defaultdict
from statistics import fmean
from typing import NamedTuple

from cas.datasets.read.dataset import load_dataset
from cas.datasets.read.groups import groups_and_tags
from cas.errors import NotFoundError
from cas.evaluation import verdicts
from cas.evaluation.runs import Run
from cas.evaluation.statistics import clustered_interval
from cas.graph import objects
from cas.graph.kinds.criterion import CriterionRecord
from cas.identity.piles import Pile
from cas.splits.gate import Gate
from cas.store.store import Store

Scores = dict[tuple[str, str], dict[str, list[bool]]]
"""By criterion and judge, then by example: whether each repeat passed. UNKNOWN is left out."""


class Comparison(NamedTuple):
    """Of the examples that both runs have a PASS or FAIL for. An example's score is its share of passing repeats."""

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
    """The sums of the runs' scores: without repeats, how many passed."""
    difference: float
    """The mean of the first run's score less the second's."""
    interval: tuple[float, float] | None
    unpaired: int
    """Examples with a PASS or FAIL in just one of the runs."""


def _scores(run: Run) -> Scores:
    scores: Scores = defaultdict(lambda: defaultdict(list))
    found = run.store.read_each(verdicts.all_of, (entry.content for entry in run.entries))
    for entry, said in zip(run.entries, found, strict=True):
        for verdict in said:
            if verdict.outcome != "UNKNOWN":
                scores[verdict.criterion, verdict.judge][entry.example].append(verdict.outcome == "PASS")
    return scores


def compare(store: Store, a: str, b: str, pile: Pile | None, salt: str | None, purpose: str | None) -> list[Comparison]:
    runs, gate = [Run(store, name, pile, salt) for name in (a, b)], Gate(store, "compare", purpose)
    for run in runs:
        run.release(gate)
    first, second = map(_scores, runs)
    mappings = {id: dataset.mapping for run in runs for id, dataset in run.datasets.items()}
    sources = {(mapping.traces or {}).get("against") or id for id, mapping in mappings.items()}
    clusters, tags = groups_and_tags(store, [load_dataset(store, id) for id in sorted(sources)])
    found = []
    for criterion, judge in sorted(first.keys() & second.keys()):
        ours, theirs = first[criterion, judge], second[criterion, judge]
        with store.read() as txn:
            name = objects.load_as(txn, criterion, CriterionRecord).name
        by_tag: dict[str | None, list[str]] = defaultdict(list)
        for example in sorted(ours.keys() | theirs.keys()):
            for tag in (None, *tags.get(example, ())):
                by_tag[tag].append(example)
        for tag in sorted(by_tag, key=lambda tag: tag or ""):
            if not (both := [example for example in by_tag[tag] if example in ours and example in theirs]):
                continue
            scores = [[fmean(side[example]) for example in both] for side in (ours, theirs)]
            gaps = [x - y for x, y in zip(*scores, strict=True)]
            wins, losses = sum(gap > 0 for gap in gaps), sum(gap < 0 for gap in gaps)
            counts = len(both), wins, losses, len(both) - wins - losses
            interval = clustered_interval(gaps, [clusters[example] for example in both])
            unpaired = len(by_tag[tag]) - len(both)
            found.append(
                Comparison(
                    name,
                    criterion,
                    judge,
                    tag,
                    *counts,
                    sum(scores[0]),
                    sum(scores[1]),
                    fmean(gaps),
                    interval,
                    unpaired,
                )
            )
    if not found:
        raise NotFoundError(
            f"{a} and {b} have no example with verdicts by the same criterion and judge",
            "judge both; if their references differ, import both --against one dataset",
        )
    return found
