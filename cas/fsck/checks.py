"""The checks that `fsck` makes. Each raises `DamagedError`. Without `deep`, none reads bulk bytes."""

import contextlib
from collections import deque
from functools import partial

from cas.datasets.ingest.reindex import expected_entries
from cas.errors import DamagedError, NotFoundError
from cas.files.blobs import read_blob, read_small_blobs
from cas.graph import events, links, objects, refs
from cas.graph.events import WasCollected
from cas.graph.kinds.base import Record
from cas.graph.kinds.blob import BlobRecord
from cas.graph.kinds.build import BuildRecord
from cas.graph.links import Relation
from cas.graph.refs import Version
from cas.identity.text import UNICODE_VERSION
from cas.splits import assigner, assignments, sets
from cas.splits.assignments import KEY_BITS
from cas.store import sorting
from cas.store.catalogue.transaction import Transaction
from cas.store.chunks.extents import Chain, chunk_id, locate_chain, read_chunk
from cas.store.contents import Chunked, Contents, RowList
from cas.store.rows import row_index
from cas.store.rows.batch_facts import all_batches
from cas.store.rows.index_entry import ENTRY_BYTES
from cas.store.rows.row_digests import RowDigests
from cas.store.rows.row_reader import RowReader, load_numbers
from cas.store.segments import check_present, following_moves
from cas.store.sorting import Sorted
from cas.store.store import Store


def sound_small_blobs(store: Store, ids: list[str]) -> set[str]:
    """The quick way for most objects of a large store. The others are left to `check_object`."""
    with contextlib.suppress(DamagedError), store.read() as txn:
        plain = (id for id in ids if (stored := objects.find(txn, id)) and stored.kind == BlobRecord.object_kind)
        return {id for id in read_small_blobs(store, plain) if not links.of(txn, id)}
    return set()


def check_record(txn: Transaction, id: str) -> tuple[Record, Contents] | None:
    """And its links. Gives what `check_bytes` needs, if it has any."""
    if (stored := objects.find(txn, id)) is None:  # purged since it was listed
        return None
    record, contents = stored.record, objects.find_contents(txn, id)
    is_due = isinstance(record, BuildRecord) or (record.has_bytes and not events.of(txn, id, WasCollected))
    if contents is None and is_due:
        raise DamagedError(f"the contents of the {stored.kind} are missing")
    found = links.of(txn, id)
    if unlinked := set(record.links()).difference(found):
        raise DamagedError(f"its link to {min(link.target for link in unlinked)[:12]} is missing")
    for link in found:
        if not objects.exists(txn, link.target):
            raise DamagedError(f"it links to {link.target[:12]}, which is missing")
        if not links.has_backlink(txn, id, link):
            raise DamagedError(f"the link back from {link.target[:12]} is missing")
        if link.relation in (Relation.FILE, Relation.MEDIA) and contents and not objects.has_contents(txn, link.target):
            raise DamagedError(f"its file {link.name or link.target[:12]} is missing")
    return (record, contents) if isinstance(contents, (Chunked, RowList)) else None


def check_bytes(store: Store, id: str, record: Record, contents: Contents, digests: RowDigests | None) -> None:
    """With `digests` the check is deep."""
    try:
        if isinstance(contents, RowList):
            _check_rows(store, record, contents, digests)
        elif digests and record.bytes_digest():
            deque(read_blob(store, id), maxlen=0)
        elif isinstance(contents, Chunked):
            for chunk in contents.chunks:
                find = partial(locate_chain, store, chunk)
                following_moves(find(), partial(_check_chain, store), find)
    except (DamagedError, NotFoundError):
        with store.read() as txn:
            if objects.find_contents(txn, id) == contents:  # or else gc has just taken it
                raise


def _check_chain(store: Store, chain: Chain) -> None:
    for extent in chain.values():
        check_present(store, extent)


def _check_rows(store: Store, record: Record, contents: RowList, digests: RowDigests | None) -> None:
    for chunk in contents.trace_chunks:
        if chunk_id(read_chunk(store, chunk)) != chunk:
            raise DamagedError("its table of traces does not match its hash")
    numbers = load_numbers(store, contents)
    if digests is None:
        RowReader(store, numbers).check(numbers, read=False)
    elif digests.of(numbers, contents.size)[0] != record.bytes_digest():
        raise DamagedError("its rows do not hash to its id")


def check_version(txn: Transaction, version: Version) -> None:
    if refs.version_at(txn, version.ref, version.number) is None:
        if version == refs.current(txn, version.ref):
            raise DamagedError(f"the history of {version.name} lacks its current version")
    elif not all(objects.exists(txn, id) for id in version.mentions):
        raise DamagedError(f"{version.name} names an object that is missing")
    elif not refs.is_listed(txn, version):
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
