"""The log of what a step's processes did. Any of them may append to it, and it outlives a kill."""

from __future__ import annotations

import os
import stat

# An entry is three fields, each ended by a NUL: one of these, a path or an address, and a fact.
READ, RUN, GLANCE, LIST, IMPORT, NAME = "read", "run", "glance", "list", "import", "name"
MAKE, CHANGE = "make", "change"
SEARCH, MARKING, UNPICKLED, VALUE = "search", "marking", "unpickled", "value"
CONNECT, BIND, VARIABLE, DISTRIBUTION = "connect", "bind", "variable", "distribution"
WATCHED, UNSEEN, LINGERED, CANNOT_RUN = "watched", "unseen", "lingered", "cannot run"

ABSENT, FOLDER, SPECIAL, NOT_TAKEN = "-", "folder", "special", "?"
"""The signatures of what is no file."""

# Python's importer lists whole folders. It is made to mark those listings, and to name what it seeks instead.
IMPORT_MARK, LISTING_MARK = "/.cas-import", "/./."
NO_FOLDER = -0xCA5
"""As the `dir_fd` of an absolute path it means nothing, and so can tell the kernel not to report a `stat`."""
SITE_FOLDERS = ("/site-packages", "/dist-packages")

# Taken now, since `python` replaces some of these.
_stat, _listdir, _readlink = os.stat, os.listdir, os.readlink


def signature(path: str) -> str:
    """It changes whenever a file does. The device is left out: hosts number a shared disk differently."""
    try:
        status = _stat(path)
    except (OSError, ValueError):
        return ABSENT
    if stat.S_ISREG(status.st_mode):
        return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"
    return FOLDER if stat.S_ISDIR(status.st_mode) else SPECIAL


def names_in(folder: str) -> list[str]:
    try:
        return sorted(_listdir(folder))
    except OSError:
        return []


def is_installed(path: str) -> bool:
    return SITE_FOLDERS[0] in path or SITE_FOLDERS[1] in path


def is_pattern(text: str) -> bool:
    """As in `data/*.csv`. A bare `*`, or SQL, is none."""
    folder, _, name = text.rpartition("/")
    return (
        "*" in text
        and not set(text) & set(" \n()\\^$|")
        and bool(folder.strip("*/") or name.rpartition(".")[2].isalnum())
    )


def action_of(flags: int) -> str:
    """Of an `open`."""
    if flags & (os.O_TRUNC | os.O_EXCL):
        return MAKE
    if flags & os.O_ACCMODE == os.O_WRONLY:
        return CHANGE
    return GLANCE if flags & os.O_PATH else READ


class Log:
    def __init__(self, path: str) -> None:
        self.fd = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        self._scratch = os.path.dirname(path) + "/"
        self._done: set[tuple[str, str]] = set()
        self._links: tuple[str, ...] = ()

    def close(self) -> None:
        fd, self.fd = self.fd, -1
        os.close(fd)

    def write(self, action: str, subject: str, fact: str = "") -> None:
        if self.fd >= 0:
            os.write(self.fd, os.fsencode(f"{action}\0{subject}\0{fact}\0"))

    def once(self, action: str, subject: str, fact: str) -> None:
        if (key := (action, f"{subject} {fact}")) not in self._done:
            self._done.add(key)
            self.write(action, subject, fact)

    def opening(self, path: str, flags: int) -> None:
        self.use(action := action_of(flags), path)
        if action == READ and flags & os.O_CREAT:
            self.use(CHANGE, path)

    def use(self, action: str, path: str) -> None:
        """Call it before the process goes on, with an absolute path."""
        if (action, path) in self._done or path.startswith(("/proc/", "/sys/")):
            return
        self._done.add((action, path))
        if path.endswith(IMPORT_MARK):
            self.write(IMPORT, path[: -len(IMPORT_MARK)])
        elif is_installed(path) and not path.startswith(self._scratch):
            self.write(action, path, NOT_TAKEN)
        elif action == LIST:
            self.write(LIST, path, "/".join(names_in(path)))
        else:
            self.write(action, path, found := signature(path))
            # Such a path may lead anywhere, by a link that is gone when the step ends.
            if action != MAKE and (path + "/").startswith((self._scratch, *self._links)):
                self.use(action, os.path.realpath(path))
            if action == RUN and found[0].isdigit():
                self._interpreter_of(path)

    def searching(self, thread: int, folder: str) -> None:
        """A listing that looks like the importer's, by a Python that does not mark those, or not yet."""
        if not is_installed(folder) and "/lib/python" not in folder:
            self.write(SEARCH, folder, "/".join([str(thread), *names_in(folder)]))

    def linking(self, target: str, link: str) -> None:
        self.use(MAKE, link)
        self.use(GLANCE, os.path.join(os.path.dirname(link), target))
        if not link.startswith(self._scratch):
            self._links += (link + "/",)

    def binding(self, socket: str, port: int) -> None:
        """`socket` is a descriptor's path in /proc."""
        self.write(BIND, str(port), str(_stat(socket).st_ino))

    def connecting(self, socket: str, host: str, port: int) -> None:
        """Datagrams are left out: they are how names are looked up, and how a host finds its own address."""
        if (key := (host, str(port))) not in self._done and b"TCP" in os.getxattr(socket, "system.sockprotoname"):
            self._done.add(key)
            self.write(CONNECT, f"{host}:{port}", " ".join(_listeners(socket.rpartition("/fd/")[0], port)))

    def _interpreter_of(self, program: str) -> None:
        """The kernel starts it without a call that could be seen."""
        try:
            with open(program, "rb") as file:
                line = file.readline(256)
        except OSError:
            return
        if line.startswith(b"#!") and (words := os.fsdecode(line[2:]).split()) and words[0].startswith("/"):
            self.use(RUN, words[0])


def _listeners(process: str, port: int) -> list[str]:
    """The inodes of the sockets that listen on a port of this host."""
    found = []
    for table in {"tcp", "tcp6"}.intersection(names_in(f"{process}/net")):
        with open(f"{process}/net/{table}") as lines:
            rows = [line.split() for line in lines]
        found += [row[9] for row in rows if row[3] == "0A" and row[1].endswith(f":{port:04X}")]
    return found


def descriptor_path(process: object, fd: int) -> str:
    return _readlink(f"/proc/{process}/fd/{fd}")


def process_file(process: object, name: str) -> str:
    """Empty if the process has ended."""
    try:
        with open(f"/proc/{process}/{name}", errors="replace") as file:
            return file.read()
    except OSError:
        return ""


def name_of(process: int) -> str:
    return process_file(process, "comm").strip() or "a program"


def being_written(process: int) -> list[str]:
    paths = []
    for fd in names_in(f"/proc/{process}/fd"):
        flags = process_file(process, f"fdinfo/{fd}").partition("flags:")[2].split()
        if flags and int(flags[0], 8) & os.O_ACCMODE:
            paths.append(os.path.realpath(f"/proc/{process}/fd/{fd}"))
    return paths
