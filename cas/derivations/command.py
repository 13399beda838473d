"""A command as a step: which of its words are code, and how it is run."""

import contextlib
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from blake3 import blake3

from cas.derivations import environment
from cas.derivations.code import OUTSIDE_FOLDER, Code
from cas.derivations.interpreter import OtherInterpreter
from cas.derivations.step import PLACEHOLDER, DeriveOptions, Step, Workspace
from cas.errors import CasError, UsageError
from cas.formats.input import Input

_PYTHON = r"(python|pypy)[\d.]*t?"
_SHELLS = ("sh", "bash", "dash", "zsh")
_SYSTEM_FOLDERS = ("/usr/bin", "/usr/sbin", "/usr/lib", "/bin", "/sbin")
_DEVICES = ("/dev/null", "/dev/stdin", "/dev/stdout", "/dev/stderr", "/dev/zero")


class CommandFailedError(CasError):
    """The step's command could not start, or exited with an error."""


def _fill(word: str, values: Mapping[str, object]) -> str:
    """Other braces are left alone: they belong to awk, JSON or Python."""
    return re.sub(rf"\{{({PLACEHOLDER})\}}", lambda match: str(values.get(match[1], match[0])), word)


def _is_python(word: str) -> bool:
    return re.fullmatch(_PYTHON, os.path.basename(word)) is not None


def _absolute(folder: Path, path: str | os.PathLike[str]) -> Path:
    return Path(os.path.normpath(folder / path))


class _Command:
    def __init__(
        self,
        words: Sequence[str],
        outputs: list[str],
        input_files: Mapping[str, Path],
        options: DeriveOptions,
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
        self.outputs = [self.folder / output for output in outputs]
        self.roles = {_absolute(self.folder, path): role for role, path in input_files.items()}
        self.declared = [_absolute(self.folder, path) for path in options.get("code", ())]
        self.untracked = [_absolute(self.folder, path) for path in options.get("untracked", ())]
        self.programs: dict[int, str] = {}
        """Where the interpreter and other programs lie on this machine, by word."""
        self.interpreter = OtherInterpreter(self._find_python(), self.variables, self.folder)
        self.code = Code(self.folder, self.interpreter, [*self.outputs, *self.untracked])
        self.program_digest: str | None = None

    def _which(self, word: str) -> str | None:
        found = shutil.which(word, path=self.variables.get("PATH"))
        return found and os.path.abspath(found)

    def _find_python(self) -> list[str]:
        """The command's own, that of its script's first line, or the first on the path."""
        for word in self.words:
            if _is_python(word) and (found := self._which(word)):
                return [found]
        if program := self._which(self.words[0]):
            with open(program, "rb") as file:
                line = file.readline(256)
            if line.startswith(b"#!") and any(map(_is_python, shebang := os.fsdecode(line[2:]).split())):
                return shebang
        return [self._which("python") or self._which("python3") or sys.executable]

    def analyse(self) -> None:
        for path in self.declared:
            self.code.add_path(Input(path).folder or path)
        runs_python = False
        for index, word in enumerate(list(self.words)):
            before = self.words[index - 1] if index else ""
            if _is_python(word) and (found := self._which(word)):
                self.programs[index], self.words[index], runs_python = found, "python", True
            elif index == 0:
                self._take_program(word)
            elif re.fullmatch("-[a-z]*c", before) and os.path.basename(self.words[0]) in _SHELLS:
                self._take_script(word)
            elif runs_python and re.fullmatch("-[A-Za-z]*c", before):
                self.code.add_source(word)
            else:
                if re.fullmatch("-[A-Za-z]*m", before) and all(map(str.isidentifier, word.split("."))):
                    self.code.add_module(f"{word}.__main__")
                self.words[index] = self._take_argument(word)
                if before == "python" and not word.endswith(".py") and os.path.isfile(word):
                    self.code.add_script(_absolute(self.folder, word))

    def _take_program(self, word: str) -> None:
        if "/" in word and _absolute(self.folder, word).is_relative_to(self.folder) and os.path.isfile(word):
            path = _absolute(self.folder, word)
            if not (path.parents[1] / "pyvenv.cfg").exists():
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
            with open(program, "rb") as file:
                script = file.read() if file.readline(256).startswith(b"#!") else None
            self.program_digest = Input(program).digest() if script is None else blake3(script).hexdigest()
            self.code.add_source(script or "")

    def _take_script(self, script: str) -> None:
        """The words of `sh -c`. They cannot be rewritten, so an absolute path is refused like any other."""
        lexer = shlex.shlex(script, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        before = ""
        with contextlib.suppress(ValueError):  # the shell will complain of its own syntax
            for word in lexer:
                if before == "-m":
                    self.code.add_module(f"{word}.__main__")
                elif before == "-c":
                    self.code.add_source(word)
                elif not _is_python(word) and not word.startswith(_SYSTEM_FOLDERS) and word.strip("/"):
                    self._take_argument(word)
                before = word

    def _take_argument(self, word: str) -> str:
        flag, equals, value = word.partition("=")
        if equals and not os.path.lexists(word):
            return flag + equals + self._take_path(value)
        return self._take_path(word)

    def _take_path(self, text: str) -> str:
        """Note what a word names, and give the word that names it in the fresh folder."""
        if not text or "\0" in text or text in _DEVICES:
            return text
        path = _absolute(self.folder, text)
        local = path.is_relative_to(self.folder)
        if path in self.roles:
            return f"{{{self.roles[path]}}}"
        if any(path.is_relative_to(free) for free in self.untracked):
            return text if local else str(path)
        is_output = any(path.is_relative_to(output) for output in self.outputs)
        if not is_output:
            if not os.path.exists(path):
                return text
            if not local and not any(path.is_relative_to(declared) for declared in self.declared):
                quoted = shlex.quote(text)
                raise UsageError(
                    f"the command names {text}, which lies outside this folder and is not declared",
                    f"declare it: --in data={quoted}, --code {quoted}, or --untracked {quoted}",
                )
            self.code.add_path(path)
        return text if local and not os.path.isabs(text) and ".." not in text else self.code.place(path) or "."

    def run(self, space: Workspace) -> None:
        for path in self.untracked:
            if path.is_relative_to(self.folder) and path != self.folder:
                link = space.folder / path.relative_to(self.folder)
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(path)
        if any(name.startswith(OUTSIDE_FOLDER) for name in self.code.files):
            # Those modules are imported where they lie, and Python's cache misses an edit within one second.
            self.variables["PYTHONDONTWRITEBYTECODE"] = "1"
        paths = {role: path.relative_to(space.folder) for role, path in space.inputs.items()}
        words = [self.programs.get(index) or _fill(word, paths) for index, word in enumerate(self.words)]
        try:
            # Its stdout goes to our stderr: ours is for the id.
            status = subprocess.call(words, cwd=space.folder, env=self.variables, stdin=subprocess.DEVNULL, stdout=2)
        except OSError as error:
            raise CommandFailedError(f"cannot run {words[0]}: {error.strerror}") from None
        if status:
            raise CommandFailedError(
                f"the command {f'exited with {status}' if status > 0 else f'was killed by signal {-status}'}",
                "it runs in a fresh folder; if it missed a file or a variable, declare it with --in, --code or --env",
            )


def command_step(
    words: Sequence[str],
    outputs: list[str],
    input_files: Mapping[str, Path],
    engines: list[str],
    options: DeriveOptions,
) -> Step:
    """`input_files` are the inputs that were given as paths, by role."""
    if not words or isinstance(words, str):
        raise UsageError("a command is a list of words", "cas derive --kind model --out m.pkl -- python train.py")
    command = _Command(words, outputs, input_files, options)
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
    return Step(config, command.code.files, command.code.engines, command.run, runtime | python)
