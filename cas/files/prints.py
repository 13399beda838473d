"""The prints of stored pictures. Each is worked out once."""

import contextlib
from collections.abc import Iterable
from functools import partial

import numpy as np

from cas.errors import CasError, NotFoundError
from cas.files.file_reader import FileReader
from cas.graph import objects
from cas.matching import pictures
from cas.matching.clusters import join
from cas.store import memos
from cas.store.memos import Memo, Topic
from cas.store.store import Store
from cas.support.batching import batched
from cas.support.parallel import Workers

_AT_ONCE = 100
# Decoding a picture costs at least as much as parsing this many bytes of rows.
_WORK_EACH = 30_000


def _prints(store: Store, blobs: list[str]) -> dict[str, bytes]:
    reader, found = FileReader(store), {}
    reader.expect(blobs)
    with store.read() as txn:
        sizes = {blob: contents.size for blob, contents in objects.salvage_all_contents(txn, blobs).items()}
    for blob, size in sizes.items():
        with contextlib.suppress(NotFoundError):
            found[blob] = pictures.TOO_LARGE if size > pictures.MOST_BYTES else pictures.print_of(reader.read(blob))
    return found


def prints_of(store: Store, blobs: Iterable[str]) -> dict[str, bytes]:
    """Of those whose bytes the store has; of none, without the extra `images`."""
    wanted, found = list(dict.fromkeys(blobs)) if pictures.is_available() else [], dict[str, bytes]()
    for batch in batched(wanted, 10_000):
        with store.read() as txn:
            found |= {blob: bytes.fromhex(text) for blob, text in memos.recall_texts(txn, Topic.PICTURE, batch).items()}
    unknown, new = [blob for blob in wanted if blob not in found], dict[str, bytes]()
    with Workers(__name__) as workers:
        workers.expect(len(unknown) * _WORK_EACH)
        for _, prints in workers.map(partial(_prints, store), batched(unknown, _AT_ONCE), lambda _: 0):
            new |= prints
            store.reporter.progress("looking at pictures", len(new), len(unknown))
    if new and store.writable:
        with contextlib.suppress(CasError, OSError), store.write() as txn:
            memos.remember(txn, Topic.PICTURE, {blob: Memo(blob, each.hex()) for blob, each in new.items()})
    return found | new


def first_alike(store: Store, blobs: Iterable[str]) -> dict[str, str]:
    """For each blob, the first of the cluster of those that show the same picture."""
    distinct = list(dict.fromkeys(blobs))
    prints, lowest = prints_of(store, distinct), np.arange(len(distinct))
    every = pictures.Pictures([prints.get(blob, b"") for blob in distinct])
    for ours, theirs, _ in every.alike(every):
        if (apart := lowest[ours] != lowest[theirs]).any():
            join(lowest, ours[apart], theirs[apart])
    return dict(zip(distinct, map(distinct.__getitem__, lowest.tolist()), strict=True))
