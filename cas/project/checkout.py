"""`checkout`: makes the working files equal the lock. Nothing is touched unless all of it can be done."""

import contextlib
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

from cas.access.replacing import refuse_if_erased
from cas.access.writing import check_parts, write_object
from cas.errors import BadInputError, ConflictError, ErasedError, NotFoundError, command
from cas.files.index import Index
from cas.files.trees import check_room, export_files, hash_files, inside, write_files
from cas.formats.input import Input
from cas.formats.lockfile import Entry, path_fault
from cas.graph import erasures, links, locked, objects, roots
from cas.graph.forms import Folder
from cas.graph.kinds.dataset import ids_of_bytes
from cas.graph.kinds.tree import TreeFiles
from cas.graph.links import Relation
from cas.graph.target import Target
from cas.project import erasing, git_files, heads, versions
from cas.project.workspace import Project
from cas.splits.gate import Gate
from cas.store.locks.leases import holding
from cas.store.project import LOCK_NAME, overlap


@dataclass
class CheckedOut:
    """What `checkout` did. Paths are from the top of the project."""

    written: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    """Those that the lock no longer has."""
    unchanged: int = 0
    received: int = 0
    """Bytes, from the remote."""


def checkout(
    project: Project, given: Sequence[str | os.PathLike[str]], overwrite: bool, purpose: str | None
) -> CheckedOut:
    store, paths = project.store, project.chosen(list(given))
    entries = {path: project.entries[path] for path in paths}
    differing = {path: entry for path, entry in entries.items() if not project.is_clean(path)}
    pulled = versions.fetch(project, list(entries.items()) if differing == entries else list(differing.items()))
    if differing != entries:
        try:
            versions.fetch(project, list(entries.items()))
        except NotFoundError as error:  # those files are right as they are
            store.reporter.notice(f"warning: {error.message}")
    with store.read() as txn:
        erased = [path for path, entry in entries.items() if versions.is_erased(txn, entry)]
    entries, differing = ({p: e for p, e in each.items() if p not in erased} for each in (entries, differing))
    result = CheckedOut(list(differing), [], len(entries) - len(differing), pulled.received if pulled else 0)
    plan, dropped = _Plan(project, Gate(store, "checkout", purpose)), {} if given else _dropped(project)
    with holding(store, [entry.subject for entry in differing.values()]) if differing else contextlib.nullcontext():
        result.removed = [path for path, id in dropped.items() if plan.drop(path, id)]
        for path, entry in differing.items():
            plan.add(path, entry)
        plan.carry_out(overwrite)
    project.forget_files()
    versions.align(project, entries.values())
    heads.remember(project, heads.own_builds(project), {})
    project.note({**dict.fromkeys(dropped), **{path: entry.bytes_id for path, entry in entries.items()}})
    if erased:
        written = [path for path in erased if erasing.write_rest(project, path, purpose)]
        first = next((path for path in erased if path not in written), erased[0])
        raise ErasedError(
            f"{LOCK_NAME} names erased data for {', '.join(erased)}; all other files are checked out"
            + f", and so are the other rows of {', '.join(written)}" * bool(written),
            erasing.way_on(project, first, project.entries[first], first in written)
            if first in written or project.look(first)
            else f"`{command('export', project.entries[first].ref, '-o', first)}` writes what is left; then add that",
        )
    return result


def _dropped(project: Project) -> dict[str, str]:
    """What an earlier lock had."""
    with project.store.read() as txn:
        return {path: id for path, id in locked.placed_in(txn, project.top).items() if path not in project.entries}


class _Plan:
    def __init__(self, project: Project, gate: Gate) -> None:
        self._project, self._store, self._gate = project, project.store, gate
        self._edits: list[Path] = []
        self._going: dict[Path, Path] = {}
        """Files and empty folders, each with the folder that stays above it."""
        self._writes: list[Callable[[], None]] = []
        self._is_kept = cache(lambda id: roots.kept_by(self._store, [id]) is not None)

    def drop(self, path: str, id: str) -> bool:
        """It goes if it is just as cas left it, and has become neither git's nor part of another entry."""
        project, place = self._project, self._project.top / path
        if any(overlap(path, other) for other in project.entries) or os.path.realpath(place) != str(place):
            return False
        index = project.look_at(place)
        if index is None or index.id != id or git_files.in_git(project.top, [path]):
            return False
        if self._lost(place, dict(index.sources)):
            return False
        self._clear(place, index)
        return True

    def add(self, path: str, entry: Entry) -> None:
        place, index = inside(self._project.top, path, is_folder=True), self._project.look(path)
        with self._store.read() as txn:
            if (target := versions.bytes_of(txn, entry)) is None:
                raise NotFoundError(f"the store lacks the bytes of {path}", "run the command again")
            form = target.form(txn)
        if place.is_symlink() or (index is None and os.path.lexists(place)):
            self._edits.append(place)  # and nothing is ever written through it
            self._going[place], index = place.parent, None
        if index and (not isinstance(form, Folder) or "" in index.sources):
            self._edits += self._lost(place, dict(index.sources))
            if isinstance(form, Folder) or place.is_dir():
                self._clear(place, index)
            index = None
        if isinstance(form, Folder):
            self._add_folder(path, target, form, place, index)
        else:
            write = partial(write_object, self._store, self._gate, path, target, place)
            self._writes.append(partial(write, follow=False, executable=entry.executable))

    def _add_folder(self, path: str, target: Target, form: Folder, place: Path, index: Index | None) -> None:
        wanted: TreeFiles = {name: (blob, mode) for name, (blob, mode) in form.entries.items()}
        present = index.files if index else {}
        stale = {name: file for name, file in wanted.items() if present.get(name) != file}
        for name in (*stale, *form.empty_folders):
            if fault := path_fault(name):
                raise BadInputError(f"{path}/{name}, which {LOCK_NAME} asks for, {fault}")
        check_parts(self._store, self._gate, path, target, form)
        if index is None:
            self._writes.append(partial(export_files, self._store, wanted, place, form.empty_folders))
            return
        extra, empty = present.keys() - wanted.keys(), set(index.empty_folders).difference(form.empty_folders)
        check_room(stale, place, extra | empty, form.empty_folders)
        # A file that `.casignore` hides is in the way all the same.
        there = (name for name in (*stale, *extra) if name in present or os.path.isfile(f"{place}/{name}"))
        self._edits += self._lost(place, {name: f"{place}/{name}" for name in there}, wanted)
        self._going |= {place / name: place for name in (*extra, *empty)}
        self._writes.append(partial(write_files, self._store, stale, place, form.empty_folders))

    def _clear(self, place: Path, index: Index) -> None:
        self._going |= {place / name: place.parent for name in (*index.sources, *index.empty_folders, "")}

    def _lost(self, place: Path, files: dict[str, str], wanted: TreeFiles | None = None) -> list[Path]:
        """Those that no kept version has at that path. They are read again, whatever the index says."""
        if "" in files:
            digest = Input(place).digest()
            with self._store.read() as txn:
                ids = [erasures.standing_for(txn, id) for id in ids_of_bytes(txn, digest)]
                held = [id for id in ids if objects.has_contents(txn, id)]
            return [] if any(map(self._is_kept, held)) else [place]
        lost = []
        for name, (blob, _) in hash_files(files).items():
            with self._store.read() as txn:
                holders = (link for link in links.to(txn, blob, Relation.FILE) if f"/{link.name}".endswith(f"/{name}"))
                trees = [link.target for link in holders if objects.has_contents(txn, link.target)]
            if blob != (wanted or {}).get(name, [None])[0] and not any(map(self._is_kept, trees)):
                lost.append(place / name)
        return sorted(lost)

    def carry_out(self, overwrite: bool) -> None:
        if self._edits and not overwrite:
            refuse_if_erased(self._store, self._edits, "--force")
            first, more = os.path.relpath(self._edits[0]), len(self._edits) - 1
            raise ConflictError(
                f"{first}{f' and {more:,} more have' if more else ' has'} changes that no version has, "
                "so nothing was written",
                "keep them with `cas add`, or move them away; or let them go with --force",
            )
        for path, above in self._going.items():
            if path.is_symlink() or not path.is_dir():
                path.unlink(missing_ok=True)
            with contextlib.suppress(OSError):
                for folder in [path] * path.is_dir() + list(path.parents[: len(path.parts) - len(above.parts) - 1]):
                    folder.rmdir()
        for write in self._writes:
            write()
