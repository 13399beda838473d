"""The files in a user's folder that belong to another version of what is being written there."""

import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import cast

from cas.access.default_names import source_path
from cas.files.folders import NEVER_STORED
from cas.files.small import SMALL_FILE_BYTES
from cas.files.trees import hash_files
from cas.graph import links, objects, refs
from cas.graph.kinds.tree import TreeFiles, TreeRecord
from cas.graph.links import Relation
from cas.graph.origins import joined
from cas.graph.target import Target
from cas.store import memos
from cas.store.catalogue.transaction import Transaction
from cas.store.memos import Topic
from cas.store.store import Store

_MOST_LOOKS = 20_000
_Version = tuple[str, str]
"""A tree, and the subfolder of it that is meant."""


def left_by_other_versions(
    store: Store, target: Target, files: TreeFiles, place: Path, ref: str | None
) -> tuple[dict[str, str], list[str]]:
    """Their blobs, by path, and their empty folders. Each is just as such a version has it at that path."""
    with store.read() as txn:
        versions = set(_other_versions(txn, target, files, place, source_path(store, place), ref))
        empty = {path for version in versions for path in _empty_folders(txn, *version)}

    def could_be(path: str, exactly: bool = False) -> bool:
        """Spares going through a large folder or file that is the user's own."""
        with store.read() as txn:
            starts = ((tree, joined(inner, path)) for tree, inner in versions)
            found = (
                (link, start) for tree, start in starts for link in links.named_from(txn, tree, Relation.FILE, start, 1)
            )
            return any(link.name == start or not exactly for link, start in found)

    folders, waiting, others = {path.rpartition("/")[0] for path in files}, [""] if versions else [], dict[str, str]()
    for folder in waiting:  # it grows meanwhile
        for entry in os.scandir(place / folder):
            if (path := joined(folder, entry.name)) in files and not entry.is_dir(follow_symlinks=False):
                continue
            if entry.name in NEVER_STORED or os.fsencode(path).decode(errors="replace") != path:
                continue
            if entry.is_dir(follow_symlinks=False):
                waiting += [path] if path in folders or could_be(f"{path}/") else []
            elif os.path.isfile(entry) and os.access(entry, os.R_OK):
                others |= {path: entry.path} if entry.stat().st_size <= SMALL_FILE_BYTES or could_be(path) else {}

    def belongs(txn: Transaction, file: tuple[str, str]) -> bool:
        path, blob = file
        holders = (link for link in links.to(txn, blob, Relation.FILE) if f"/{link.name}".endswith(f"/{path}"))
        return any((tree, name.removesuffix(path).rstrip("/")) in versions for _, name, tree in holders)

    blobs = [(path, blob) for path, (blob, _) in hash_files(others).items()]
    left = dict(file for file, is_left in zip(blobs, store.read_each(belongs, blobs), strict=True) if is_left)
    for path in islice(sorted(others.keys() - left.keys()), _MOST_LOOKS // max(len(versions), 1)):
        if could_be(path, exactly=True):
            store.reporter.notice(f"warning: {place / path} stays, since you changed it; this version has no such file")
    return left, [path for path in empty if _is_empty_folder(place, path)]


def _empty_folders(txn: Transaction, tree: str, inner: str) -> list[str]:
    stored = objects.find(txn, tree)
    if stored is None or not stored.canonical.startswith(b'["tree-v2"'):  # spares parsing a large record
        return []
    record = cast(TreeRecord, stored.record)
    return below.empty_folders if (below := record.below(inner) if inner else record) else []


def _is_empty_folder(place: Path, path: str) -> bool:
    return (
        (place / path).is_dir() and (place / path).resolve() == place.resolve() / path and not os.listdir(place / path)
    )


def _other_versions(
    txn: Transaction, target: Target, files: TreeFiles, place: Path, source: str, ref: str | None
) -> Iterator[_Version]:
    """Those under the same refs; and what was last written to this place or added from it, if it is alike."""
    tree, inner = target.subfolder_of or (target.id, "")
    makers = links.to(txn, tree, Relation.OUTPUT)
    named = {(version.ref, "") for version in refs.naming(txn, tree)}
    named |= {(version.ref, maker.name) for maker in makers for version in refs.naming(txn, maker.target)}
    named |= {(ref, target.output or "")} if ref else set()
    sources = {version.source for version in refs.naming(txn, tree)}
    if source in sources:
        named |= {(version.ref, "") for version in refs.all_current(txn) if version.source == source}
    for name, output in named:
        for version in refs.history(txn, name):
            made = links.named_from(txn, version.subject, Relation.OUTPUT, output) if output else []
            others = [link.target for link in made if link.name == output] if output else [version.id]
            yield from ((other, inner) for other in others if other != tree)
    if last := memos.recall(txn, Topic.EXPORTED, os.path.realpath(place)):
        output, _, subfolder = last.text.partition("\0")
        if (last.owner, subfolder) != (tree, inner):
            theirs = links.named_from(txn, last.owner, Relation.FILE, subfolder and f"{subfolder}/")
            start = len(subfolder) + bool(subfolder)
            if output == target.output or any(link.name[start:] in files for link in theirs):
                yield last.owner, subfolder
