"""The one rule for a user's file: it is replaced or deleted only if the store can give its bytes back."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from blake3 import blake3

from cas.errors import CasError, ConflictError
from cas.formats.input import Input
from cas.formats.output import Destination, is_stream, writing
from cas.graph import objects
from cas.graph.kinds.dataset import ids_of_bytes
from cas.store import memos
from cas.store.catalogue.transaction import Transaction
from cas.store.memos import Memo, Topic
from cas.store.store import Store

_NOTHING = blake3().hexdigest()


def refusal(path: Path, others: int = 0) -> ConflictError:
    what = f"and {others:,} more are in the way" if others else "is in the way"
    return ConflictError(
        f"{os.path.relpath(path)} {what}, and the store has no copy of {'them' if others else 'it'}",
        "move it, or store it with `cas add --blob`; or let it go with --overwrite",
    )


def can_give_back(txn: Transaction, digest: str) -> bool:
    """It holds those very bytes, or what it converted into them."""
    if digest == _NOTHING or any(objects.has_contents(txn, id) for id in ids_of_bytes(txn, digest)):
        return True
    return memos.recall(txn, Topic.WRITTEN, digest) is not None


def is_known(store: Store, digest: str) -> bool:
    """A record outlives the bytes that gc takes."""
    with store.read() as txn:
        return can_give_back(txn, digest) or any(objects.exists(txn, id) for id in ids_of_bytes(txn, digest))


def remember(store: Store, topic: Topic, key: str, memo: Memo) -> None:
    """If this user may write, and the disk has room."""
    if store.writable:
        with contextlib.suppress(CasError, OSError), store.write() as txn:
            memos.remember(txn, topic, {key: memo})


@contextlib.contextmanager
def replacing(
    store: Store, to: Destination, overwrite: bool, converted: str | None, executable: bool = False
) -> Iterator[BinaryIO]:
    """`writing`, under that rule. `converted` is the object, if the file will not have its very bytes."""
    if isinstance(to, (str, os.PathLike)) and os.path.isdir(to):
        raise ConflictError(
            f"{to} is a folder, and this is one file", f"name a file, as in -o {os.path.join(to, 'FILE')}"
        )
    if is_stream(to):
        with writing(to) as file:
            yield file
        return
    path = Path(to)  # type: ignore[arg-type]
    old = Input(path) if path.is_file() and not overwrite else None
    digest = old and old.digest()
    with store.read() as txn:
        at_stake = digest if digest and not can_give_back(txn, digest) else None
        owners = objects.holders_of_bytes(txn, converted) if converted else []
    if at_stake and not converted:
        raise refusal(path)

    def approve(draft: Path) -> None:
        written = Input(draft).digest() if converted else ""
        if old:
            old.check_unchanged()
        if at_stake not in (None, written):
            raise refusal(path)
        for owner in owners[:1]:
            remember(store, Topic.WRITTEN, written, Memo(owner))

    with writing(to, executable=executable, approve=approve) as file:
        yield file
