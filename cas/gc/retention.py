"""Which objects keep their bytes although they are not live."""

from collections.abc import Iterable
from datetime import datetime
from graphlib import TopologicalSorter
from typing import Any

from cas.derivations import cache, sources
from cas.graph import objects, refs
from cas.graph import walk as graph
from cas.graph.objects import Link, Tie
from cas.store.catalogue.transaction import Transaction
from cas.store.store import Store


def is_after(time: str, cutoff: datetime) -> bool:
    return datetime.fromisoformat(time) > cutoff


class Shelf:
    """The edges to follow from versions that are archived, or removed but still in their grace period.

    They keep everything but the outputs that can be built again, and the inputs that `rm` has released.
    """

    def __init__(self, store: Store, starts: Iterable[str], live: Iterable[str]) -> None:
        self._live = set(live)
        self.obstacles: dict[str, str | None] = {}
        """For each derivation, why it cannot be rebuilt."""
        self.dropped: set[str] = set()
        """The outputs that can."""
        parents = {
            visit.id: [link.id for link in visit.edges if link.tie is Tie.MADE_FROM]
            for visit in graph.walk(store, starts, _steps_above)
        }
        for id in TopologicalSorter(parents).static_order():
            with store.read() as txn:
                if (stored := objects.find(txn, id)) and stored.kind == "derivation":
                    self.obstacles[id] = self._obstacle(txn, id, stored.value)

    def edges(self, txn: Transaction, id: str) -> list[Link]:
        links = graph.kept(txn, id)
        if id not in self.obstacles:
            return links
        if self.obstacles[id] is None:
            outputs = set(objects.contents(txn, id)["outputs"].values())
            self.dropped |= outputs
            return [link for link in links if link.id not in outputs or not link.role.startswith("output ")]
        # Outputs that gc took on the promise of a rebuild must stay rebuildable, whoever removes their inputs.
        if cache.status(txn, id) == "collected":
            return links
        return [link for link in links if link.tie is Tie.HOLDS or not self._is_released(txn, link.id)]

    def _obstacle(self, txn: Transaction, id: str, derivation: dict[str, Any]) -> str | None:
        built = objects.contents(txn, id)
        if built["volatile"]:
            return "a source has no pin"
        for source, version in derivation["source_pins"].items():
            if (pin := sources.current(txn, source)) is None or pin.version != version:
                return f"the pin of {source} has moved"
        if any(build["outputs"] != built["outputs"] for build in objects.events(txn, id, "build")):
            return "its builds differed"
        if cache.status(txn, id) == "built" and any(self._is_released(txn, p) for p in derivation["parents"]):
            return "an input was removed"
        if not all(self._can_get(txn, content, derivation["parents"]) for content in built["inputs"].values()):
            return "an input is gone"
        return None

    def _can_get(self, txn: Transaction, content: str, parents: list[str]) -> bool:
        stored = objects.get(txn, content)
        if stored.kind == "pile":
            content, stored = stored.value[1], objects.get(txn, stored.value[1])
        if stored.kind not in objects.KINDS_WITH_BYTES or objects.find_contents(txn, content):
            return True
        makers = [link.id for link in objects.links(txn, content, Tie.BUILT_BY) if link.id in parents]
        return any(self.obstacles.get(maker, "unknown") is None for maker in makers)

    def _is_released(self, txn: Transaction, id: str) -> bool:
        if id in self._live:
            return False
        wholes = [link.id for link in graph.wholes_of(txn, id)] or [id]
        versions = [version for whole in wholes for version in refs.naming(txn, whole)]
        return bool(versions) and all(version.removed for version in versions)


def _steps_above(txn: Transaction, id: str) -> list[Link]:
    stored = objects.find(txn, id)
    if stored is None or stored.kind != "derivation":
        return []
    return [link for link in graph.kept(txn, id) if link.tie is Tie.MADE_FROM or link.role.startswith("maker of ")]
