"""Copying a step's outputs to the user's folder, without costing them a file that exists only there."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path

from cas.access.writing import write_object
from cas.errors import ConflictError
from cas.files.folders import is_executable, list_files
from cas.files.trees import hash_files, write_files
from cas.formats.input import Input
from cas.graph import links, objects
from cas.graph.kinds.dataset import ids_of_bytes
from cas.graph.kinds.tree import tree_files
from cas.graph.links import Relation
from cas.graph.names import stored_target
from cas.splits.gate import Gate
from cas.store.store import Store


def _is_known(store: Store, digest: str) -> bool:
    with store.read() as txn:
        return any(objects.exists(txn, id) for id in ids_of_bytes(txn, digest))


def _is_held(store: Store, digest: str) -> bool:
    """A record outlives the bytes that gc takes."""
    with store.read() as txn:
        return any(objects.has_contents(txn, id) for id in ids_of_bytes(txn, digest))


def _refuse(path: Path) -> ConflictError:
    return ConflictError(
        f"{os.path.relpath(path)} is in the way, and the store has no copy of it",
        "move it or `cas add` it; or let it go with --overwrite",
    )


def check_clear(store: Store, folder: Path, outputs: Collection[str]) -> None:
    """A quick refusal, ahead of a long build. A collected output passes, since the build may give it again."""
    for path in (folder / name for name in outputs):
        if path.is_file() and not _is_known(store, Input(path).digest()):
            raise _refuse(path)


def restore(store: Store, gate: Gate, folder: Path, outputs: Mapping[str, str], overwrite: bool) -> None:
    """Nothing is written unless everything can be."""

    def is_current(path: Path, wanted: str) -> bool:
        digest = Input(path).digest() if path.is_file() else None
        if digest != wanted and os.path.lexists(path) and not overwrite and not (digest and _is_held(store, digest)):
            raise _refuse(path)
        return digest == wanted

    def digest_of(blob: str) -> str:
        with store.read() as txn:
            return objects.load(txn, blob).bytes_digest() or ""

    def is_in_place(path: Path, blob: str, executable: bool) -> bool:
        return is_current(path, digest_of(blob)) and is_executable(path) == executable

    files, trees, leftovers = [], [], []
    for name, id in outputs.items():
        with store.read() as txn:
            target, digest = stored_target(txn, id), objects.load(txn, id).bytes_digest()
            members = {} if digest else tree_files(txn, id)
        place = folder / name
        if digest:
            if not is_current(place, digest):
                files.append((name, target))
            continue
        present = hash_files(list_files(place)) if place.is_dir() else {}
        differing = {path: member for path, member in members.items() if present.get(path) != member}
        trees.append((place, {path: m for path, m in differing.items() if not is_in_place(place / path, *m)}))
        others = ((path, blob) for path, (blob, _) in present.items() if path not in members)
        leftovers += [(place / path, blob) for path, blob in others if _was_output(store, name, path, blob)]
    for file, blob in () if overwrite else leftovers:
        if not _is_held(store, digest_of(blob)):
            raise _refuse(file)
    for name, target in files:
        write_object(store, gate, name, target, folder / name, follow=False)
    for place, stale in trees:
        write_files(store, stale, place)
    for file, _ in leftovers:
        file.unlink()


def _was_output(store: Store, name: str, path: str, blob: str) -> bool:
    """Whether an earlier build put this file at this path, in the folder called `name`."""
    with store.read() as txn:
        trees = (link.target for link in links.to(txn, blob, Relation.FILE) if link.name == path)
        return any(made.name == name for tree in trees for made in links.to(txn, tree, Relation.OUTPUT))
