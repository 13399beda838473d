"""What a step did, from its log: what it found at each path before it wrote there, and whom it called."""

import ipaddress
import os
import socket
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from cas.derivations.watching.agent import log
from cas.graph.kinds.build import Watcher

_STRENGTH = {log.GLANCE: 0, log.NAME: 1, log.READ: 2, log.RUN: 3}
_ON_PATHS = {*_STRENGTH, log.LIST, log.IMPORT, log.MAKE, log.CHANGE}


class Found(NamedTuple):
    action: str
    """The most that it did: one of `_STRENGTH`."""
    signature: str
    """When it first came to the path."""


def ancestors(path: str) -> Iterator[str]:
    while (parent := path.rpartition("/")[0]) != path:
        yield (path := parent) or "/"


class Activity:
    def __init__(self, log_path: Path, fresh: Path, attempt_from: int = 0) -> None:
        """The log has every attempt in this folder. The last begins at the byte `attempt_from`."""
        self.found: dict[str, Found] = {}
        self.listed: dict[str, list[str]] = {}
        self.searched: dict[str, list[str]] = {}
        """Those that were probably listed for modules, by a Python that was started without cas's PYTHONPATH."""
        self.imported: set[str] = set()
        self.made: set[str] = set()
        """Paths whose contents are the step's own, with all below them."""
        self.written: dict[str, str] = {}
        """Other files that it opened for writing, with their signatures before that."""
        self.above: dict[str, str] = {}
        """Paths that it reached by climbing out of its fresh folder, each as it was spelled from there."""
        self.not_here_either: list[tuple[str, str]] = []
        """What it sought in its fresh folder, as sorts of notes and paths in the caller's. `Missing` gives them."""
        self.said: dict[str, list[tuple[str, str]]] = defaultdict(list)
        """The entries that are about no path, by their action."""
        self.now: dict[str, list[tuple[str, str]]] = defaultdict(list)
        """Those of the last attempt."""
        self._fresh, data = f"{fresh}/", log_path.read_bytes()
        unmarked: dict[str, dict[str, list[str]]] = defaultdict(dict)
        for part in (data[:attempt_from], data[attempt_from:]):
            fields = iter(os.fsdecode(part).split("\0"))
            self.now.clear()
            for action, subject, fact in zip(fields, fields, fields, strict=False):
                if action in _ON_PATHS:
                    self.take(action, self._normal(subject), fact)
                elif action == log.SEARCH:
                    thread, *names = fact.split("/")
                    if not self.is_own(folder := self._normal(subject)):
                        unmarked[thread][folder] = names
                elif action == log.MARKING:  # until then, it was only starting
                    unmarked.pop(subject, None)
                else:
                    self.said[action].append((subject, fact))
                    self.now[action].append((subject, fact))
        for folders in reversed(unmarked.values()):
            self.searched |= folders

    @property
    def watcher(self) -> Watcher:
        """The least of those that watched its attempts."""
        all_ = {watcher for watcher, _ in self.said[log.WATCHED]}
        return "function" if "function" in all_ else "kernel" if all_ == {"kernel"} else "hooks"

    def is_own(self, path: str) -> bool:
        return bool(self.made) and (path in self.made or not self.made.isdisjoint(ancestors(path)))

    def addresses(self) -> list[str]:
        """Where it connected, other than to its own processes."""
        ports, sockets = ({bound[part] for bound in self.said[log.BIND]} for part in (0, 1))
        found = set()
        for address, listeners in self.said[log.CONNECT]:
            host, _, port = address.rpartition(":")
            if address.startswith("/"):
                if listeners != log.ABSENT and not self.is_own(os.path.normpath(address)):
                    found.add(address)
            elif not ((sockets.intersection(listeners.split()) if listeners else port in ports) and _is_here(host)):
                found.add(f"[{host}]:{port}" if ":" in host else address)
        return sorted(found)

    def _normal(self, path: str) -> str:
        if "/." not in path and "//" not in path and path[-1] != "/":
            return path
        normal = os.path.normpath(path).replace("//", "/")
        if "/../" not in f"{path}/":
            return normal
        if path.startswith(self._fresh) and not f"{normal}/".startswith(self._fresh):
            self.above[normal] = path[len(self._fresh) :]
        before, _, after = f"{path}/".rpartition("/../")  # `link/..` is not where the link lies
        return os.path.normpath(f"{os.path.realpath(before)}/../{after}")

    def take(self, action: str, path: str, fact: str) -> None:
        if action in (log.MAKE, log.CHANGE):
            if fact == log.ABSENT or (action == log.MAKE and fact not in (log.FOLDER, log.signature(path))):
                self.made.add(path)
            else:
                self.written.setdefault(path, fact)
        elif action == log.IMPORT:
            self.imported.add(path)
        elif path in self.made or (fact != log.ABSENT and self.is_own(path)):
            return
        elif action == log.LIST:
            names = filter(None, fact.split("/"))
            self.listed.setdefault(path, [name for name in names if f"{path.rstrip('/')}/{name}" not in self.made])
        elif (first := self.found.get(path)) is None:
            self.found[path] = Found(action, self.written.get(path, fact))
        elif _STRENGTH[action] > _STRENGTH[first.action]:
            self.found[path] = first._replace(action=action)


def _is_here(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
        host = str(getattr(address, "ipv4_mapped", None) or address)
    except ValueError:
        return host in ("", "localhost", socket.gethostname())
    try:
        with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
            probe.bind((host, 0))
    except OSError:
        return False
    return True
