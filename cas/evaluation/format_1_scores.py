"""Format 1 put recorded scores into the judges' cache, where a run could get another's. They are read from the rows.

It noted only the last key of the field. The verdicts that were made from the run's own rows say which field that was.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from cas.datasets.mapping.paths import FieldPath, dotted_name
from cas.datasets.read.lookup import rows_at
from cas.evaluation import verdicts
from cas.evaluation.measures import short_name
from cas.evaluation.runs import Run
from cas.graph import objects
from cas.graph.kinds.judge import JudgeRecord
from cas.store.sorting import Mask

if TYPE_CHECKING:
    from cas.evaluation.scoring import FieldScores

_ROWS_LOOKED_AT, _MOST_WITNESSES, _LONGEST_LIST = 20, 5000, 20


class OldScores:
    """`pairs` are the criteria and judges of recorded scores whose field was not noted."""

    def __init__(self, run: Run, pairs: Sequence[tuple[str, str]]) -> None:
        self._run = run
        self._found: dict[tuple[str, str], tuple[JudgeRecord, Mask, list[str]]] = {}
        for criterion, judge in pairs:
            if (is_there := verdicts.values_of(run.store, run.columns.content, criterion, judge)[0]).any():
                with run.store.read() as txn:
                    record = objects.load_as(txn, judge, JudgeRecord)
                self._found[criterion, judge] = record, is_there, self._fields_named(record.model, is_there)
        self.fields = [field for *_, fields in self._found.values() for field in fields]

    def _fields_named(self, name: str, judged: Mask) -> list[str]:
        columns, fields = self._run.columns, dict[str, None]()
        for file, dataset in enumerate(self._run.datasets):
            positions = columns.position[part := columns.of_file(file)][judged[part]][:_ROWS_LOOKED_AT].tolist()
            for path in (path for row in rows_at(self._run.store, dataset.contents, positions) for path in _paths(row)):
                spellings = [dotted_name(path, quote=True), *map(str, path[: len(path) == 1])]
                fields |= dict.fromkeys([field for field in spellings if short_name(field) == name][:1])
        return list(fields)

    def resolved(self, read: Callable[[str], "FieldScores"]) -> dict[tuple[str, str, str], Mask]:
        """By field, criterion and judge: the traces that were scored, which are all in the piles that have any."""
        scopes = {}
        for (criterion, judge), (record, judged, fields) in self._found.items():
            witnesses, passed = self._witnesses(judged, criterion, judge)
            least = 1 if (pass_at := record.sampling["pass_at"]) is None else pass_at
            fitting = {f: v for f in fields if (((v := read(f).values)[witnesses] >= least) == passed).all()}
            fitting = {field: values for field, values in fitting.items() if not np.isnan(values[judged]).all()}
            first = next(iter(fitting), None)
            if first is None or not all(np.array_equal(v, fitting[first], equal_nan=True) for v in fitting.values()):
                self._run.store.reporter.notice(
                    f"warning: an older cas scored {self._run.name} by a field that ends in {record.model}, and did "
                    f"not note which; name it again with `cas judge --score`: {', '.join(fitting or fields)}"
                )
                continue
            scope = np.ones(len(judged), bool)
            for piles in self._run.piles().values():
                scope &= np.isin(piles, piles[judged])
            scopes[first, criterion, judge] = scope
        return scopes

    def _witnesses(self, judged: Mask, criterion: str, judge: str) -> tuple[list[int], list[bool]]:
        """The traces whose own rows gave a PASS or a FAIL, and whether each passed."""
        traces = self._run.distinct()
        entries = self._run.entries(traces := traces[judged[traces]][:_MOST_WITNESSES])
        keys = (entry.content + verdicts.key_suffix(criterion, judge) for entry in entries)
        found = zip(traces.tolist(), entries, self._run.store.read_each(verdicts.at, keys), strict=True)
        own = {at: v.outcome for at, entry, v in found if v and v.first_trace == entry.id and v.outcome != "UNKNOWN"}
        return list(own), [outcome == "PASS" for outcome in own.values()]


def _paths(value: Any, path: FieldPath = ()) -> Iterator[FieldPath]:
    """To each single value."""
    if isinstance(value, dict):
        yield from (inner for key, item in value.items() for inner in _paths(item, (*path, key)))
    elif isinstance(value, list):
        ends = [*enumerate(value[:_LONGEST_LIST]), *((-1, item) for item in value[-1:])]
        yield from (inner for at, item in ends for inner in _paths(item, (*path, at)))
    else:
        yield path
