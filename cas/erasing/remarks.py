"""The text that lies in the catalogue: notes and messages are blanked, and the records of rows are deleted."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from cas.datasets.erased import BLANK
from cas.datasets.erased_rows import Matcher, input_digests
from cas.graph import links, objects, refs
from cas.graph.kinds import record_type
from cas.graph.kinds.example import ExampleRecord
from cas.graph.kinds.label import LabelRecord
from cas.graph.links import Link, Relation
from cas.graph.refs import Version
from cas.store.catalogue.tables import Table
from cas.store.catalogue.transaction import Transaction
from cas.store.store import Store
from cas.support.batching import batched

_OF_A_VERSION = tuple(map(Version._fields.index, ("message", "source")))
# What each table's entries are called, and their parts that hold free text.
_REMARKS: dict[Table, tuple[str, tuple[int | str, ...]]] = {
    Table.VERDICTS: ("verdict note", (1,)),
    Table.RUN_VERDICTS: ("verdict note", (1,)),
    Table.PREDICTIONS: ("prediction", (3, 5)),
    Table.ACCESS_LOG: ("purpose", (1, 3)),
    Table.VERSIONS: ("message", _OF_A_VERSION),
    Table.REFS: ("message", _OF_A_VERSION),
    Table.SOURCES: ("message", (2, 3)),
    Table.EVENTS: ("message", ("message", "files", "log")),
}
_ENTRIES_AT_ONCE = 5000


@dataclass
class Remarks:
    entries: list[tuple[Table, bytes]] = field(default_factory=list)
    records: list[str] = field(default_factory=list)
    """Examples, traces and labels that go."""
    labels: list[str] = field(default_factory=list)
    """Those that lose only their notes."""
    fixed: list[str] = field(default_factory=list)
    """Records whose ids hash the text, and on which others rest."""
    refs: list[str] = field(default_factory=list)
    """Those with the text in their names."""
    judged: set[bytes] = field(default_factory=set)

    def __bool__(self) -> bool:
        return bool(self.entries or self.records or self.labels)

    def sorts(self) -> list[str]:
        return [_REMARKS[table][0] for table, _ in self.entries if table is not Table.REFS]


def _suspects(store: Store, matcher: Matcher, table: Table) -> Iterator[tuple[bytes, bytes]]:
    entries = ((key, value) for key, value in store.scan(table) if value)
    for some in batched(entries, _ENTRIES_AT_ONCE) if matcher.texts.longest else ():
        values = [value.replace(b"\0", b" ") for _, value in some]
        places = [place for place, _ in matcher.texts.find(b"".join(values))]
        yield from (some[at] for at in np.unique(np.searchsorted(np.cumsum(list(map(len, values))), places, "right")))


def _blanked(matcher: Matcher, value: Any) -> Any:
    if isinstance(value, dict):
        return {_blanked(matcher, key): _blanked(matcher, item) for key, item in value.items()}
    if isinstance(value, list):
        return [_blanked(matcher, item) for item in value]
    return BLANK if isinstance(value, str) and matcher.in_value(value) else value


def _cleaned(matcher: Matcher, remarks: Remarks, table: Table, key: bytes, value: bytes) -> Any:
    """None if it is clean."""
    old, new = json.loads(value), json.loads(value)
    for part in _REMARKS[table][1]:
        if part in (old if isinstance(old, dict) else range(len(old))):
            new[part] = _blanked(matcher, old[part])
    if table in (Table.VERDICTS, Table.RUN_VERDICTS) and key[-80:-64] in remarks.judged and old[1]:
        new[1] = BLANK
    return None if json.dumps(new) == json.dumps(old) else new


def find_remarks(store: Store, matcher: Matcher) -> Remarks:
    remarks = Remarks(judged={bytes.fromhex(key) for each in matcher.erasures.values() for key in each.judged})
    for table in _REMARKS:
        suspects = dict(_suspects(store, matcher, table))
        if table in (Table.VERDICTS, Table.RUN_VERDICTS) and remarks.judged:
            suspects |= {key: value for key, value in store.scan(table) if value and key[-80:-64] in remarks.judged}
        remarks.entries += [
            (table, key) for key, value in suspects.items() if _cleaned(matcher, remarks, table, key, value)
        ]
    ids = [key.hex() for table in (Table.OBJECTS, Table.LONG_RECORDS) for key, _ in _suspects(store, matcher, table)]
    named = {*matcher.examples, *(id for each in matcher.erasures.values() for id in each.traces)}
    examples = [key.hex() for key, value in store.scan(Table.OBJECTS) if (value or b"").startswith(b"example\0")]
    with store.read() as txn:
        for id in examples if matcher.inputs else ():
            if input_digests([objects.load_as(txn, id, ExampleRecord).input])[0] in matcher.inputs:
                named.add(id)
        going = [id for id in sorted(named) if objects.exists(txn, id)]
        for id in ids:
            if matcher.in_value(_without_ids((record := objects.load(txn, id)).hashed())):
                is_note = isinstance(record, LabelRecord) and not matcher.in_value(record.annotator)
                (remarks.labels if is_note else going if record.is_row else remarks.fixed).append(id)
        for id in going:  # it grows meanwhile
            holders = links.targets(links.to(txn, id, Relation.MADE_FROM))
            going += [each for each in holders if each not in going and record_type(objects.get_kind(txn, each)).is_row]
        remarks.records, remarks.labels = list(dict.fromkeys(going)), [id for id in remarks.labels if id not in going]
        remarks.refs = [name for name in {v.name for v in refs.all_versions(txn)} if matcher.in_value(name)]
    return remarks


def _without_ids(value: Any) -> Any:
    """A number to erase may turn up among their digits."""
    if isinstance(value, dict):
        return {key: _without_ids(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return list(map(_without_ids, value))
    return "" if isinstance(value, str) and len(value) == 64 and refs.is_hex(value) else value


def clear_remarks(txn: Transaction, matcher: Matcher, remarks: Remarks) -> None:
    for table, key in remarks.entries:
        if (value := txn.get(table, key)) and (new := _cleaned(matcher, remarks, table, key, value)):
            txn.supersede(table, key)
            txn.save(table, key, new)
    for id in remarks.labels:
        if label := objects.find_as(txn, id, LabelRecord):
            bare = objects.put(txn, replace(label, note=BLANK))
            for run in links.to(txn, id, Relation.LABEL):
                links.add(txn, run.target, [Link(run.relation, run.name, bare)])
    for id in (*remarks.labels, *remarks.records):
        for version in refs.naming(txn, id):
            refs.remove_versions(txn, [version], version.time)
            refs.forget(txn, version)
        objects.delete(txn, id)
