"""The one rule for a user's file: it is replaced or deleted only if the store can give its bytes back."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from blake3 import blake3

from cas.errors import CasError, ConflictError, ErasedError
from cas.formats.input import Input
from cas.formats.output import Destination, is_stream, writing
from cas.graph import erasures, objects
from cas.graph.kinds.dataset import ids_of_bytes
from cas.store import memos
from cas.store.catalogue.transaction import Transaction
from cas.store.memos import Memo, Topic
from cas.store.store import Store

_NOTHING = blake3().hexdigest()


def refuse_if_erased(store: Store, paths: Sequence[Path], flag: str) -> None:
    """Such a file cannot be stored, so the usual hint would lead nowhere."""
    with store.read() as txn:
        has_erasures = bool(erasures.ids(txn))
    for path in (path for path in paths if has_erasures and path.is_file()):
        digest = Input(path).digest()
        with store.read() as txn:
            if any(erasures.fate_of(txn, id) for id in ids_of_bytes(txn, digest)):
                raise ErasedError(
                    f"{os.path.relpath(path)} is in the way, and holds erased data",
                    f"save whatever else you need of it, and delete it; or let it go with {flag}",
                )


def refusal(store: Store, path: Path, others: int = 0) -> ConflictError:
    refuse_if_erased(store, [path], "--overwrite")
    what = f"and {others:,} more are in the way" if others else "is in the way"
    return ConflictError(
        f"{os.path.relpath(path)} {what}, and the store has no copy of {'them' if others else 'it'}",
        "move it, or store it with `cas add --blob`; or let it go with --overwrite",
    )


def can_give_back(txn: Transaction, digest: str) -> bool:
    """It holds those very bytes, or what it converted into them."""
    if digest == _NOTHING or any(objects.has_contents(txn, id) for id in ids_of_bytes(txn, digest)):
        return True
    return memos.recall(txn, Topic.WRITTEN, digest) is not None or is_outlived(txn, digest)


def is_outlived(txn: Transaction, digest: str) -> bool:
    """They are rows of which some were erased, and the store has the others."""
    fates = (erasures.standing_for(txn, id) for id in ids_of_bytes(txn, digest) if erasures.fate_of(txn, id))
    return any(objects.has_contents(txn, id) for id in fates)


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
        raise refusal(store, path)

    def approve(draft: Path) -> None:
        written = Input(draft).digest() if converted else ""
        if old:
            old.check_unchanged()
        if at_stake not in (None, written):
            raise refusal(store, path)
        for owner in owners[:1]:
            remember(store, Topic.WRITTEN, written, Memo(owner))

    with writing(to, executable=executable, approve=approve) as file:
        yield file
