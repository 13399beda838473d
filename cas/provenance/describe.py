"""`describe`: what is true of every object, plus what `details` knows of its kind."""

from collections import defaultdict
from itertools import islice
from typing import Any

from cas.access.names import resolve
from cas.graph import objects
from cas.graph import walk as graph
from cas.graph.objects import Tie
from cas.provenance import details, roots
from cas.provenance.nodes import names_of, node
from cas.splits import sets
from cas.store.catalogue.tables import Table
from cas.store.catalogue.transaction import Transaction
from cas.store.store import Store

Facts = dict[str, Any]

_BRIEF_NODES = 101  # with the object itself


def describe(store: Store, name: str, salt: str | None, brief: bool) -> Facts:
    target = resolve(store, name, salt)
    id, kind = target.id, target.kind
    with store.read() as txn:
        facts: Facts = {"id": id, "kind": kind, "names": names_of(txn, id)}
        if kind in objects.KINDS_WITH_BYTES:
            contents = objects.find_contents(txn, id)
            facts |= {"status": "stored", "size": contents["size"]} if contents else {"status": "collected"}
        facts["added"] = [details.added(event) for event in objects.events(txn, id, "add")]
        holders = objects.backlinks(txn, id, Tie.HOLDS) if kind in ("blob", "tensor") else []
        facts["part_of"] = [node(txn, link.id) for link in holders if not link.role.startswith("output ")]
        if predictions := len(txn.keys(Table.PREDICTIONS, bytes.fromhex(target.derivation or id))):
            facts["predictions"] = predictions
    facts |= details.of(store, target, brief)
    facts["upstream"] = _nodes(store, id, graph.upstream, target.derivation)
    facts["downstream"] = _nodes(store, id, graph.downstream, most=_BRIEF_NODES if brief else None)
    facts["upstream"][0]["kind"] = facts["downstream"][0]["kind"] = kind  # examples and traces have no record
    facts |= _closure(store, facts["upstream"])
    holders_of_rows = (
        [facts["run"]["id"]] if "run" in facts else [place["dataset"] for place in facts.get("found_in", ())]
    )
    facts["kept_by"] = roots.kept_by(store, [id, *holders_of_rows])
    return facts


def _nodes(
    store: Store, start: str, follow: graph.Edges, maker: str | None = None, most: int | None = None
) -> list[Facts]:
    """The start and all that it leads to, nearest first. A flat list stays linear whatever the graph's shape.

    Cut off after `most`, it has edges to objects that it lacks.
    """
    nodes: dict[str, Facts] = {}

    def edges(txn: Transaction, id: str) -> list[objects.Link]:
        if len(nodes) == most:
            return []
        nodes[id] = node(txn, id)
        # Asked for as one step's output, it is described as that, though other steps gave the same bytes.
        return [link for link in follow(txn, id) if id != start or maker in (None, link.id)]

    return [
        {**nodes[id], "distance": distance, "edges": [{"role": link.role, "id": link.id} for link in links]}
        for id, links, distance in islice(graph.walk(store, [start], edges), most)
    ]


def _closure(store: Store, upstream: list[Facts]) -> Facts:
    versions: dict[str, dict[str, set[str]]] = {"source_pins": defaultdict(set), "engines": defaultdict(set)}
    for facts in upstream:
        for sort, found in versions.items():
            for name, version in facts.get(sort, {}).items():
                found[name].add(version)
    # A dataset counts if a step took all of it, but not if it was only cut into piles.
    taken = {edge["id"] for facts in upstream if facts["kind"] == "derivation" for edge in facts["edges"]}
    with store.read() as txn:
        tests = [
            {key: facts[key] for key in ("id", "kind", "name", "pile") if key in facts}
            for facts in upstream
            if facts["id"] in taken
            and (facts.get("pile") == "test" or any(s.counts["test"] for s in sets.splits_of(txn, facts["id"])))
        ]
    closure = {f"closure_{sort}": {k: sorted(v) for k, v in sorted(found.items())} for sort, found in versions.items()}
    return {**closure, "test_piles_upstream": tests}
