"""What `describe` says of runs, traces and labels. Of a test example's, it shows neither text nor outcomes."""

from typing import Any

from cas.access.names import files_of
from cas.datasets.read.places import Places
from cas.evaluation.lookup import find_trace, said_of
from cas.graph import objects
from cas.graph.objects import Tie
from cas.provenance.nodes import node
from cas.splits import sets
from cas.splits.gate import test_salts
from cas.store.store import Store

Facts = dict[str, Any]

_WITHHELD = "this is test data; `cas cat-file -p` and `cas pairs` show it, and are logged"


def run_details(store: Store, id: str) -> Facts:
    files = files_of(store, id)
    with store.read() as txn:
        _, model, config, time = objects.get(txn, id).value
        held = objects.links(txn, id, Tie.HOLDS)
        counts = [(objects.find_contents(txn, file) or {}).get("traces", 0) for file in files]
        return {
            "model": model,
            "settings": config,
            "time": time,
            "imports": [{**node(txn, file), "traces": count} for file, count in zip(files, counts, strict=True)],
            "label_count": sum(link.role == "label" for link in held),
            "judged_with": [node(txn, link.id) for link in held if link.role == "judged with"],
        }


def trace_details(store: Store, id: str) -> Facts:
    if (found := find_trace(store, id)) is None:  # only its record was written
        return {"withheld": _WITHHELD}
    entry, trace = found
    with store.read() as txn:
        said, run = said_of(txn, entry), node(txn, trace["run_id"])
    place = Places.newest(store, entry.dataset).of(entry.position)
    facts = {"example": entry.example, "run": run, "repeat_index": entry.repeat, "place": place._asdict(), **said}
    if not test_salts(sets.open_sets(store), trace["input"]):
        return {**facts, **{key: trace[key] for key in ("input", "reference", "output", "contexts")}}
    for remark in (*said["labels"], *said["verdicts"]):
        remark["outcome"] = remark["note"] = None
    return {**facts, "withheld": _WITHHELD}


def label_details(store: Store, id: str) -> Facts:
    with store.read() as txn:
        trace = objects.get(txn, id).value[1]
    facts = trace_details(store, trace)
    labels = [label for label in facts.get("labels", ()) if label["id"] == id]
    return {"trace": trace, "labels": labels, "withheld": facts.get("withheld")}


DETAILS = {"run": run_details, "trace": trace_details, "label": label_details}
