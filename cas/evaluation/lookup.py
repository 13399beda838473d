"""Single traces, and what was said of them. Whoever shows one must pass its example to the gate."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any, TypedDict

from cas.datasets.read.dataset import load_dataset
from cas.datasets.read.lookup import rows_at
from cas.evaluation import verdicts
from cas.evaluation.runs import Trace, assemble
from cas.graph.kinds.label import labels_on
from cas.graph.trace_table import TraceEntry, traces_with_prefix
from cas.store.catalogue.transaction import Transaction
from cas.store.store import Store


class Said(TypedDict):
    labels: list[dict[str, Any]]
    verdicts: list[dict[str, Any]]


def find_trace(store: Store, id: str) -> tuple[TraceEntry, Trace] | None:
    entry = next(traces_with_prefix(store, id), None)
    return entry and (entry, next(unlogged(store, [entry])))


def unlogged(store: Store, entries: list[TraceEntry]) -> Iterator[Trace]:
    for id, stretch in groupby(entries, lambda entry: entry.dataset):
        dataset, batch = load_dataset(store, id), list(stretch)
        yield from assemble(
            store, dataset.mapping, batch, rows_at(store, dataset.contents, [e.position for e in batch])
        )


def said_of(txn: Transaction, entry: TraceEntry) -> Said:
    labels = [{"id": id, **vars(label)} for id, label in labels_on(txn, entry.id).items()]
    return Said(
        labels=[{key: value for key, value in label.items() if key != "trace"} for label in labels],
        verdicts=[verdict._asdict() for verdict in verdicts.all_of(txn, entry.content)],
    )
