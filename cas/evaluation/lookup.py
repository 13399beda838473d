"""Single traces, and what was said of them. Whoever shows one must pass its example to the gate."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

from cas.datasets.read.dataset import load_dataset
from cas.datasets.read.lookup import rows_at
from cas.evaluation import verdicts
from cas.evaluation.runs import Trace, assemble
from cas.graph import objects
from cas.graph.objects import Tie
from cas.graph.trace_table import TraceEntry, traces_with_prefix
from cas.store.catalogue.transaction import Transaction
from cas.store.store import Store

_LABEL_FIELDS = ("criterion", "annotator", "outcome", "note", "inclusion_probability")


def find_trace(store: Store, id: str) -> tuple[TraceEntry, Trace] | None:
    entry = next(traces_with_prefix(store, id), None)
    return entry and (entry, next(unlogged(store, [entry])))


def unlogged(store: Store, entries: list[TraceEntry]) -> Iterator[Trace]:
    for id, stretch in groupby(entries, lambda entry: entry.dataset):
        dataset, batch = load_dataset(store, id), list(stretch)
        yield from assemble(
            store, dataset.mapping, batch, rows_at(store, dataset.contents, [e.position for e in batch])
        )


def said_of(txn: Transaction, entry: TraceEntry) -> dict[str, list[dict[str, Any]]]:
    labels = [link.id for link in objects.backlinks(txn, entry.id, Tie.MADE_FROM) if link.role == "trace"]
    return {
        "labels": [
            {"id": id, **dict(zip(_LABEL_FIELDS, objects.get(txn, id).value[2:], strict=True))} for id in labels
        ],
        "verdicts": [verdict._asdict() for verdict in verdicts.all_of(txn, entry.content)],
    }
