"""What gc found: the objects that lose their bytes, with owners, and how much that really frees."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from cas.errors import DamagedError
from cas.gc.marking import Marks
from cas.gc.survey import Segment, row_weights
from cas.graph import objects, refs
from cas.graph import walk as graph
from cas.graph.objects import Contents, Tie
from cas.graph.refs import Version
from cas.store.catalogue.transaction import Transaction
from cas.store.rows.packs import batch_of
from cas.store.rows.row_reader import load_numbers
from cas.store.rows.row_sets import RowSet
from cas.store.store import Store


class Item(NamedTuple):
    id: str
    kind: str
    name: str | None
    owner: str | None
    bytes: int
    """On disk, and shared with nothing that stays. Bytes that several items share count for the first."""


class Kept(NamedTuple):
    id: str
    name: str | None
    owner: str | None
    size: int | None
    """As a file; it may share those bytes with others."""
    reason: str


@dataclass
class GcReport:
    deleted: bool
    """False for a dry run."""
    rebuildable: list[Item] = field(default_factory=list)
    released: list[Item] = field(default_factory=list)
    """What cannot be rebuilt, was removed, and has waited out the grace period."""
    kept: list[Kept] = field(default_factory=list)
    """Not live, but not to be taken yet."""
    leftover_bytes: int = 0
    purged_records: int = 0
    freed_bytes: int = 0
    """Measured after a deletion; estimated in a dry run."""
    deferred_bytes: int = 0
    """Dead, but in segments that are in use, are almost all live, or that there was no room to write again."""


def list_items(store: Store, marks: Marks, dead: dict[str, Contents], going: list[Segment], report: GcReport) -> None:
    chunks = {chunk: e.length for s in going for chunk, e in s.chunks.items() if chunk not in marks.chunks}
    weights = defaultdict(list)
    for pack in (pack for segment in going for pack in segment.packs):
        weights[batch_of(pack.first)].append((pack, row_weights(pack) * ~marks.rows.of_pack(pack)))

    def take(contents: Contents) -> int:
        total = sum(chunks.pop(chunk, 0) for chunk in objects.chunks_of(contents))
        if "batches" in contents:
            rows = RowSet()
            try:
                rows.add(load_numbers(store, contents))
            except DamagedError:  # it is on its way out anyway
                return total
            for pack, weight in (each for batch in contents["batches"] for each in weights[batch]):
                total += int(weight[rows.of_pack(pack)].sum())
                weight[rows.of_pack(pack)] = 0
        return total

    def parts(txn: Transaction, id: str) -> list[objects.Link]:
        return [link for link in graph.kept(txn, id) if not marks.keeps(link.id)]

    seen: dict[str, str | None] = {}
    for id in dict.fromkeys([*dead, *(v.id for v in marks.versions if v.kind == "model" and not marks.keeps(v.id))]):
        with store.read() as txn:
            found = _item(txn, marks, id)
        if found is not None:
            item, rebuildable = found
            size = sum(take(dead[visit.id]) for visit in graph.walk(store, [id], parts, seen) if visit.id in dead)
            if size or id in dead:
                (report.rebuildable if rebuildable else report.released).append(item._replace(bytes=size))
    report.leftover_bytes += sum(take(contents) for id, contents in dead.items() if id not in seen)
    for items in (report.rebuildable, report.released):
        items.sort(key=lambda item: -item.bytes)


def _item(txn: Transaction, marks: Marks, id: str) -> tuple[Item, bool] | None:
    """None for what is only part of something else, or was left by a command that failed."""
    makers = objects.links(txn, id, Tie.BUILT_BY)
    named = [(version, "") for version in refs.naming(txn, id)]
    named += [(version, f":{maker.role}") for maker in makers for version in refs.naming(txn, maker.id)]
    events = [event for event in objects.events(txn, id) if event["type"] != "collect"]
    if not (named or makers or events):
        return None
    name = refs.label(txn, named[-1][0]) + named[-1][1] if named else None
    owner = named[-1][0].user if named else events[-1]["user"] if events else None
    return Item(id, objects.get(txn, id).kind, name, owner, 0), id in marks.shelf.dropped


def list_kept(store: Store, marks: Marks, report: GcReport) -> None:
    for version in marks.versions:
        if not version.is_live and marks.keeps(version.id) and (reason := _why_kept(marks, version)):
            with store.read() as txn:
                report.kept.append(Kept(version.id, refs.label(txn, version), version.user, version.size, reason))


def _why_kept(marks: Marks, version: Version) -> str | None:
    if marks.is_live(version.id):
        return "something live needs it"
    if version.kind == "derivation":
        obstacle = marks.shelf.obstacles.get(version.id)
        return obstacle and f"it cannot be rebuilt: {obstacle}"
    if version.removed:
        return f"removed on {version.removed[:10]}, but in its grace period or needed for a rebuild"
    return "it cannot be rebuilt, so only rm releases it"
