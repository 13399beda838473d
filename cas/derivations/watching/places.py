"""Which parts of this machine are no data: the system, interpreters, caches, settings and credentials."""

import contextlib
import os
import pwd
import re
from collections.abc import Iterable, Mapping
from functools import cached_property

from cas.derivations.environment import CACHE_FOLDERS
from cas.derivations.watching.agent import log
from cas.derivations.watching.agent.python import STARTUP_FOLDER
from cas.support.paths import is_within

_SYSTEM = re.compile(
    r"/(usr(?!/(local|src)/)|usr/local/cuda[^/]*|s?bin|lib(32|64)?|etc|proc|sys|dev(?!/shm/)|(var/)?run(?!/media/)"
    r"|var/(cache|lib/(dpkg|sss))|nix/store|snap|opt/(rocm[^/]*|nvidia))(/|$)"
)
# Sockets for looking up users and hosts, for logs, and for drivers and screens.
_SERVICES = re.compile(r"/(nscd|systemd|sss|dbus|avahi-daemon|nvidia[^/]*|\.X11-unix)/|^/dev/log$|/run/user/\d+/bus$")
_TOOL_CACHES = re.compile(r"/(__pycache__|torchinductor_[^/]+|hsperfdata_[^/]+|node-compile-cache)(/|$)")
_LIBRARY = re.compile(r"(.*)/lib(?:64)?/(?:python|pypy)3[.\d]*t?(?:/|$)")
_START_UP = re.compile(
    r"/(pyvenv\.cfg|pybuilddir\.txt|Setup\.local|python[\d.]*t?\.(zip|_pth)|libpython3[^/]*)$"
    r"|/\.?pyenv/(bin|libexec|plugins|pyenv\.d|shims)/"
)
_IN_HF_HOME = ("hub", "datasets", "assets", "modules", "xet", "accelerate", "token", "stored_tokens")
_TABLES = (".csv", ".tsv", ".jsonl", ".parquet")  # data, even in a hidden folder
PYTHON_NAME = re.compile(r"(python|pypy)[\d.]*t?")


def is_system(path: str) -> bool:
    return _SYSTEM.match(path) is not None


def is_service(socket: str) -> bool:
    return _SERVICES.search(socket) is not None


def python_prefixes(paths: Iterable[str]) -> set[str]:
    return {match[1] for path in paths if (match := _LIBRARY.match(path))}


def is_agent(path: str) -> bool:
    return is_within(path, os.path.dirname(STARTUP_FOLDER))


def is_interpreter(path: str, prefixes: Iterable[str] = (), *, was_read: bool = True) -> bool:
    """Whether it belongs to a Python, or to cas's own part in one. A Python looks around itself more than it reads."""
    if _LIBRARY.match(path) or _START_UP.search(path) or is_agent(path):
        return True
    for prefix in (prefix for prefix in prefixes if path.startswith(prefix + "/")):
        top = path[len(prefix) + 1 :].partition("/")[0]
        if not was_read and top in ("bin", "lib", "lib64", "share", "include", "etc"):
            return True
        if top in ("lib", "share", "ssl", "etc") and os.path.isdir(f"{prefix}/conda-meta"):
            return True
    return False


class Places:
    """As a step that is started from `folder` with these variables sees them."""

    def __init__(self, folder: str, variables: Mapping[str, str]) -> None:
        self.folder, self.variables = folder, variables
        self.home = os.path.normpath(variables.get("HOME") or os.path.expanduser("~"))
        self.search_path = [os.path.normpath(f) for f in os.get_exec_path(variables) if os.path.isabs(f)]
        self.hf_home = self._folder("HF_HOME", f"{self._folder('XDG_CACHE_HOME', f'{self.home}/.cache')}/huggingface")
        self.hub_cache = self._folder("HF_HUB_CACHE", self._folder("HUGGINGFACE_HUB_CACHE", f"{self.hf_home}/hub"))
        self.datasets_cache = self._folder("HF_DATASETS_CACHE", f"{self.hf_home}/datasets")

    @property
    def roots(self) -> dict[str, str]:
        """The folders that differ from one user or checkout to the next."""
        return {name: root for name, root in (("folder", self.folder), ("home", self.home)) if root != "/"}

    def is_cache(self, path: str) -> bool:
        """Or a setting or a credential. The caller's own folder is none, wherever it lies."""
        if _TOOL_CACHES.search(path):
            return True
        starts = self._caches_within_folder if is_within(path, self.folder) else self._caches
        if not f"{path}/".startswith(starts) or (path.endswith(_TABLES) and is_within(path, self.datasets_cache)):
            return False
        return not path.endswith(_TABLES) or "cache" in path.lower() or is_within(path, self.hf_home)

    def is_temporary(self, path: str) -> bool:
        return os.path.dirname(path) in ("/tmp", "/var/tmp", "/dev/shm", self._folder("TMPDIR", ""))

    def is_system(self, path: str) -> bool:
        return is_system(path) and not (is_system(self.folder) and is_within(path, self.folder))

    def _folder(self, variable: str, default: str) -> str:
        value = self.variables.get(variable)
        return os.path.normpath(re.sub(r"^~(?=/|$)", lambda _: self.home, value)) if value else default

    @cached_property
    def _caches_within_folder(self) -> tuple[str, ...]:
        return tuple(start for start in self._caches if not f"{self.folder}/".startswith(start))

    @cached_property
    def _caches(self) -> tuple[str, ...]:
        """The starts of their paths, as they are given and with links followed."""
        homes = {self.home}
        with contextlib.suppress(KeyError):
            homes.add(pwd.getpwuid(os.getuid()).pw_dir)
        folders = [f"{home}/{name}" for home in homes for name in log.names_in(home) if name.startswith(".")]
        folders += [f"{self.hf_home}/{name}" for name in _IN_HF_HOME]
        folders += [self._folder(name, "") for name in CACHE_FOLDERS if self.variables.get(name)]
        starts = {f"{form}/" for folder in folders for form in (folder, os.path.realpath(folder))}
        starts |= {os.path.join(home, ".") for home in (*homes, self.hf_home)}
        return tuple(starts - {"//"})
