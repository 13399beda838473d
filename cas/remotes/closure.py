"""What goes along with some objects: the bytes of all that they keep alive, and the records of all their history."""

from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeVar

from cas.errors import DamagedError
from cas.graph import events, links, objects, purged
from cas.graph.events import Event, WasCollected
from cas.graph.kinds import record_type
from cas.graph.kinds.base import Record
from cas.graph.links import RECORD_ONLY, SHALLOW, Link, Relation
from cas.graph.objects import Stored
from cas.graph.walk import walk
from cas.splits import sets
from cas.splits.sets import Split
from cas.store.catalogue.tables import Table
from cas.store.catalogue.transaction import Transaction
from cas.store.contents import Chunked, Contents, Listing, RowList
from cas.store.store import Store

R = TypeVar("R", bound=Record)
C = TypeVar("C", Chunked, Listing, RowList)


class Facts(NamedTuple):
    """All that a catalogue says of one object."""

    stored: Stored
    links: list[Link]
    events: list[Event]
    contents: Contents | None
    splits: list[Split]
    predictions: list[tuple[bytes, bytes]]
    is_evaluated: bool


class Closure:
    """`has_whole` says whether the receiver has all of a folder, whose files can then be passed over.

    What the receiver has purged does not go along as the input of something else.
    """

    def __init__(self, source: Store, receiver: Store, has_whole: Callable[[str], bool], shallow: bool) -> None:
        self._source, self._receiver, self._has_whole, self._shallow = source, receiver, has_whole, shallow
        self.withheld: set[str] = set()
        with source.read() as txn:
            self._has_predictions = bool(txn.keys(Table.PREDICTIONS, limit=1))
            self._evaluated = {key.hex() for key in txn.keys(Table.EVALUATED)}
        self.facts: dict[str, Facts] = {}
        self.with_bytes: dict[str, str | None] = {}
        self._with_records: dict[str, str | None] = {}

    def add(self, wanted: Iterable[str], known: Iterable[str] = ()) -> None:
        reached = [visit.node for visit in walk(self._source, wanted, self._kept, self.with_bytes)]
        for _ in walk(self._source, [*reached, *known], self._history, self._with_records):
            pass

    def records(self, sort: type[R]) -> dict[str, R]:
        found = ((id, facts.stored.record) for id, facts in self.facts.items() if facts.stored.kind == sort.object_kind)
        return {id: record for id, record in found if isinstance(record, sort)}

    def held(self, sort: type[C]) -> dict[str, C]:
        """The contents of the objects whose bytes belong, and which the source has."""
        found = ((id, self.facts[id].contents) for id in self.with_bytes)
        return {id: contents for id, contents in found if isinstance(contents, sort)}

    def _kept(self, txn: Transaction, id: str) -> list[Link]:
        facts = self._read(txn, id)
        if facts.contents is None and record_type(facts.stored.kind).has_bytes:
            return []
        if self._shallow:
            return [link for link in facts.links if link.relation in SHALLOW]
        kept = [link for link in facts.links if link.relation not in RECORD_ONLY]
        if inputs := [link.target for link in kept if link.relation not in SHALLOW]:
            with self._receiver.read() as theirs:
                self.withheld.update(input for input in inputs if purged.has(theirs, input))
        return [link for link in kept if link.relation in SHALLOW or link.target not in self.withheld]

    def _history(self, txn: Transaction, id: str) -> list[Link]:
        """A record that is a row counts as bytes, unless another record cannot do without it."""

        def stays(link: Link) -> bool:
            if link.relation in (Relation.MEDIA, Relation.SAVED_AS):  # a list of files belongs with the rows
                return link.target not in self.with_bytes
            is_optional = link.relation in (Relation.LABEL, Relation.PREDICTION) and link.target not in self.with_bytes
            return is_optional and objects.type_of(txn, link.target).is_row

        return [link for link in self._read(txn, id).links if not stays(link)]

    def _read(self, txn: Transaction, id: str) -> Facts:
        if id not in self.facts:
            if (stored := objects.find(txn, id)) is None:
                raise DamagedError(f"the record {id[:12]} is missing")
            contents = objects.find_contents(txn, id)
            is_there = isinstance(contents, Listing) and self._has_whole(id)
            own = links.of(txn, id, *(set(Relation) - {Relation.FILE} if is_there else ()))
            self.facts[id] = Facts(
                stored,
                own,
                [event for event in events.all_of(txn, id) if not isinstance(event, WasCollected)],
                contents,
                sets.splits_of(txn, id) if any(link.relation is Relation.PILE for link in own) else [],
                txn.items(Table.PREDICTIONS, bytes.fromhex(id)) if self._has_predictions else [],
                id in self._evaluated,
            )
        return self.facts[id]
