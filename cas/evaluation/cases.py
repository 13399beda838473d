"""`compare --show`: the examples that one run won or lost, with what both said."""

from collections.abc import Iterator
from typing import Any, Literal, TypedDict

import numpy as np

from cas.datasets.mapping import logged
from cas.datasets.mapping.paths import follow
from cas.errors import UsageError
from cas.evaluation import verdicts
from cas.evaluation.compare import Comparing, Paired
from cas.evaluation.lookup import Trace
from cas.evaluation.measures import Measure, outcome_of
from cas.evaluation.row_facts import paths_for
from cas.graph.trace_table import TraceEntry
from cas.store.rows.lines import Indexes
from cas.store.store import Store

Side = Literal["losses", "wins"]
_SIGNS = {"losses": -1, "wins": 1}
_CASES_PER_READ = 500


class Answer(TypedDict):
    trace_id: str
    repeat_index: int
    output: Any
    outcome: str | None
    score: float | None
    note: str | None


class Case(TypedDict):
    criterion: str
    example_id: str
    input: Any
    reference: Any
    a: list[Answer]
    b: list[Answer]


def cases(comparing: Comparing, shown: Side, limit: int | None) -> Iterator[Case]:
    """For each score, in the order of the first run's rows."""
    if shown not in _SIGNS:
        raise UsageError(f"cannot show {shown!r}", "show losses or wins")
    return (case for pair in comparing.pairs for case in _of_pair(comparing, pair, _SIGNS[shown], limit))


def _of_pair(comparing: Comparing, pair: Paired, sign: int, limit: int | None) -> Iterator[Case]:
    wanted = np.flatnonzero(pair.signs == sign)
    keys = pair.keys[wanted[np.argsort(pair.first_traces[wanted])][:limit]]
    sides = [_Side(comparing, pair, side) for side in (0, 1)]
    for start in range(0, len(keys), _CASES_PER_READ):
        for ours, theirs in zip(*(side.answers(keys[start : start + _CASES_PER_READ]) for side in sides), strict=True):
            trace = ours[0][0]
            answers = [[answer for _, answer in side] for side in (ours, theirs)]
            yield Case(
                criterion=pair.name,
                example_id=trace["example_id"],
                input=trace["input"],
                reference=trace["reference"],
                a=answers[0],
                b=answers[1],
            )


class _Side:
    def __init__(self, comparing: Comparing, pair: Paired, side: int) -> None:
        self._measure, self._traces, scoring = pair.measures[side], comparing.traces[side], comparing.scorings[side]
        keys = self._measure.items if pair.by_item else scoring.examples[self._measure.traces]
        self._run, self._order = scoring.run, np.argsort(keys, kind="stable")
        self._keys, self._outcomes = keys[self._order], self._measure.outcomes

    def answers(self, keys: Any) -> Iterator[list[tuple[Trace, Answer]]]:
        ends = zip(np.searchsorted(self._keys, keys), np.searchsorted(self._keys, keys, "right"), strict=True)
        places: list[Indexes] = [self._order[start:stop] for start, stop in ends]
        entries = self._run.entries(self._measure.traces[every := np.concatenate(places)])
        found = map(self._answer, every.tolist(), entries, self._traces.read(entries))
        return ([next(found) for _ in each] for each in places)

    def _answer(self, place: int, entry: TraceEntry, trace: Trace) -> tuple[Trace, Answer]:
        score = float(self._measure.values[place])
        return trace, Answer(
            trace_id=entry.id,
            repeat_index=entry.repeat,
            output=trace["output"],
            outcome=outcome_of(float(self._outcomes[place])),
            score=score if score == score else None,
            note=_note(self._run.store, self._measure, entry, trace["metadata"]),
        )


def _note(store: Store, measure: Measure, entry: TraceEntry, metadata: dict[str, Any]) -> str | None:
    if measure.source == "judge":
        with store.read() as txn:
            verdict = verdicts.at(txn, entry.content + verdicts.key_suffix(measure.criterion, measure.judge))
        return verdict.note if verdict else None
    if measure.field is None:
        note = follow(metadata, (logged.NOTES, measure.name))
    else:
        note = follow(metadata, (*paths_for(measure.field)[-1][:-1], "explanation"))
    return None if note is None else str(note)
