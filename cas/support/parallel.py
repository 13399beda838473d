"""Ordered maps over threads and worker processes, with a bounded amount of work in flight."""

import contextlib
import gc
import importlib
import os
import pickle
import queue
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import IO, Any, Self, TypeVar

from cas.errors import CasError

T = TypeVar("T")
R = TypeVar("R")

# The parent cannot feed more workers than this, and each costs about 45 MB.
MAX_WORKERS = 6
MAX_BYTES_IN_FLIGHT = 48 << 20
# With less, starting the workers takes longer than the work.
MIN_BYTES_FOR_WORKERS = 24 << 20
# No BLAS threads, and a malloc that keeps its memory from block to block instead of faulting it in again.
_WORKER_SETTINGS = {
    "OPENBLAS_NUM_THREADS": "1",
    "MALLOC_MMAP_THRESHOLD_": str(16 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(32 << 20),
}
_BOOT = "import sys; sys.path[:] = sys.argv[3:]; from cas.support.parallel import serve; serve(*sys.argv[1:3])"


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def on_threads(
    function: Callable[[T], R],
    items: Iterable[T],
    weigh: Callable[[T], int] = lambda _: 0,
    threads: int | None = None,
) -> Generator[R, None, None]:
    """`map` for functions that release the GIL. `weigh` gives the bytes that an item holds in memory."""
    head = list(islice(remaining := iter(items), 2))
    if len(head) < 2:  # not worth a thread
        yield from map(function, head)
        return
    threads = threads or cores()
    running: deque[tuple[Future[R], int]] = deque()
    load = 0
    pool = ThreadPoolExecutor(threads)
    try:
        for item in chain((head.pop(0) for _ in range(2)), remaining):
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


class Workers:
    """Processes that are started only if there is enough work. They import `module` while they wait for it."""

    def __init__(self, module: str) -> None:
        self._module = module
        self._all: list[Worker] = []
        self._idle: queue.SimpleQueue[Worker] = queue.SimpleQueue()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for worker in self._all:
            worker.close()

    def expect(self, size: int) -> None:
        """Start now if this many bytes of work are worth it."""
        while size >= MIN_BYTES_FOR_WORKERS and cores() > 1 and len(self._all) < min(cores(), MAX_WORKERS):
            self._all.append(Worker(self._module))
            self._idle.put(self._all[-1])

    def map(
        self, function: Callable[[T], R], items: Iterable[T], weigh: Callable[[T], int]
    ) -> Generator[tuple[T, R], None, None]:
        """Pair each item with `function(item)`."""
        remaining, done = iter(items), 0
        for item in () if self._all else remaining:
            yield item, function(item)
            done += weigh(item)
            self.expect(done)
            if self._all:
                break

        def call(item: T) -> tuple[T, R]:
            worker = self._idle.get()
            try:
                return item, worker.call(function, item)
            finally:
                self._idle.put(worker)

        yield from on_threads(call, remaining, weigh, len(self._all))


class Worker:
    """A fresh interpreter. Messages pass through a file in memory; a byte on a pipe says whose turn it is.

    multiprocessing would either fork a process that may hold threads or import the caller's `__main__`
    again, and it refuses to run inside a daemon such as a DataLoader worker.
    """

    def __init__(self, module: str) -> None:
        self._mailbox = _memory_file()
        self._function: object = None  # sent only once, since it may carry much data
        package_parent = os.path.abspath(os.path.join(__file__, "../../.."))
        fd = self._mailbox.fileno()
        self._process = subprocess.Popen(
            [sys.executable, "-c", _BOOT, module, str(fd), *filter(None, sys.path), package_parent],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pass_fds=[fd],
            env={**os.environ, **_WORKER_SETTINGS},
            start_new_session=True,  # Ctrl-C is for the parent to handle
        )

    def call(self, function: Callable[[T], R], item: T) -> R:
        assert self._process.stdin and self._process.stdout
        _post((None if function is self._function else function, item), self._mailbox)
        self._function = function
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(b".")
        if not self._process.stdout.read(1):
            raise CasError(
                f"a worker process died with status {self._process.wait()}",
                "check whether the machine ran out of memory, then run the command again",
            )
        error, result = _collect(self._mailbox)
        if error is not None:
            raise error
        return result  # type: ignore[no-any-return]

    def close(self) -> None:
        with self._process, self._mailbox:
            self._process.kill()


def _memory_file() -> IO[bytes]:
    if hasattr(os, "memfd_create"):
        return open(os.memfd_create("cas"), "r+b", buffering=0)
    return tempfile.TemporaryFile(buffering=0)


def _post(message: Any, mailbox: IO[bytes]) -> None:
    mailbox.seek(0)
    pickle.dump(message, mailbox, pickle.HIGHEST_PROTOCOL)


def _collect(mailbox: IO[bytes]) -> Any:
    mailbox.seek(0)
    return pickle.load(mailbox)


def serve(module: str, fd: str) -> None:
    """A worker's main loop. It ends when the parent does."""
    gc.disable()  # decoded JSON has no cycles, and scanning it for them costs a third of the time
    importlib.import_module(module)
    function: Any = None
    with open(int(fd), "r+b", buffering=0) as mailbox, contextlib.suppress(BrokenPipeError):
        while os.read(0, 1):
            try:
                sent, item = _collect(mailbox)
                function = sent or function
                reply: tuple[Exception | None, Any] = (None, function(item))
            except Exception as error:
                reply = (error, None)
            _post(reply, mailbox)
            os.write(1, b".")
            gc.collect(0)  # exceptions do make cycles
