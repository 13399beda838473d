"""Linux's seccomp, by which a process has some of its system calls wait until another has looked at them."""

from __future__ import annotations

import ctypes
import errno
import os
import struct

from .log import NO_FOLDER

# The audit architecture, and the column of `_NUMBERS`.
_MACHINES = {"x86_64": (0xC000003E, 0), "aarch64": (0xC00000B7, 1)}
_NUMBERS: dict[str, tuple[int, int | None]] = {
    "open": (2, None),
    "creat": (85, None),
    "openat": (257, 56),
    "openat2": (437, 437),
    "stat": (4, None),
    "lstat": (6, None),
    "newfstatat": (262, 79),
    "statx": (332, 291),
    "access": (21, None),
    "faccessat": (269, 48),
    "faccessat2": (439, 439),
    "readlink": (89, None),
    "readlinkat": (267, 78),
    "chdir": (80, 49),
    "getdents": (78, None),
    "getdents64": (217, 61),
    "execve": (59, 221),
    "execveat": (322, 281),
    "mkdir": (83, None),
    "mkdirat": (258, 34),
    "mknod": (133, None),
    "mknodat": (259, 33),
    "rename": (82, None),
    "renameat": (264, 38),
    "renameat2": (316, 276),
    "link": (86, None),
    "linkat": (265, 37),
    "symlink": (88, None),
    "symlinkat": (266, 36),
    "bind": (49, 200),
    "connect": (42, 203),
    "rt_sigaction": (13, 134),
    "io_uring_setup": (425, 425),
    "seccomp": (317, 277),
}
ARCHITECTURE, _COLUMN = _MACHINES.get(os.uname().machine, (0, 0))
NUMBERS = {name: number for name, both in _NUMBERS.items() if (number := both[_COLUMN]) is not None}

RECEIVE, SEND, SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082104
REQUEST = struct.Struct("8sI4xiI8x6Q")
"""Its id, the thread, the call's number, the architecture, and the arguments."""
CONTINUE = struct.pack("qiI", 0, 0, 1)
"""After a request's id, the answer that lets the call go on."""

CALLERS_ERRORS = (errno.EFAULT, errno.ESRCH, errno.ENOENT, errno.ENAMETOOLONG, errno.ENODATA, errno.EOPNOTSUPP)
DUMPABLE = 4

_LOAD, _IF_EQUAL, _IF_BITS, _RETURN = 0x20, 0x15, 0x45, 0x06
_ALLOW, _ASK, _FAIL = 0x7FFF0000, 0x7FC00000, 0x00050000
_NO_NEW_PRIVILEGES, _SET_FILTER, _NEW_LISTENER, _WAIT_THROUGH_SIGNALS = 38, 1, 8, 32
_AT_EMPTY_PATH, _SIGCHLD = 0x1000, 17

libc = ctypes.CDLL(None, use_errno=True)


def prctl(option: int, value: int) -> None:
    libc.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def is_supported() -> bool:
    """A call can be told to go on since Linux 5.5."""
    release = os.uname().release.replace("-", ".").split(".")
    return bool(ARCHITECTURE) and struct.calcsize("P") == 8 and (int(release[0]), int(release[1])) >= (5, 5)


def _program(calls: list[str]) -> bytes:
    def step(code: int, value: int, if_true: int = 0, if_false: int = 0) -> bytes:
        return struct.pack("HBBI", code, if_true, if_false, value)

    def case(call: str, *body: bytes) -> list[bytes]:
        return [step(_IF_EQUAL, NUMBERS[call], 0, len(body)), *body]

    def argument(index: int) -> bytes:
        return step(_LOAD, 16 + 8 * index)

    ask, allow = step(_RETURN, _ASK), step(_RETURN, _ALLOW)
    steps = [step(_LOAD, 4), step(_IF_EQUAL, ARCHITECTURE, 1, 0), ask, step(_LOAD, 0)]
    is_waived = argument(0), step(_IF_EQUAL, NO_FOLDER & 0xFFFFFFFF, 2, 0)
    is_fstat = argument(3), step(_IF_BITS, _AT_EMPTY_PATH, 0, 1)  # that file was seen when it was opened
    steps += case("newfstatat", *is_waived, *is_fstat, allow, ask)
    steps += case("rt_sigaction", argument(0), step(_IF_EQUAL, _SIGCHLD, 1, 0), allow, ask)
    # Opens through io_uring would pass unseen. Its users fall back on plain calls, as they do in containers.
    steps += case("io_uring_setup", step(_RETURN, _FAIL | errno.ENOSYS))
    return b"".join([*steps, *(each for call in calls for each in case(call, ask)), allow])


def install(calls: list[str]) -> int | None:
    """For this process and all that it starts, for good. Gives the listener, unless the kernel refuses."""
    program = _program(calls)
    buffer = ctypes.create_string_buffer(program)
    header = struct.pack("HP", len(program) // 8, ctypes.addressof(buffer))
    prctl(_NO_NEW_PRIVILEGES, 1)
    for flags in (_NEW_LISTENER | _WAIT_THROUGH_SIGNALS, _NEW_LISTENER):  # the first needs Linux 5.19
        listener: int = libc.syscall(*map(ctypes.c_long, (NUMBERS["seccomp"], _SET_FILTER, flags)), header)
        if listener >= 0:
            return listener
    return None


class Memory:
    """That of a process below this one."""

    def __init__(self) -> None:
        self._buffer = ctypes.create_string_buffer(4097)
        self._here = (ctypes.c_size_t * 2)(ctypes.addressof(self._buffer), 4096)
        self._there = (ctypes.c_size_t * 2)()
        self._read, self._one, self._zero = libc.process_vm_readv, ctypes.c_ulong(1), ctypes.c_ulong(0)

    def read(self, process: int, address: int, size: int) -> bytes:
        """Fewer bytes come if the mapping ends."""
        self._there[:] = [address, size]
        count = self._read(process, self._here, self._one, self._there, self._one, self._zero)
        if count < 0:
            raise OSError(ctypes.get_errno(), "cannot read its memory")
        return self._buffer[:count]  # type: ignore[return-value]

    def set_bits(self, process: int, address: int, bits: int) -> None:
        """In a word of eight bytes."""
        struct.pack_into("Q", self._buffer, 0, struct.unpack("Q", self.read(process, address, 8))[0] | bits)
        libc.process_vm_writev(process, self._here, self._one, self._there, self._one, self._zero)

    def text(self, process: int, address: int) -> bytes:
        text, end, _ = self.read(process, address, 256).partition(b"\0")
        return text if end else self.read(process, address, 4096).partition(b"\0")[0]

    def can_read(self, forked: int) -> bool:
        try:
            return bool(self.read(forked, ctypes.addressof(self._buffer), 1))
        except OSError:
            return False
