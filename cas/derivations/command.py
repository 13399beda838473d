"""A command as a step: which of its words are code, and what they are in the fresh folder."""

import contextlib
import os
import re
import shlex
import shutil
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from cas.derivations import environment
from cas.derivations.code import Code
from cas.derivations.interpreter import OtherInterpreter
from cas.derivations.step import PLACEHOLDER, Asking, Step, Workspace
from cas.derivations.watching.agent import log
from cas.derivations.watching.places import PYTHON_NAME, Places
from cas.derivations.watching.present import program_digest
from cas.errors import CommandFailedError, UsageError
from cas.files.folders import is_program
from cas.formats.input import Input, read_if_small

if TYPE_CHECKING:
    from cas.derivations.watching.activity import Activity

_SHELLS = ("sh", "bash", "dash", "zsh")
_LAUNCHERS = (
    *("env", "nice", "nohup", "time", "timeout", "taskset", "numactl", "srun", "mpirun", "mpiexec"),
    *("uv", "poetry", "pipenv", "pdm", "hatch", "pixi", "conda", "mamba", "micromamba"),
)
_SYSTEM_FOLDERS = ("/usr/bin", "/usr/sbin", "/usr/lib", "/bin", "/sbin")
_FOR_PYTHON = re.compile(r".+\.py|-[mcuBEIOPsSWX]\w*")
_IS_WRITTEN = re.compile(r"(>|\b(mkdir|tee)( -\w+)?)$")
_LONGEST_SCRIPT_BYTES = 1 << 20


def _fill(word: str, values: Mapping[str, object]) -> str:
    """Other braces are left alone: they belong to awk, JSON or Python."""
    return re.sub(rf"\{{({PLACEHOLDER})\}}", lambda match: str(values.get(match[1], match[0])), word)


def _is_python(word: str) -> bool:
    return PYTHON_NAME.fullmatch(os.path.basename(word)) is not None


def _runs_python(words: Sequence[str], index: int) -> bool:
    """A bare `python` after the first word may be mere text, as in `--language python`."""
    if not _is_python(words[index]) or any(map(_is_python, words[:index])):
        return False
    return index == 0 or "/" in words[index] or any(map(_FOR_PYTHON.fullmatch, words[index + 1 : index + 2]))


def _is_interpreter(words: Sequence[str], index: int) -> bool:
    """Beyond doubt, so that the word may be replaced. `grep python train.py` looks just like a launcher."""
    is_sure = index == 0 or os.path.basename(words[0]) in _LAUNCHERS
    return is_sure and _runs_python(words, index)


def _absolute(folder: Path, path: str | os.PathLike[str]) -> Path:
    """The folder itself may be reached through a link, as in `$PWD/train.py`."""
    found = Path(os.path.normpath(folder / path))
    if not found.is_relative_to(folder):
        for up in (up for up in (found, *found.parents) if os.path.realpath(up) == str(folder)):
            return folder / found.relative_to(up)
    return found


def _option_of(words: Sequence[str], index: int, letter: str) -> str:
    """The program whose own option, such as `-c`, has the word at `index` as its value; or else nothing."""
    if index < 2 or not re.fullmatch(f"-[A-Za-z]*{letter}", words[index - 1]):
        return ""
    for at in reversed(range(index - 1)):
        if not words[at].startswith(("-", "+")) and not (at and re.fullmatch(r"[-+]\w*[oOWX]", words[at - 1])):
            return os.path.basename(words[at])
    return ""


class Command:
    def __init__(
        self,
        words: Sequence[str],
        outputs: list[str],
        input_files: Mapping[str, Path],
        options: Asking,
    ) -> None:
        self.folder = Path.cwd()
        given = options.get("environment", os.environ)
        self.hashed = environment.pick(given, options.get("env", ()), "--env")
        self.secrets = environment.pick(given, options.get("secrets", ()), "--secret")
        self.variables = {**environment.runtime_variables(given), **self.hashed, **self.secrets}
        settings = options.get("config", {})
        if clash := settings.keys() & options.get("inputs", {}).keys():
            raise UsageError(f"{min(clash)} is both a role and a --set key")
        self.words = [_fill(os.fspath(word), settings) for word in words]
        self._typed = list(self.words)
        self.outputs = [self.folder / output for output in outputs]
        self.roles = {_absolute(self.folder, path): role for role, path in input_files.items()}
        self.declared = [_absolute(self.folder, path) for path in options.get("code", ())]
        self.untracked = [_absolute(self.folder, path) for path in options.get("untracked", ())]
        self.programs: dict[int, str] = {}
        """Where the interpreter and other programs lie on this machine, by word."""
        self.python, shared = self._find_python(), options.get("shared")
        self.interpreter = OtherInterpreter(self.python, self.variables, self.folder, shared is not None)
        if shared is not None:
            key = (*self.python, self.folder, *sorted(self.variables.items()))
            self.interpreter = shared.interpreters.setdefault(key, self.interpreter)
        self.code = Code(self.folder, self.interpreter, [*self.outputs, *self.untracked])
        if shared is not None:
            self.code.checkout = shared.checkouts.setdefault(self.folder, self.code.checkout)
        self.program_digest: str | None = None
        self.linked = list(self.untracked)
        """What it reaches from its fresh folder where it lies."""
        self.watched: list[Path] = []
        """What it names by an absolute path, and is not given a copy of."""

    def _which(self, word: str) -> str | None:
        found = shutil.which(word, path=self.variables.get("PATH"))
        return found and os.path.abspath(found)

    def _find_python(self) -> list[str]:
        """The command's own, that of its script's first line, or the first on the path."""
        for index, word in enumerate(self.words):
            if _runs_python(self.words, index) and (found := self._which(word)):
                return [found]
        if program := self._which(self.words[0]):
            with open(program, "rb") as file:
                line = file.readline(256)
            if line.startswith(b"#!") and any(map(_is_python, shebang := os.fsdecode(line[2:]).split())):
                return shebang
        return [self._which("python") or self._which("python3") or sys.executable]

    def analyse(self) -> None:
        for path in self.declared:
            self.code.add_path(Input(path).folder or path, is_declared=True)
        for index, word in enumerate(given := self._typed):
            if _is_interpreter(given, index) and (found := self._which(word)):
                self.programs[index], self.words[index] = found, "python"
            elif index == 0:
                self._take_program(word)
            elif "/" in word and _is_python(word) and (found := self._which(word)):
                self.programs[index] = found  # it works only where it lies, and is hashed as it was typed
            elif _option_of(given, index, "c") in _SHELLS:
                self._take_script(word)
            else:
                self.words[index] = self._take_word(given, index)

    def take_as_stored(self, words: Sequence[str]) -> None:
        """In place of `analyse`: the words that a derivation has, for the code that it has."""
        for index, (typed, word) in enumerate(zip(self.words, words, strict=True)):
            is_program = index == 0 and "/" not in word and "{" not in word
            is_a_python = _is_python(word) and (typed != word or "/" in word or _is_interpreter(self._typed, index))
            if (is_program or is_a_python) and (found := self._which(typed) or self._which(word)):
                self.programs[index] = found
        self.words = list(words)

    def _take_word(self, words: Sequence[str], index: int) -> str:
        word, before = words[index], words[index - 1] if index else ""
        if _is_python(_option_of(words, index, "c")):
            self.code.add_source(word)
            return word
        if re.fullmatch("-[A-Za-z]*m", before) and all(map(str.isidentifier, word.split("."))):
            self.code.add_module(f"{word}.__main__")
        flag, equals, value = word.partition("=")
        if equals and not os.path.lexists(word):
            return flag + equals + self._take_path(value)
        if _is_python(before) and not word.endswith(".py") and os.path.isfile(word):
            self.code.add_script(_absolute(self.folder, word))
        return self._take_path(word)

    def _take_program(self, word: str) -> None:
        if "/" in word and _absolute(self.folder, word).is_relative_to(self.folder) and os.path.isfile(word):
            path = _absolute(self.folder, word)
            if not (path.parents[1] / "pyvenv.cfg").exists() and not self.code.is_private(path):
                self.words[0] = "./" + self._take_path(word)
                return
        if "{" in word:
            return
        program = self._which(word)
        if program is None:
            raise CommandFailedError(f"there is no program {word}")
        self.programs[0], self.words[0] = program, os.path.basename(program)
        # The system's programs are runtimes. Any other may be edited or rebuilt under the same name.
        if not any(Path(program).resolve().is_relative_to(folder) for folder in _SYSTEM_FOLDERS):
            self.program_digest, script = program_digest(program)
            self.code.add_source(script)

    def _take_script(self, script: str) -> None:
        """The words of `sh -c`. They cannot be rewritten."""
        lexer = shlex.shlex(script, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        words: list[str] = []
        with contextlib.suppress(ValueError):  # the shell will complain of its own syntax
            for word in lexer:
                words.append(word)
                if not _is_python(word) and not _IS_WRITTEN.search(" ".join(words[-3:-1])):
                    self._take_word(words, len(words) - 1)

    def _take_path(self, text: str) -> str:
        """Note what a word names, and give the word that names it in the fresh folder."""
        if not text.strip("/") or "\0" in text:
            return text
        path = _absolute(self.folder, text)
        local = path.is_relative_to(self.folder)
        if path in self.roles:
            role = f"{{{self.roles[path]}}}"
            is_mere_word = text.isidentifier() and any(role in word for word in self._typed)  # `{train} --mode train`
            return text if is_mere_word else role
        if any(path.is_relative_to(free) for free in self.untracked):
            return text if local else str(path)
        if path == self.folder:  # the `.` of a shell, of jq, or of `--out-dir .`
            return "." if os.path.isabs(text) or ".." in text else text
        if set(text.split("/")) <= {"..", ""}:  # as in `cd ..`
            return text
        if not any(path.is_relative_to(output) or (local and path in output.parents) for output in self.outputs):
            if not os.path.exists(path):
                return text
            is_declared = any(path.is_relative_to(declared) for declared in self.declared)
            if self.code.is_private(path) if local else not is_declared:
                if local and path.is_dir() and is_declared:
                    return self.code.place(path)
                self._leave_to_watcher(text, path)
                return text
            self.code.add_path(path)
        return text if local and not os.path.isabs(text) and ".." not in text else self.code.place(path)

    def _leave_to_watcher(self, text: str, path: Path) -> None:
        """Unless the step cannot reach it from its fresh folder, or reading it would count for nothing."""
        where, name, quoted = Places(str(self.folder), self.variables), str(path), shlex.quote(text)
        is_runtime = name.startswith(("/dev/", "/proc/", "/sys/", *_SYSTEM_FOLDERS)) or (
            path.is_file() and os.access(path, os.X_OK) and where.is_system(name)
        )
        if os.path.isabs(text) and (is_runtime or not (where.is_system(name) or where.is_cache(name))):
            self.watched.append(path)
        elif path.is_relative_to(self.folder):
            self.linked += [path] if path.is_file() and os.access(path, os.X_OK) and is_program(path) else []
        else:
            raise UsageError(
                f"the command names {text}, which lies outside this folder and is not declared",
                f"declare it: --in data={quoted}, --code {quoted}, or --untracked {quoted}",
            )

    def run(self, notice: Callable[[str], None], space: Workspace, log_path: Path, alone: bool = False) -> "Activity":
        """If it runs `alone`, it is no fault that it misses a file which the caller's folder has."""
        from cas.derivations.running import run_command

        copies = {path: space.folder / self.code.place(path) for path in self.declared}
        for path, target in (copies | {path: path for path in self.linked}).items():
            link = Path(os.path.normpath(space.folder / os.path.relpath(path, self.folder)))
            if log_path.parent in link.parents and not os.path.lexists(link):
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(target)
        paths = {role: path.relative_to(space.folder) for role, path in space.inputs.items()}
        words = [self._program_at(index) or _fill(word, paths) for index, word in enumerate(self.words)]
        code = Code(log_path.parent / "nowhere", self.interpreter) if alone else self.code
        activity = run_command(words, space, self.variables, log_path, code, self._texts(), notice)
        for name in map(str, self.watched) if activity.watcher == "hooks" else ():
            activity.take(log.NAME, name, log.signature(name))
        return activity

    def _program_at(self, index: int) -> str | None:
        """A version manager's shim chooses by the folder, so the step gets the Python that was chosen here."""
        program = self.programs.get(index)
        if program and program == self.interpreter.label and Path(program).parent.name == "shims":
            with contextlib.closing(self.interpreter):
                return self.interpreter.executable
        return program

    def _texts(self) -> Iterator[str]:
        yield from self.words
        for file in (file for file in self.code.files.values() if isinstance(file, Path)):
            if file.suffix in ("", ".py", ".sh", ".R", ".js", ".jl", ".pl"):
                yield (read_if_small(file, _LONGEST_SCRIPT_BYTES) or [b""])[0].decode(errors="replace")


def command_step(
    words: Sequence[str],
    outputs: list[str],
    input_files: Mapping[str, Path],
    engines: list[str],
    options: Asking,
    notice: Callable[[str], None],
) -> Step:
    """`input_files` are the inputs that were given as paths, by role."""
    if not words or isinstance(words, str):
        raise UsageError("a command is a list of words", "cas derive --kind model --out m.pkl -- python train.py")
    command = Command(words, outputs, input_files, options)
    with contextlib.closing(command.interpreter):
        command.analyse()
        for engine in engines:
            command.code.add_engine(engine)
        runtime = {"programs": list(command.programs.values()), "secrets": sorted(command.secrets)}
        python = {"python": command.interpreter.version} if command.interpreter.was_asked else {}
    optional = {
        "program": command.program_digest,
        "env": environment.value_digests(command.hashed),
        "untracked": sorted(os.path.relpath(path, command.folder) for path in command.untracked),
    }
    config = {"command": command.words, **{key: value for key, value in optional.items() if value}}
    lacks = f"the program {command.words[0]}" if command.program_digest else None
    run = partial(command.run, notice)
    return Step(config, command.code, command.interpreter, command.variables, run, runtime | python, lacks=lacks)
