"""The one walk of the object graph. It is iterative, visits each node once, and holds the lock briefly."""

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Generic, NamedTuple, Protocol, TypeVar

from cas.store.catalogue.transaction import Transaction
from cas.store.store import Store

N = TypeVar("N", bound=Hashable)
T_co = TypeVar("T_co", covariant=True)

_NODES_PER_TRANSACTION = 500


class Edge(Protocol[T_co]):
    @property
    def name(self) -> str: ...
    @property
    def target(self) -> T_co: ...


Edges = Callable[[Transaction, N], Sequence[Edge[N]]]


class Visit(NamedTuple, Generic[N]):
    node: N
    """An id, or a `Use`."""
    edges: Sequence[Edge[N]]
    distance: int


def walk(
    store: Store, starts: Iterable[N], edges: Edges[N], seen: dict[N, N | None] | None = None
) -> Iterator[Visit[N]]:
    """Nearest first. `seen` gets each node, with the one that led to it; those already in it are skipped."""
    seen = {} if seen is None else seen
    waiting = deque((node, 0) for node in dict.fromkeys(starts) if node not in seen)
    seen.update((node, None) for node, _ in waiting)
    while waiting:
        visits: list[Visit[N]] = []
        with store.read() as txn:
            while waiting and len(visits) < _NODES_PER_TRANSACTION:
                node, distance = waiting.popleft()
                visits.append(Visit(node, edges(txn, node), distance))
                for edge in visits[-1].edges:
                    if edge.target not in seen:
                        seen[edge.target] = node
                        waiting.append((edge.target, distance + 1))
        yield from visits


def path_to(seen: dict[N, N | None], node: N) -> list[N]:
    """From a start of the walk to a node that it reached."""
    path = [node]
    while (before := seen[path[-1]]) is not None:
        path.append(before)
    return path[::-1]
