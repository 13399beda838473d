"""One pass over a file of a run, for all that its rows say of scores, groups and tags. No text comes out of it."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from cas.datasets.mapping import logged
from cas.datasets.mapping.extract import read_columns
from cas.datasets.mapping.fields import Mapping
from cas.datasets.mapping.logged import Keys, short_keys
from cas.datasets.mapping.paths import FieldPath, parse_path
from cas.datasets.read import groups
from cas.datasets.read.dataset import Dataset
from cas.datasets.read.groups import Grouping, joined_rows
from cas.datasets.read.scan import scan_lines
from cas.errors import UsageError
from cas.evaluation.values import Column, Floats, column_of, joined_columns
from cas.store.rows.lines import Indexes
from cas.store.store import Store
from cas.support.parallel import Workers

LoggedKey = tuple[str | None, str]
"""A task and a metric."""


class RowFacts(NamedTuple):
    """Each array has an entry for each row, unless there is nothing to say."""

    rows: int
    fields: dict[str, Column]
    items: Keys | None
    tasks: dict[str | None, Indexes]
    scored: dict[LoggedKey, Indexes]
    """The rows that have each score of an evaluator's."""
    scores: dict[LoggedKey, Floats]
    inputs: Keys | None
    grouping: Grouping | None


def paths_for(field: str) -> list[FieldPath]:
    """A field of just that name goes before a path."""
    try:
        return list(dict.fromkeys([(field,), parse_path(field)]))
    except UsageError:
        return [(field,)]


def read_facts(store: Store, workers: Workers, dataset: Dataset, fields: Sequence[str], with_inputs: bool) -> RowFacts:
    """Inputs are read only if several examples may share one."""
    mapping = dataset.mapping
    is_own = not (mapping.traces or {}).get("against")
    with_inputs &= is_own and mapping.reference is not None
    with_grouping = is_own and (mapping.group is not None or bool(mapping.tags))
    if not (fields or with_inputs or with_grouping or logged.is_logged(mapping)):
        return RowFacts(dataset.rows, {}, None, {}, {}, {}, None, None)
    blocks = list(scan_lines(store, dataset, partial(_of_block, mapping, fields, with_inputs, with_grouping), workers))
    scored = joined_rows((block.rows, block.scored) for block in blocks)

    def joined(arrays: list[Any]) -> Any:
        return None if arrays[0] is None else np.concatenate(arrays)

    return RowFacts(
        dataset.rows,
        {field: joined_columns([block.fields[field] for block in blocks]) for field in fields},
        joined([block.items for block in blocks]),
        joined_rows((block.rows, block.tasks) for block in blocks),
        scored,
        {key: joined([block.scores[key] for block in blocks if key in block.scores]) for key in scored},
        joined([block.inputs for block in blocks]),
        groups.joined([block.grouping for block in blocks if block.grouping]) if with_grouping else None,
    )


def _of_block(
    mapping: Mapping, fields: Sequence[str], with_inputs: bool, with_grouping: bool, lines: bytes
) -> RowFacts:
    of_log = [(logged.TASK,), (logged.ITEM,), (logged.SCORES,)] if logged.is_logged(mapping) else []
    paths: list[FieldPath] = [*of_log, *(path for field in fields for path in paths_for(field))]
    paths += mapping.input if with_inputs else ()
    paths += [*mapping.tags, *filter(None, [mapping.group])] if with_grouping else ()
    columns = dict(zip(paths, read_columns(lines, paths), strict=True))
    rows = len(columns[paths[0]])
    facts = RowFacts(
        rows, {field: column_of(_either(columns, field)) for field in fields}, None, {}, {}, {}, None, None
    )
    if of_log:
        facts = _with_log(facts, *(columns[path] for path in of_log))
    if with_inputs:
        inputs = [columns[path] for path in mapping.input]
        facts = facts._replace(inputs=short_keys(inputs[0] if len(inputs) == 1 else zip(*inputs, strict=True)))
    if with_grouping:
        tags = list(zip(*(columns[path] for path in mapping.tags), strict=True))
        facts = facts._replace(
            grouping=groups.grouping_of(columns[mapping.group] if mapping.group else [None] * rows, tags)
        )
    return facts


def _either(columns: dict[FieldPath, list[Any]], field: str) -> list[Any]:
    named, *others = (columns[path] for path in paths_for(field))
    return [a if a is not None else b for a, b in zip(named, others[0], strict=True)] if others else named


def _with_log(facts: RowFacts, tasks: list[Any], items: list[Any], scores: list[Any]) -> RowFacts:
    alike = defaultdict(list)
    for row, (task, own) in enumerate(zip(tasks, scores, strict=True)):
        alike[task, *(own or ())].append(row)
    by_task, scored = defaultdict[str | None, list[int]](list), defaultdict[LoggedKey, list[int]](list)
    for (task, *metrics), rows in alike.items():
        by_task[task] += rows
        for metric in metrics:
            scored[task, metric] += rows
    return facts._replace(
        items=short_keys(tasks) + short_keys(items),
        tasks={task: np.array(rows) for task, rows in by_task.items()},
        scored={key: np.array(rows) for key, rows in scored.items()},
        scores={key: np.array([scores[row][key[1]] for row in rows], np.float64) for key, rows in scored.items()},
    )
