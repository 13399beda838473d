"""`judge --score`: a field of a run's rows becomes one of its scores. Its values stay in the rows."""

import math
import shlex
from collections import Counter

import numpy as np

from cas.datasets.mapping import logged
from cas.datasets.mapping.paths import spelling
from cas.datasets.read.lookup import rows_at
from cas.errors import BadInputError, UsageError
from cas.evaluation.definitions import Definition, criterion_of
from cas.evaluation.judging import Failure, Judged, ScoreOptions, keep_judged
from cas.evaluation.measures import Measure, means_by, recorded_criterion, recorded_judge, short_name
from cas.evaluation.runs import Run
from cas.evaluation.scoring import Scoring
from cas.evaluation.values import MISSING
from cas.evaluation.verdicts import counted
from cas.graph import events
from cas.graph.events import Stamp, WasScored
from cas.splits.gate import Gate
from cas.store.locks.leases import Lease
from cas.store.store import Store
from cas.support.parallel import Workers


def import_scores(
    store: Store, name: str, field: str, pass_at: float | None, criterion: Definition | None, options: ScoreOptions
) -> Judged:
    if pass_at is not None and not math.isfinite(pass_at):
        raise UsageError("--pass-at takes a finite number")
    run = Run(store, name, options.get("pile"), options.get("salt"))
    field = spelling(field, rows_at(store, run.datasets[-1].contents, [0])[0])
    asked = criterion_of(store, criterion) if criterion else recorded_criterion(short_name(field))
    judge = recorded_judge(short_name(field), pass_at)
    with Lease(store, [run.id]), Workers(Scoring.__module__) as workers:
        run.release(Gate(store, "judge", options.get("purpose")))
        scoring = Scoring(run, workers, fields=[field], with_inputs=False)
        traces, values, lacking = scoring.standing_in(field, run.chosen)
        if lacking and not len(traces):
            raise _no_scores(run, field, Counter(lacking.values()))
        with store.write() as txn:
            keep_judged(txn, run.id, [asked, judge])
            is_new = events.add_once(txn, run.id, WasScored(field, asked.id, judge.id, run.pile, run.salt, Stamp.now()))
    measure = Measure("field", field, asked.id, judge.id, traces, values, scoring.items[traces], pass_at=pass_at)
    means = means_by(measure.items, values).values
    is_rate = pass_at is not None or not ((values < 0) | (values > 1)).any()  # a rating of 1 out of 5 is no PASS
    failed = zip(run.entries(np.array(list(lacking), np.intp)), lacking.values(), strict=True)
    return Judged(
        run.id,
        asked.id,
        judge.id,
        len(traces) + len(lacking),
        len(traces) * is_new,
        counted(measure.outcomes if is_rate else values[np.isnan(values)]),
        [Failure(entry.id, cause) for entry, cause in failed],
        float(means.mean()) if len(means) else None,
    )


def _no_scores(run: Run, field: str, causes: Counter[str]) -> BadInputError:
    if cause := next((cause for cause, _ in causes.most_common() if cause != MISSING), None):
        return BadInputError(f"no row of {run.name} has a score in {field!r}: {cause}")
    [row] = rows_at(run.store, run.datasets[-1].contents, [0])
    hint = f"the rows have {shlex.join(list(row)[:30])}"
    if logged.SCORES in row:
        hint = f"the log's own scores need no --score: cas scores {shlex.quote(run.name)}"
    return BadInputError(f"no row of {run.name} has the field {field!r}", hint)
