"""A step's code: the files that it names, the modules that those import, and the engines that those belong to."""

import ast
import functools
import glob
import os
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from cas.derivations.git import Checkout
from cas.derivations.interpreter import Interpreter
from cas.errors import NotFoundError
from cas.files.folders import is_clutter, list_files

OUTSIDE_FOLDER = "_outside"
_IMPORTERS = ("import_module", "__import__")


def imported_modules(source: bytes | str) -> Iterator[tuple[int, str]]:
    """(level, dotted name) of all that Python code may import, wherever in the code it says so."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):  # perhaps written for a newer Python than ours
        text = source if isinstance(source, str) else source.decode(errors="replace")
        pattern = r"^[ \t]*((?:from[ \t]+[\w.]+[ \t]+)?import[ \t]+(?:\([^)]*\)|[\w.*, \t]+))"
        for statement in re.findall(pattern, text, re.MULTILINE):
            if statement != text:
                yield from imported_modules(statement)
        return
    # Most nodes are expressions, which matter only if one may call an importer.
    calls = any(name in source if isinstance(source, str) else name.encode() in source for name in _IMPORTERS)
    nodes: list[ast.AST] = [tree]
    for node in nodes:  # it grows meanwhile
        nodes += [child for child in ast.iter_child_nodes(node) if calls or not isinstance(child, ast.expr)]
        match node:
            case ast.Import(names):
                yield from ((0, alias.name) for alias in names)
            case ast.ImportFrom(module, names, level):
                yield from ((level, f"{module}.{alias.name}" if module else alias.name) for alias in names)
            case ast.Call(ast.Name(called) | ast.Attribute(_, called), [ast.Constant(str(name)), *_]):
                if called in _IMPORTERS:
                    yield len(name) - len(name.lstrip(".")), name.lstrip(".")


class Code:
    """Collects files under the paths that they get in the fresh folder. `excluded` are outputs and the like."""

    def __init__(self, folder: Path, interpreter: Interpreter, excluded: Iterable[Path] = ()) -> None:
        self.folder, self._interpreter, self._excluded = folder, interpreter, set(excluded)
        self.files: dict[str, Path | bytes] = {}
        self.engines: dict[str, str] = {}
        self.checkout = Checkout(folder)
        self.left_out: set[Path] = set()
        """The private modules that it imports."""
        self._read: set[tuple[Path, tuple[Path, ...]]] = set()
        self._tops: dict[tuple[str, tuple[Path, ...]], tuple[Path | None, list[Path]] | None] = {}
        self._released: dict[str, bool] = {}
        self._modules_in = functools.cache(_modules_in)
        self._waiting: list[tuple[Path, tuple[Path, ...]]] = []

    def place(self, path: Path) -> str:
        """Below the caller's folder a file keeps its path; from elsewhere it goes below `_outside`."""
        parts = Path(os.path.relpath(path, self.folder)).parts
        return "/".join(
            [OUTSIDE_FOLDER, *("_" if part == ".." else part for part in parts)] if ".." in parts else parts
        )

    def is_private(self, path: Path) -> bool:
        """Code is pushed, so what is hidden or ignored by git is not taken unless the user asks for it."""
        forms = {path, Path(os.path.realpath(path))} - {self.folder}  # a link may lead to one
        return self.place(path) not in self.files and any(self._is_hidden(f) or self.checkout.ignores(f) for f in forms)

    def _is_hidden(self, path: Path) -> bool:
        return any(part[0] == "." and part != ".." for part in os.path.relpath(path, self.folder).split("/"))

    def add_path(self, path: Path, *, is_declared: bool = False) -> None:
        takes_private = is_declared and not self.folder.is_relative_to(path)

        def skip(inner: Path) -> bool:
            return is_clutter(inner) or inner in self._excluded or (not takes_private and self.is_private(inner))

        for file in map(Path, list_files(path, skip).values()) if path.is_dir() else [path]:
            self._add_file(file, (file.parent, self.folder), script=True)
        self._drain()

    def add_script(self, file: Path) -> None:
        """What an interpreter is given is Python, whatever its name."""
        self._waiting.append((file, (file.parent, self.folder)))
        self._drain()

    def add_source(self, source: str | bytes) -> None:
        """Python code that is not in a file of its own, such as that of `python -c`."""
        for level, name in imported_modules(source):
            if not level:
                self.add_module(name)

    def add_module(self, name: str) -> None:
        self._import(name, (self.folder,))
        self._drain()

    def add_engine(self, name: str) -> None:
        """By the name of a distribution, or of a module that it installs."""
        installation = self._interpreter.installation
        owner = installation.named(name)
        if owner is None and name.isidentifier() and (found := self._interpreter.locate(name, ())):
            owner, _ = installation.owner(name, (found[0] or found[1][0]).resolve())
        if owner is None:
            raise NotFoundError(f"the engine {name} is not installed in {installation.label}", "check its spelling")
        self.engines[owner.name] = owner.version

    def is_local(self, name: str) -> bool:
        """Whether a module that was added is among the files, and not in an engine or the standard library."""
        found = self._tops.get((name.partition(".")[0], (self.folder,)))
        return bool(found and (not found[0] or self.place(found[0]) in self.files or found[0] in self.left_out))

    def is_released(self, module: str, file: Path) -> bool:
        """Whether an engine's version stands for a module's code. If there is an engine, it is noted."""
        if module not in self._released:
            owner, self._released[module] = self._interpreter.installation.owner(module, file.resolve())
            if owner is not None:
                self.engines[owner.name] = owner.version
        return self._released[module]

    def _add_file(self, file: Path, first: tuple[Path, ...], script: bool = False) -> None:
        self.files[self.place(file)] = file
        if (file, first) not in self._read and (file.suffix == ".py" or (script and _has_python_shebang(file))):
            self._read.add((file, first))
            self._waiting.append((file, first))

    def _drain(self) -> None:
        while self._waiting:
            file, first = self._waiting.pop()
            for level, name in imported_modules(file.read_bytes()):
                if not level:
                    self._import(name, first)
                elif level <= len(file.parents):
                    self._descend([file.parents[level - 1]], "", name.split("."), first)

    def _import(self, name: str, first: tuple[Path, ...]) -> None:
        top, *rest = name.split(".")
        if (top, first) not in self._tops:
            self._tops[top, first] = self._interpreter.locate(top, first) if top.isidentifier() else None
        if found := self._tops[top, first]:
            file, folders = found
            if file is not None:
                if self.is_released(top, file):
                    return
                self._add_module_file(file, first)
            self._descend(folders, top if file is None else "", rest, first)

    def _descend(self, folders: Sequence[Path], namespace: str, names: list[str], first: tuple[Path, ...]) -> None:
        """Follow the rest of a dotted name. In a namespace package, any step may reach an installed engine."""
        for name in names:
            namespace = namespace and f"{namespace}.{name}"
            files = [file for folder in folders for file in self._modules_in(folder, name)] if name else []
            if files and namespace and self.is_released(namespace, files[0]):
                return
            for file in files:
                self._add_module_file(file, first)
            namespace, folders = "" if files else namespace, [folder / name for folder in folders]

    def _add_module_file(self, file: Path, first: tuple[Path, ...]) -> None:
        if (file, first) in self._read:
            return
        if self.is_private(file):
            self.left_out.add(file)
        else:
            self._add_file(file, first)


def _modules_in(folder: Path, name: str) -> list[Path]:
    pattern = "*" if name == "*" else glob.escape(name)
    patterns = (f"{pattern}/__init__.py", f"{pattern}.py", f"{pattern}.*.so", f"{pattern}.so")
    return [file for each in patterns for file in folder.glob(each)] if folder.is_dir() else []


def _has_python_shebang(file: Path) -> bool:
    with open(file, "rb") as stream:
        line = stream.readline(256)
    return line.startswith(b"#!") and b"python" in line
