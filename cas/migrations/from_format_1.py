"""From format 1, where a link was a tie and a role, and a derivation had the outputs of its newest build.

A damaged entry is passed over, so that fsck can name it afterwards and an add can heal it.
"""

import contextlib
import json
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime

from cas.errors import DamagedError
from cas.files.bases import list_tensors
from cas.graph import links, objects, refs
from cas.graph.kinds import record_type
from cas.graph.kinds.base import Record, UnknownRecord
from cas.graph.kinds.run import imported_files
from cas.graph.kinds.tensor import TensorRecord
from cas.graph.links import Link, Relation
from cas.graph.objects import LONG_RECORD_BYTES, Stored
from cas.graph.origins import Origin, builds_of, wholes_of
from cas.graph.refs import Version
from cas.graph.sightings import makers_of_files, origins_now
from cas.migrations.format_1_builds import Builds, OldLink, seconds_in_ns
from cas.splits.sets import Split, index_split
from cas.store.catalogue.tables import Table, key_number
from cas.store.catalogue.transaction import Transaction
from cas.store.contents import RowList, from_json, listed_batches

_MADE_FROM, _HOLDS = b"^", b"+"
_ON_A_RUN = {"label": Relation.LABEL} | dict.fromkeys(("criterion", "judge", "judge-wrapper"), Relation.JUDGED_WITH)


def migrate(txn: Transaction) -> None:
    kinds, old_links = _rewrite_records(txn), _take_links(txn)
    for id, kind in kinds.items():
        links.add(txn, id, _new_links(txn, id, kind, kinds, old_links.get(id, [])))
    for _, value in _entries(txn, Table.SPLITS):
        split = Split(*json.loads(value))
        with contextlib.suppress(DamagedError):
            index_split(txn, split)
        links.add(
            txn, split.dataset, [Link(Relation.PILE, pile, id) for pile, id in split.piles.items() if id in kinds]
        )
    for key, value in _entries(txn, Table.CONTENTS):
        if kinds.get(id := key.hex()) == "dataset" and isinstance(rows := from_json(json.loads(value)), RowList):
            objects.set_contents(txn, {id: rows._replace(batches=listed_batches(rows.batches))})
    for id in (id for id, kind in kinds.items() if kind == "tensor"):
        with contextlib.suppress(DamagedError):
            list_tensors(txn, {id: objects.load_as(txn, id, TensorRecord)})
    builds = Builds(txn, kinds, old_links)
    builds.write()
    for _, value in _entries(txn, Table.VERSIONS):
        with contextlib.suppress(DamagedError):
            refs.save(txn, _pinned(txn, Version(*json.loads(value))._replace(migrated=True), builds))
    _move_predictions(txn, builds, old_links)


def _entries(txn: Transaction, table: Table) -> list[tuple[bytes, bytes]]:
    return [(key, value) for key, value in txn.salvage_items(table, None, None) if value is not None]


def _rewrite_records(txn: Transaction) -> dict[str, str]:
    """Gives each object's kind."""
    kinds = {}
    for key, value in _entries(txn, Table.OBJECTS):
        kind, _, canonical = value.partition(b"\0")
        kinds[key.hex()] = kind.decode()
        if len(canonical) > LONG_RECORD_BYTES:
            objects.put_all(txn, [Stored(kind.decode(), canonical)])
    return kinds


def _take_links(txn: Transaction) -> dict[str, list[OldLink]]:
    found = defaultdict(list)
    for key, role in _entries(txn, Table.LINKS):
        found[key[:32].hex()].append(OldLink(key[32:33], role.decode(), key[33:].hex()))
    for table in (Table.LINKS, Table.BACKLINKS):
        for key in txn.keys(table):
            txn.delete(table, key)
    return found


def _new_links(txn: Transaction, id: str, kind: str, kinds: dict[str, str], old: list[OldLink]) -> Iterator[Link]:
    """All but those of piles, builds and predictions."""
    if (sort := record_type(kind)).links is not Record.links or sort.index is not Record.index:
        yield from (record := objects.load(txn, id)).links()
        record.index(txn, id)
    for tie, role, target in old:
        if role == "/model" and kinds.get(target) == "model":
            yield Link(Relation.WEIGHTS, "", target)
        elif kind == "dataset" and role == "examples":
            yield Link(Relation.EXAMPLES, "", target)
        elif kind == "run" and tie == _MADE_FROM:
            yield Link(Relation.TRACES, role, target)
        elif kind == "run" and kinds.get(target) in _ON_A_RUN and not role.startswith("prediction"):
            yield Link(_ON_A_RUN[kinds[target]], "", target)
        elif sort is UnknownRecord and tie in (_MADE_FROM, _HOLDS):
            yield Link(Relation.MADE_FROM if tie == _MADE_FROM else Relation.PART, role, target)


def _pinned(txn: Transaction, version: Version, builds: Builds) -> Version:
    """It goes on exporting what it did. Its bytes have the history that they had when it was made."""
    if build := builds.current.get(version.id):
        return version._replace(build=build.id, outputs_digest=build.outputs_digest)
    if version.kind == "run":
        return version._replace(origins=tuple(Origin(through=file) for file in imported_files(txn, version.id)))
    if not objects.exists(txn, version.id) or (version.source and not builds.current):
        return version
    before = seconds_in_ns(datetime.fromisoformat(version.time)) + 10**9
    origins = origins_now(txn, version.id, [version.source] if version.source else [], before=before)
    if version.source:
        origins = tuple(dict.fromkeys(origin if origin.build else version.all_origins[0] for origin in origins))
    if not builds_of(origins) and (partial := makers_of_files(txn, version.id, version.source or "", before)):
        origins = (origins or version.all_origins) + partial
    return (
        version._replace(origins=origins) if builds_of(origins) or wholes_of(origins) or not version.source else version
    )


def _move_predictions(txn: Transaction, builds: Builds, old_links: dict[str, list[OldLink]]) -> None:
    """Each goes to the build that its model had at the time."""
    for key, value in _entries(txn, Table.PREDICTIONS):
        fields, order = json.loads(value), key_number(key[32:40])
        _, model, inputs, _, file, *_ = fields
        needed = [
            *inputs.values(),
            file,
            *(x.target for x in old_links.get(model, ()) if x.role.startswith("prediction ")),
        ]
        needed = [builds.at(id, order) or id for id in needed if id and objects.exists(txn, id)]
        if build := builds.at(model, order):
            txn.supersede(Table.PREDICTIONS, key)
            txn.save(Table.PREDICTIONS, bytes.fromhex(build) + key[32:], [*fields, build])
        else:
            needed += builds_of(origins_now(txn, model, before=order))
        links.add(txn, build or model, [Link(Relation.PREDICTION, "", id) for id in needed if id != (build or model)])
