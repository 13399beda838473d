"""Where the data lies, in the names that users know."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from cas.erasing.remarks import Remarks
from cas.erasing.replacing import affected_versions
from cas.erasing.search import Found
from cas.graph import erasures, links, objects, ref_names, refs
from cas.graph.kinds.pile import PileRecord
from cas.graph.links import Relation
from cas.graph.names import names_of
from cas.provenance.nodes import caption, node
from cas.store.catalogue.transaction import Transaction
from cas.store.store import Store


class Place(NamedTuple):
    sort: str
    """version, pile, output, traces, file, tracked file or step folder; or a sort of note or record."""
    name: str | None
    id: str | None = None
    count: int | None = None  # type: ignore[assignment]
    """Of rows, or of notes."""
    owner: str | None = None
    successor: str | None = None


@dataclass
class Erased:
    """What an erasure takes from one store."""

    reasons: list[str]
    """Who asked, when and why."""
    deleted: bool = False
    places: list[Place] = field(default_factory=list)
    models: list[Place] = field(default_factory=list)
    """The steps that saw the data. They stay."""
    left: list[str] = field(default_factory=list)
    """What still holds it, and why."""
    unsearched: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    """What was not taken, and may have been meant."""


def list_places(store: Store, found: Found, remarks: Remarks, report: Erased) -> None:
    with store.read() as txn:
        report.places += _holders(txn, found)
        kinds = Counter(objects.get_kind(txn, id) for id in remarks.records) + Counter(remarks.sorts())
        kinds["label note"] += len(remarks.labels)
        report.places += [Place(sort, None, count=count) for sort, count in kinds.items() if count]
        hint = "`cas rm` all that rests on it, and run `cas gc --delete --purge --grace 0d`"
        report.left += [f"the record of {caption(node(txn, id))}, whose id hashes it: {hint}" for id in remarks.fixed]
        report.left += [f"the name of the ref {name}: {hint}" for name in remarks.refs]
        steps = [version for version in refs.all_versions(txn) if version.build and not version.removed]
    seeing = erasures.seen_by(store, [version.subject for version in steps], found.objects.get) if found.objects else {}
    with store.read() as txn:
        ours = set(found.objects.values())
        for version in (each for each in steps if ours & seeing.get(each.subject, set())):
            report.models.append(Place("step", ref_names.label(txn, version), version.id, owner=version.user))
    report.unsearched = sorted(set(found.unread))


def _holders(txn: Transaction, found: Found) -> list[Place]:
    def rows(id: str) -> int | None:
        body = pile.dataset if (pile := objects.find_as(txn, id, PileRecord)) else id
        return len(found.rows[body]) if body in found.rows else None

    places, named = [], set()
    for version, id in affected_versions(txn, found):
        parts = [link.name for link in links.of(txn, version.subject, Relation.OUTPUT) if link.target == id]
        sort = "output" if parts else {"run": "traces", "blob": "file"}.get(version.kind, "version")
        name = ":".join([ref_names.label(txn, version), *parts[:1]])
        places.append(Place(sort, name, id, rows(id), None if version.removed else version.user))
        named.add(id)
    for id in (id for id in found.objects if id not in named):
        inside = [(link.name, names_of(txn, link.target)) for link in links.to(txn, id, Relation.FILE)]
        names = names_of(txn, id) + [f"{own[0]}{'/' if ':' in own[0] else ':'}{path}" for path, own in inside if own]
        is_part = links.to(txn, id, Relation.BODY, Relation.MEDIA)
        if not is_part and (names or id not in found.piles):
            sort = "pile" if id in found.piles else "file" if id in found.files else "version"
            places.append(Place(sort, names[0] if names else None, id, rows(id)))
    return places
