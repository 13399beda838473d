"""Whether a build may be reused, and the record of a new one."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from cas.graph import events, objects
from cas.graph.events import Stamp, WasBuilt, WasUnsteady
from cas.graph.kinds import build
from cas.graph.kinds.build import BuildRecord, Consumed
from cas.graph.kinds.derivation import DerivationRecord
from cas.graph.origins import wholes_of
from cas.store.catalogue.transaction import Transaction
from cas.store.contents import Made

NO_PIN = "a source of it, or upstream of it, has no pin"


class Lookup(NamedTuple):
    hit: str | None
    """A build."""
    why_not: str = ""


def consumed(txn: Transaction, inputs: Mapping[str, Consumed]) -> dict[str, list[str]]:
    """The bytes that each role gets. Where those came from makes no difference to a step."""
    return {
        role: [input.id, *(wholes_of(input.origins) if objects.type_of(txn, input.id).grows else ())]
        for role, input in sorted(inputs.items())
    }


def differing_roles(txn: Transaction, old: Mapping[str, Consumed], new: Mapping[str, Consumed]) -> list[str]:
    before = consumed(txn, old)
    return [role for role, ids in consumed(txn, new).items() if before.get(role) != ids]


def look_up(txn: Transaction, step: str, inputs: Mapping[str, Consumed], preferred: str | None) -> Lookup:
    """Of a derivation's builds on these inputs: the preferred one, or else the newest, but never one before that."""
    builds = build.newest_first(txn, step)
    if preferred in builds and _is_reusable(txn, preferred, inputs):
        return Lookup(preferred)
    why_not = "it was never built"
    for id in builds:
        record = build.load_build(txn, id)
        if stale := differing_roles(txn, record.inputs, inputs):
            why_not = (
                f"input {', '.join(stale)} was built again, and came out different" if id == builds[0] else why_not
            )
        elif build.state(txn, id).volatile:
            why_not = NO_PIN
        else:
            return Lookup(id) if record.is_held(txn) else Lookup(None, "its outputs were collected")
    return Lookup(None, why_not)


def newest_alike(
    txn: Transaction, logical_id: str, inputs: Mapping[str, Consumed], preferred: str | None
) -> str | None:
    """A reusable build that differs only in engine versions."""
    builds = sorted(build.newest_first(txn, logical_id), key=lambda id: id != preferred)
    return next((id for id in builds if _is_reusable(txn, id, inputs)), None)


def _is_reusable(txn: Transaction, id: str, inputs: Mapping[str, Consumed]) -> bool:
    record = build.load_build(txn, id)
    return not (build.state(txn, id).volatile or differing_roles(txn, record.inputs, inputs)) and record.is_held(txn)


def record_build(
    txn: Transaction, step: DerivationRecord, record: BuildRecord, logical_id: str, volatile: bool, **facts: Any
) -> str:
    """`facts` are those of `WasBuilt`."""
    objects.put(txn, step)
    id, size = record.id, sum(objects.contents(txn, output).size for output in record.outputs.values())
    objects.set_contents(txn, {id: Made(size, logical_id, volatile)})
    events.add(txn, id, WasBuilt(**facts, by=Stamp.now(after=build.newest(txn, record.derivation)[1])))
    objects.put(txn, record)
    if not volatile and not events.of(txn, record.derivation, WasUnsteady) and has_differed(txn, record.derivation):
        events.add(txn, record.derivation, WasUnsteady(Stamp.now()))
    return id


def has_differed(txn: Transaction, step: str) -> bool:
    """Whether a derivation has ever given other outputs for the same inputs, here or in a store that it came from."""
    outputs: dict[str, dict[str, str]] = {}
    for record in (build.load_build(txn, id) for id in build.newest_first(txn, step)):
        if outputs.setdefault(str(consumed(txn, record.inputs)), record.outputs) != record.outputs:
            return True
    return bool(events.of(txn, step, WasUnsteady))
