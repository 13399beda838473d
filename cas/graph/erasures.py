"""Erasures: what must not be stored, known only by hashes; and what became of each object that held some of it."""

from collections.abc import Callable, Iterable, Sequence
from enum import Enum
from typing import Any, NamedTuple

from cas.graph import links
from cas.graph.links import Link, Relation
from cas.store.catalogue.tables import Table
from cas.store.catalogue.transaction import Transaction
from cas.store.store import Store

_OLD, _SUCCESSOR = b"o", b"s"


class Erasure(NamedTuple):
    id: str
    """Random. It salts the hashes."""
    reason: str
    user: str
    host: str
    time: str
    asked: str
    """A digest of how it was asked for."""
    texts: Sequence[Any] = ()
    fields: Sequence[Any] = ()
    """Each name, with the digest of a value."""
    examples: Sequence[str] = ()
    files: Sequence[str] = ()
    own_texts: Sequence[Any] = ()
    """Of the inputs of the rows that fields and examples chose."""
    inputs: Sequence[str] = ()
    """Those whose traces go."""
    traces: Sequence[str] = ()
    judged: Sequence[str] = ()
    """What the verdicts on those traces are filed under."""
    own_examples: Sequence[str] = ()
    """Of the rows that fields chose, where the input is too short to be sought as text."""
    is_forced: bool = False

    def __str__(self) -> str:
        return f"by {self.user} on {self.time[:10]} ({self.reason})"


class Stage(bytes, Enum):
    KNOWN = b"e"  # nothing that it names can be added
    APPLIED = b"a"  # no object holds it
    WIPED = b"w"  # no file does


class Fate(NamedTuple):
    erasure: str
    successor: str | None


def ids(txn: Transaction, stage: Stage = Stage.KNOWN) -> set[str]:
    return {key[1:].hex() for key in txn.keys(Table.ERASURES, stage)}


def load(txn: Transaction, id: str) -> Erasure:
    return Erasure(*txn.load(Table.ERASURES, Stage.KNOWN + bytes.fromhex(id)))


def load_all(txn: Transaction, but_for: Iterable[str] = ()) -> list[Erasure]:
    return sorted((load(txn, id) for id in ids(txn).difference(but_for)), key=lambda each: (each.time, each.id))


def advance(txn: Transaction, erasures: Iterable[Erasure], stage: Stage) -> None:
    for erasure in erasures:
        txn.save(Table.ERASURES, stage + bytes.fromhex(erasure.id), erasure if stage is Stage.KNOWN else True)


def note_fate(txn: Transaction, id: str, fate: Fate) -> None:
    txn.save(Table.ERASED, _OLD + bytes.fromhex(id), fate)
    if fate.successor:
        txn.put(Table.ERASED, _SUCCESSOR + bytes.fromhex(fate.successor))


def fate_of(txn: Transaction, id: str) -> Fate | None:
    fields = txn.load(Table.ERASED, _OLD + bytes.fromhex(id))
    return None if fields is None else Fate(*fields)


def is_successor(txn: Transaction, id: str) -> bool:
    return txn.has(Table.ERASED, _SUCCESSOR + bytes.fromhex(id))


def copy_fates(ours: Transaction, theirs: Transaction) -> None:
    ours.put_missing(Table.ERASED, dict(theirs.items(Table.ERASED)))


def standing_for(txn: Transaction, id: str) -> str:
    """An object's last successor, or itself."""
    while (fate := fate_of(txn, id)) and fate.successor:
        id = fate.successor
    return id


def seen_by(
    store: Store, builds: Iterable[str], erasure_of: Callable[[str], str | None] = lambda _: None
) -> dict[str, set[str]]:
    """Of some builds and those above them: the erasures whose data went into each, in whatever form."""
    from cas.graph.kinds.build import load_build
    from cas.graph.origins import builds_of, wholes_of
    from cas.graph.walk import walk

    found: dict[str, set[str]] = {}

    def erased(txn: Transaction, id: str) -> str | None:
        return erasure_of(id) or ((fate := fate_of(txn, id)) and fate.erasure) or None

    def is_settled(txn: Transaction, id: str) -> bool:
        """The data was found in it, so that its other parts are free of it."""
        return bool(erased(txn, id)) or is_successor(txn, id)

    def makers(txn: Transaction, id: str) -> list[Link]:
        above = []
        for input in load_build(txn, id).inputs.values():
            if erasure := erased(txn, input.id):
                found.setdefault(id, set()).add(erasure)
            elif not any(is_settled(txn, each) for each in (input.id, *wholes_of(input.origins))):
                above += [b for b in builds_of(input.origins) if load_build(txn, b).step(txn).built_in != "filter"]
        return [Link(Relation.USED, "", maker) for maker in above]

    below: dict[str, list[str]] = {}
    for visit in walk(store, builds, makers):
        for maker in links.targets(visit.edges):  # type: ignore[arg-type]
            below.setdefault(maker, []).append(visit.node)
    waiting = list(found)
    while waiting:
        for id in below.get(maker := waiting.pop(), ()):
            if not found[maker] <= found.setdefault(id, set()):
                found[id] |= found[maker]
                waiting.append(id)
    return found
