"""The one seam between a scan and where it runs: in this process, in local workers, or on a cluster."""

import contextlib
from collections.abc import Callable, Generator, Iterator
from functools import partial
from itertools import pairwise
from typing import TypeVar

import numpy as np

from cas.errors import UsageError
from cas.store.rows.row_reader import Numbers, RowReader, read_blocks
from cas.store.store import Store
from cas.support.parallel import Workers
from cas.support.sharing import Shared

T = TypeVar("T")
R = TypeVar("R")

_MOST_WINDOWS_FOR_A_TASK, _LEAST_TASKS_FOR_A_THREAD = 16, 4


@contextlib.contextmanager
def on_cluster(store: Store, scheduler: str | None) -> Iterator[Store]:
    """The same store, whose scans run there."""
    if scheduler is None:
        yield store
        return
    from cas.support.cluster import Cluster

    if (folder := store.scratch_folder()) is None:
        raise UsageError(f"--scheduler needs the right to write in {store.path / 'tmp'}")
    spread = object.__new__(Store)
    with contextlib.closing(Cluster(scheduler, folder.absolute(), store.reporter.notice)) as cluster:
        vars(spread).update(vars(store), cluster=cluster)
        yield spread


def shared(store: Store, value: T) -> Shared[T]:
    return Shared(value, store.cluster.folder if store.cluster else None)


def call(store: Store, function: Callable[[], R]) -> R:
    """For a pass over rows that cannot be cut up."""
    return store.cluster.call(function) if store.cluster else function()


def _counted(function: Callable[[bytes], R], lines: bytes) -> tuple[int, R]:
    return int(np.count_nonzero(np.frombuffer(lines, np.uint8) == ord("\n"))), function(lines)


def _task(store: Store, function: Callable[[bytes], R], item: tuple[Numbers, list[int]]) -> list[tuple[int, R]]:
    numbers, cuts = item
    reader = RowReader(store, numbers, only_these=True)
    is_sorted = (numbers[1:] >= numbers[:-1]).all()
    blocks = (reader.window(numbers[a:b]) for a, b in pairwise(cuts)) if is_sorted else reader.blocks(numbers)
    return [_counted(function, lines) for lines in blocks]


def map_rows(
    store: Store, numbers: Numbers, function: Callable[[bytes], R], workers: Workers | None, size: int = 0
) -> Generator[tuple[int, R], None, None]:
    """What `function` makes of each block of these rows, in order, with the number of its rows.

    `size` is about that of all of them. Without `workers` or a cluster, it runs in this process.
    """
    if store.cluster is not None:
        cuts = RowReader(store, numbers).cuts(numbers) if len(numbers) else [0]
        step = len(cuts) // (_LEAST_TASKS_FOR_A_THREAD * store.cluster.threads())
        step = min(max(step, 1), _MOST_WINDOWS_FOR_A_TASK)
        parts = (cuts[at : at + step + 1] for at in range(0, len(cuts) - 1, step))
        items = ((numbers[own[0] : own[-1]], [cut - own[0] for cut in own]) for own in parts)
        with contextlib.closing(store.cluster.map(partial(_task, store, function), items)) as tasks:
            yield from (result for results in tasks for result in results)
    elif workers is None:
        yield from map(partial(_counted, function), read_blocks(store, numbers))
    else:
        workers.expect(size)
        with contextlib.closing(workers.map(partial(_counted, function), read_blocks(store, numbers), len)) as results:
            yield from (result for _, result in results)
