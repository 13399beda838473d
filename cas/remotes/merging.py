"""Writing a closure's records and history into a catalogue. It only adds, so doing it twice changes nothing."""

from collections.abc import Collection

from cas.graph import events, links, objects
from cas.graph.events import Stamp, WasCollected
from cas.graph.kinds import record_type
from cas.graph.kinds.base import Record
from cas.graph.kinds.build import BuildRecord, newest_first
from cas.remotes.closure import Closure, Facts
from cas.splits import sets
from cas.store.catalogue.tables import Table
from cas.store.catalogue.transaction import Transaction
from cas.store.contents import Contents, Made
from cas.store.locks import journal


def merge(
    txn: Transaction, closure: Closure, arrived: dict[str, Contents], doubtful: Collection[tuple[str, str]]
) -> None:
    """`arrived` says where new bytes lie, and `doubtful` which pins may mean something else here."""
    new = {id for id in closure.facts if txn.salvage(Table.OBJECTS, bytes.fromhex(id)) is None}
    objects.put_all(txn, [closure.facts[id].stored for id in new])
    objects.set_contents(txn, arrived)
    for id, record in closure.records(BuildRecord).items():
        if isinstance(made := closure.facts[id].contents, Made) and not objects.has_contents(txn, id):
            is_doubtful = any(pin in doubtful for pin in record.step(txn).source_pins.items())
            objects.set_contents(txn, {id: made._replace(volatile=made.volatile or is_doubtful)})
    indexed = []
    for id, facts in closure.facts.items():
        sort, known = record_type(facts.stored.kind), set(() if id in new or not facts.links else links.of(txn, id))
        links.add(txn, id, [link for link in facts.links if link.target in closure.facts and link not in known])
        if id in new and id not in arrived and sort.has_bytes:
            events.add(txn, id, WasCollected(Stamp.now()))

        has_news = bool(facts.events and events.merge(txn, id, facts.events))
        if (id in new or has_news) and sort.index is not Record.index:  # most are files, whose records need no reading
            indexed.append(id)
    for id in indexed:
        closure.facts[id].stored.record.index(txn, id)
    for id in closure.with_bytes:
        _merge_uses(txn, id, closure.facts[id])
    splits = (split for facts in closure.facts.values() for split in facts.splits)
    for split in sorted(splits, key=lambda split: split.number):
        if sets.find_split(txn, split.dataset, split.split_set) is None:
            sets.save_split(txn, split._replace(number=txn.next_number(b"splits")))


def _merge_uses(txn: Transaction, id: str, facts: Facts) -> None:
    """What makes an object a root of its own."""
    if facts.is_evaluated and not txn.has(Table.EVALUATED, bytes.fromhex(id)):
        txn.put(Table.EVALUATED, bytes.fromhex(id))
    if facts.predictions:
        # Two sides may have given a prediction of format 1 to different builds of its step.
        record = facts.stored.record
        holders = newest_first(txn, record.derivation) if isinstance(record, BuildRecord) else [id]
        known = {key[32:] for holder in holders for key in txn.keys(Table.PREDICTIONS, bytes.fromhex(holder))}
        txn.put_missing(Table.PREDICTIONS, {key: value for key, value in facts.predictions if key[32:] not in known})
    if facts.is_evaluated or facts.predictions:
        journal.touch(txn, [id])
