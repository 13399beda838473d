"""`scores`: one table of runs and steps."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, NotRequired, TypedDict

import numpy as np

from cas.access.resolving import resolve
from cas.errors import AmbiguousNameError, NotFoundError, UsageError
from cas.evaluation import settings
from cas.evaluation.clusters import Clusters, Known
from cas.evaluation.judging import ScoreOptions
from cas.evaluation.measures import Measure, means_by
from cas.evaluation.runs import Run
from cas.evaluation.scoring import Scoring
from cas.evaluation.statistics import RATE, are_rates, clustered_spread
from cas.graph import ref_names, refs
from cas.graph.kinds.build import metrics_of
from cas.graph.kinds.run import RunRecord
from cas.graph.target import Target, target_of
from cas.identity.canonical import canonical_json
from cas.splits.gate import Gate
from cas.store.store import Store
from cas.support.parallel import Workers


class TableOptions(ScoreOptions, total=False):
    sort: str | None
    """A score or a setting. The highest comes first."""
    reverse: bool
    versions: bool
    """Every version of the refs that fit, and not only the newest."""


class Score(TypedDict):
    value: float | None
    count: NotRequired[int]
    """The examples that it is the mean of; for an evaluator's log, its items."""
    stderr: NotRequired[float | None]
    interval: NotRequired[tuple[float, float] | None]
    unknown: NotRequired[int]
    """The traces that it leaves out, since they are UNKNOWN or have no score."""


class Scored(TypedDict):
    name: str
    id: str
    kind: str
    settings: dict[str, Any]
    """Those that differ within the table; all, if it has one row."""
    scores: dict[str, Score]


class _Key(NamedTuple):
    name: str
    maker: tuple[str, ...] = ()
    """What tells it from another score of that name."""


def score_table(store: Store, patterns: Sequence[str], options: TableOptions) -> list[Scored]:
    gate, known = Gate(store, "scores", options.get("purpose")), Known()
    rows: list[Scored] = []
    found: list[dict[_Key, Score]] = []
    with Workers(Scoring.__module__) as workers:
        for name, target in _targets(store, patterns or ["*"], options.get("versions", False)).items():
            with store.read() as txn:
                use = target.use(txn)
                own = settings.of_step(txn, use.id) if target.is_step else settings.of_run(txn, name, use)
                scores = {_Key(key): Score(value=value) for key, value in metrics_of(txn, use.id).items()}
            if not target.is_step:
                run = Run(store, name, options.get("pile"), options.get("salt"), target)
                scores = _of_run(Scoring(run, workers, with_inputs=not known.has_inputs(run)), known)
                if scores:
                    gate.apart.add(name)
                    run.release(gate)
                del run
            elif options.get("pile"):
                scores = {}
            rows.append(
                Scored(name=name, id=target.id, kind="step" if target.is_step else "run", settings=own, scores={})
            )
            found.append(scores)
    names = _names([key for scores in found for key in scores])
    for row, scores in zip(rows, found, strict=True):
        row["scores"] = {names[key]: score for key, score in scores.items()}
    _spell_out_tasks(rows)
    rows = _sorted(rows, key, options.get("reverse", False)) if (key := options.get("sort")) else rows
    _keep_differing(rows)
    return rows[::-1] if options.get("reverse") and not key else rows


def _targets(store: Store, patterns: Sequence[str], with_versions: bool) -> dict[str, Target]:
    """A pattern passes over whatever is neither a run nor a step with metrics."""
    found: dict[str, Target] = {}
    for pattern in patterns:
        with store.read() as txn:
            named, every = ref_names.lookup(txn, pattern), ref_names.fitting(txn, pattern)
            is_pattern, fitting = every is not None, every or []
            if with_versions:
                fitting = [
                    v for ref in fitting or filter(None, [named]) for v in refs.history(txn, ref.ref) if not v.removed
                ]
            fitting = [v for v in fitting if v.kind == RunRecord.object_kind or (v.build and metrics_of(txn, v.build))]
            found |= {ref_names.label(txn, version): target_of(version) for version in fitting}
        if is_pattern and not fitting:
            raise NotFoundError(f"no run, and no step with metrics, fits {pattern}", "cas ls")
        if not fitting:
            found[str(pattern)] = target = resolve(store, pattern)
            if target.kind != RunRecord.object_kind and not target.is_step:
                raise UsageError(f"{pattern} is a {target.kind}, not a run or a step")
    return found


def _of_run(scoring: Scoring, known: Known) -> dict[_Key, Score]:
    measures = [part for measure in scoring.measures() if measure.is_listed for part in _parts(scoring, measure)]
    clusters = Clusters([scoring], known) if measures else None
    scores = {
        _Key(m.key, (m.judge, m.criterion) if m.source == "judge" else ()): _score(scoring, m, clusters)
        for m in measures
        if clusters
    }
    for task, metric, value, stderr in () if scoring.run.pile else scoring.logged[1]:
        score = Score(value=value) if stderr is None else Score(value=value, stderr=stderr)
        scores[_Key(f"{task}/{metric}" if task else metric)] = score
    return scores


def _parts(scoring: Scoring, measure: Measure) -> Iterator[Measure]:
    """Beside the share that passes, the mean of the numbers; and beside all tasks, each of them."""
    for each in [measure] if measure.pass_at is None else [replace(measure, pass_at=None), measure]:
        yield each
        for task, traces in scoring.tasks.items() if each.source != "log" and len(scoring.tasks) > 1 else ():
            if len((part := each.among(np.isin(each.traces, traces))).traces):
                yield replace(part, task=task, lacking=0)


def _score(scoring: Scoring, measure: Measure, clusters: Clusters) -> Score:
    means = means_by(measure.items, measure.outcomes)
    score = Score(value=None, count=len(means.keys), stderr=None, interval=None)
    if len(means.keys):
        examples = clusters.of(scoring.examples[measure.traces[means.first]])
        score["value"] = float(means.values.mean())
        if spread := clustered_spread(means.values, examples, RATE if are_rates(means.values) else None):
            score["stderr"], score["interval"] = spread
    score["unknown"] = measure.lacking + int(np.isnan(measure.values).sum())
    return score


def _names(keys: list[_Key]) -> dict[_Key, str]:
    """Scores of one name by different judges or criteria never share a column."""
    makers = defaultdict(set)
    for name, maker in keys:
        makers[name].add(maker)

    def name_of(key: _Key) -> str:
        if len(rivals := makers[key.name]) == 1 or not key.maker:
            return key.name
        has_own_judge = sum(other[:1] == key.maker[:1] for other in rivals) == 1
        return f"{key.name} (judge {key.maker[0][:7]}{'' if has_own_judge else f', criterion {key.maker[1][:7]}'})"

    return {key: name_of(key) for key in keys}


def _spell_out_tasks(rows: list[Scored]) -> None:
    """A setting that one run has for each task apart is given so for the others too."""
    apart = {key.rpartition("/")[2] for row in rows for key in row["settings"] if "/" in key}
    for row in rows:
        tasks = list(dict.fromkeys(key.partition("/")[0] for key in row["scores"] if "/" in key))
        for key in apart.intersection(row["settings"]) if tasks else ():
            row["settings"] |= dict.fromkeys((f"{task}/{key}" for task in tasks), row["settings"].pop(key))


def _keep_differing(rows: list[Scored]) -> None:
    """A run and a step have other settings in any case, so each is held only against its own kind."""
    whole = [(row["kind"], row["settings"]) for row in rows]
    for kind in {row["kind"] for row in rows} if len(rows) > 1 else ():
        alike = [settings for other, settings in whole if other == kind]
        alike = alike if len(alike) > 1 else [settings for _, settings in whole]
        same = [key for key in alike[0] if len({canonical_json([key in own, own.get(key)]) for own in alike}) == 1]
        for row in rows:
            if row["kind"] == kind:
                row["settings"] = {key: value for key, value in row["settings"].items() if key not in same}


def _sorted(rows: list[Scored], wanted: str, lowest_first: bool) -> list[Scored]:
    """Rows that lack the key come last."""
    values = [row["settings"] | {key: score["value"] for key, score in row["scores"].items()} for row in rows]
    scores = list(dict.fromkeys(key for row in rows for key in row["scores"]))
    fitting = [wanted] if any(wanted in each for each in values) else []
    for fits in (lambda key: wanted in key.replace(",", "/").split("/"), lambda key: wanted in key):
        fitting = fitting or list(filter(fits, scores))
    if len(fitting) != 1:
        error = AmbiguousNameError if fitting else NotFoundError
        problem = f"{len(fitting)} scores fit {wanted!r}" if fitting else f"there is no score or setting {wanted!r}"
        raise error(problem, f"sort by one of: {' '.join((fitting or scores)[:30])}")

    def order(value: Any) -> tuple[bool, Any]:
        try:
            return True, float(value)  # a setting from the command line is text
        except (TypeError, ValueError):
            return False, str(value)

    keyed = [(own.get(fitting[0]), row) for own, row in zip(values, rows, strict=True)]
    known = sorted(
        (each for each in keyed if each[0] is not None), key=lambda each: order(each[0]), reverse=not lowest_first
    )
    return [row for _, row in known] + [row for value, row in keyed if value is None]
