"""All that was said of traces: labels, verdicts and recorded scores."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, TypedDict

import numpy as np

from cas.evaluation import verdicts
from cas.evaluation.measures import is_recorded, outcome_of
from cas.evaluation.runs import Run
from cas.evaluation.scoring import Scoring
from cas.graph import events, objects
from cas.graph.events import WasImported
from cas.graph.kinds.label import labels_on
from cas.graph.trace_table import TraceEntry
from cas.identity.piles import Pile
from cas.splits.gate import Gate
from cas.store.catalogue.transaction import Transaction
from cas.store.store import Store
from cas.support.parallel import Workers


class Said(TypedDict):
    labels: list[dict[str, Any]]
    verdicts: list[dict[str, Any]]
    """A recorded score also has its `name` and its `score`. Partial credit has no outcome."""


class Pair(Said):
    """A trace, with all that was said of it."""

    trace_id: str
    example_id: str
    repeat_index: int


def paired(store: Store, name: str, pile: Pile | None, salt: str | None, purpose: str | None) -> list[Pair]:
    """Each trace that has a label or a verdict, with all of them."""
    gate, run = Gate(store, "pairs", purpose), Run(store, name, pile, salt)
    gate.insist_on_purpose("reading labels and verdicts together")
    entries = run.entries(traces := run.distinct())
    said = _said_of_all(run, entries)
    run.chosen = np.zeros_like(run.chosen)
    run.chosen[traces] = [any(each.values()) for each in said]
    run.release(gate)
    return [
        Pair(trace_id=entry.id, example_id=entry.example, repeat_index=entry.repeat, **each)
        for entry, each in zip(entries, said, strict=True)
        if any(each.values())
    ]


def said_of(store: Store, run_id: str, entry: TraceEntry) -> Said:
    with store.read() as txn:
        judges = [objects.load(txn, judge) for _, judge in verdicts.judged_pairs(txn, run_id)]
        has_scores = any(map(is_recorded, judges)) or any(event.log for event in events.of(txn, run_id, WasImported))
        if not has_scores:  # then the run need not be read
            return _stored(txn, entry)
    run = Run(store, run_id)
    run.chosen = run.columns.id == int(entry.id[:16], 16)
    return _said_of_all(run, [entry])[0]


def _stored(txn: Transaction, entry: TraceEntry) -> Said:
    labels = [{"id": id, **vars(label)} for id, label in labels_on(txn, entry.id).items()]
    given = (v for v in verdicts.all_of(txn, entry.content) if not _is_recorded(txn, v.judge))
    return Said(
        labels=[{key: value for key, value in label.items() if key != "trace"} for label in labels],
        verdicts=[verdict._asdict() for verdict in given],
    )


def _is_recorded(txn: Transaction, judge: str) -> bool:
    return objects.exists(txn, judge) and is_recorded(objects.load(txn, judge))


def _said_of_all(run: Run, entries: Sequence[TraceEntry]) -> list[Said]:
    scores = defaultdict(list)
    with Workers(Scoring.__module__) as workers:
        scoring = Scoring(run, workers, with_inputs=False)
        measures = [*scoring.logged[0], *scoring.recorded()]
    for measure in measures:
        ids, values = run.columns.id[measure.traces].tolist(), measure.values.tolist()
        for id, value, outcome in zip(ids, values, measure.outcomes.tolist(), strict=True):
            scores[id].append((measure, value, outcome))
    with run.store.read() as txn:
        stamps = {event.dataset: event.by for event in events.of(txn, run.id, WasImported)}
    said = list(run.store.read_each(_stored, entries))
    for entry, each in zip(entries, said, strict=True):
        user, host, time, _ = stamps[entry.dataset]
        for measure, value, outcome in scores.get(int(entry.id[:16], 16), ()):
            fields = measure.criterion, measure.judge, outcome_of(outcome), None, entry.id, user, host, time
            remark = dict(zip(verdicts.Verdict._fields, fields, strict=True))
            each["verdicts"].append(remark | {"name": measure.key, "score": value if value == value else None})
    return said
