"""The few facts by which an object is shown as part of a graph."""

from collections.abc import Mapping
from typing import Any

from cas.graph import events, links, objects, refs
from cas.graph.events import WasAdded
from cas.graph.kinds.build import BuildRecord
from cas.graph.kinds.derivation import DerivationRecord
from cas.graph.kinds.pile import PileRecord
from cas.graph.links import Relation
from cas.graph.origins import Origins, builds_of, wholes_of
from cas.store.catalogue.transaction import Transaction

Facts = dict[str, Any]
WATCHERS = {
    "kernel": "every process, by the kernel",
    "function": "by Python's audit hooks, which miss what native code opens",
    "hooks": "only by Python's audit hooks, since the kernel refused; other programs and native code were not seen",
    "no": "no, since an older cas built it",
}


def names_of(txn: Transaction, id: str, origins: Origins = ()) -> list[str]:
    """Every NAME of an object but its id, the newest first. Given origins, only the names that agree with them."""
    builds, wholes = builds_of(origins), wholes_of(origins)
    names = [refs.label(txn, version) for version in reversed(refs.naming(txn, id)) if not version.removed]
    for relation, part, holder in links.to(txn, id, Relation.OUTPUT, Relation.PILE, Relation.WEIGHTS):
        if not origins or holder in (builds if relation is Relation.OUTPUT else wholes):
            names += [f"{name}:{part}" if part else name for name in names_of(txn, holder, origins)]
    for origin in () if names else (origin for origin in origins if not origin.is_partial and not origin.through):
        names += [f"{name}:{origin.place}" for name in (names_of(txn, origin.build) if origin.build else ())]
    return sorted(names, key=lambda name: "@{" in name)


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
        facts["file"] = next(filter(None, (event.path for event in events.of(txn, id, WasAdded))), None)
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
    build = f", build {facts['build'][:12]}" if facts.get("build") else ""
    return " ".join(filter(None, [name, f"({kind} {facts['id'][:12]}{build})"]))
