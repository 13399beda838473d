"""Split sets, and the record of which datasets were split in them."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from cas.datasets.mapping.paths import FieldPath, path_from_json
from cas.graph import links, names, objects, refs
from cas.graph.kinds.dataset import DatasetRecord
from cas.graph.kinds.pile import PileRecord
from cas.graph.kinds.split_set import SplitSetRecord
from cas.graph.links import Link, Relation
from cas.graph.origins import builds_of, wholes_of
from cas.graph.target import Target, target_of
from cas.identity.canonical import content_id
from cas.identity.piles import Pile, SplitBy
from cas.splits import assignments
from cas.splits.assignments import Assignments
from cas.store.catalogue.tables import Table
from cas.store.catalogue.transaction import Transaction
from cas.store.store import Store

Join = Literal["copies", "near"]


class SplitSet(NamedTuple):
    id: str
    salt: str
    ratios: tuple[float, ...]
    by: SplitBy

    def flags(self) -> list[str]:
        return ["--salt", self.salt, "--ratios", ",".join(map(repr, self.ratios)), "--by", self.by]


class Split(NamedTuple):
    """One dataset, locked into one set."""

    dataset: str
    split_set: str
    number: int
    """Rises with each split in the store."""
    piles: dict[Pile, str]
    counts: dict[Pile, int]
    declared: Pile | None
    stamp: dict[str, Any]
    joined: Join | None = None
    is_spelled: bool = False
    """Whether the spellings of its inputs were marked when it was made."""
    first_set: str | None = None
    """That of its ref, if this is another. It outlasts the versions that were split there."""


def load_set(txn: Transaction, id: str) -> SplitSet:
    record = objects.load_as(txn, id, SplitSetRecord)
    return SplitSet(id, record.salt, tuple(record.ratios), record.by)


def set_named(txn: Transaction, salt: str) -> SplitSet | None:
    version = refs.current(txn, refs.SPLITS + salt)
    return None if version is None else load_set(txn, version.id)


def fresh_salt(txn: Transaction) -> str:
    number = 2
    while set_named(txn, f"v{number}"):
        number += 1
    return f"v{number}"


def splits_of(txn: Transaction, dataset: str) -> list[Split]:
    return [Split(*fields) for _, fields in txn.load_all(Table.SPLITS, bytes.fromhex(dataset))]


def find_split(txn: Transaction, dataset: str, split_set: str) -> Split | None:
    fields = txn.load(Table.SPLITS, bytes.fromhex(dataset + split_set))
    return None if fields is None else Split(*fields)


def splits_in(txn: Transaction, split_set: str) -> list[Split]:
    """Newest first."""
    keys = [key for key in txn.keys(Table.SPLITS) if key[32:].hex() == split_set]
    return sorted((Split(*txn.load(Table.SPLITS, key)) for key in keys), key=lambda split: -split.number)


def splits_of_ref(txn: Transaction, ref: str, output: str | None) -> Iterator[Split]:
    """The splits of all versions of a ref, or of one output of each; newest version first."""
    for version in refs.newest_first(txn, ref):
        is_output = output and version.build and objects.exists(txn, version.build)
        id = ((is_output and names.part_of(txn, target_of(version), output or "")) or version).id
        for each in (id, *(links.targets(links.of(txn, id, Relation.ROWS)) if is_output else ())):
            yield from splits_of(txn, each)


def save_split(txn: Transaction, split: Split) -> None:
    txn.save(Table.SPLITS, bytes.fromhex(split.dataset + split.split_set), split)
    links.add(txn, split.dataset, [Link(Relation.PILE, pile, id) for pile, id in split.piles.items()])
    index_split(txn, split)


def index_split(txn: Transaction, split: Split) -> None:
    if record := objects.find_as(txn, split.dataset, DatasetRecord):
        paths = record.mapping["input"]
        txn.save(Table.SET_INPUTS, bytes.fromhex(split.split_set + content_id(paths)), paths)
    if not split.is_spelled:
        txn.put(Table.UNSPELLED, bytes.fromhex(split.split_set + split.dataset))


def mappings_in(txn: Transaction, split_set: str) -> list[tuple[FieldPath, ...]]:
    """The input paths of each mapping under which rows were locked."""
    return [tuple(map(path_from_json, paths)) for _, paths in txn.load_all(Table.SET_INPUTS, bytes.fromhex(split_set))]


def lineage_of(txn: Transaction, whole: Target) -> Iterator[Split]:
    """A dataset's own splits, and then those of its ref, newest first. An id or a tag has the refs that name it.

    What `filter` or `query` made of split sources follows those, whatever its ref named before.
    """
    yield from splits_of(txn, whole.id)
    if inherited := list(_inherited(txn, whole)):
        yield from inherited
        return
    version = whole.version
    naming = (
        refs.naming(txn, version.subject if version else whole.id)
        if not version or version.ref.startswith(refs.TAGS)
        else [version]
    )
    for ref in dict.fromkeys(each.ref for each in naming):
        yield from splits_of_ref(txn, ref, whole.output)


class Source(NamedTuple):
    """Of a filter or a query."""

    whole: Target
    pile: PileRecord | None
    """If only that was taken."""


class Curation(NamedTuple):
    build: str
    is_query: bool
    sources: dict[str, Source]
    """By role."""


def curation_of(txn: Transaction, whole: Target) -> Curation | None:
    from cas.graph.kinds.build import load_build

    makers = builds_of(whole.origins or ())
    if len(makers) != 1 or (step := (build := load_build(txn, makers[0])).step(txn)).built_in is None:
        return None
    sources = {}
    for role, input in (each for each in build.inputs.items() if each[0] not in step.filter_roles):
        pile, tables = objects.find_as(txn, input.id, PileRecord), links.of(txn, input.id, Relation.ROWS)
        id = next(iter(wholes_of(input.origins) if pile else links.targets(tables)), input.id)
        sources[role] = Source(Target(id, DatasetRecord.object_kind, origins=input.origins), pile)
    return Curation(makers[0], step.built_in == "query", sources)


def _inherited(txn: Transaction, whole: Target) -> Iterator[Split]:
    if (curation := curation_of(txn, whole)) is None:
        return
    sources = []
    for source, pile in curation.sources.values():
        found = reversed(list(lineage_of(txn, source)))
        own = (
            each._replace(declared=pile.pile) if pile and pile.split_set == each.split_set else each for each in found
        )
        sources.append({each.split_set: each for each in own})
    for id, split in {id: split for source in sources for id, split in source.items()}.items():
        declared = {id in source and source[id].declared for source in sources}
        split = split._replace(dataset="", declared=split.declared if len(declared) == 1 else None)
        yield split._replace(joined=None if split.declared else "copies") if curation.is_query else split


def first_set(lineage: list[Split]) -> str | None:
    first = min(lineage, key=lambda split: split.number, default=None)
    return first and (first.first_set or first.split_set)


def complete_spellings(store: Store) -> None:
    """Call it before relying on them."""
    with store.read() as txn:
        keys = txn.keys(Table.UNSPELLED)
    if keys and store.writable:
        from cas.splits.respelling import respell

        respell(store, keys)


def open_sets(store: Store) -> dict[str, Assignments]:
    """The assignments of every split set, by salt."""
    with store.read() as txn:
        ids = assignments.split_sets(txn)
        return {load_set(txn, id).salt: assignments.open_assignments(store, txn, id) for id in ids}
