"""The digests of files outside the store."""

import time
from collections.abc import Iterable

from blake3 import blake3

from cas.derivations.watching.agent import log
from cas.derivations.watching.notes import ABSENT
from cas.errors import BadInputError
from cas.files.index import has_settled
from cas.formats.input import Input, read_if_small
from cas.store import memos
from cas.store.catalogue.transaction import Transaction
from cas.store.memos import Memo, Topic
from cas.store.store import Store

_SMALL_BYTES = 1 << 20


def is_file(signature: str) -> bool:
    return signature[0].isdigit()


class Digests:
    """A file whose size and times are as they were is not read again."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._known: dict[str, str] = {}
        self._learnt: set[str] = set()

    def expect(self, paths: Iterable[str]) -> None:
        with self._store.read() as txn:
            self._known |= memos.recall_texts(txn, Topic.DIGEST, (path for path in paths if path not in self._known))

    def of(self, path: str, signature: str | None = None) -> str:
        """For what is no file, a word."""
        signature = signature or log.signature(path)
        if (known := self._known.get(path, ""))[64:] == signature:
            return known[:64]
        if not is_file(signature):
            return ABSENT if signature == log.ABSENT else signature
        now, changed = time.time_ns(), int(signature.split()[2])
        try:
            digest = (
                blake3(small[0]).hexdigest() if (small := read_if_small(path, _SMALL_BYTES)) else Input(path).digest()
            )
        except (OSError, BadInputError):
            return "unreadable"
        if log.signature(path) != signature:
            return f"changing at {now}"
        if has_settled(changed, now):
            self._known[path] = digest + signature
            self._learnt.add(path)
        return digest

    def at_a_glance(self, path: str) -> str:
        """For a file that a step asked about and did not open. A large one is not worth reading."""
        if is_file(signature := log.signature(path)) and int((facts := signature.split())[0]) > _SMALL_BYTES:
            return f"{facts[0]} bytes, from {facts[1]}"
        return self.of(path, signature)

    def remember(self, txn: Transaction, owner: str) -> None:
        memos.remember(txn, Topic.DIGEST, {path: Memo(owner, self._known[path]) for path in self._learnt})
        self._learnt.clear()
