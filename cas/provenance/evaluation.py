"""What `describe` says of runs, traces and labels. Of a test example's, it shows neither text nor outcomes."""

from collections.abc import Callable
from typing import Any

from cas.datasets.read.places import Places
from cas.evaluation.lookup import find_trace
from cas.graph import events, links, objects
from cas.graph.events import WasImported
from cas.graph.kinds.dataset import row_list
from cas.graph.kinds.label import LabelRecord
from cas.graph.kinds.run import RunRecord, model_of
from cas.graph.links import Relation
from cas.graph.origins import wholes_of
from cas.graph.target import Target
from cas.provenance.nodes import node
from cas.splits import sets
from cas.splits.gate import test_salts
from cas.store.store import Store

Facts = dict[str, Any]

_WITHHELD = "this is test data; `cas cat-file -p` and `cas pairs` show it, and are logged"


def run_details(store: Store, target: Target) -> Facts:
    with store.read() as txn:
        run, files = objects.load_as(txn, id := target.id, RunRecord), wholes_of(target.use(txn).origins)
        counts = [(rows.traces or 0) if (rows := row_list(txn, file)) else 0 for file in files]
        logs = [event.log for event in events.of(txn, id, WasImported) if event.log and event.dataset in files]
        return {
            "model": run.target_version,
            "linked_to": (model := model_of(txn, id)) and node(txn, *model),
            "tasks": list(dict.fromkeys(task for log in logs for task in log["settings"] if task)),
            "settings": run.config,
            "time": run.time,
            "imports": [{**node(txn, file), "traces": count} for file, count in zip(files, counts, strict=True)],
            "label_count": len(links.of(txn, id, Relation.LABEL)),
            "judged_with": [node(txn, link.target) for link in links.of(txn, id, Relation.JUDGED_WITH)],
        }


def _trace(store: Store, id: str) -> Facts:
    if (found := find_trace(store, id)) is None:  # only its record was written
        return {"withheld": _WITHHELD}
    from cas.evaluation.remarks import said_of

    entry, trace = found
    said = said_of(store, trace["run_id"], entry)
    with store.read() as txn:
        run = node(txn, trace["run_id"])
    place = Places.newest(store, entry.dataset).of(entry.position)
    facts = {"example": entry.example, "run": run, "repeat_index": entry.repeat, "place": place._asdict(), **said}
    if not test_salts(sets.open_sets(store), trace["input"]):
        return {**facts, **{key: trace[key] for key in ("input", "reference", "output", "contexts")}}
    for remark in said["labels"] + said["verdicts"]:
        remark |= dict.fromkeys(remark.keys() & {"outcome", "note", "score"})
    return {**facts, "withheld": _WITHHELD}


def label_details(store: Store, target: Target) -> Facts:
    with store.read() as txn:
        trace = objects.load_as(txn, target.id, LabelRecord).trace
    facts = _trace(store, trace)
    labels = [label for label in facts.get("labels", ()) if label["id"] == target.id]
    return {"trace": trace, "labels": labels, "withheld": facts.get("withheld")}


DETAILS: dict[str, Callable[[Store, Target], Facts]] = {
    "run": run_details,
    "trace": lambda store, target: _trace(store, target.id),
    "label": label_details,
}
