"""The process above a step's command: starts it under watch, and ends as it did once nothing of it is left."""

from __future__ import annotations

import _signal as signals  # type: ignore[import-not-found]  # `signal` would import enum
import _socket
import _thread
import fcntl
import os
import sys
import time

from . import listener, log, python, seccomp
from .log import Log

_SIGNAL_AT_PARENTS_DEATH, _ADOPT_ORPHANS = 1, 36
_STOPPING = {signals.SIGINT, signals.SIGTERM, signals.SIGHUP, signals.SIGQUIT}
_AWAITED = {*_STOPPING, signals.SIGUSR1, signals.SIGUSR2, signals.SIGCHLD}
# How long a step has to save its state when cas is told to stop, and what it left running has to end.
STOPPING_SECONDS, LINGERING_SECONDS = 10, 2


def main(log_path: str, role: str, program: str, *words: str) -> None:
    """`role` is "step" for a step's own command, and "child" for a program that a function starts."""
    mask = signals.pthread_sigmask(signals.SIG_BLOCK, _AWAITED)
    signals.signal(signals.SIGCHLD, signals.SIG_DFL)
    seccomp.prctl(_ADOPT_ORPHANS, 1)
    if role == "step":
        seccomp.prctl(_SIGNAL_AT_PARENTS_DEATH, signals.SIGTERM)
    entries, memory, (ours, theirs) = Log(log_path), seccomp.Memory(), _socket.socketpair()
    fcntl.flock(entries.fd, fcntl.LOCK_SH)  # if cas is killed, nobody takes the folder before the step has stopped
    if not (child := os.fork()):
        ours.close()
        _become(program, words, log_path, theirs, mask, entries)
    theirs.close()
    ours.send(b"y" if seccomp.is_supported() and memory.can_read(child) else b"n")
    for _, _, fd in (passed := ours.recvmsg(1, _socket.CMSG_SPACE(4))[1]):
        _thread.start_new_thread(listener.Listener(int.from_bytes(fd, sys.byteorder), memory, entries).serve, ())
    entries.write(log.WATCHED, "kernel" if passed else "hooks")
    family = _Family(child, is_step=role == "step")
    status = family.wait()
    family.end_the_rest(entries)
    if status < 0:
        seccomp.prctl(seccomp.DUMPABLE, 0)  # our core would take the place of theirs
        if -status != signals.SIGKILL:
            signals.signal(-status, signals.SIG_DFL)
        signals.pthread_sigmask(signals.SIG_UNBLOCK, [-status])
        os.kill(os.getpid(), -status)
    os._exit(status)


def _become(
    program: str, words: tuple[str, ...], log_path: str, parent: _socket.socket, mask: set[int], entries: Log
) -> None:
    try:
        seccomp.prctl(_SIGNAL_AT_PARENTS_DEATH, signals.SIGKILL)
        with open("/proc/self/environ", "rb") as file:  # Python has added to `os.environ`
            given = dict(os.fsdecode(pair).partition("=")[::2] for pair in file.read().split(b"\0") if pair)
        fd = seccomp.install(listener.CALLS) if parent.recv(1) == b"y" else None
        passed = [] if fd is None else [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, fd.to_bytes(4, sys.byteorder))]
        parent.sendmsg([b"."], passed)
        if fd is None:
            entries.use(log.RUN, os.path.abspath(program))
        for ignored in (signals.SIGPIPE, signals.SIGXFSZ):
            signals.signal(ignored, signals.SIG_DFL)
        signals.pthread_sigmask(signals.SIG_SETMASK, mask)
        os.execve(program, words, given | python.variables(given.get("PYTHONPATH"), log_path if fd is None else ""))
    except OSError as error:
        entries.write(log.CANNOT_RUN, words[0], error.strerror or "")
    finally:
        os._exit(127)


class _Family:
    """All the processes below this one."""

    def __init__(self, child: int, is_step: bool) -> None:
        self._child, self._is_step, self._parent = child, is_step, os.getppid()
        self._status: int | None = None

    def wait(self) -> int:
        """A signal for our whole group has reached the step already. One from our parent has not."""
        deadline, shared = None, set()
        while self._reap() and self._status is None:
            got = _next_signal(deadline)
            if got is None or (deadline and got[1] == self._parent and got[0] in _STOPPING):
                self._signal(signals.SIGKILL)
                deadline = None
            elif got[0] == signals.SIGCHLD:
                continue
            elif got[1] != self._parent:
                shared.add(got[0])
            elif self._is_step:
                deadline = time.monotonic() + STOPPING_SECONDS
                if got[0] not in shared:
                    self._signal(got[0])
            else:
                os.kill(self._child, got[0])
        return self._status or 0

    def end_the_rest(self, entries: Log) -> None:
        if self._ends_within(LINGERING_SECONDS):
            return
        for process in _descendants():
            entries.write(log.LINGERED, log.name_of(process), "\n".join(log.being_written(process)))
        self._signal(signals.SIGTERM)
        while not self._ends_within(LINGERING_SECONDS / 2):
            self._signal(signals.SIGKILL)

    def _ends_within(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while self._reap():
            if _next_signal(deadline) is None:
                return False
        return True

    def _reap(self) -> bool:
        """Whether any process is left."""
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self._child:
                    self._status = os.waitstatus_to_exitcode(ended[1])
        except ChildProcessError:
            return False
        return True

    def _signal(self, number: int) -> None:
        for process in _descendants():
            seccomp.libc.kill(process, number)


def _next_signal(deadline: float | None) -> tuple[int, int] | None:
    """Its number and its sender."""
    if deadline is None:
        got = signals.sigwaitinfo(_AWAITED)
    else:
        got = signals.sigtimedwait(_AWAITED, max(deadline - time.monotonic(), 0))
    return got and (got.si_signo, got.si_pid)


def _descendants() -> list[int]:
    children: dict[int, list[int]] = {}
    for process in filter(str.isdigit, os.listdir("/proc")):
        if fields := log.process_file(process, "stat").rpartition(")")[2].split():
            children.setdefault(int(fields[1]), []).append(int(process))
    found = children.pop(os.getpid(), [])
    for each in found:
        found += children.pop(each, [])
    return found
