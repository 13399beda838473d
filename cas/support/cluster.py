"""A Dask cluster that someone else has started. Dask runs a task again if its worker dies."""

import contextlib
import functools
import logging
import pickle
from asyncio import CancelledError
from collections import deque
from collections.abc import Callable, Generator, Iterable
from pathlib import Path
from typing import Any, TypeVar

from cas.errors import CasError, missing_extra
from cas.support.sharing import Shared
from cas.version import __version__

T = TypeVar("T")
R = TypeVar("R")

_CONNECT_SECONDS, _TASKS_FOR_A_THREAD = 10, 3


@functools.lru_cache(1)
def _loaded(sent: bytes) -> Any:
    return pickle.loads(sent).value


def _run(version: str, sent: bytes, item: Any) -> Any:
    if version != __version__:
        raise CasError(f"a worker has cas {__version__}, and this is {version}", "install the same on both")
    try:
        function = _loaded(sent)
    except FileNotFoundError as error:
        raise CasError(
            f"a worker cannot see {Path(error.filename).parent.parent}", "mount the store at that path on every host"
        ) from None
    return function(item)


class Cluster:
    """Work reaches it through a file in `folder`, which also proves that a worker sees this very store."""

    def __init__(self, address: str, folder: Path, notice: Callable[[str], None]) -> None:
        try:
            from distributed import Client
        except ImportError:
            raise missing_extra("Dask", "dask") from None
        logging.getLogger("distributed").setLevel(logging.CRITICAL)
        logging.getLogger("distributed.client").disabled = True  # it has a level of its own
        self.folder, self._notice, self._address = folder, notice, address
        try:
            self._client: Any = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)  # type: ignore[no-untyped-call]
        except (OSError, ValueError) as error:
            raise CasError(
                f"no Dask scheduler answers at {address}: {error}", "start one with `dask scheduler`"
            ) from None

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._client.close()

    def threads(self) -> int:
        with self._failing_clearly():
            count = sum(self._client.nthreads().values())
        if not count:
            self._notice("waiting for a worker to join the cluster")
        return max(int(count), 1)

    def call(self, function: Callable[[], R]) -> R:
        [result] = self.map(functools.partial(_called, function), [None])
        return result

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> Generator[R, None, None]:
        """In order."""
        shared, running, most = Shared(function, self.folder), deque[Any](), _TASKS_FOR_A_THREAD * self.threads()
        sent = pickle.dumps(shared)
        try:
            for item in items:
                with self._failing_clearly():
                    running.append(self._client.submit(_run, __version__, sent, item, pure=False))
                if len(running) > most:
                    yield self._result(running.popleft())
                    most = _TASKS_FOR_A_THREAD * self.threads()  # more may have joined
            while running:
                yield self._result(running.popleft())
        finally:
            for task in running:
                task.release()

    def _result(self, task: Any) -> Any:
        with self._failing_clearly():
            return task.result()

    @contextlib.contextmanager
    def _failing_clearly(self) -> Generator[None, None, None]:
        try:
            yield
        except CasError:
            raise
        except (Exception, CancelledError) as error:
            if self._client.status != "running" or self._client.scheduler is None:
                raise CasError(f"lost the scheduler at {self._address}", "start it, and run this again") from None
            raise CasError(f"the cluster failed: {error!r:.300}", "its scheduler and workers need cas too") from None


def _called(function: Callable[[], R], _: None) -> R:
    return function()
