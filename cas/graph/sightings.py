"""The history of bytes that are named only by their id or their path: wherever the store has seen them.

Such a name is given its origins once, when a step or a ref takes it. Nothing that happens later changes them.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import PurePath
from typing import NamedTuple

from blake3 import blake3

from cas.graph import events, links, objects
from cas.graph.events import WasAdded, WasBuilt
from cas.graph.links import CONTAINING, Relation
from cas.graph.origins import ADDED, Origin, Origins, builds_of, joined
from cas.identity.formulas import blob_id_of
from cas.store.catalogue.tables import Table
from cas.store.catalogue.transaction import Transaction

# A shorter file is too likely to equal another by chance, unless it has its name too.
_TELLING_BYTES = 64
_EMPTY_FILE = blob_id_of(blake3().hexdigest())


class Sighting(NamedTuple):
    order: int
    origin: Origin
    path: str
    """Where the bytes lay: among the build's outputs, or where they were added from."""


class _Holder(NamedTuple):
    """An object that is the bytes, or has them inside."""

    id: str
    through: str | None = None
    path: str = ""


def first_origins(txn: Transaction, id: str) -> Origins:
    """Where they came from first. They owe nothing to whatever gave them again."""
    if (own := _own_origins(txn, id)) is not None:
        return own
    if not (found := sightings(txn, id)):
        return ()
    first = found[0]
    return (first.origin, *(() if first.origin.build else makers_of_files(txn, id, first.path, before=first.order)))


def origins_now(
    txn: Transaction, id: str, paths: Sequence[str] = (), digests: Iterable[str] = (), before: float = math.inf
) -> Origins:
    """For bytes that are being taken from `paths`, or by id. `digests` are those of the files that gave a dataset.

    Besides the first origin, that is each build which put them at such a path. If the path tells nothing, it is every
    build that gave them, except those that only passed them on.
    """
    if (own := _own_origins(txn, id)) is not None:
        return own
    holders = _holders(txn, id, digests)
    if not (found := [each for each in _sightings(txn, holders) if each.order < before]):
        return ()
    chosen = [each for each in found if any(_ends_with(path, each.path) for path in paths)]
    ids = {holder.id for holder in holders}
    chosen = chosen or [each for each in found if each.origin.build and not _took(txn, each.origin.build, ids)]
    return tuple(dict.fromkeys([found[0].origin, *(each.origin for each in chosen if each.origin.build)]))


def origins_of_added(txn: Transaction, id: str, paths: Sequence[str], digests: Iterable[str] = ()) -> Origins:
    """As `origins_now`, for a file that is at hand: if no build made it, it stands for itself, under its own name."""
    own = (Origin(place=PurePath(paths[0]).name),) if paths else ADDED
    found = origins_now(txn, id, paths, digests) if txn.keys(Table.BUILDS, limit=1) else ()
    origins = tuple(dict.fromkeys(origin if origin.build else own[0] for origin in found)) or own
    return origins if builds_of(origins) else origins + makers_of_files(txn, id, paths[0] if paths else "")


def makers_of_files(txn: Transaction, tree: str, folder: str, before: float = math.inf) -> Origins:
    """For a tree that was read from `folder`: the builds that first gave one of its files, or put it where it lay."""
    if not txn.keys(Table.OUTPUT_FILES, limit=1):  # spares reading a large record
        return ()
    from cas.graph.kinds.tree import TreeRecord

    if (record := objects.find_as(txn, tree, TreeRecord)) is None:
        return ()
    return makers_of(txn, {blob: joined(folder, path) for path, (blob, _) in record.files.items()}, before)


def makers_of(
    txn: Transaction, paths: Mapping[str, str], before: float = math.inf, digests: Mapping[str, str] | None = None
) -> Origins:
    """`paths` says where each blob was found. One that may not be stored needs its entry in `digests`."""
    from cas.graph.kinds.build import maybe_made

    found: dict[str, Origin] = {}
    for blob in maybe_made(txn, (blob for blob in paths if blob != _EMPTY_FILE)):
        seen, path = [each for each in _sightings_of_file(txn, blob, digests) if each.order < before], paths[blob]
        size = contents.size if (contents := objects.find_contents(txn, blob)) else _TELLING_BYTES
        for each in seen:
            is_telling = size >= _TELLING_BYTES or PurePath(each.path).name == PurePath(path).name
            if each.origin.build and (_ends_with(path, each.path) or (each is seen[0] and is_telling)):
                found.setdefault(each.origin.build, Origin(None, each.origin.build, each.path, is_partial=True))
    return tuple(found.values())


def made_files(
    txn: Transaction, blobs: Iterable[str], origins: Origins, digests: Mapping[str, str] | None = None
) -> dict[str, Origins]:
    """Those of a folder's files that the builds among its partial origins gave, each with its own origins."""
    if not (builds := {origin.build for origin in origins if origin.is_partial}):
        return {}
    from cas.graph.kinds.build import maybe_made

    seen = ((blob, _sightings_of_file(txn, blob, digests)) for blob in maybe_made(txn, blobs) if blob != _EMPTY_FILE)
    made = {
        blob: tuple(s.origin._replace(through=None) for s in each if s.origin.build in builds) for blob, each in seen
    }
    return {blob: own for blob, own in made.items() if own}


def sightings(txn: Transaction, id: str) -> list[Sighting]:
    """Oldest first."""
    return _sightings(txn, _holders(txn, id, ()))


def holders_of(txn: Transaction, id: str) -> set[str]:
    """The objects that are these bytes, or have them inside."""
    return {holder.id for holder in _holders(txn, id, ())}


def _sightings_of_file(txn: Transaction, blob: str, digests: Mapping[str, str] | None) -> list[Sighting]:
    return _sightings(txn, _holders(txn, blob, [digests[blob]] if digests else ()))


def _own_origins(txn: Transaction, id: str) -> Origins | None:
    return objects.load(txn, id).origins(txn, id) if objects.type_of(txn, id).grows else None


def _sightings(txn: Transaction, holders: list[_Holder]) -> list[Sighting]:
    found = []
    for id, through, inner in holders:
        for added in events.of(txn, id, WasAdded):
            path = joined(added.path or "", inner)
            found.append(Sighting(added.by.order, Origin(through, None, PurePath(path).name), path))
        for _, output, build in links.to(txn, id, Relation.OUTPUT):
            found.append(
                Sighting(_first_built(txn, build), Origin(through, build, path := joined(output, inner)), path)
            )
        for step in links.targets(links.to(txn, id, Relation.CODE)):  # its user had the file before that step ran
            orders = (_first_built(txn, build) for build in links.targets(links.to(txn, step, Relation.STEP)))
            found += [Sighting(order - 1, Origin(None, None, PurePath(inner).name), inner) for order in orders]
    return sorted(found, key=lambda each: (each.order, each.origin.build or "", each.path))


def _first_built(txn: Transaction, build: str) -> int:
    return min((event.by.order for event in events.of(txn, build, WasBuilt)), default=0)


def _holders(txn: Transaction, id: str, digests: Iterable[str]) -> list[_Holder]:
    found = [_Holder(same) for same in _same_bytes(txn, id, digests)] + list(_as_subfolder(txn, id))
    seen = {holder.id for holder in found}
    for holder in found:  # it grows meanwhile
        for relation, name, whole in links.to(txn, holder.id, *CONTAINING):
            if whole not in seen:
                seen.add(whole)
                inner = name if relation in (Relation.FILE, Relation.WEIGHTS) else ""
                through = holder.through or (None if relation in (Relation.BODY, Relation.ROWS) else whole)
                found.append(_Holder(whole, through, joined(inner, holder.path)))
    return found


def _same_bytes(txn: Transaction, id: str, digests: Iterable[str]) -> list[str]:
    """One file may be stored as a blob, and as datasets under several mappings."""
    from cas.graph.kinds.dataset import ids_of_bytes

    is_file = objects.type_of(txn, id).has_bytes and not links.named_from(txn, id, Relation.FILE, "", limit=1)
    own = objects.load(txn, id).bytes_digest() if is_file else None
    same = (other for digest in filter(None, [own, *digests]) for other in ids_of_bytes(txn, digest))
    return list(dict.fromkeys([id, *same]))


def _as_subfolder(txn: Transaction, id: str) -> Iterator[_Holder]:
    """The trees in which a subfolder has just the files of this one."""
    files = None
    for _, path, blob in links.named_from(txn, id, Relation.FILE, "", limit=1):
        for _, longer, tree in links.to(txn, blob, Relation.FILE):
            if longer.endswith(f"/{path}"):
                files, prefix = files or links.of(txn, id, Relation.FILE), longer.removesuffix(path)
                there = links.named_from(txn, tree, Relation.FILE, prefix)
                if {link._replace(name=link.name.removeprefix(prefix)) for link in there} == set(files):
                    yield _Holder(tree, tree, prefix[:-1])


def _took(txn: Transaction, build: str, ids: set[str]) -> bool:
    return any(link.target in ids for link in links.of(txn, build, Relation.INPUT, Relation.TOOK))


def _ends_with(path: str, ending: str) -> bool:
    return bool(ending) and f"/{path}".endswith(f"/{ending}")
