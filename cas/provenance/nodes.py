"""The few facts by which an object is shown as part of a graph."""

from typing import Any

from cas.graph import objects, refs
from cas.graph.objects import Tie
from cas.graph.walk import wholes_of
from cas.store.catalogue.transaction import Transaction


def names_of(txn: Transaction, id: str) -> list[str]:
    """Every NAME of an object but its id; the newest first."""
    kind = objects.kind_of(txn, id)
    parts = wholes_of(txn, id) if kind == "pile" else objects.links(txn, id, Tie.BUILT_BY)
    own = [version for version in refs.naming(txn, id) if not version.removed]
    names = [refs.label(txn, version) for version in reversed(own)]
    names += [f"{name}:{part.role}" for part in parts for name in names_of(txn, part.id)]
    if kind == "model":
        names += [name for link in objects.checkpoints_of(txn, id) for name in names_of(txn, link.id)]
    return sorted(names, key=lambda name: "@{" in name)


def node(txn: Transaction, id: str) -> dict[str, Any]:
    kind = objects.kind_of(txn, id)
    facts: dict[str, Any] = {"id": id, "kind": kind or "unknown"}
    facts["name"] = next(iter(names_of(txn, id)), None)
    if kind == "derivation":
        value = objects.get(txn, id).value
        facts |= {
            "derivation_kind": value["kind"],
            "source_pins": value["source_pins"],
            "engines": value["engine_versions"],
            "config": value["config"],
        }
    elif kind == "pile":
        facts["pile"] = objects.get(txn, id).value[3]
    elif facts["name"] is None:
        files = [file["path"] for event in objects.events(txn, id, "add") for file in event["files"]]
        facts["file"] = next(filter(None, files), None)
    return facts


def caption(facts: dict[str, Any]) -> str:
    kind = facts.get("derivation_kind") or (f"{facts['pile']} pile" if "pile" in facts else facts["kind"])
    return " ".join(filter(None, [facts.get("name") or facts.get("file"), f"({kind} {facts['id'][:12]})"]))
