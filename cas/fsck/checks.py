"""The checks that `fsck` makes. Each raises `DamagedError`. Without `deep`, none reads bulk bytes."""

import contextlib
from collections import deque
from functools import partial

from cas.datasets.ingest.reindex import all_batches, expected_entries
from cas.errors import DamagedError, NotFoundError
from cas.files.blobs import read_blob, read_small_blobs
from cas.graph import objects, refs
from cas.graph.objects import Contents, Stored
from cas.graph.refs import Version
from cas.identity.text import UNICODE_VERSION
from cas.splits import assigner, assignments, sets
from cas.splits.assignments import KEY_BITS
from cas.store import sorting
from cas.store.catalogue.tables import Table
from cas.store.catalogue.transaction import Transaction
from cas.store.chunks.extents import chunk_id, locate, read_chunk
from cas.store.rows import row_index
from cas.store.rows.index_entry import ENTRY_BYTES
from cas.store.rows.row_reader import RowReader, digest_rows, load_numbers
from cas.store.segments import check_present, following_moves
from cas.store.sorting import Sorted
from cas.store.store import Store


def sound_small_blobs(store: Store, ids: list[str]) -> set[str]:
    """The quick way for most objects of a large store. The others are left to `check_object`."""
    with contextlib.suppress(DamagedError), store.read() as txn:
        plain = (id for id in ids if (stored := objects.find(txn, id)) and stored.kind == "blob")
        return {id for id in read_small_blobs(store, plain) if not objects.links(txn, id)}
    return set()


def check_object(store: Store, id: str, deep: bool) -> None:
    with store.read() as txn:
        if (stored := objects.find(txn, id)) is None:  # purged since it was listed
            return
        contents = objects.find_contents(txn, id)
        _check_links(txn, id, stored, contents)
    if contents is None or stored.kind not in objects.KINDS_WITH_BYTES:
        return
    try:
        _check_bytes(store, id, stored, contents, deep)
    except (DamagedError, NotFoundError):
        with store.read() as txn:
            if objects.find_contents(txn, id) == contents:  # or else gc has just taken it
                raise


def _check_links(txn: Transaction, id: str, stored: Stored, contents: Contents | None) -> None:
    needs_contents = stored.kind == "derivation" or (
        stored.kind in objects.KINDS_WITH_BYTES and not objects.events(txn, id, "collect")
    )
    if contents is None and needs_contents:
        raise DamagedError(f"the contents of the {stored.kind} are missing")
    links = objects.links(txn, id)
    if stored.kind not in ("dataset", "blob"):
        from cas.records.kinds import parse_record

        if unlinked := {target for _, target in parse_record(stored.kind, stored.canonical).links()} - {
            x.id for x in links
        }:
            raise DamagedError(f"its link to {min(unlinked)[:12]} is missing")
    files = {blob for blob, _ in stored.value[1].values()} if stored.kind == "tree" else ()
    for link in links:
        if not objects.exists(txn, link.id):
            raise DamagedError(f"it links to {link.id[:12]}, which is missing")
        if not txn.has(Table.BACKLINKS, bytes.fromhex(link.id) + link.tie + bytes.fromhex(id)):
            raise DamagedError(f"the link back from {link.id[:12]} is missing")
        if (
            stored.kind == "tree"
            and contents
            and link.id in files
            and not txn.has(Table.CONTENTS, bytes.fromhex(link.id))
        ):
            raise DamagedError(f"its file {link.role} is missing")


def _check_bytes(store: Store, id: str, stored: Stored, contents: Contents, deep: bool) -> None:
    if stored.kind == "dataset":
        for chunk in contents.get("trace_chunks", ()):
            if chunk_id(read_chunk(store, chunk)) != chunk:
                raise DamagedError("its table of traces does not match its hash")
        numbers = load_numbers(store, contents)
        if not deep:
            RowReader(store, contents["batches"]).check(numbers, read=False)
        elif digest_rows(store, contents["batches"], numbers)[0] != stored.value[1]:
            raise DamagedError("its rows do not hash to its id")
    elif deep and stored.kind != "tree":
        deque(read_blob(store, id), maxlen=0)
    else:
        for chunk in contents["chunks"]:
            find = partial(locate, store, chunk)
            following_moves(find(), partial(check_present, store), find)


def check_version(txn: Transaction, version: Version) -> None:
    if refs.version_at(txn, version.ref, version.number) is None:
        if version == refs.current(txn, version.ref):
            raise DamagedError(f"the history of {version.name} lacks its current version")
    elif not objects.exists(txn, version.id):
        raise DamagedError(f"{version.name} names an object that is missing")
    elif version.number not in [other.number for other in refs.naming(txn, version.id) if other.ref == version.ref]:
        raise DamagedError(f"the link back to {version.name} is missing")


def check_assignments(store: Store, split_set: str, deep: bool) -> None:
    with store.read() as txn:
        locked = assignments.open_assignments(store, txn, split_set)
        if not objects.exists(txn, split_set) or not sets.set_named(txn, sets.load_set(txn, split_set).salt):
            raise DamagedError("a split set that has assignments is missing")
    if not deep:
        return
    for file in locked.marks:
        file.check(range(file.pages))
    for entries in sorting.merge(assigner.searchable(locked.examples)):
        if not sorting.firsts(assigner.example_ids(entries)).all():
            raise DamagedError("an example has two assignments")
        if (
            assigner.marks_of(locked.marks, assigner.keys_of(entries)) & KEY_BITS != 1 << assigner.piles_of(entries)
        ).any():
            raise DamagedError("an example is not in the pile of its key")


def check_index(store: Store, deep: bool) -> None:
    with store.read() as txn:
        files, batches = row_index.open_parts(store, txn), all_batches(txn)
    if not deep:
        return
    for file in files:
        file.check(range(file.pages))
    parts = [Sorted.of_file(file) for file in files]
    # Ids that were worked out under other Unicode tables stand, whatever ours would give.
    ours = {batch: record for batch, record in batches.items() if record["unicode"] == UNICODE_VERSION}
    for entries in expected_entries(store, ours):
        if not sorting.find_last(parts, entries, ENTRY_BYTES)[0].all():
            raise DamagedError("a row is not in the index under its id")
