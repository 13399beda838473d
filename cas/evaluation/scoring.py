"""Working out all the measures of one run."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cas.datasets.mapping.logged import Keys
from cas.errors import BadInputError
from cas.evaluation import verdicts
from cas.evaluation.columns import first_of_each
from cas.evaluation.logs.header import Header, Reported
from cas.evaluation.measures import Measure, is_recorded, means_by, recorded_criterion, recorded_judge, short_name
from cas.evaluation.row_facts import LoggedKey, RowFacts, read_facts
from cas.evaluation.runs import Run
from cas.evaluation.values import MISSING, Floats
from cas.graph import events, objects
from cas.graph.events import WasImported, WasScored
from cas.graph.kinds.criterion import CriterionRecord
from cas.graph.kinds.judge import JudgeRecord
from cas.identity.piles import PILES
from cas.store.rows.lines import Indexes
from cas.store.sorting import Mask, among, firsts, heads
from cas.support.parallel import Workers


class FieldScores(NamedTuple):
    """For each entry of a run's columns."""

    values: Floats
    causes: np.ndarray
    """Why it has no score, or None."""


class Scoring:
    """`fields` are read besides those that the run has been scored by."""

    def __init__(self, run: Run, workers: Workers, *, fields: Sequence[str] = (), with_inputs: bool = True) -> None:
        from cas.evaluation.format_1_scores import OldScores

        self.run, self._workers, self._with_inputs, self._columns = run, workers, with_inputs, run.columns
        with run.store.read() as txn:
            self._declared = events.of(txn, run.id, WasScored)
            logs = {event.dataset: event.log for event in events.of(txn, run.id, WasImported) if event.log}
            pairs = verdicts.judged_pairs(txn, run.id)
            recorded = [pair for pair in pairs if is_recorded(objects.load(txn, pair[1]))]
        self.judged = [pair for pair in pairs if pair not in recorded]
        self.headers = [Header.from_json(logs[file.id]) if file.id in logs else None for file in run.datasets]
        declared = {(event.criterion, event.judge) for event in self._declared}
        self._old = OldScores(run, [pair for pair in recorded if pair not in declared])
        self._new_fields = set(fields) - {event.field for event in self._declared}
        self._fields = list(dict.fromkeys([*fields, *(event.field for event in self._declared), *self._old.fields]))

    @cached_property
    def facts(self) -> list[RowFacts]:
        store = self.run.store
        return [read_facts(store, self._workers, file, self._fields, self._with_inputs) for file in self.run.datasets]

    @cached_property
    def examples(self) -> Keys:
        return heads(self._columns.example)

    @cached_property
    def items(self) -> Keys:
        items = self.examples.copy()
        for file, facts in enumerate(self.facts):
            if facts.items is not None:
                part = self._columns.of_file(file)
                items[part] ^= facts.items[self._columns.position[part]]
        return items

    def traces_of(self, file: int, rows: Indexes) -> tuple[Indexes, Indexes]:
        """The traces that some rows of a file give, and for each the index of its row among those."""
        which = np.full(self.run.datasets[file].rows, -1)
        which[rows] = np.arange(len(rows))
        which = which[self._columns.position[part := self._columns.of_file(file)]]
        return np.flatnonzero(which >= 0) + part.start, which[which >= 0]

    @cached_property
    def tasks(self) -> dict[str, Indexes]:
        """The traces of each."""
        found = defaultdict(list)
        for file, facts in enumerate(self.facts):
            for task, rows in facts.tasks.items():
                found[task].append(self.traces_of(file, rows)[0])
        return {task: np.concatenate(parts) for task, parts in found.items() if task}

    def measures(self, borrowed: Collection[tuple[str, str]] = ()) -> list[Measure]:
        """A `borrowed` criterion and judge count only if all traces have verdicts: a chance few would mislead."""
        judged = (self._of_judge(*pair) for pair in dict.fromkeys([*self.judged, *borrowed]))
        kept = [each for each in judged if not each.lacking or (each.criterion, each.judge) in self.judged]
        return [each for each in (*self.logged[0], *self.recorded(), *kept) if len(each.traces)]

    def recorded(self) -> Iterator[Measure]:
        """Of the fields that the run was scored by."""
        scopes: dict[tuple[str, str, str], Mask] = {}
        for field, criterion, judge, pile, salt, _ in self._declared:
            piles = self.run.piles().get(salt or "") if pile else None
            scope = np.full(len(self.run.chosen), not pile) if piles is None else piles == PILES.index(pile)
            scopes[field, criterion, judge] = scopes.get((field, criterion, judge), scope) | scope
        for (field, criterion, judge), scope in (scopes | self._old.resolved(self.of_field)).items():
            with self.run.store.read() as txn:
                name = objects.load_as(txn, criterion, CriterionRecord).name
                pass_at = objects.load_as(txn, judge, JudgeRecord).sampling["pass_at"]
            traces, values, lacking = self.standing_in(field, scope & self.run.chosen)
            name = self._own_name(field) if criterion == recorded_criterion(short_name(field)).id else name
            found = traces, values, self.items[traces]
            yield Measure("field", name, criterion, judge, *found, None, field, pass_at, len(lacking))

    def _own_name(self, field: str) -> str:
        """Without the key that it shares with the output, which names the model."""
        output = self.run.datasets[-1].mapping.trace_paths()["output"]
        return field.removeprefix(f"{output[0]}.") if len(output) > 1 else field

    def of_field(self, field: str) -> FieldScores:
        """A list has a score for each of the row's outputs, and a single score is for all of them."""
        values, causes = [], []
        for file, facts in enumerate(self.facts):
            column, rows = facts.fields[field], self._columns.position[self._columns.of_file(file)]
            places, own = rows, column.causes[rows]
            if column.lengths.any():
                sizes, lengths, counts = np.maximum(column.lengths, 1), column.lengths[rows], np.bincount(rows)[rows]
                own[(lengths > 0) & (lengths != counts)] = "it has a list of scores, but not one for each output"
                nth = np.arange(len(rows)) - np.searchsorted(rows, rows)
                places = (np.cumsum(sizes) - sizes)[rows] + nth * (lengths == counts)
            values.append(column.values[places])
            causes.append(own)
        return FieldScores(np.concatenate(values), np.concatenate(causes))

    def standing_in(self, field: str, scope: Mask) -> tuple[Indexes, Floats, dict[int, str]]:
        """The traces that have a score, those scores, and why each other has none."""
        values, causes = self.of_field(field)
        has_score = ~causes.astype(bool)
        traces = self._standing(field, np.flatnonzero(scope & has_score), values)
        others = np.flatnonzero(scope & ~has_score)
        others = others[~among(self._columns.id[others], self._columns.id[traces])]
        others = others[first_of_each(self._columns.id[others])]
        return traces, values[traces], {at: causes[at] or MISSING for at in others.tolist()}

    def _standing(self, name: str, traces: Indexes, values: Floats) -> Indexes:
        """Of the rows that score one trace of one item, the first stands. `values` has all traces'."""
        keys = self.items[traces] ^ self._columns.id[traces]
        if firsts(np.sort(keys)).all():
            return traces
        order = np.argsort(keys, kind="stable")
        traces, is_first = traces[order], firsts(keys[order])
        first = traces[np.flatnonzero(is_first)[np.cumsum(is_first) - 1]]
        # Files that differ are refused when they or the field come, but a pull or an older cas may have joined them.
        rivals = (self._columns.file[traces] == self._columns.file[first]) | (name in self._new_fields)
        if len(odd := np.flatnonzero(rivals & ~np.isclose(values[traces], values[first], equal_nan=True))):
            if self._columns.file[traces[odd[0]]] != self._columns.file[first[odd[0]]]:
                raise BadInputError(
                    f"two files of {self.run.name} have one trace, and differ in {name}",
                    "add the one that you mean under another --run name",
                )
            rows = sorted(int(self._columns.position[each[odd[0]]]) + 1 for each in (traces, first))
            raise BadInputError(
                f"rows {rows[0]:,} and {rows[1]:,} of {self.run.name} are one trace, and differ in {name}",
                "if they are repeats, import them with --number-repeats. If they are lm-eval's filters, import the log "
                "with no --output: `cas scores` then has each apart",
            )
        return np.sort(traces[is_first])

    def _of_judge(self, criterion: str, judge: str) -> Measure:
        with self.run.store.read() as txn:
            name = objects.load_as(txn, criterion, CriterionRecord).name
        traces = np.flatnonzero(self.run.chosen)
        traces = self._standing(name, traces, np.zeros(len(self.run.chosen)))
        is_there, values = verdicts.values_of(self.run.store, self._columns.content[traces], criterion, judge)
        traces, lacking = traces[is_there], int((~is_there).sum())
        return Measure("judge", name, criterion, judge, traces, values[is_there], self.items[traces], lacking=lacking)

    @cached_property
    def logged(self) -> tuple[list[Measure], list[Reported]]:
        """The evaluators' scores: those that are means over traces, and those that are known only as reported."""
        measured, stated = defaultdict[LoggedKey, list[int]](list), defaultdict[LoggedKey, list[int]](list)
        reported: dict[tuple[int, LoggedKey], Reported] = {}
        for file, (facts, header) in enumerate(zip(self.facts, self.headers, strict=True)):
            own = {(each.task, each.metric): each for each in header.reported} if header else {}
            reported |= {(file, key): each for key, each in own.items()}
            for key in {**own, **facts.scored}:
                (measured if _is_mean(facts, key, own.get(key)) else stated)[key].append(file)
        tasks = {(file, key[0]) for file, key in reported}
        measures = [
            self._of_log(key, files, any((f, key) in reported or (f, key[0]) not in tasks for f in files))
            for key, files in measured.items()
            if key not in stated
        ]
        whole = [key for key, files in stated.items() if self._is_whole(key, files, measured.get(key, []))]
        return measures, [reported[stated[key][-1], key] for key in whole]

    def _is_whole(self, key: LoggedKey, stating: list[int], measuring: list[int]) -> bool:
        """Whether the newest log that reports a score has all the examples that the score is about."""
        *earlier, newest = files = sorted([*stating, *measuring])

        def examples(file: int) -> Keys:
            rows = self.facts[file].tasks.get(key[0], np.arange(self.facts[file].rows))
            return self.examples[self.traces_of(file, rows)[0]]

        if newest in stating and all(among(examples(file), examples(newest)).all() for file in earlier):
            return True
        self.run.store.reporter.notice(
            f"warning: {self.run.name} has {'/'.join(filter(None, key))} from {len(files)} logs; "
            "it is no mean of their rows, so it is left out"
        )
        return False

    def _of_log(self, key: LoggedKey, files: list[int], is_listed: bool) -> Measure:
        found, values = [], np.empty(len(self.run.chosen))
        for file in files:
            traces, which = self.traces_of(file, self.facts[file].scored[key])
            values[traces] = self.facts[file].scores[key][which]
            found.append(traces[self.run.chosen[traces]])
        (task, name), traces = key, self._standing(key[1], np.concatenate(found), values)
        ids = recorded_criterion(name).id, recorded_judge(name, None).id
        return Measure("log", name, *ids, traces, values[traces], self.items[traces], task, is_listed=is_listed)


def _is_mean(facts: RowFacts, key: LoggedKey, reported: Reported | None) -> bool:
    """Whether the rows give what their evaluator reports. If it reports nothing, a mean is what it takes by default."""
    if key not in facts.scored or facts.items is None or reported is None:
        return key in facts.scored
    means = means_by(facts.items[facts.scored[key]], facts.scores[key]).values
    if reported.value is None or not len(means):
        return reported.value is None
    return math.isclose(means.mean(), reported.value, rel_tol=1e-7, abs_tol=1e-9)
