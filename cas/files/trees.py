"""Trees: a folder's files, by path."""

import os
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path

from cas.errors import ConflictError
from cas.files.blobs import blob_id, read_blob, read_if_one_chunk
from cas.files.folders import is_executable
from cas.files.small import in_batches
from cas.formats.input import FileSource, Input
from cas.formats.output import writing, writing_folder
from cas.store import objects
from cas.store.store import Store
from cas.store.transaction import Transaction

TreeFiles = dict[str, tuple[str, bool]]
"""Each path's blob, and whether it is executable."""


def tree_id(files: Mapping[str, FileSource]) -> str:
    from cas.records.files import TreeRecord

    entries: TreeFiles = {}
    for batch in in_batches(files, encoded=False):
        entries |= batch.entries
        entries |= {name: (blob_id(Input(file)), is_executable(file)) for name, file in batch.others.items()}
    return TreeRecord.of(files=entries).id


def tree_files(txn: Transaction, id: str) -> TreeFiles:
    return {path: (blob, executable) for path, (blob, executable) in objects.get(txn, id).value[1].items()}


def inside(folder: Path, relative: str) -> Path:
    """Where a file goes, provided that neither its path nor a link on the way leads out of the folder."""
    path = folder
    *folders, name = relative.split("/")
    if not {"", ".", ".."}.isdisjoint([*folders, name]):
        raise ConflictError(f"the path {relative!r} leads out of {folder}")
    for part in folders:
        path /= part
        if path.is_symlink() or (path.exists() and not path.is_dir()):
            raise ConflictError(f"{path} is in the way: it is a link or a file", "move it, or export elsewhere")
    if (path / name).is_dir() and not (path / name).is_symlink():
        raise ConflictError(f"{path / name} is in the way: it is a folder", "move it, or export elsewhere")
    return path / name


def write_files(store: Store, files: TreeFiles, folder: Path) -> None:
    """Each file appears whole. Other files in the folder stay, and a link is replaced, never written through."""
    places = {path: inside(folder, path) for path in files}
    folder.mkdir(parents=True, exist_ok=True)
    for path, pieces in _contents(store, files):
        with writing(places[path], executable=files[path][1], follow=False) as file:
            file.writelines(pieces)


def _contents(store: Store, files: TreeFiles) -> Iterator[tuple[str, Iterable[bytes]]]:
    small = store.read_each(partial(read_if_one_chunk, store), (blob for blob, _ in files.values()))
    for done, ((path, (blob, _)), data) in enumerate(zip(files.items(), small, strict=True)):
        yield path, read_blob(store, blob) if data is None else [data]
        store.reporter.progress("writing files", done, len(files))


def _fill_new_folder(store: Store, files: TreeFiles, folder: Path) -> None:
    """Nothing can be in the way, and nobody sees a file before the whole folder is in place."""
    for parent in {path.rpartition("/")[0] for path in files}:
        inside(folder, f"{parent}/_" if parent else "_").parent.mkdir(parents=True, exist_ok=True)
    for path, pieces in _contents(store, files):
        fd = os.open(f"{folder}/{path}", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o777 if files[path][1] else 0o666)
        with open(fd, "wb") as file:
            file.writelines(pieces)


def export_tree(store: Store, id: str, folder: Path) -> None:
    """A new folder appears whole, or not at all."""
    with store.read() as txn:
        objects.contents(txn, id)
        files = tree_files(txn, id)
    if os.path.lexists(folder):
        write_files(store, files, folder)
    else:
        with writing_folder(folder) as draft:
            _fill_new_folder(store, files, draft)
