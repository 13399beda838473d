"""A measure is one score of a run's traces, whether a judge gave it or the rows record it."""

from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from cas.datasets.mapping.logged import Keys
from cas.datasets.mapping.paths import dotted_name
from cas.evaluation.row_facts import paths_for
from cas.evaluation.values import Floats
from cas.graph.kinds.criterion import CriterionRecord
from cas.graph.kinds.judge import JudgeRecord
from cas.store.rows.lines import Indexes
from cas.store.sorting import Mask, firsts


@dataclass(frozen=True)
class Measure:
    source: Literal["judge", "field", "log"]
    name: str
    """The criterion's name, the field, or the evaluator's metric."""
    criterion: str
    judge: str
    """Measures of two runs compare if these ids are equal."""
    traces: Indexes
    values: Floats
    """NaN where it is UNKNOWN."""
    items: Keys
    """What each value is averaged with first: its example's repeats, or those of the evaluator's item."""
    task: str | None = None
    field: str | None = None
    pass_at: float | None = None
    lacking: int = 0
    """The traces that should have a value, and have none."""
    is_listed: bool = True
    """False for a score of which its evaluator reports only other statistics."""

    @property
    def key(self) -> str:
        name = self.name if self.pass_at is None else f"{self.name}>={self.pass_at:g}"
        return f"{self.task}/{name}" if self.task else name

    @property
    def outcomes(self) -> Floats:
        """The values, or under a threshold 1 and 0."""
        return (
            self.values
            if self.pass_at is None
            else np.where(np.isnan(self.values), np.nan, self.values >= self.pass_at)
        )

    def among(self, kept: Mask) -> "Measure":
        return replace(self, traces=self.traces[kept], values=self.values[kept], items=self.items[kept])


class Means(NamedTuple):
    """Sorted by key."""

    keys: Keys
    values: Floats
    first: Indexes
    """For each, one of the values that it is the mean of."""


def means_by(keys: Keys, values: Floats) -> Means:
    """Of the values that are known."""
    known = np.flatnonzero(~np.isnan(values))
    order = known[np.argsort(keys[known])]
    starts = np.flatnonzero(firsts(keys := keys[order]))
    if len(starts) == len(order):
        return Means(keys, values[order], order)
    return Means(
        keys[starts], np.add.reduceat(values[order], starts) / np.diff(starts, append=len(order)), order[starts]
    )


def outcome_of(value: float) -> str | None:
    """None for partial credit."""
    return "UNKNOWN" if value != value else {1.0: "PASS", 0.0: "FAIL"}.get(value)


def short_name(field: str) -> str:
    """Its last key, so that `small.f1` compares with `large.f1`."""
    path = paths_for(field)[-1]
    return dotted_name(path[-2:] if path[-1:] == ("value",) else path[-1:])


def recorded_criterion(name: str) -> CriterionRecord:
    return CriterionRecord.of(name=name, question="Does the recorded score pass?")


def recorded_judge(name: str, pass_at: float | None) -> JudgeRecord:
    return JudgeRecord.of(
        adapter="recorded", model=name, template="", template_version=1, sampling={"pass_at": pass_at}
    )


def is_recorded(judge: Any) -> bool:
    """Whether a judge stands for a field of the rows. It then has no verdicts: a score belongs to its own trace."""
    return (
        isinstance(judge, JudgeRecord)
        and (judge.adapter, judge.template) == ("recorded", "")
        and judge.sampling.keys() == {"pass_at"}
    )
