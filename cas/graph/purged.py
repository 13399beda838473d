"""What `gc --purge` has forgotten. Just enough is kept that no exchange brings it back, or takes it for a fork."""

from xxhash import xxh3_128_digest

from cas.graph import links, objects, refs
from cas.graph.links import Relation
from cas.graph.origins import origins_from_json
from cas.graph.refs import Version
from cas.store.catalogue.tables import Table
from cas.store.catalogue.transaction import Transaction

_VERSION, _OBJECT = b"v", b"o"


def _prefix(ref: str) -> bytes:
    return _VERSION + xxh3_128_digest(ref.encode(errors="surrogatepass"))


def note_objects(txn: Transaction, version: Version) -> None:
    ids = [version.subject, *links.targets(links.of(txn, version.subject, Relation.PILE, Relation.SAVED_AS))]
    txn.put_missing(Table.PURGED, {_OBJECT + bytes.fromhex(id): b"" for id in ids})


def forget(txn: Transaction, version: Version) -> None:
    note_objects(txn, version)
    bare = version._replace(ref="", message=None, source=None, earlier_numbers=())
    bare = bare if version.kind == "run" else bare._replace(origins=())
    txn.save(Table.PURGED, _prefix(version.ref) + xxh3_128_digest(repr(bare).encode(errors="replace")), bare)
    refs.forget(txn, version)


def versions_of(txn: Transaction, ref: str) -> list[Version]:
    found = (Version(*fields) for _, fields in txn.load_all(Table.PURGED, _prefix(ref)))
    return [each._replace(ref=ref, origins=origins_from_json(each.origins), earlier_numbers=()) for each in found]


def has(txn: Transaction, id: str) -> bool:
    """Unless it was added again."""
    return txn.has(Table.PURGED, _OBJECT + bytes.fromhex(id)) and not objects.is_whole(txn, id)
