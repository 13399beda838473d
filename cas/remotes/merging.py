"""Writing a closure's records and history into a catalogue. It only adds, so doing it twice changes nothing."""

import json
from collections import Counter
from collections.abc import Collection
from typing import Any

from cas.derivations import cache
from cas.graph import objects
from cas.graph.objects import Contents
from cas.remotes.closure import Closure, Facts
from cas.splits import sets
from cas.store.catalogue.tables import Table, event_key
from cas.store.catalogue.transaction import Transaction
from cas.store.locks import journal
from cas.store.rows.row_lists import save_row_list

Pins = Collection[tuple[str, str]]


def merge(
    txn: Transaction, closure: Closure, arrived: dict[str, Contents], doubtful: Pins, forced: Collection[str]
) -> list[str]:
    """Gives warnings. `arrived` says where new bytes lie, `doubtful` which pins may mean something else here,
    and `forced` the steps whose builds replace ours."""
    new = {id for id in closure.facts if txn.salvage(Table.OBJECTS, bytes.fromhex(id)) is None}
    objects.put_all(txn, [closure.facts[id].stored for id in new])
    datasets = closure.of_kind("dataset")
    objects.set_all_contents(txn, {id: contents for id, contents in arrived.items() if id not in datasets})
    for id, facts in closure.facts.items():
        known = () if id in new or not facts.links else {(link.id, link.tie) for link in objects.links(txn, id)}
        objects.link_all(txn, id, [x for x in facts.links if x.id in closure.facts and (x.id, x.tie) not in known])
        if id in arrived and id in datasets:
            save_row_list(txn, id, arrived[id])
        elif id in new and id not in arrived and facts.stored.kind in objects.KINDS_WITH_BYTES:
            objects.add_event(txn, id, {"type": "collect"})
        if id in closure.with_bytes:
            _merge_uses(txn, id, facts)
    steps = closure.of_kind("derivation").items()
    warnings = [warning for id, facts in steps if (warning := _merge_build(txn, id, facts, doubtful, id in forced))]
    for id, facts in closure.facts.items():
        if facts.events:
            _merge_events(txn, id, facts.events)
    splits = (split for facts in closure.facts.values() for split in facts.splits)
    for split in sorted(splits, key=lambda split: split.number):
        if sets.find_split(txn, split.dataset, split.split_set) is None:
            sets.save_split(txn, split._replace(number=txn.next_number(b"splits")))
    return warnings


def _merge_uses(txn: Transaction, id: str, facts: Facts) -> None:
    """What makes an object a root of its own."""
    if facts.is_evaluated and not txn.has(Table.EVALUATED, bytes.fromhex(id)):
        txn.put(Table.EVALUATED, bytes.fromhex(id))
    if facts.predictions:
        txn.put_missing(Table.PREDICTIONS, dict(facts.predictions))
    if facts.is_evaluated or facts.predictions:
        journal.touch(txn, [id])


def _merge_events(txn: Transaction, id: str, events: list[dict[str, Any]]) -> None:
    known = Counter(map(json.dumps, objects.events(txn, id)))
    for event in events:
        known[text := json.dumps(event)] -= 1
        if known[text] < 0:
            objects.append_event(txn, id, event)


def _merge_build(txn: Transaction, id: str, facts: Facts, doubtful: Pins, force: bool) -> str | None:
    """Which of two builds of one step stands. The receiver's yields only to one that was made in its place."""
    theirs, ours = facts.contents, objects.find_contents(txn, id)
    assert theirs is not None

    def is_among(built: Contents, events: list[dict[str, Any]]) -> bool:
        return any(all(event.get(key) == built[key] for key in ("inputs", "outputs")) for event in events)

    if ours is not None and is_among(ours, [theirs]):
        return None
    if ours is not None:
        is_known = is_among(theirs, objects.events(txn, id))
        is_whole = all(txn.has(Table.CONTENTS, bytes.fromhex(output)) for output in theirs["outputs"].values())
        is_later = is_among(ours, facts.events) and not is_known
        if not (is_whole and (force or is_later or cache.status(txn, id) == "collected")):
            return None if is_known else f"both sides built the step {id[:12]}, differently; each keeps its own build"
    is_doubtful = any(pin in doubtful for pin in facts.stored.value["source_pins"].items())
    objects.set_contents(txn, id, {**theirs, "volatile": theirs["volatile"] or is_doubtful})
    txn.put(Table.LOGICAL_IDS, bytes.fromhex(theirs["logical_id"]) + event_key(), bytes.fromhex(id))
    return None
