"""What a judge runs. A judge's id says nothing of it, so it is noted beside the id, and a change is noticed."""

import contextlib
import functools
import os
import types
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from cas.derivations.code import Code
from cas.derivations.command import Command
from cas.derivations.interpreter import Interpreter
from cas.derivations.reach import Reach
from cas.errors import CasError, CommandFailedError, ConflictError
from cas.evaluation.callers import Ask, CannotStartError
from cas.files.folders import is_program
from cas.formats.input import Input
from cas.graph import events
from cas.graph.events import Stamp, WasAsked
from cas.identity.canonical import content_id
from cas.store.store import Store

Parts = dict[str, str]
"""The name of each part, by a digest of that name and its content."""

_CODE_SUFFIXES = (".py", ".sh", ".js", ".R", ".jl", ".pl", ".rb", ".ts")


def _part(name: str, content: Any, label: str | None = None) -> tuple[str, str]:
    return content_id([name, content])[:32], label or name


def _printable(text: str) -> str:
    return text.encode(errors="replace").decode()


class _JudgeCommand(Command):
    """It runs where it is, so a file counts wherever it lies. A folder, such as a cache, does not."""

    def _take_path(self, text: str) -> str:
        if "\0" in text or not os.path.isfile(text):
            return os.path.basename(text.rstrip("/")) if "://" not in text and text.startswith(("/", ".")) else text
        self.code.add_path(Path(text).absolute())
        return os.path.basename(text)


class _JudgeReach(Reach):
    """An object of a library, such as an API's client, counts by its class alone."""

    def _value(self, value: Any, where: str) -> Any:
        sort = type(value)
        is_plain = sort.__module__ in ("builtins", "re") or isinstance(value, (functools.partial, os.PathLike))
        if is_plain or not self._is_librarys(sort) or hasattr(value, "__wrapped__"):
            with contextlib.suppress(CasError, RuntimeError):
                return super()._value(value, where)
        return sort.__name__


def _files(code: Code) -> tuple[Parts, Parts]:
    """Its code, and the other files that it names."""
    parts: tuple[Parts, Parts] = {}, {}
    for name, file in [*code.files.items(), *((str(file), file) for file in code.left_out)]:
        name = _printable(os.path.basename(name))
        if isinstance(file, bytes):  # a function's source, which may move
            parts[0].update([_part("", Input(file).digest(), name.removesuffix(".py"))])
        else:
            is_code = file.suffix in _CODE_SUFFIXES or is_program(file)
            parts[not is_code].update([_part(name, Input(file).digest())])
    return parts


def _of_command(words: Sequence[str], environment: Mapping[str, str]) -> tuple[Parts, Parts]:
    command = _JudgeCommand(words, [], {}, {"environment": environment})
    try:
        with contextlib.closing(command.interpreter):
            command.analyse()
    except CommandFailedError as error:
        raise CannotStartError(f"cannot run {words[0]}: {error.message}") from None
    code, data = _files(command.code)
    said = [_printable(word) for word in command.words]
    return code | dict([_part("the command line", said), _part("the program", command.program_digest)]), data


def _of_function(function: Ask) -> tuple[Parts, Parts]:
    reach = _JudgeReach(code := Code(Path.cwd(), Interpreter()))
    itself = reach.describe(function, "itself")
    values = reach.captured if isinstance(function, types.FunctionType) else {"the function": itself, **reach.captured}
    return _files(code)[0], dict(_part(name.rpartition(": ")[2], value) for name, value in values.items())


class Program:
    """A command's words, the files that they name and the local modules that those import; or all that a function
    reaches. A file or a value that changes while the judge works is its log or its cache, and does not count."""

    def __init__(
        self, store: Store, work: Sequence[str] | Ask, environment: Mapping[str, str], criterion: str, judge: str
    ) -> None:
        self._store, self._criterion, self._judge = store, criterion, judge
        self._work, self._environment = work, environment
        self._code, self._data = self._look()

    def _look(self) -> tuple[Parts, Parts]:
        return _of_function(self._work) if callable(self._work) else _of_command(self._work, self._environment)

    def check(self, is_same: bool) -> None:
        with self._store.read() as txn:
            known = [each for each in events.of(txn, self._judge, WasAsked) if each.criterion == self._criterion]
        present = self._code.keys() | self._data.keys()
        if known and not is_same and not any(each.program.keys() <= present for each in known):
            changed = sorted({name for digest, name in known[-1].program.items() if digest not in present})
            raise ConflictError(
                f"the judge {self._judge[:12]} has verdicts from another program: {', '.join(changed[:5])} changed "
                f"since {known[-1].by.user} ran it, and the judge's file did not. Which is meant?",
                "for a new judge, raise template_version in its file; "
                "if it would answer just as before, give --same-judge, and its verdicts are kept",
            )

    def as_event(self, was_run: bool) -> WasAsked:
        if was_run and self._data:
            now = self._look()[1]
            self._data = {digest: name for digest, name in self._data.items() if digest in now}
        return WasAsked(self._criterion, self._code | self._data, Stamp.now())
