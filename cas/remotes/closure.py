"""What goes along with some objects: the bytes of all that they keep alive, and the records of all their history."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from cas.errors import DamagedError
from cas.graph import objects
from cas.graph import walk as graph
from cas.graph.objects import KEEPING, MODEL_ROLE, Contents, Link, Stored, Tie
from cas.splits import sets
from cas.splits.sets import Split
from cas.store.catalogue.tables import Table
from cas.store.catalogue.transaction import Transaction
from cas.store.store import Store

# These records are rows themselves, so they count as bytes.
ROW_KINDS = ("example", "trace", "label")


class Facts(NamedTuple):
    """All that a catalogue says of one object."""

    stored: Stored
    links: list[Link]
    events: list[dict[str, Any]]
    contents: Contents | None
    splits: list[Split]
    predictions: list[tuple[bytes, bytes]]
    is_evaluated: bool


class Closure:
    """`has_whole` says whether the receiver has all of a tree, whose files can then be passed over."""

    def __init__(self, source: Store, has_whole: Callable[[str], bool], shallow: bool) -> None:
        self._source, self._has_whole, self._shallow = source, has_whole, shallow
        with source.read() as txn:
            self._has_predictions = bool(txn.keys(Table.PREDICTIONS, limit=1))
        self.facts: dict[str, Facts] = {}
        self.with_bytes: dict[str, str | None] = {}
        self._with_records: dict[str, str | None] = {}

    def add(self, wanted: Iterable[str], known: Iterable[str] = ()) -> None:
        reached = [visit.id for visit in graph.walk(self._source, wanted, self._kept, self.with_bytes)]
        for _ in graph.walk(self._source, [*reached, *known], self._history, self._with_records):
            pass

    def of_kind(self, *kinds: str) -> dict[str, Facts]:
        return {id: facts for id, facts in self.facts.items() if facts.stored.kind in kinds}

    def held(self, *kinds: str) -> dict[str, Contents]:
        """The contents of the objects whose bytes belong, and which the source has."""
        found = self.of_kind(*kinds).items()
        return {id: facts.contents for id, facts in found if id in self.with_bytes and facts.contents is not None}

    def _kept(self, txn: Transaction, id: str) -> list[Link]:
        facts = self._read(txn, id)
        if facts.stored.kind in objects.KINDS_WITH_BYTES and facts.contents is None:
            return []
        if self._shallow and facts.stored.kind == "derivation":
            held = (link for link in facts.links if link.tie is Tie.HOLDS)
            return [link for link in held if link.role == "code" or link.role.startswith("output ")]
        return [link for link in facts.links if link.tie in KEEPING]

    def _history(self, txn: Transaction, id: str) -> list[Link]:
        facts = self._read(txn, id)
        links = facts.links + (graph.wholes_of(txn, id) if facts.stored.kind == "pile" else [])
        if not links:
            return links
        optional = [link for link in links if link.tie is Tie.HOLDS and link.id not in self.with_bytes]
        rows = {
            link.id for link in optional if facts.stored.kind != "tree" and objects.kind_of(txn, link.id) in ROW_KINDS
        }
        return [link for link in links if link.id not in rows]

    def _read(self, txn: Transaction, id: str) -> Facts:
        if id not in self.facts:
            if (stored := objects.find(txn, id)) is None:
                raise DamagedError(f"the record {id[:12]} is missing")
            key, kind, links = bytes.fromhex(id), stored.kind, objects.links(txn, id)
            if kind == "tree" and self._has_whole(id):
                files = {blob for blob, _ in stored.value[1].values()}
                links = [link for link in links if link.id not in files or link.role == MODEL_ROLE]
            self.facts[id] = Facts(
                stored,
                links,
                [event for event in objects.events(txn, id) if event["type"] != "collect"],
                objects.find_contents(txn, id),
                sets.splits_of(txn, id) if kind == "dataset" else [],
                txn.items(Table.PREDICTIONS, key) if self._has_predictions else [],
                kind == "run" and txn.has(Table.EVALUATED, key),
            )
        return self.facts[id]
