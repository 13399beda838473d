"""Waiting for a server in a way that Ctrl-C can end.

A call into obstore hears no signal, so each runs on a thread that nobody has to join. That frees the main thread, but
it then joins its pools, whose threads wait for requests too. So a signal whose handler raises ends their waits as well.
"""

import random
import signal
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future, wait
from types import FrameType
from typing import TypeVar

R = TypeVar("R")

FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.1, 15.0
_GLANCE_SECONDS = 0.1
_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_listening: "weakref.WeakSet[Waiter]" = weakref.WeakSet()


def pauses(count: int) -> Iterator[float]:
    """They double, and vary so that rivals fall out of step."""
    for done in range(count):
        yield min(FIRST_PAUSE_SECONDS * 2**done, LONGEST_PAUSE_SECONDS) * random.uniform(0.5, 1)


class Waiter:
    """Serves one command. Once that is interrupted, every wait raises CancelledError."""

    def __init__(self) -> None:
        self.is_abandoned = False  # a plain flag, since a signal handler must take no lock
        if _is_main_thread():  # a command on another thread is not what Ctrl-C is aimed at
            _listening.add(self)
            weakref.finalize(self, _restore_handlers)
            for number in _SIGNALS:
                if callable(handler := signal.getsignal(number)) and not isinstance(handler, _Abandoning):
                    signal.signal(number, _Abandoning(handler))

    def call(self, function: Callable[[], R]) -> R:
        outcome: Future[R] = Future()

        def run() -> None:
            try:
                outcome.set_result(function())
            except BaseException as error:
                outcome.set_exception(error)

        self._check()
        threading.Thread(target=run, daemon=True).start()
        while not wait((outcome,), _GLANCE_SECONDS).done:
            self._check()
        return outcome.result()

    def sleep(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            self._check()
            time.sleep(min(left, _GLANCE_SECONDS))

    def _check(self) -> None:
        if self.is_abandoned:
            raise CancelledError


class _Abandoning:
    def __init__(self, handler: Callable[[int, FrameType | None], object]) -> None:
        self.handler = handler

    def __call__(self, number: int, frame: FrameType | None) -> None:
        try:
            self.handler(number, frame)
        except BaseException:
            for waiter in list(_listening):
                waiter.is_abandoned = True
            raise


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def _restore_handlers() -> None:
    if _is_main_thread() and not list(_listening):
        for number in _SIGNALS:
            if isinstance(ours := signal.getsignal(number), _Abandoning):
                signal.signal(number, ours.handler)
