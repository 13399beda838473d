"""Ordered maps over threads and worker processes, with a bounded amount of work in flight."""

import contextlib
import fcntl
import gc
import os
import pickle
import queue
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import IO, Any, TypeVar

from cas.errors import CasError

T = TypeVar("T")
R = TypeVar("R")

# The parent cannot feed more workers than this, and each costs about 30 MB.
MAX_WORKERS = 8
MAX_BYTES_IN_FLIGHT = 48 << 20
# With fewer items, starting the workers takes longer than the work.
MIN_ITEMS_FOR_WORKERS = 12
_PIPE_BYTES = 1 << 20
_BOOT = "import sys; sys.path[:] = sys.argv[1:]; from cas.parallel import serve; serve()"


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def on_threads(
    function: Callable[[T], R],
    items: Iterable[T],
    weigh: Callable[[T], int] = lambda _: 0,
    threads: int | None = None,
) -> Generator[R, None, None]:
    """`map` for functions that release the GIL. `weigh` gives the bytes that an item holds in memory."""
    threads = threads or cores()
    running: deque[tuple[Future[R], int]] = deque()
    load = 0
    pool = ThreadPoolExecutor(threads)
    try:
        for item in items:
            weight = weigh(item)
            running.append((pool.submit(function, item), weight))
            load += weight
            while running and (len(running) > 2 * threads or load > MAX_BYTES_IN_FLIGHT):
                future, weight = running.popleft()
                load -= weight
                yield future.result()
        while running:
            yield running.popleft()[0].result()
    finally:
        pool.shutdown(cancel_futures=True)


def on_workers(
    function: Callable[[T], R], items: Iterable[T], weigh: Callable[[T], int]
) -> Generator[tuple[T, R], None, None]:
    """Pair each item with `function(item)`, computed in other processes if the input is large."""
    remaining = iter(items)
    head: deque[T] = deque()
    for item in islice(remaining, MIN_ITEMS_FOR_WORKERS):
        head.append(item)
        if sum(map(weigh, head)) > MAX_BYTES_IN_FLIGHT:
            break
    few = len(head) < MIN_ITEMS_FOR_WORKERS and sum(map(weigh, head)) <= MAX_BYTES_IN_FLIGHT
    everything = chain((head.popleft() for _ in range(len(head))), remaining)
    if few or cores() == 1:
        yield from ((item, function(item)) for item in everything)
        return

    idle: queue.SimpleQueue[_Worker] = queue.SimpleQueue()

    def call(item: T) -> tuple[T, R]:
        worker = idle.get()
        try:
            return item, worker.call(function, item)
        finally:
            idle.put(worker)

    count = min(cores(), MAX_WORKERS)
    with contextlib.ExitStack() as stack:
        for _ in range(count):
            idle.put(stack.enter_context(contextlib.closing(_Worker())))
        yield from on_threads(call, everything, weigh, count)


class _Worker:
    """A fresh interpreter on two pipes.

    multiprocessing would either fork a process that may hold threads or import the caller's `__main__`
    again, and it refuses to run inside a daemon such as a DataLoader worker.
    """

    def __init__(self) -> None:
        package_parent = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
        self._process = subprocess.Popen(
            [sys.executable, "-c", _BOOT, *filter(None, sys.path), package_parent],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
            start_new_session=True,  # Ctrl-C is for the parent to handle
        )
        assert self._process.stdin and self._process.stdout
        self._requests, self._replies = self._process.stdin, self._process.stdout
        for pipe in (self._requests, self._replies):
            with contextlib.suppress(OSError, AttributeError):
                fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)

    def call(self, function: Callable[[T], R], item: T) -> R:
        try:
            _send((function, item), self._requests)
            error, result = pickle.load(self._replies)
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            raise CasError(
                f"a worker process died with status {self._process.wait()}",
                "check whether the machine ran out of memory, then run the command again",
            ) from None
        if error is not None:
            raise error
        return result  # type: ignore[no-any-return]

    def close(self) -> None:
        self._process.kill()
        with contextlib.suppress(BrokenPipeError):
            self._requests.close()
        self._replies.close()
        self._process.wait()


def _send(message: Any, pipe: IO[bytes]) -> None:
    pickle.dump(message, pipe, pickle.HIGHEST_PROTOCOL)
    pipe.flush()


def serve() -> None:
    """A worker's main loop. It ends when the parent does."""
    gc.disable()  # decoded JSON has no cycles, and scanning it for them costs a third of the time
    with open(0, "rb") as requests, open(1, "wb") as replies:
        try:
            while True:
                function, item = pickle.load(requests)
                try:
                    reply = (None, function(item))
                except Exception as error:
                    reply = (error, None)
                _send(reply, replies)
                gc.collect(0)  # exceptions do make cycles
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            os._exit(0)
