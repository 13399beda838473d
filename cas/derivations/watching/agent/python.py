"""Watching from inside Python: what its importer seeks and, where the kernel does not watch, all that Python opens."""

from __future__ import annotations

import _frozen_importlib_external as importer
import _thread
import os
import posix
import sys

from . import log
from .log import GLANCE, LIST, LISTING_MARK, MAKE, NAME, READ, RUN, Log

TYPE_CHECKING = False  # importing `typing` would slow the start of every Python
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

LOG_VARIABLE = "CAS_WATCH_LOG"
STORE_EVENT = "cas.Repository"
"""The audit event of each use of the API, with the store's path."""
STARTUP_FOLDER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup")
STANDARD_LIBRARY = os.path.dirname(os.__file__)

# These list each folder of the module path, for modules or for distributions.
_IMPORT_MACHINERY = (
    "_frozen_importlib",
    "importlib._bootstrap",
    "importlib.metadata",
    "importlib_metadata",
    "pkg_resources",
)
_NOT_RETRIED = "stat lstat listdir scandir mkdir chdir rename replace link symlink readlink"
_MOST_REMEMBERED = 1000
_asked: set[str] = set()
_STARTING = ("os.exec", "os.posix_spawn", "subprocess.Popen")


def variables(module_path: str | None, log_path: str) -> dict[str, str]:
    """Those that make a Python call `start`."""
    return {
        "PYTHONPATH": os.pathsep.join(filter(None, [STARTUP_FOLDER, own_path(module_path)])),
        LOG_VARIABLE: log_path,
    }


def own_path(module_path: str | None) -> str:
    """PYTHONPATH as the user set it."""
    return os.pathsep.join(folder for folder in (module_path or "").split(os.pathsep) if folder != STARTUP_FOLDER)


def start() -> None:
    if (path := os.environ.get(LOG_VARIABLE)) and os.path.exists(path):
        hooks.watch(0, Log(path))
    else:
        patches = Patches()
        for name in _NOT_RETRIED.split():
            patches.wrap(name, _stat if name in ("stat", "lstat") else _retried, os, posix)
        patches.mark_imports()
        os.path.lexists(STARTUP_FOLDER + log.IMPORT_MARK)  # says so to the supervisor
        patches.wrap("access", lambda access, *given, **named: access(*given, **named) or access(*given, **named), os)


def _retried(original: Any, *arguments: Any, **keywords: Any) -> Any:
    """A call that waits for the supervisor can be interrupted by a signal, which Python does not expect of these."""
    while True:
        try:
            return original(*arguments, **keywords)
        except InterruptedError:
            continue


def _stat(original: Any, path: Any, **keywords: Any) -> Any:
    """Two thirds of the calls of a large import ask about a library's files, or about a path for the second time."""
    if not keywords and type(path) is str and path[:1] == "/":
        if path in _asked or _is_library(path):
            return original(path, dir_fd=log.NO_FOLDER)
        if len(_asked) < _MOST_REMEMBERED:
            _asked.add(path)
    return _retried(original, path, **keywords)


def _is_library(path: object) -> bool:
    return type(path) is str and path[:1] == "/" and (log.is_installed(path) or path.startswith(STANDARD_LIBRARY))


class _Instead:
    """Stands in for a built-in function, and like one does not become a method."""

    def __init__(self, original: Any, call: Callable[..., Any]) -> None:
        self.__wrapped__, self._call = original, call
        self.__name__, self.__module__, self.__doc__ = original.__name__, original.__module__, original.__doc__

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self._call(self.__wrapped__, *arguments, **keywords)

    def __reduce__(self) -> str:
        return str(self.__name__)


class Patches:
    def __init__(self) -> None:
        self._undo: list[Callable[[], object]] = []

    def put(self, holder: object, name: str, value: object) -> None:
        old = getattr(holder, name)
        self._undo.append(lambda: setattr(holder, name, old))
        setattr(holder, name, value)

    def put_variable(self, name: str, value: str) -> None:
        old = os.environ.get(name)
        self._undo.append(lambda: os.environ.pop(name, None) if old is None else os.environ.update({name: old}))
        os.environ[name] = value

    def wrap(self, name: str, call: Callable[..., Any], *modules: object) -> None:
        """`call` gets the original, and then the arguments."""
        instead = _Instead(original := getattr(modules[0], name), call)
        for module in modules:
            self.put(module, name, instead)
        for able in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks, os.supports_effective_ids):
            if original in able:
                able.add(instead)
                self._undo.append(lambda able=able: able.discard(instead))  # type: ignore[misc]

    def undo(self) -> None:
        while self._undo:
            self._undo.pop()()

    def mark_imports(self) -> None:
        find = importer.FileFinder.find_spec

        def find_spec(finder: Any, name: str, target: Any = None) -> Any:
            spec = find(finder, name, target)
            if not _is_library(finder.path):
                os.path.lexists(f"{finder.path or '.'}/{name.rpartition('.')[2]}{log.IMPORT_MARK}")
                if spec and spec.origin and spec.cached:
                    _drop_if_outdated(spec.cached, spec.origin)
            return spec

        def listdir(original: Any, *arguments: Any, **keywords: Any) -> Any:
            if arguments and sys._getframe(2).f_globals.get("__name__", "").startswith(_IMPORT_MACHINERY):
                return original(os.fspath(arguments[0]) + LISTING_MARK)
            return original(*arguments, **keywords)

        self.put(importer.FileFinder, "find_spec", find_spec)
        self.wrap("listdir", listdir, os, posix)


def _drop_if_outdated(compiled: str, source: str) -> None:
    """Python itself misses an edit that keeps the size and comes within a second."""
    try:
        if os.stat(source).st_ctime_ns > os.stat(compiled).st_mtime_ns and compiled != source:
            os.unlink(compiled)
    except OSError:
        return


class _Aside:
    def __init__(self, threads: set[int]) -> None:
        self._threads = threads

    def __enter__(self) -> None:
        self._was_aside = _thread.get_ident() in self._threads
        self._threads.add(_thread.get_ident())

    def __exit__(self, *_: object) -> None:
        if not self._was_aside:
            self._threads.discard(_thread.get_ident())


class Hooks:
    """Audit hooks cannot be removed, so a process has one of these, which does nothing while no step runs."""

    def __init__(self) -> None:
        self._logs: dict[int, Log] = {}
        """By the thread that runs the step. Any other thread may be working for any step."""
        self._aside: set[int] = set()
        """The threads that are doing cas's own work."""
        self._has_hook = False
        self.patches = Patches()
        self._events: dict[str, Callable[..., None]] = {
            "open": _opening,
            "os.listdir": _listing,
            "os.scandir": _listing,
            "os.chdir": lambda entries, path: _use(entries, GLANCE, path),
            "os.mkdir": lambda entries, path, *_: _use(entries, MAKE, path),
            "os.rename": _moving,
            "os.link": _moving,
            "os.symlink": lambda entries, target, link, _: entries.linking(os.fsdecode(target), _absolute(link)),
            "socket.bind": lambda entries, socket, address: _socket(entries, socket, address, True),
            "socket.connect": lambda entries, socket, address: _socket(entries, socket, address, False),
            "sqlite3.connect": lambda entries, path: _use(entries, NAME, path),
            "ctypes.dlopen": lambda entries, path: _use(entries, NAME, path),
            "pickle.find_class": lambda entries, module, name: entries.once(log.UNPICKLED, module, name),
            "os.system": lambda entries, _: entries.write(log.UNSEEN, "it called os.system, which cannot be watched"),
            **dict.fromkeys(_STARTING, _starting),
        }

    @property
    def is_watching(self) -> bool:
        return bool(self._logs)

    def watch(self, thread: int, entries: Log) -> tuple[Log | None, bool]:
        """Gives what `release` needs, since a step may run inside another."""
        if not self._logs:
            self.patches.mark_imports()
            for name in ("stat", "lstat", "access"):  # they have no audit event
                self.patches.wrap(name, self._before(GLANCE), os, posix)
            # Native libraries such as pyarrow pass a path through this, and then open it unseen.
            self.patches.wrap("expanduser", self._before(NAME), os.path)
        if not self._has_hook:
            self._has_hook = True
            sys.addaudithook(self._audit)
        before, self._logs[thread] = (self._logs.get(thread), thread in self._aside), entries
        self._aside.discard(thread)
        return before

    def release(self, thread: int, before: tuple[Log | None, bool]) -> None:
        del self._logs[thread]
        self._logs.update({thread: before[0]} if before[0] else {})
        self._aside.update([thread] if before[1] else [])
        if not self._logs:
            self.patches.undo()

    def aside(self) -> _Aside:
        return _Aside(self._aside)

    def logs_of_this_thread(self) -> list[Log]:
        if (thread := _thread.get_ident()) in self._aside:
            return []
        return [own] if (own := self._logs.get(thread)) else list(self._logs.values())

    def tell(self, record: Callable[..., None], *arguments: Any) -> None:
        for entries in self.logs_of_this_thread():
            with self.aside():
                record(entries, *arguments)

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if not self._logs:
            return
        if event in self._events:
            self.tell(self._events[event], *arguments)
        elif event == STORE_EVENT and (own := self._logs.get(_thread.get_ident())):
            own.write(log.READ, f"{arguments[0]}/lock", log.signature(f"{arguments[0]}/lock"))

    def _before(self, action: str) -> Callable[..., Any]:
        def call(original: Any, *arguments: Any, **keywords: Any) -> Any:
            if keywords.get("dir_fd") is None:
                self.tell(_use, action, arguments[0] if arguments else keywords.get("path"))
            return original(*arguments, **keywords)

        return call


def _absolute(path: Any) -> str:
    """Empty for a descriptor, and for what the call will refuse."""
    try:
        text = os.fsdecode(path)
        return "" if not text or "\0" in text else text if text[0] == "/" else os.path.join(os.getcwd(), text)
    except (TypeError, OSError):
        return ""


def _use(entries: Log, action: str, path: Any) -> None:
    if absolute := _absolute(path):
        entries.use(action, absolute)


def _opening(entries: Log, path: Any, _: object, flags: int) -> None:
    if absolute := _absolute(path):
        entries.opening(absolute, flags)


def _listing(entries: Log, path: Any) -> None:
    folder = os.path.realpath(f"/proc/self/fd/{path}") if isinstance(path, int) else _absolute(path or ".")
    if folder and not folder.endswith(LISTING_MARK):
        entries.use(READ, folder)
        if log.signature(folder) == log.FOLDER:
            entries.use(LIST, folder)


def _moving(entries: Log, old: Any, new: Any, *_: object) -> None:
    _use(entries, READ, old)
    _use(entries, MAKE, new)


def _starting(entries: Log, program: Any, words: Any, *_: object) -> None:
    """What another program opens cannot be seen from here, but for the files that its words name."""
    name = os.fsdecode(program)
    for folder in [""] if "/" in name else os.get_exec_path():
        if log.signature(path := os.path.join(folder, name))[0].isdigit():
            _use(entries, RUN, path)
            break
    for word in words if isinstance(words, (list, tuple)) else ():
        _use(entries, NAME, word)


def _socket(entries: Log, socket: Any, address: Any, is_binding: bool) -> None:
    own = f"/proc/self/fd/{socket.fileno()}"
    if not isinstance(address, tuple):
        _use(entries, MAKE if is_binding else log.CONNECT, address)
    elif len(address) < 2 or not isinstance(address[1], int) or log.signature(own) == log.ABSENT:
        return
    elif is_binding:
        entries.binding(own, address[1])
    else:
        entries.connecting(own, str(address[0]), address[1])


hooks = Hooks()
