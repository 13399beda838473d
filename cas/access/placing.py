"""Putting files and folders among a user's own. Nothing is touched unless everything can be done."""

import contextlib
import os
import stat
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from blake3 import blake3

from cas.access import file_rows
from cas.access.replacing import can_give_back, refusal, remember
from cas.access.row_writing import column_types
from cas.access.versions_of_folder import left_by_other_versions
from cas.access.writing import check_parts, write_object
from cas.errors import ConflictError
from cas.files.folders import is_executable
from cas.files.trees import check_room, export_files, hash_files, inside, write_files
from cas.formats.input import Input
from cas.formats.output import writing
from cas.graph import objects
from cas.graph.forms import Folder, Form
from cas.graph.kinds.tree import TreeFiles
from cas.graph.target import Target
from cas.splits.gate import Gate
from cas.store import memos
from cas.store.catalogue.transaction import Transaction
from cas.store.memos import Memo, Topic
from cas.store.store import Store


class Placing:
    """`ref` is one that is about to name what is placed."""

    def __init__(self, store: Store, gate: Gate, overwrite: bool, ref: str | None = None) -> None:
        self._store, self._gate, self._overwrite, self._ref = store, gate, overwrite, ref
        self._at_stake: list[tuple[Path, str | None]] = []
        """The files that will be lost, each with its blob if that has been worked out."""
        self._removals: list[tuple[Path, Path]] = []
        """Files and empty folders, each with the folder up to which empty ones go too."""
        self._writes: list[Callable[[], None]] = []

    def plan(self, name: str, target: Target, place: Path, executable: bool = False, form: Form = None) -> None:
        with self._store.read() as txn:
            form = form or target.form(txn)
            digest = None if isinstance(form, Folder) else target.record(txn).bytes_digest()
            has_files = file_rows.has_files(txn, form) and place.suffix != ".jsonl"
        if not (isinstance(form, Folder) or has_files):
            self._plan_file(name, target, place, digest, executable)
            return
        if os.path.lexists(place) and not place.is_dir():
            self._at_stake.append((place, None))
            self._removals.append((place, place.parent))
        if not isinstance(form, Folder):
            self._plan_examples(name, target, place)
            return
        parts = check_parts(self._store, self._gate, name, target, form)
        for path, part in parts.items():
            inner = inside(place, path, is_folder=True) if place.is_dir() else place / path
            self.plan(f"{name}:{path}", part, inner, form.entries[path][1])
        if form.has_only_blobs:
            self._plan_tree(
                target, {path: (blob, mode) for path, (blob, mode) in form.entries.items()}, form.empty_folders, place
            )

    def carry_out(self) -> None:
        if not self._overwrite and (lost := list(self._irreplaceable())):
            raise refusal(self._store, lost[0], len(lost) - 1)
        for file, top in self._removals:
            if not (is_folder := file.is_dir() and not file.is_symlink()):
                file.unlink(missing_ok=True)
            with contextlib.suppress(OSError):
                for folder in [file] * is_folder + list(file.parents[: len(file.parts) - len(top.parts) - 1]):
                    folder.rmdir()
        for write in self._writes:
            write()

    def _plan_file(self, name: str, target: Target, place: Path, digest: str | None, executable: bool) -> None:
        if place.is_dir() and not place.is_symlink():
            raise ConflictError(f"{os.path.relpath(place)} is in the way: it is a folder", "move it")
        if place.is_file() and Input(place).digest() == digest:
            if is_executable(place) or not executable:
                return
        elif os.path.lexists(place):
            self._at_stake.append((place, None))
        write = partial(write_object, self._store, self._gate, name, target, place, follow=False, executable=executable)
        self._writes.append(write)

    def _plan_examples(self, name: str, target: Target, place: Path) -> None:
        """The files that an earlier export has listed there go, or another pile's would stay among these."""
        released = self._gate.dataset(name, target.id)
        with self._store.read() as txn:
            types = column_types(txn, target)
        files, manifest = file_rows.laid_out(released, types)
        listing, left = place / file_rows.MANIFEST, dict[str, str]()
        old = listing.read_bytes() if listing.is_file() else None
        with self._store.read() as txn:
            is_ours = old is not None and memos.recall(txn, Topic.WRITTEN, blake3(old).hexdigest())
        if old and is_ours:
            paths = {path: str(inside(place, path)) for path in file_rows.files_listed(old) if path not in files}
            left = {
                p: blob for p, (blob, _) in hash_files({p: x for p, x in paths.items() if os.path.isfile(x)}).items()
            }
        self._at_stake += [(listing, None)] * (old not in (None, manifest))
        self._plan_files(files, (), place, (left, []))

        def write() -> None:
            with writing(listing, follow=False) as file:
                file.write(manifest)
            remember(self._store, Topic.WRITTEN, blake3(manifest).hexdigest(), Memo(released.dataset.id))

        self._writes.append(write)

    def _plan_tree(self, target: Target, files: TreeFiles, empty: Sequence[str], place: Path) -> None:
        others = left_by_other_versions(self._store, target, files, place, self._ref) if place.is_dir() else ({}, [])
        self._plan_files(files, empty, place, others)
        tree, inner = target.subfolder_of or (target.id, "")
        memo = Memo(tree, f"{target.output or ''}\0{inner}")
        self._writes.append(partial(remember, self._store, Topic.EXPORTED, os.path.realpath(place), memo))

    def _plan_files(
        self, files: TreeFiles, empty: Sequence[str], place: Path, others: tuple[dict[str, str], list[str]]
    ) -> None:
        """`others` are the files, with their blobs, and the empty folders that must go."""
        if place.is_dir():
            kinds = {path: _kind(f"{place}/{path}") for path in files}
            present = hash_files({path: f"{place}/{path}" for path, kind in kinds.items() if kind == stat.S_IFREG})
            stale = {path: entry for path, entry in files.items() if present.get(path) != entry}
            leftovers, folders = others
            folders = [each for each in folders if each not in empty]
            check_room(stale, place, {*leftovers, *folders}, empty)
            # Replacing a link costs no bytes.
            replaced = {path: present[path][0] for path in stale if path in present}
            self._at_stake += [(place / path, blob) for path, blob in (replaced | leftovers).items()]
            self._removals += [(place / path, place) for path in (*leftovers, *folders)]
            self._writes.append(partial(write_files, self._store, stale, place, empty))
        else:
            self._writes.append(partial(export_files, self._store, files, place, empty))

    def _irreplaceable(self) -> Iterator[Path]:
        def is_held(txn: Transaction, file: tuple[Path, str | None]) -> bool:
            return file[1] is not None and objects.has_contents(txn, file[1])

        for (path, _), held in zip(self._at_stake, self._store.read_each(is_held, self._at_stake), strict=True):
            if held:
                continue
            digest = Input(path).digest() if path.is_file() else None
            with self._store.read() as txn:
                held = digest is not None and can_give_back(txn, digest)
            if not held:
                yield path


def _kind(path: str) -> int | None:
    try:
        return stat.S_IFMT(os.lstat(path).st_mode)
    except OSError:
        return None
