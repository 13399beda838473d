"""Two sides may have migrated one version differently, since format 1 did not say which build it meant."""

from collections.abc import Iterator
from typing import NamedTuple

from cas.graph import lineage, links
from cas.graph.kinds.build import load_build
from cas.graph.links import Relation
from cas.graph.origins import Use
from cas.graph.refs import Version, is_same
from cas.graph.walk import walk
from cas.store.store import Store


class Twins(NamedTuple):
    overtaken: list[Version]
    """The receiver's, whose step the sender had built again."""
    outdated: list[Version]
    """The sender's, whose step the receiver had built again, or had purged."""
    better_known: list[tuple[Version, Version]]
    """The sender's and the receiver's, where they export the same and the sender knows more of what is upstream."""


def find_twins(source: Store, receiver: Store, sent: list[Version], held: list[Version]) -> Twins:
    twins = Twins([], [], [])
    for theirs, ours in _pairs(sent, held):
        if ours.removed and not ours.build:
            twins.outdated.extend([theirs._replace(removed=ours.removed)] if theirs.build else [])
        elif theirs.content == ours.content:
            if not ours.removed and _count_upstream(source, theirs) > _count_upstream(receiver, ours):
                twins.better_known.append((theirs, ours))
        elif (is_ahead := _supersedes(source, theirs, ours)) != _supersedes(receiver, ours, theirs):
            twins.overtaken.append(ours) if is_ahead else twins.outdated.append(theirs)
    return twins


def _pairs(sent: list[Version], held: list[Version]) -> Iterator[tuple[Version, Version]]:
    by_stamp: dict[object, list[Version]] = {}
    for version in (version for version in held if version.migrated):
        by_stamp.setdefault((version.id, version.user, version.host, version.time), []).append(version)
    for version in (version for version in sent if version.migrated and not version.removed):
        alike = by_stamp.get((version.id, version.user, version.host, version.time), ())
        if not any(is_same(version, other) for other in alike):
            yield from ((version, other) for other in alike)


def _count_upstream(store: Store, version: Version) -> int:
    return sum(1 for _ in walk(store, [Use(version.subject, version.origins)], lineage.upstream))


def _supersedes(store: Store, version: Version, other: Version) -> bool:
    with store.read() as txn:
        earlier = links.targets(links.of(txn, version.subject, Relation.SUPERSEDED))
        return any(load_build(txn, id).outputs_digest == other.outputs_digest for id in earlier)
