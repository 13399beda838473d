"""Answers the kernel's notices of a step's system calls, and logs what each is about to do."""

from __future__ import annotations

import _socket
import ctypes
import fcntl
import os
import sys

from . import log, seccomp
from .log import GLANCE, LIST, LISTING_MARK, MAKE, READ, RUN, Log

_HERE = -100 & 0xFFFFFFFF  # AT_FDCWD
_WAKE_ON_SAME_CORE, _SA_RESTART = 1, 0x10000000
_Path = tuple[int | None, int]
"""Which arguments hold the folder's descriptor and the path."""

_OPENS: dict[str, tuple[_Path, int]] = {"open": ((None, 0), 1), "openat": ((0, 1), 2), "openat2": ((0, 1), 2)}
_USES: dict[str, list[tuple[str, _Path]]] = {
    **{call: [(GLANCE, (None, 0))] for call in ("stat", "lstat", "access", "readlink", "chdir")},
    **{call: [(GLANCE, (0, 1))] for call in ("newfstatat", "statx", "faccessat", "faccessat2", "readlinkat")},
    **{call: [(MAKE, (None, 0))] for call in ("creat", "mkdir", "mknod")},
    **{call: [(MAKE, (0, 1))] for call in ("mkdirat", "mknodat")},
    **{call: [(READ, (None, 0)), (MAKE, (None, 1))] for call in ("rename", "link")},
    **{call: [(READ, (0, 1)), (MAKE, (2, 3))] for call in ("renameat", "renameat2", "linkat")},
    "execve": [(RUN, (None, 0))],
    "execveat": [(RUN, (0, 1))],
}
_LINKS: dict[str, _Path] = {"symlink": (None, 1), "symlinkat": (1, 2)}
_LISTINGS, _SOCKETS = ("getdents", "getdents64"), ("bind", "connect")
CALLS = [call for call in (*_OPENS, *_USES, *_LINKS, *_LISTINGS, *_SOCKETS, "rt_sigaction") if call in seccomp.NUMBERS]


class Listener:
    def __init__(self, fd: int, memory: seccomp.Memory, entries: Log) -> None:
        self._fd, self._memory, self._log = fd, memory, entries
        self._importing: set[int] = set()
        """The threads whose last open was of a marked listing."""
        self._marking: set[int] = set()
        self._last_glance: dict[int, str] = {}
        self._unseen: set[str] = set()

    def serve(self) -> None:
        fd, calls, empty = self._fd, {seccomp.NUMBERS[call]: call for call in CALLS}, bytes(seccomp.REQUEST.size)
        seccomp.libc.ioctl(fd, ctypes.c_ulong(seccomp.SET_FLAGS), ctypes.c_ulong(_WAKE_ON_SAME_CORE))  # Linux 6.6
        while True:
            try:
                request = fcntl.ioctl(fd, seccomp.RECEIVE, empty)
            except OSError:  # the caller has died
                os.sched_yield()
                continue
            id, thread, number, architecture, *arguments = seccomp.REQUEST.unpack(request)
            try:
                if architecture == seccomp.ARCHITECTURE:
                    self._handle(calls[number], thread, arguments)
                else:
                    self._cannot_see(thread, "is built for another processor")
            except PermissionError:
                self._cannot_see(thread, "does not let itself be watched")
            except OSError as error:  # with a bad address or descriptor, the call itself is about to fail
                if error.errno not in seccomp.CALLERS_ERRORS:
                    os.abort()
            try:
                fcntl.ioctl(fd, seccomp.SEND, id + seccomp.CONTINUE)
            except OSError:
                continue

    def _handle(self, call: str, thread: int, arguments: list[int]) -> None:
        glanced = self._last_glance.pop(thread, None)
        if call in _USES:
            for action, where in _USES[call]:
                if path := self._path(thread, arguments, *where):
                    self._use(thread, action, path)
        elif call in _OPENS:
            where, at = _OPENS[call]
            path, flags = self._path(thread, arguments, *where), arguments[at]
            if call == "openat2":
                flags = int.from_bytes(self._memory.read(thread, flags, 8), sys.byteorder)
            if path.endswith(LISTING_MARK):
                self._importing.add(thread)
            elif path == glanced and flags & os.O_DIRECTORY and thread not in self._marking and _is_python(thread):
                self._importing.add(thread)
                self._log.searching(thread, path)
            elif path:
                self._importing.discard(thread)
                self._log.opening(path, flags)
        elif call in _LISTINGS:
            if thread not in self._importing:
                self._log.use(LIST, log.descriptor_path(thread, arguments[0]))
        elif call in _LINKS:
            target = os.fsdecode(self._memory.text(thread, arguments[0]))
            self._log.linking(target, self._path(thread, arguments, *_LINKS[call]))
        elif call in _SOCKETS:
            self._socket(call == "bind", thread, arguments)
        elif arguments[1]:
            # A call that waits for us can be interrupted. Without this, a shell's `[ -f x ]` fails if a job ends then.
            self._memory.set_bits(thread, arguments[1] + 8, _SA_RESTART)

    def _use(self, thread: int, action: str, path: str) -> None:
        self._log.use(action, path)
        if action == RUN:
            self._marking.discard(thread)
        elif thread in self._marking:
            return
        elif path.endswith(log.IMPORT_MARK):
            self._marking.add(thread)
            self._log.write(log.MARKING, str(thread))
        else:
            self._last_glance[thread] = path

    def _path(self, thread: int, arguments: list[int], folder: int | None, at: int) -> str:
        path = self._memory.text(thread, arguments[at]).decode(_ENCODING, "surrogateescape")
        if path[:1] in "/":
            return path
        fd = _HERE if folder is None else arguments[folder] & 0xFFFFFFFF
        return os.path.join(_folder_of(thread) if fd == _HERE else log.descriptor_path(thread, fd), path)

    def _socket(self, is_binding: bool, thread: int, arguments: list[int]) -> None:
        address = self._memory.read(thread, arguments[1], min(arguments[2] & 0xFFFFFFFF, 128))
        family, port = int.from_bytes(address[:2], sys.byteorder), int.from_bytes(address[2:4], "big")
        socket, host = f"/proc/{thread}/fd/{arguments[0]}", address[4:8] if family == _socket.AF_INET else address[8:24]
        if family == _socket.AF_UNIX:
            if name := os.fsdecode(address[2:].partition(b"\0")[0]):
                self._log.use(MAKE if is_binding else log.CONNECT, os.path.join(_folder_of(thread), name))
        elif (family, len(host)) not in ((_socket.AF_INET, 4), (_socket.AF_INET6, 16)):
            return
        elif is_binding:
            self._log.binding(socket, port)
        else:
            self._log.connecting(socket, _socket.inet_ntop(family, host), port)

    def _cannot_see(self, thread: int, cause: str) -> None:
        if cause not in self._unseen:
            self._unseen.add(cause)
            self._log.write(log.UNSEEN, f"it ran {log.name_of(thread)}, which {cause}")


_ENCODING = sys.getfilesystemencoding()


def _is_python(thread: int) -> bool:
    return os.path.basename(os.readlink(f"/proc/{thread}/exe")).startswith(("python", "pypy"))


def _folder_of(thread: int) -> str:
    return os.readlink(f"/proc/{thread}/cwd")
