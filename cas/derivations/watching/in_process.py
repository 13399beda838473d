"""Watching a function: by audit hooks in this process, and under a supervisor each program that it starts."""

import contextlib
import inspect
import os
import shutil
import subprocess
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cas.derivations.watching import launch
from cas.derivations.watching.agent import log, python
from cas.derivations.watching.agent.log import Log
from cas.derivations.watching.agent.python import hooks
from cas.support.paths import is_within

_start_process: Any = subprocess.Popen.__init__
_changing = threading.Lock()


class _FunctionLog(Log):
    """Other threads use the store meanwhile, so its files do not show that the function did."""

    def __init__(self, path: Path, store: Path) -> None:
        super().__init__(str(path))
        self.path, self._store = path, str(store)

    def use(self, action: str, path: str) -> None:
        if not is_within(path, self._store):
            super().use(action, path)


@contextlib.contextmanager
def watching(log_path: Path, store: Path) -> Iterator[Log]:
    entries, thread = _FunctionLog(log_path, store), threading.get_ident()
    entries.write(log.WATCHED, "function")
    for file in log.being_written(os.getpid()):  # such as a log, which grows meanwhile
        entries.use(log.CHANGE, file)
    with _changing:
        if not hooks.is_watching:
            _retire_idle_workers()
        is_first, outer = not hooks.is_watching, hooks.watch(thread, entries)
        if is_first:
            hooks.patches.put(subprocess.Popen, "__init__", _start_watched)
            hooks.patches.wrap("system", _system, os)
        # For the Pythons that multiprocessing starts.
        for name, value in python.variables(os.environ.get("PYTHONPATH"), str(log_path)).items():
            hooks.patches.put_variable(name, value)
    try:
        yield entries
    finally:
        with _changing:
            hooks.release(thread, outer)
        entries.close()


def _retire_idle_workers() -> None:
    """Those from before the step would work for it unseen. Both libraries start new ones when they need them."""
    loky, forkserver = map(sys.modules.get, ("joblib.externals.loky.reusable_executor", "multiprocessing.forkserver"))
    if executor := getattr(loky, "_executor", None):
        executor.shutdown()
    if forkserver and not sys.modules["multiprocessing"].active_children():
        forkserver._forkserver._stop()


def _start_watched(process: "subprocess.Popen[Any]", *given: Any, **named: Any) -> None:
    arguments = inspect.signature(_start_process).bind(process, *given, **named).arguments
    asked, entries = arguments["args"], hooks.logs_of_this_thread()
    words = list(map(os.fsdecode, [asked] if isinstance(asked, (str, bytes, os.PathLike)) else asked))
    arguments["args"] = asked if isinstance(asked, (str, bytes, os.PathLike, list, tuple)) else words
    words = ["/bin/sh", "-c", *words] if arguments.get("shell") else words
    name = os.fsdecode(arguments.get("executable") or "".join(words[:1]))
    with hooks.aside():
        place = os.path.join(os.fsdecode(arguments.get("cwd") or "."), name) if "/" in name else name
        program = shutil.which(place, path=os.pathsep.join(os.get_exec_path(arguments.get("env"))))
        if program and len(entries) == 1 and isinstance(entries[0], _FunctionLog):
            command = launch.supervised(entries[0].path, "child", os.path.abspath(program), words)
            _start_process(**arguments | {"args": command, "shell": False, "executable": None})
            process.args = asked
            return
    _start_process(**arguments)


def _system(_: object, command: str) -> int:
    status = subprocess.call(command, shell=True)
    return status << 8 if status >= 0 else -status
