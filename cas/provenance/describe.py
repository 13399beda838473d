"""`describe`: what is true of every object, plus what `details` knows of its kind."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple, NotRequired, TypedDict, cast

from cas.graph import erasures, events, lineage, links, objects, roots
from cas.graph.events import WasAdded
from cas.graph.kinds import record_type
from cas.graph.kinds.build import BuildRecord
from cas.graph.kinds.pile import PileRecord
from cas.graph.links import Relation
from cas.graph.names import names_of
from cas.graph.origins import Use, builds_of
from cas.graph.roots import KeptBy
from cas.graph.sightings import sightings
from cas.graph.target import Target
from cas.graph.walk import Edge, Visit, walk
from cas.provenance import details
from cas.provenance.nodes import Facts, key_of, node
from cas.splits import sets
from cas.store.catalogue.tables import Table
from cas.store.catalogue.transaction import Transaction
from cas.store.store import Store

_BRIEF_NODES = 101  # with the object itself


class Description(TypedDict):
    """What every object has. Each kind adds keys of its own."""

    id: str
    kind: str
    names: list[str]
    added: list[Facts]
    part_of: list[Facts]
    also_made_by: list[Facts]
    """Builds that gave the same bytes, and are not upstream."""
    upstream: list[Facts]
    downstream: list[Facts]
    """The object and all that it leads to, nearest first, each with its `edges`."""
    closure_source_pins: dict[str, list[str]]
    closure_engines: dict[str, list[str]]
    test_piles_upstream: list[Facts]
    kept_by: KeptBy | None
    status: NotRequired[str]
    size: NotRequired[int]
    build: NotRequired[str]
    predictions: NotRequired[int]


def describe(store: Store, target: Target, brief: bool) -> Description:
    id = target.subject
    with store.read() as txn:
        use = target.use(txn)
        facts: Facts = {"id": target.id, "kind": target.kind, "names": names_of(txn, id)}
        if record_type(target.kind).has_bytes:
            contents = objects.find_contents(txn, target.subfolder_of[0] if target.subfolder_of else id)
            facts["status"] = "stored" if contents else "collected"
            facts |= {"size": contents.size} if contents and not target.unstored else {}
        facts["added"] = list(map(_added, events.of(txn, id, WasAdded)))
        holders = links.to(txn, id, Relation.FILE, Relation.TENSOR, Relation.PART)
        wholes = (links.targets(links.to(txn, holder, Relation.MEDIA)) or [holder] for holder in links.targets(holders))
        facts["part_of"] = [node(txn, whole) for whole in dict.fromkeys(chain.from_iterable(wholes))]
        others = builds_of(tuple(seen.origin for seen in sightings(txn, id))) if not target.is_step else []
        facts["also_made_by"] = [node(txn, build) for build in others if build not in builds_of(use.origins)]
        if predictions := len(txn.keys(Table.PREDICTIONS, bytes.fromhex(target.build or id))):
            facts["predictions"] = predictions
    facts |= details.of(store, target, brief)
    facts["upstream"] = _upstream(store, target, use)
    facts["downstream"] = _downstream(store, id, _BRIEF_NODES if brief else None)
    for first in (facts["upstream"][0], facts["downstream"][0]):
        first["kind"] = target.kind if first["kind"] == "unknown" else first["kind"]  # it has no record
    facts |= _closure(store, facts["upstream"])
    facts |= _erased(store, id, target.build or next(iter(builds_of(use.origins)), None))
    holders_of_rows = [facts["run"]["id"]] if "run" in facts else [at["dataset"] for at in facts.get("found_in", ())]
    facts["kept_by"] = roots.kept_by(store, [id, *holders_of_rows, *(target.subfolder_of or ())[:1]])
    return cast(Description, facts)


def _erased(store: Store, id: str, build: str | None) -> Facts:
    with store.read() as txn:
        known = {each.id: each for each in erasures.load_all(txn)}
        fate, successor = erasures.fate_of(txn, id), erasures.standing_for(txn, id)
        is_successor = erasures.is_successor(txn, id) and objects.kind_of(txn, id) != "build"

    def told(erasure: str) -> Facts:
        return {key: getattr(known[erasure], key) for key in ("reason", "user", "host", "time")}

    facts: Facts = {"status": "erased", "erased": told(fate.erasure)} if fate else {}
    facts |= {"successor": successor} if successor != id else {}
    if known and build and not is_successor and (seen := erasures.seen_by(store, [build]).get(build)):
        facts["saw_erased_data"] = [told(each) for each in known if each in seen]
    return facts


def _added(event: WasAdded) -> Facts:
    fields = events.to_json(event)
    del fields["type"], fields["order"]
    return {**fields, "files": [file.path for file in event.files if file.path]}


def _upstream(store: Store, target: Target, start: Use) -> list[Facts]:
    nodes: dict[str, Facts] = {}

    def edges(txn: Transaction, use: Use) -> Sequence[Edge[Use]]:
        if use.id not in nodes:
            nodes[use.id] = node(txn, *use)
        return lineage.upstream(txn, use, target.unstored if use == start else None)

    return _listed(nodes, walk(store, [start], edges))


class _Reached(NamedTuple):
    id: str
    as_output: bool


class _Step(NamedTuple):
    name: str
    target: _Reached


def _downstream(store: Store, start: str, most: int | None) -> list[Facts]:
    """Cut off after `most`, it has edges to objects that it lacks."""
    nodes: dict[str, Facts] = {}

    def edges(txn: Transaction, reached: _Reached) -> Sequence[Edge[_Reached]]:
        if len(nodes) == most:
            return []
        nodes[reached.id] = node(txn, reached.id)
        found = lineage.downstream(txn, *reached)
        return [_Step(name, _Reached(id, relation is Relation.OUTPUT)) for relation, name, id in found]

    return _listed(nodes, islice(walk(store, [_Reached(start, False)], edges), most))


def _listed(nodes: dict[str, Facts], visits: Iterable[Visit[Any]]) -> list[Facts]:
    """A flat list stays linear whatever the graph's shape. An object that was reached in two ways is in it once."""
    distances: dict[str, int] = {}
    edges: dict[str, dict[tuple[str, str], None]] = defaultdict(dict)
    for visit in visits:
        distances.setdefault(visit.node.id, visit.distance)
        edges[visit.node.id].update(((edge.name, edge.target.id), None) for edge in visit.edges)

    def edge(role: str, id: str) -> Facts:
        return {"role": role, "id": id, **{key: nodes[id][key] for key in ("id", "build") if key in nodes.get(id, ())}}

    return [
        {**nodes[id], "distance": distance, "edges": [edge(*each) for each in edges[id]]}
        for id, distance in distances.items()
        if id in nodes
    ]


def has_test_rows(txn: Transaction, id: str) -> bool:
    """A step's table is split as the rows that are read from it."""
    if pile := objects.find_as(txn, id, PileRecord):
        return pile.pile == "test"
    tables = links.targets(links.of(txn, id, Relation.ROWS))
    return any(split.counts["test"] for each in (id, *tables) for split in sets.splits_of(txn, each))


def _closure(store: Store, upstream: list[Facts]) -> Facts:
    versions: dict[str, dict[str, set[str]]] = {"source_pins": defaultdict(set), "engines": defaultdict(set)}
    for facts in upstream:
        for sort, found in versions.items():
            for name, version in facts.get(sort, {}).items():
                found[name].add(version)
    # A dataset counts if a step took all of it, but not if it was only cut into piles.
    taken = {key_of(edge) for facts in upstream if "build" in facts for edge in facts["edges"]}
    with store.read() as txn:
        tested = {facts["id"]: facts for facts in upstream if facts["id"] in taken and has_test_rows(txn, facts["id"])}
        builds = (objects.find_as(txn, facts["build"], BuildRecord) for facts in upstream if "build" in facts)
        for input in (each for build in builds if build for each in build.inputs.values() if each.how == "output"):
            if has_test_rows(txn, input.id):  # the graph has the step in place of its output
                tested[input.id] = node(txn, *input.use)
    shown = ("id", "kind", "name", "pile")
    tests = [{key: facts[key] for key in shown if key in facts} for facts in tested.values()]
    closure = {f"closure_{sort}": {k: sorted(v) for k, v in sorted(found.items())} for sort, found in versions.items()}
    return {**closure, "test_piles_upstream": tests}
