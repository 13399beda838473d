"""Whether a build may be reused, and the record of a new one.

A derivation's contents say what its newest build consumed and gave. Each build is also an event.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from cas.graph import objects
from cas.graph.objects import Link, Tie
from cas.store.catalogue.tables import Table, event_key
from cas.store.catalogue.transaction import Transaction

if TYPE_CHECKING:
    from cas.records.derivation import DerivationRecord


def status(txn: Transaction, id: str) -> str:
    """It is "built" while the store holds the bytes of all its outputs, and otherwise "collected"."""
    outputs = objects.contents(txn, id)["outputs"].values()
    return "built" if all(txn.has(Table.CONTENTS, bytes.fromhex(output)) for output in outputs) else "collected"


def why_not_reusable(txn: Transaction, id: str, consumed: Mapping[str, str]) -> str | None:
    """`consumed` has the content that each role would get now. None means a hit."""
    built = objects.find_contents(txn, id)
    if built is None:
        return "it was never built"
    if built["volatile"]:
        return "a source of it, or upstream of it, has no pin"
    if stale := [role for role, content in consumed.items() if built["inputs"].get(role) != content]:
        return f"input {', '.join(stale)} was built again, and came out different"
    return None if status(txn, id) == "built" else "its outputs were collected"


def newest_alike(txn: Transaction, logical_id: str, consumed: Mapping[str, str]) -> str | None:
    """The newest reusable build that differs only in engine versions."""
    ids = [id.hex() for _, id in reversed(txn.items(Table.LOGICAL_IDS, bytes.fromhex(logical_id)))]
    return next((id for id in ids if why_not_reusable(txn, id, consumed) is None), None)


def record_build(
    txn: Transaction,
    record: "DerivationRecord",
    roles: Mapping[str, str],
    built: dict[str, Any],
    facts: dict[str, Any],
) -> None:
    """`roles` has each role's parent; `built` the new contents, less their size."""
    id = objects.put(txn, record)
    for parent in record.parents:
        role = ", ".join(role for role, other in roles.items() if other == parent)
        objects.link(txn, id, Link(parent, role, Tie.MADE_FROM))
    for role, content in built["inputs"].items():
        if content == roles[role]:  # named directly, though some step may have built it
            for maker in objects.links(txn, content, Tie.BUILT_BY):
                objects.link(txn, id, Link(maker.id, f"maker of {role}", Tie.HOLDS))
    if code := record.config.get("code"):
        objects.link(txn, id, Link(code, "code", Tie.HOLDS))
    for name, output in built["outputs"].items():
        objects.link(txn, id, Link(output, f"output {name}", Tie.HOLDS))
        objects.link(txn, output, Link(id, name, Tie.BUILT_BY))
    size = sum(objects.contents(txn, output)["size"] for output in built["outputs"].values())
    objects.set_contents(txn, id, {**built, "size": size, "chunks": []})
    objects.add_event(txn, id, {"type": "build", "inputs": built["inputs"], "outputs": built["outputs"], **facts})
    txn.put(Table.LOGICAL_IDS, bytes.fromhex(built["logical_id"]) + event_key(), bytes.fromhex(id))
