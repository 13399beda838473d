"""Whether a build may be reused, and the record of a new one."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from cas.graph import erasures, events, objects
from cas.graph.events import Stamp, WasBuilt, WasUnsteady
from cas.graph.kinds import build
from cas.graph.kinds.build import BuildRecord, Consumed
from cas.graph.kinds.derivation import DerivationRecord
from cas.graph.origins import wholes_of
from cas.store.catalogue.transaction import Transaction
from cas.store.contents import Made
from cas.store.store import Store

NO_PIN = "a source of it, or upstream of it, has no pin"
ERASED = "data was erased from its outputs"
COLLECTED = "its outputs were collected"


class Lookup(NamedTuple):
    hit: str | None
    """A build."""
    why_not: Sequence[str] = ()


Check = Callable[[Store, BuildRecord], list[str]]
"""Says what has changed of all else that a build read."""


def consumed(txn: Transaction, inputs: Mapping[str, Consumed]) -> dict[str, list[str]]:
    """What each role gets. Where that came from makes no difference to a step."""
    return {
        role: [input.id, *(wholes_of(input.origins) if objects.type_of(txn, input.id).grows else ())]
        + ["executable"] * build.is_executable(txn, input.origins)
        for role, input in sorted(inputs.items())
    }


def look_up(store: Store, step: str, wanted: Mapping[str, list[str]], preferred: str | None, check: Check) -> Lookup:
    """Of a step's builds that fit: the preferred one, or else the newest, but never one before that.

    `step` is a derivation's id, or a logical id. `wanted` is what `consumed` gave.
    """
    with store.read() as txn:
        builds = build.newest_first(txn, step)
    first_cause: list[str] = []
    for id in [id for id in builds if id == preferred] + builds:
        with store.read() as txn:
            if not objects.exists(txn, id):  # purged meanwhile
                continue
            record, is_volatile = build.load_build(txn, id), build.state(txn, id).volatile
            cause = ERASED if erasures.is_successor(txn, id) else NO_PIN
            had, is_held = consumed(txn, record.inputs), record.is_held(txn)
        if stale := [role for role, ids in wanted.items() if had.get(role) != ids]:
            causes = [f"input {', '.join(stale)} was built again, and came out different"]
        elif not (causes := [cause] if is_volatile else check(store, record)):
            if is_held:
                return Lookup(id)
            if id != preferred or first_cause:
                return Lookup(None, [COLLECTED])
            causes = [COLLECTED]
        first_cause = first_cause or causes
    return Lookup(None, first_cause)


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
    """Whether a derivation has ever given other outputs for the same reads, here or in a store that it came from."""
    outputs: dict[str, dict[str, str]] = {}
    for record in (build.load_build(txn, id) for id in build.newest_first(txn, step)):
        if outputs.setdefault(str([consumed(txn, record.inputs), record.notes]), record.outputs) != record.outputs:
            return True
    return bool(events.of(txn, step, WasUnsteady))
