"""The few facts by which an object is shown as part of a graph."""

from collections.abc import Mapping
from typing import Any

from cas.graph import events, objects
from cas.graph.events import WasAdded
from cas.graph.kinds.build import BuildRecord
from cas.graph.kinds.derivation import DerivationRecord
from cas.graph.kinds.pile import PileRecord
from cas.graph.names import names_of
from cas.graph.origins import Origins
from cas.store.catalogue.transaction import Transaction

Facts = dict[str, Any]
WATCHERS = {
    "kernel": "every process, by the kernel",
    "function": "by Python's audit hooks, which miss what native code opens",
    "hooks": "only by Python's audit hooks, since the kernel refused; other programs and native code were not seen",
    "built-in": "no need, since it is built in",
    "no": "no, since an older cas built it",
}


def node(txn: Transaction, id: str, origins: Origins = ()) -> Facts:
    """A build is shown as its derivation, with `build` beside."""
    facts: Facts = {"id": id, "kind": objects.kind_of(txn, id) or "unknown"}
    facts["name"] = next(iter(names_of(txn, id, origins)), None)
    if build := objects.find_as(txn, id, BuildRecord):
        facts |= {"id": build.derivation, "kind": DerivationRecord.object_kind, "build": id}
    if step := objects.find_as(txn, facts["id"], DerivationRecord):
        facts |= step_facts(step)
    elif pile := objects.find_as(txn, id, PileRecord):
        facts["pile"] = pile.pile
    elif facts["name"] is None:
        added = next((event for event in events.of(txn, id, WasAdded) if event.path), None)
        facts["file"] = added and added.path
        facts |= {"more_files": len(added.files) - 1} if added and added.files[1:] else {}
    return facts


def step_facts(step: DerivationRecord) -> Facts:
    pins, engines = step.source_pins, step.engine_versions
    return {"derivation_kind": step.kind, "source_pins": pins, "engines": engines, "config": step.config}


def key_of(facts: Mapping[str, Any]) -> str:
    """Of a node or an edge. Two builds of one derivation have the same `id`."""
    return str(facts.get("build") or facts["id"])


def caption(facts: Mapping[str, Any]) -> str:
    kind = facts.get("derivation_kind") or (f"{facts['pile']} pile" if "pile" in facts else facts["kind"])
    name = facts.get("name") or (facts.get("file") and f"from {facts['file']}")
    name = f"{name} and {facts['more_files']:,} more" if "more_files" in facts else name
    build = f", build {facts['build'][:12]}" if facts.get("build") else ""
    return " ".join(filter(None, [name, f"({kind} {facts['id'][:12]}{build})"]))
