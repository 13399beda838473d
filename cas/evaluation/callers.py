"""Asking a judge: a command that speaks JSON Lines, or a plain or async function."""

import asyncio
import contextlib
import inspect
import json
import os
import queue
import selectors
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from cas.errors import BadInputError, CasError

Request = dict[str, Any]
Ask = Callable[[Request], Any]

MAX_REPLY_BYTES = 1 << 20


class CannotStartError(CasError):
    """No trace could be judged, so there is no use in going on."""


class _Process:
    def __init__(self, words: Sequence[str], environment: dict[str, str]) -> None:
        try:
            self.child = subprocess.Popen(
                words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0, env=environment
            )
        except OSError as error:
            raise CannotStartError(f"cannot run {words[0]}: {error.strerror}") from None
        assert self.child.stdin and self.child.stdout
        self._in, self._out = self.child.stdin.fileno(), self.child.stdout.fileno()
        os.set_blocking(self._in, False)
        self.answered = False

    def exchange(self, line: bytes, timeout: float) -> bytes | None:
        """The reply's line, or None if the process ended without one."""
        reply, deadline = b"", time.monotonic() + timeout
        with selectors.DefaultSelector() as ready:
            ready.register(self._in, selectors.EVENT_WRITE)
            ready.register(self._out, selectors.EVENT_READ)
            while b"\n" not in reply:
                if (left := deadline - time.monotonic()) <= 0:
                    raise BadInputError(f"no answer within {timeout:g} seconds; does the judge flush each line?")
                for key, _ in ready.select(left):
                    if key.fd == self._out:
                        if not (piece := os.read(self._out, MAX_REPLY_BYTES)):
                            return reply or None
                        if len(reply := reply + piece) > MAX_REPLY_BYTES:
                            raise BadInputError("the answer is longer than the limit of 1 MiB")
                        continue
                    try:
                        line = line[os.write(self._in, line) :]
                    except BrokenPipeError:
                        line = b""
                    if not line:
                        ready.unregister(self._in)
        return reply

    def stop(self, patience: float) -> int:
        assert self.child.stdin
        with self.child:
            self.child.stdin.close()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.child.wait(patience)
            self.child.kill()
        return self.child.returncode


@contextlib.contextmanager
def command_caller(words: Sequence[str], environment: dict[str, str], timeout: float) -> Iterator[Ask]:
    """Each caller gets a process to itself. One that misbehaves is replaced, so that no answer is out of step."""
    idle: queue.SimpleQueue[_Process] = queue.SimpleQueue()

    def ask(request: Request) -> Any:
        try:
            process = idle.get_nowait()
        except queue.Empty:
            process = _Process(words, {**environment, "PYTHONUNBUFFERED": "1"})
        try:
            line = process.exchange(json.dumps(request).encode() + b"\n", timeout)
            reply = None if line is None else _parse(line, request["trace_id"])
        except BaseException:
            process.stop(0)
            raise
        if line is None:
            if (status := process.stop(1)) == 0 and process.answered:  # it takes one trace at a time
                return ask(request)
            raise BadInputError(f"the judge exited with {status} and gave no answer")
        process.answered = True
        idle.put(process)
        return reply

    try:
        yield ask
    finally:
        while not idle.empty():
            idle.get().stop(5)


def _parse(line: bytes, trace: str) -> Any:
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(reply := json.loads(line), dict) and reply.get("trace_id") == trace:
            return reply
    raise BadInputError(f"the answer is not one JSON object with this trace_id: {line.decode(errors='replace')!r:.100}")


@contextlib.contextmanager
def function_caller(function: Ask, timeout: float) -> Iterator[Ask]:
    """Coroutines share one event loop, on a thread of its own. Only they can be timed out."""
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()

    def ask(request: Request) -> Any:
        reply = function(request)
        if inspect.isawaitable(reply):
            return asyncio.run_coroutine_threadsafe(asyncio.wait_for(reply, timeout), loop).result()
        return reply

    try:
        yield ask
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
