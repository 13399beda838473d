"""What gc found: the objects that lose their bytes, with owners, and how much that really frees."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from cas.errors import DamagedError
from cas.gc.marking import Marks
from cas.gc.survey import Segment, row_weights
from cas.graph import events, links, objects, ref_names, refs
from cas.graph.events import WasCollected
from cas.graph.links import Link, Relation
from cas.graph.refs import Version
from cas.graph.walk import walk
from cas.store.catalogue.transaction import Transaction
from cas.store.contents import Contents, RowList, chunks_of
from cas.store.rows.packs import Pack, batch_of
from cas.store.rows.row_reader import batches_of, load_numbers
from cas.store.rows.row_sets import RowSet
from cas.store.stamp import current_user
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


class StepFolder(NamedTuple):
    """Of a build that failed or was killed."""

    path: str
    name: str
    derivation: str
    owner: str
    time: str
    bytes: int
    kept: str | None
    """Why gc leaves it, if it does."""


@dataclass
class GcReport:
    deleted: bool
    """False for a dry run."""
    rebuildable: list[Item] = field(default_factory=list)
    released: list[Item] = field(default_factory=list)
    """What cannot be rebuilt, was removed, and has waited out the grace period."""
    kept: list[Kept] = field(default_factory=list)
    """Not live, but not to be taken yet."""
    step_folders: list[StepFolder] = field(default_factory=list)
    leftover_bytes: int = 0
    purged_records: int = 0
    freed_bytes: int = 0
    """Measured after a deletion; estimated in a dry run."""
    deferred_bytes: int = 0
    """Dead, but in segments that are in use, are almost all live, or that there was no room to write again."""
    base_bytes: int = 0
    """Of removed weights that stay, since several others are stored as differences from them."""

    def take_in(self, second: "GcReport", rewritten: int) -> None:
        """That of the sweep which follows when differences have been rewritten."""
        self.rebuildable += second.rebuildable
        self.released += second.released
        self.freed_bytes = max(self.freed_bytes + second.freed_bytes - rewritten, 0)
        self.deferred_bytes, self.base_bytes = second.deferred_bytes, second.base_bytes


def list_items(
    store: Store, marks: Marks, dead: dict[str, Contents], going: list[Segment], bases: dict[str, int], report: GcReport
) -> None:
    """`bases` has what each frees, once all that rests on it is written again."""
    chunks = {chunk: e.length for s in going for chunk, e in s.chunks.items() if chunk not in marks.chunks}
    chunks |= {chunk: max(size, 0) for chunk, size in bases.items()}
    weights: dict[int, list[tuple[Pack, Any]]] = defaultdict(list)
    for pack in (pack for segment in going for pack in segment.packs):
        if (weight := row_weights(pack) * ~marks.rows.of_pack(pack)).any():
            weights[batch_of(pack.first)].append((pack, weight))

    def take(contents: Contents) -> int:
        total = sum(chunks.pop(chunk, 0) for chunk in chunks_of(contents))
        if isinstance(contents, RowList) and weights:
            rows = RowSet()
            try:
                rows.add(numbers := load_numbers(store, contents))
            except DamagedError:  # it is on its way out anyway
                return total
            for pack, weight in (each for batch in batches_of(numbers) for each in weights.get(batch, ())):
                total += int(weight[own := rows.of_pack(pack)].sum())
                weight[own] = 0
                if not weight.any():  # so that each later version has only its own packs to look at
                    others = [each for each in weights.pop(batch_of(pack.first)) if each[0] is not pack]
                    weights.update({batch_of(pack.first): others} if others else {})
        return total

    def parts(txn: Transaction, id: str) -> list[Link]:
        return [link for link in links.kept(txn, id) if not marks.keeps(link.target)]

    seen: dict[str, str | None] = {}
    for id in dict.fromkeys([*dead, *(v.id for v in marks.versions if not v.build and not marks.keeps(v.id))]):
        with store.read() as txn:
            found = _item(txn, marks, id)
        if found is not None:
            item, rebuildable = found
            size = sum(take(dead[visit.node]) for visit in walk(store, [id], parts, seen) if visit.node in dead)
            if size or id in dead:
                (report.rebuildable if rebuildable else report.released).append(item._replace(bytes=size))
    report.leftover_bytes += sum(take(contents) for id, contents in dead.items() if id not in seen)
    for items in (report.rebuildable, report.released):
        items.sort(key=lambda item: -item.bytes)


def _item(txn: Transaction, marks: Marks, id: str) -> tuple[Item, bool] | None:
    """None for what is only part of something else, or was left by a command that failed."""
    makers = links.to(txn, id, Relation.OUTPUT)
    named = [(version, "") for version in refs.naming(txn, id)]
    named += [(version, f":{maker.name}") for maker in makers for version in refs.naming(txn, maker.target)]
    known = [event for event in events.all_of(txn, id) if not isinstance(event, WasCollected)]
    if not (named or makers or known) or (kind := objects.kind_of(txn, id)) is None:
        return None
    name = ref_names.label(txn, named[-1][0]) + named[-1][1] if named else None
    owner = named[-1][0].user if named else known[-1].by.user if known else None
    return Item(id, kind, name, owner, 0), id in marks.shelf.dropped


def list_kept(store: Store, marks: Marks, report: GcReport) -> None:
    for version in marks.versions:
        if not version.is_live and marks.keeps(version.subject) and (reason := _why_kept(marks, version)):
            with store.read() as txn:
                if objects.has_contents(txn, version.subject) or not events.of(txn, version.subject, WasCollected):
                    report.kept.append(
                        Kept(version.id, ref_names.label(txn, version), version.user, version.size, reason)
                    )


def _why_kept(marks: Marks, version: Version) -> str | None:
    if version.subject in marks.locked:
        return f"{marks.locked[version.subject]} names it"
    if marks.is_live(version.subject):
        return "something live needs it"
    if version.build:
        obstacle = marks.shelf.obstacles.get(version.build)
        return obstacle and f"it cannot be rebuilt: {obstacle}"
    if version.removed:
        whose = "its" if version.user == current_user() else f"{version.user}'s"
        return f"removed on {version.removed[:10]}, but in {whose} grace period or needed for a rebuild"
    return "it cannot be rebuilt, so only rm releases it"
