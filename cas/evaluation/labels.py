"""Labels: what annotators said of traces. Several on one trace all stand."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from cas.datasets.erased import blanker
from cas.datasets.mapping.paths import folded
from cas.errors import BadInputError
from cas.evaluation.definitions import Definition, criterion_of
from cas.evaluation.lookup import trace_record, unlogged
from cas.evaluation.runs import Run, keep_for_ever
from cas.evaluation.verdicts import as_outcome
from cas.formats.blocks import RowSource
from cas.formats.rows import parsed_rows
from cas.graph import objects
from cas.graph.kinds.base import Record
from cas.graph.kinds.criterion import CriterionRecord
from cas.graph.kinds.example import ExampleRecord
from cas.graph.kinds.label import LabelRecord
from cas.graph.links import Relation
from cas.graph.trace_table import TraceEntry
from cas.store.locks.leases import Lease
from cas.store.stamp import current_user
from cas.store.store import Store


class Labelled(NamedTuple):
    run: str
    ids: list[str]
    new: int

    def as_name(self) -> str:
        return self.run


def import_labels(
    store: Store, name: str, source: RowSource, criterion: Definition | None, annotator: str | None
) -> Labelled:
    """All of them, or none."""
    run = Run(store, name)
    entries = {entry.id: entry for entry in run.entries(run.distinct())}
    criteria: dict[Any, CriterionRecord] = {None: criterion_of(store, criterion)} if criterion else {}
    labels = []
    blank = blanker(store)
    for place, given in parsed_rows(source):
        try:
            row = {folded(key): value for key, value in given.items() if value not in ("", None)}
            trace, named = (
                row.get("trace_id", row.get("id")),
                str(row["criterion_id"]) if "criterion_id" in row else None,
            )
            if not isinstance(trace, str) or trace not in entries:
                raise BadInputError(f"{name} has no trace with the trace_id {trace!r:.70}")
            if named not in criteria:
                if named is None:
                    raise BadInputError("it names no criterion_id", "pass --criterion FILE")
                criteria[named] = criterion_of(store, str(named))
            labels.append(
                LabelRecord.of(
                    trace=trace,
                    criterion=criteria[named].id,
                    annotator=row.get("annotator", annotator or current_user()),
                    outcome=as_outcome(row.get("outcome")),
                    note=blank(row.get("note")),
                    inclusion_probability=_number(row.get("inclusion_probability", 1.0)),
                )
            )
        except BadInputError as error:
            raise BadInputError(f"{place}: {error.message}", error.hint) from None
    if not labels:
        raise BadInputError(f"{source.label} has no labels")

    with Lease(store, [run.id]) as lease:
        wanted = {label.trace for label in labels}
        records = list(stored_records(store, [entry for entry in entries.values() if entry.id in wanted]))
        with store.write() as txn:
            new = len({label.id for label in labels if not objects.exists(txn, label.id)})
            for record in (*criteria.values(), *records):
                objects.put(txn, record)
            ids = [objects.put(txn, label) for label in labels]
            keep_for_ever(txn, run.id, Relation.LABEL, *ids)
            lease.end(txn)
    return Labelled(run.id, ids, new)


def _number(value: Any) -> Any:
    with contextlib.suppress(ValueError):
        return float(value) if isinstance(value, str) else value
    return value


def stored_records(store: Store, entries: list[TraceEntry]) -> Iterator[Record]:
    """A label links to its trace, and that to its example, so both get records of their own."""
    for trace in unlogged(store, entries):
        yield ExampleRecord(input=trace["input"], reference=trace["reference"])
        yield trace_record(trace)
