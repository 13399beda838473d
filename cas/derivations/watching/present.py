"""The state of things on this machine now. A build notes it, and a hit needs it to be the same."""

import fnmatch
import glob
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path

from blake3 import blake3

from cas.derivations.engines import Installation
from cas.derivations.interpreter import Interpreter
from cas.derivations.watching import places
from cas.derivations.watching.agent import log, python
from cas.derivations.watching.digests import Digests, is_file
from cas.derivations.watching.notes import ABSENT, PATH_SORTS, PYTHON, SYSTEM, VERBS, Note, Notes, Sort
from cas.derivations.watching.places import Places
from cas.formats.input import Input
from cas.store.catalogue.tables import Table
from cas.store.folder import FOLDER_NAME
from cas.store.store import Store
from cas.support.paths import is_within

SEARCH_VARIABLES = ("PYTHONPATH", "LD_LIBRARY_PATH")


def listing_digest(names: Iterable[str]) -> str:
    return blake3(os.fsencode("/".join(name for name in names if name not in ("__pycache__", FOLDER_NAME)))).hexdigest()


def matches_of(pattern: str) -> list[str]:
    return sorted(filter(os.path.isfile, glob.glob(pattern, recursive=True)))


def module_files(folder: str, name: str, names: Iterable[str]) -> list[str]:
    """Those of a folder's `names` that `import name` may load."""
    found = [each for each in names if each.partition(".")[0] == name]
    inner = [each for each in log.names_in(f"{folder}/{name}") if each.endswith(".py")] if name in found else []
    package = [f"{name}/__init__.py" if "__init__.py" in inner else name] if inner else []
    return package + [each for each in found if each.endswith((".py", ".pyc", ".so"))]


def program_digest(path: str) -> tuple[str, bytes]:
    """With a script's text. Its first line is left out, since an installer writes the path of its Python there."""
    with open(path, "rb") as file:
        script = file.read() if file.readline(256).startswith(b"#!") else None
    return (Input(path).digest(), b"") if script is None else (blake3(script).hexdigest(), script)


class Present:
    """`network` is the flag that accounts for connections, if one was given."""

    def __init__(self, store: Store, where: Places, interpreter: Interpreter, network: str | None) -> None:
        self.store, self.places, self.network, self._interpreter = store, where, network, interpreter
        self.digests = Digests(store)
        self._listings: dict[str, list[str]] = {}
        self._installations: dict[str, Installation] = {}

    @cached_property
    def installation(self) -> Installation:
        """That of the step's own interpreter."""
        try:
            return self._interpreter.installation
        finally:
            self._interpreter.close()

    def installation_in(self, site: str) -> Installation:
        return self._installations.setdefault(site, Installation([site], site))

    def note(self, sort: Sort, name: str) -> Note:
        return Note(sort, name, self.state(sort, name))

    def state(self, sort: str, name: str) -> str:
        match sort:
            case Sort.FILE:
                return self.digests.of(name)
            case Sort.GLANCE | Sort.CACHE:
                return self.digests.at_a_glance(name)
            case Sort.PLACE:
                if (signature := log.signature(name)) == log.FOLDER and os.path.islink(name):
                    return f"a link to {os.path.relpath(os.path.realpath(name), os.path.dirname(name))}"
                return ABSENT if signature == log.ABSENT else "a file" if is_file(signature) else f"a {signature}"
            case Sort.LISTING:
                return listing_digest(self._names_in(name)) if os.path.isdir(name) else ABSENT
            case Sort.PATTERN:
                paths = (os.path.relpath(path, name.partition("*")[0]) for path in matches_of(name))
                return listing_digest(paths)
            case Sort.VALUE:
                return ""
            case Sort.MODULE:
                folder, module = os.path.split(name)
                return " ".join(module_files(folder, module, self._names_in(folder))) or ABSENT
            case Sort.PROGRAM:
                return self._program(name if "/" in name else self.which(name))
            case Sort.DISTRIBUTION:
                site, distribution = os.path.split(name)
                found = (self.installation_in(site) if site else self.installation).named(distribution)
                return found.version if found else ABSENT
            case Sort.HUB:
                return self._commit(name)
            case Sort.VARIABLE:
                return self._variable(name)
        return "unknown to this cas"

    def which(self, name: str) -> str | None:
        return shutil.which(name, path=os.pathsep.join(self.places.search_path))

    def changes(self, notes: Notes) -> Iterator[tuple[Note, str]]:
        """The notes that no longer hold, each with its state now."""
        moves = [(old + "/", self.places.roots.get(root, old) + "/") for root, old in notes.roots.items()]
        moves = moves if any(old != new for old, new in moves) else []

        def here(path: str) -> str:
            return next((new + path[len(old) :] for old, new in moves if f"{path}/".startswith(old)), path)

        hashed = [note.name for note in notes.items if note.sort in (Sort.FILE, Sort.GLANCE, Sort.PROGRAM)]
        self.digests.expect(hashed + list(map(here, hashed)) if moves else hashed)
        for note in notes.items:
            sort, name, state = note
            if sort in (Sort.ADDRESS, Sort.UNSEEN):
                if sort == Sort.UNSEEN or not self.network:
                    yield note, ""
                continue
            # The code may have spelled the builder's path out, or worked it out from its own folder or home.
            ours = os.path.normpath(here(name)) if moves and sort in PATH_SORTS else name
            if (now := self.state(sort, ours)) != state and not (sort == Sort.CACHE and now == ABSENT):
                yield note._replace(name=ours), now
            elif ours != name and (now := self.state(sort, name)) not in (state, ABSENT):
                yield note, now

    def _names_in(self, folder: str) -> list[str]:
        if folder not in self._listings:
            self._listings[folder] = log.names_in(folder)
        return self._listings[folder]

    def _program(self, path: str | None) -> str:
        if path is None or not is_file(log.signature(path)):
            return ABSENT
        real, line = os.path.realpath(path), b""
        if os.access(path, os.R_OK):
            with open(path, "rb") as file:
                line = file.readline(256)

        is_script = line.startswith(b"#!")
        if places.PYTHON_NAME.fullmatch(os.path.basename(path)) and (not is_script or places.is_interpreter(real)):
            return PYTHON
        if self.places.is_system(real):
            return SYSTEM
        return program_digest(path)[0] if is_script and b"python" in line else self.digests.of(path)

    def _commit(self, name: str) -> str:
        repository, _, revision = name.rpartition("@")
        if re.fullmatch("[0-9a-f]{40}", revision):
            return revision
        if (short := repository.removeprefix("hf://")) != repository:
            typed = short if short.startswith(("datasets/", "spaces/")) else f"models/{short}"
            repository = f"{self.places.hub_cache}/{typed.replace('/', '--')}"
        ref = Path(repository, "refs", revision)
        return ref.read_text().strip() if ref.is_file() else ABSENT

    def _variable(self, name: str) -> str:
        variables: Mapping[str, str] = self.places.variables
        if name in SEARCH_VARIABLES:
            folders = filter(None, python.own_path(variables.get(name)).split(os.pathsep))
            return os.pathsep.join(map(self._portable, folders)) or ABSENT
        if not (values := sorted(item for item in variables.items() if fnmatch.fnmatchcase(item[0], name))):
            return ABSENT
        with self.store.read() as txn:  # it may be a password, and notes are pushed; the seed never is
            seed = txn.load(Table.META, b"seed")
        return blake3(os.fsencode(f"{seed} {values}")).hexdigest()

    def _portable(self, path: str) -> str:
        found = (f"${name}{path[len(root) :]}" for name, root in self.places.roots.items() if is_within(path, root))
        return next(found, path)


def in_words(note: Note, now: str) -> str:
    """Why a build with this note is no hit."""
    sort, name, state = note
    match sort:
        case Sort.UNSEEN:
            return name
        case Sort.ADDRESS:
            return f"it connected to {name}, which no --source accounts for"
        case Sort.DISTRIBUTION | Sort.HUB:
            return f"{sort} {name} changed from {state:.40} to {now:.40}"
        case Sort.VARIABLE:
            return f"variable {name} changed"
    if state == ABSENT:
        return f"it looked for {name}, which is there now"
    return f"it {VERBS.get(sort, 'looked at')} {name}, which {'is gone' if now == ABSENT else 'has changed'}"
