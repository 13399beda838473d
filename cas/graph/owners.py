"""Whose work is whose, and the notes that tell an owner what someone else did to it."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from xxhash import xxh3_64_digest

from cas.errors import ConflictError
from cas.store.catalogue.tables import Table, event_key
from cas.store.catalogue.transaction import Transaction
from cas.store.stamp import current_user, stamp
from cas.store.store import Store
from cas.support.phrases import first_few

_NOTE, _SEEN, _MOST_NAMED = b"n", b"s", 5


class Note(NamedTuple):
    text: str
    user: str
    host: str
    time: str


def _key(user: str) -> bytes:
    return xxh3_64_digest(user.encode(errors="surrogatepass"))


def note_writer(txn: Transaction) -> None:
    txn.put_missing(Table.META, {b"writer " + _key(current_user()): b"1"})


def is_colleague(txn: Transaction, user: str) -> bool:
    """Whether someone else relies on this very store. What was only pulled into a store of one's own is a copy."""
    marks = (b"shared", b"position", b"writer " + _key(user))  # the second is that of a remote
    return user != current_user() and any(txn.has(Table.META, mark) for mark in marks)


def by_owner(work: Iterable[tuple[str, str]]) -> dict[str, str]:
    """From pairs of an owner and a name, a short list for each owner."""
    names = defaultdict(list)
    for owner, name in dict.fromkeys(work):
        names[owner].append(name)
    return {owner: first_few(own, _MOST_NAMED) for owner, own in names.items()}


def require_force(work: Iterable[tuple[str, str]], force: bool, way: str = "give --force") -> None:
    if not force and (listed := by_owner(work)):
        raise ConflictError(
            "; ".join(f"{names} is {owner}'s work" for owner, names in listed.items()),
            f"ask {' and '.join(listed)}; or {way}, which leaves a note",
        )


def leave_notes(txn: Transaction, work: Iterable[tuple[str, str]], deed: str) -> None:
    for owner, names in by_owner(work).items():
        txn.save(Table.NOTES, _NOTE + _key(owner) + event_key(), Note(f"{deed} your {names}", **stamp()))


def take_notes(store: Store) -> list[Note]:
    """Those for this user that were never taken here."""
    with store.read() as txn:
        notes = {_SEEN + key[1:]: Note(*note) for key, note in txn.load_all(Table.NOTES, _NOTE + _key(current_user()))}
        unseen = txn.absent(Table.NOTES, notes)
    if unseen and store.writable:
        with store.write() as txn:
            txn.put_missing(Table.NOTES, dict.fromkeys(unseen, b""))
    return [notes[key] for key in sorted(unseen)]


def receive_notes(ours: Transaction, theirs: Transaction, remote: str) -> None:
    for key, fields in theirs.load_all(Table.NOTES, _NOTE + _key(current_user())):
        if not ours.has(Table.NOTES, key):
            ours.save(Table.NOTES, key, (note := Note(*fields))._replace(text=f"{note.text} on {remote}"))
