"""The one walk of the object graph. It is iterative, visits each object once, and holds the lock briefly."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from cas.graph import objects
from cas.graph.objects import KEEPING, UPSTREAM, Link, Tie, checkpoints_of
from cas.identity.piles import PILES
from cas.store.catalogue.transaction import Transaction
from cas.store.store import Store

Edges = Callable[[Transaction, str], list[Link]]

_OBJECTS_PER_TRANSACTION = 500


class Visit(NamedTuple):
    id: str
    edges: list[Link]
    distance: int


def walk(
    store: Store, starts: Iterable[str], edges: Edges, seen: dict[str, str | None] | None = None
) -> Iterator[Visit]:
    """Nearest first. `seen` gets each object, with the one that led to it; those already in it are skipped."""
    seen = {} if seen is None else seen
    waiting = deque((id, 0) for id in dict.fromkeys(starts) if id not in seen)
    seen.update((id, None) for id, _ in waiting)
    while waiting:
        visits: list[Visit] = []
        with store.read() as txn:
            while waiting and len(visits) < _OBJECTS_PER_TRANSACTION:
                id, distance = waiting.popleft()
                visits.append(Visit(id, edges(txn, id), distance))
                for link in visits[-1].edges:
                    if link.id not in seen:
                        seen[link.id] = id
                        waiting.append((link.id, distance + 1))
        yield from visits


def path_to(seen: dict[str, str | None], id: str) -> list[str]:
    """From a start of the walk to an object that it reached."""
    path = [id]
    while (before := seen[path[-1]]) is not None:
        path.append(before)
    return path[::-1]


def wholes_of(txn: Transaction, pile: str) -> list[Link]:
    """The datasets that a pile was cut from."""
    return [link for link in objects.backlinks(txn, pile, Tie.HOLDS) if link.role in PILES]


def upstream(txn: Transaction, id: str) -> list[Link]:
    """A pile comes from the datasets that it was cut from; the dataset of its own rows is only its body."""
    if (kind := objects.kind_of(txn, id)) == "pile":
        return [link._replace(role="cut from") for link in wholes_of(txn, id)]
    if kind == "model":
        return [link._replace(role="weights of") for link in checkpoints_of(txn, id)]
    links = objects.links(txn, id, *UPSTREAM)
    return [link._replace(role="built by") if link.tie is Tie.BUILT_BY else link for link in links]


def downstream(txn: Transaction, id: str) -> list[Link]:
    piles = objects.links(txn, id, Tie.HOLDS) if objects.kind_of(txn, id) == "dataset" else []
    return objects.backlinks(txn, id, *UPSTREAM) + [link for link in piles if link.role in PILES]


def kept(txn: Transaction, id: str) -> list[Link]:
    """What stays alive as long as an object does."""
    return objects.links(txn, id, *KEEPING)


def history(txn: Transaction, id: str) -> list[Link]:
    """All that a description of an object needs."""
    return objects.links(txn, id) + wholes_of(txn, id)


def keepers(txn: Transaction, id: str) -> list[Link]:
    return objects.backlinks(txn, id, *KEEPING)
