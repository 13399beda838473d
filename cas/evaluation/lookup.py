"""Traces from their rows. Whoever shows one must pass its example to the gate."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from cas.datasets.mapping.fields import Mapping
from cas.datasets.read.dataset import load_dataset
from cas.datasets.read.lookup import ExampleFinder, rows_at
from cas.errors import DamagedError
from cas.graph.kinds.trace import TraceRecord
from cas.graph.trace_table import TraceEntry, traces_with_prefix
from cas.identity.text import normalize_value
from cas.store.store import Store

Trace = dict[str, Any]
"""Has `id`, `example_id`, `run_id`, `repeat_index`, `input`, `reference`, `output`, `contexts` and `metadata`."""


def trace_record(trace: Trace) -> TraceRecord:
    return TraceRecord(trace["example_id"], trace["run_id"], trace["repeat_index"], trace["output"], trace["contexts"])


def find_trace(store: Store, id: str) -> tuple[TraceEntry, Trace] | None:
    entry = next(traces_with_prefix(store, id), None)
    return entry and (entry, next(unlogged(store, [entry])))


def unlogged(store: Store, entries: list[TraceEntry]) -> Iterator[Trace]:
    for id, stretch in groupby(entries, lambda entry: entry.dataset):
        dataset, batch = load_dataset(store, id), list(stretch)
        yield from assemble(
            store, dataset.mapping, batch, rows_at(store, dataset.contents, [e.position for e in batch])
        )


def assemble(
    store: Store, mapping: Mapping, entries: Sequence[TraceEntry], rows: list[dict[str, Any]]
) -> Iterator[Trace]:
    assert mapping.traces is not None
    joined = ExampleFinder(store).find_all([entry.example for entry in entries]) if mapping.traces["against"] else None
    metadata_of = mapping.metadata_reader()
    for index, (entry, row) in enumerate(zip(entries, rows, strict=True)):
        example = found.example if joined and (found := joined[index]) else mapping.example(row)
        output, contexts, first = mapping.trace_fields(row)
        output = output[entry.repeat - first] if isinstance(output, list) else output
        output, contexts = (output, contexts) if mapping.raw else normalize_value([output, contexts])
        trace = {
            "id": entry.id,
            "example_id": example.id,
            "run_id": mapping.traces["run"],
            "repeat_index": entry.repeat,
            "input": example.input,
            "reference": example.reference,
            "output": output,
            "contexts": contexts,
            "metadata": metadata_of(row),
        }
        if trace_record(trace).id != entry.id:
            raise DamagedError(f"the trace {entry.id[:12]} does not hash to its id")
        yield trace
