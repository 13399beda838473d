"""Which objects keep their bytes although they are not live."""

from collections.abc import Iterable
from graphlib import TopologicalSorter

from cas.derivations import sources
from cas.derivations.cache import has_differed
from cas.graph import erasures, links, objects, refs
from cas.graph.kinds import build
from cas.graph.kinds.build import BuildRecord, Consumed
from cas.graph.links import Link, Relation
from cas.graph.origins import builds_of, wholes_of
from cas.graph.walk import walk
from cas.store.catalogue.transaction import Transaction
from cas.store.store import Store


class Shelf:
    """The edges to follow from versions that are archived, or removed but still in their grace period.

    They keep everything but the outputs that can be built again, and the inputs that `rm` has released.
    """

    def __init__(self, store: Store, starts: Iterable[str], live: Iterable[str]) -> None:
        self._live = set(live)
        self.obstacles: dict[str, str | None] = {}
        """For each build, why it cannot be made again."""
        self.dropped: set[str] = set()
        """The outputs that can."""
        self._unsteady: dict[str, bool] = {}
        above = {visit.node: [edge.target for edge in visit.edges] for visit in walk(store, starts, _builds_above)}
        for id in TopologicalSorter(above).static_order():
            with store.read() as txn:
                if record := objects.find_as(txn, id, BuildRecord):
                    self.obstacles[id] = self._obstacle(txn, id, record)

    def edges(self, txn: Transaction, id: str) -> list[Link]:
        kept = links.kept(txn, id)
        if id not in self.obstacles:
            return kept
        record = build.load_build(txn, id)
        if self.obstacles[id] is None:
            self.dropped.update(record.outputs.values())
            return [link for link in kept if link.relation is not Relation.OUTPUT]
        # Outputs that gc took on the promise of a rebuild must stay rebuildable, whoever removes their inputs.
        if not record.is_held(txn):
            return kept
        released = {role for role, input in record.inputs.items() if self._is_released(txn, input)}
        return [x for x in kept if x.relation not in (Relation.INPUT, Relation.USED) or x.name not in released]

    def _obstacle(self, txn: Transaction, id: str, record: BuildRecord) -> str | None:
        if build.state(txn, id).volatile:
            return "data was erased from its outputs" if erasures.is_successor(txn, id) else "a source has no pin"
        if record.watched is None or record.watched.by == "hooks":
            return "not all that it read was seen"
        if record.watched.lacks:
            return f"the store lacks {record.watched.lacks}"
        for source, version in record.step(txn).source_pins.items():
            if (pin := sources.current(txn, source)) is None or pin.version != version:
                return f"the pin of {source} has moved"
        if record.derivation not in self._unsteady:
            self._unsteady[record.derivation] = has_differed(txn, record.derivation)
        if self._unsteady[record.derivation]:
            return "its builds differed"
        if record.is_held(txn) and any(self._is_released(txn, input) for input in record.inputs.values()):
            return "an input was removed"
        if not all(self._can_get(txn, input) for input in record.inputs.values()):
            return "an input is gone"
        return None

    def _can_get(self, txn: Transaction, input: Consumed) -> bool:
        if input.how == "output":
            makers = builds_of(input.origins)
            return any(self.obstacles[id] is None or build.load_build(txn, id).is_held(txn) for id in makers)
        return all(objects.has_contents(txn, holder) for holder in objects.holders_of_bytes(txn, input.id))

    def _is_released(self, txn: Transaction, input: Consumed) -> bool:
        taken = builds_of(input.origins) if input.how == "output" else [input.id]
        if not self._live.isdisjoint(taken):
            return False
        named = taken if input.how == "output" else [*taken, *wholes_of(input.origins)]
        versions = [version for id in named for version in refs.naming(txn, id)]
        return bool(versions) and all(version.removed for version in versions)


def _builds_above(txn: Transaction, id: str) -> list[Link]:
    return links.of(txn, id, Relation.USED)
