"""Trees: a folder's files, by path."""

import contextlib
import os
from collections.abc import Collection, Iterable, Mapping
from functools import partial
from pathlib import Path, PurePosixPath

from cas.errors import ConflictError
from cas.files.blobs import blob_id, read_blob, read_small_blobs
from cas.files.folders import gather, is_executable
from cas.files.small import in_batches, read_files
from cas.formats.input import FileSource, Input
from cas.formats.output import create_file, writing, writing_folder
from cas.graph.kinds.tree import TreeFiles, TreeRecord
from cas.store.store import Store


def hash_files(files: Mapping[str, FileSource]) -> TreeFiles:
    entries: TreeFiles = {}
    for batch in read_files(files, encoded=False):
        entries |= batch.entries
        entries |= {name: (blob_id(Input(file)), is_executable(file)) for name, file in batch.others.items()}
    return entries


def tree_id(folder: Input) -> str:
    gather(folder)
    return TreeRecord.of(files=hash_files(folder.files or {}), empty_folders=list(folder.empty_folders)).id


def inside(folder: Path, relative: str, *, is_folder: bool = False) -> Path:
    """Where a file goes, provided that neither its path nor a link on the way leads out of the folder."""
    path = folder
    *folders, name = relative.split("/")
    if not {"", ".", ".."}.isdisjoint([*folders, name]):
        raise ConflictError(f"the path {relative!r} leads out of {folder}")
    for part in folders:
        path /= part
        if path.is_symlink() or (path.exists() and not path.is_dir()):
            raise ConflictError(f"{path} is in the way: it is a link or a file", "move it, or export elsewhere")
    if not is_folder and (path / name).is_dir() and not (path / name).is_symlink():
        raise ConflictError(f"{path / name} is in the way: it is a folder", "move it, or export elsewhere")
    return path / name


def write_files(store: Store, files: TreeFiles, folder: Path, empty: Collection[str] = ()) -> None:
    """Each file appears whole. Other files in the folder stay, and a link is replaced, never written through."""
    check_room(files, folder, empty=empty)
    _write_all(store, files, folder, empty, is_new=False)


def check_room(files: TreeFiles, folder: Path, going: Collection[str] = (), empty: Collection[str] = ()) -> None:
    """Refuses if a link, file or folder is in the way, unless it is among the files that are `going`."""

    def is_emptied(path: str) -> bool:
        held = [os.path.relpath(f"{inner}/{name}", folder) for inner, _, names in os.walk(path) for name in names]
        return all(name in going for name in held) and (bool(held) or os.path.relpath(path, folder) in going)

    one_of_each_folder = {path.rpartition("/")[0]: path for path in files}.values()
    for path in (*one_of_each_folder, *(f"{each}/file" for each in empty)):
        if not any(str(up) in going for up in PurePosixPath(path).parents):
            inside(folder, path, is_folder=True)
    for path in files:
        if os.path.isdir(full := f"{folder}/{path}") and not is_emptied(full):
            inside(folder, path)


def export_files(store: Store, files: TreeFiles, folder: Path, empty: Collection[str] = ()) -> None:
    """A new folder appears whole, or not at all."""
    if os.path.lexists(folder):
        write_files(store, files, folder, empty)
    else:
        with writing_folder(folder) as draft:
            check_room(files, draft, empty=empty)
            _write_all(store, files, draft, empty, is_new=True)


def _write_all(store: Store, files: TreeFiles, folder: Path, empty: Collection[str], is_new: bool) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    parents = {*empty, *(path.rpartition("/")[0] for path in files)}
    # One by one, since making a folder's parents recurses.
    for parent in sorted({str(up) for path in parents for up in (path, *PurePosixPath(path).parents)}):
        (folder / parent).mkdir(exist_ok=True)
    done = 0
    with contextlib.closing(in_batches(partial(_write_small, store, folder, is_new), files.items())) as batches:
        for batch, large in batches:
            store.reporter.progress("writing files", done := done + len(batch) - len(large), len(files))
            for path in large:
                _write(f"{folder}/{path}", files[path][1], read_blob(store, files[path][0]), is_new)
                store.reporter.progress("writing files", done := done + 1, len(files))


def _write_small(store: Store, folder: Path, is_new: bool, files: list[tuple[str, tuple[str, bool]]]) -> list[str]:
    """Gives the others."""
    small, large = read_small_blobs(store, (blob for _, (blob, _) in files)), []
    for path, (blob, executable) in files:
        if blob not in small:
            large.append(path)
        else:
            _write(f"{folder}/{path}", executable, [small[blob]], is_new)
    return large


def _write(path: str, executable: bool, pieces: Iterable[bytes], is_new: bool) -> None:
    """Nobody sees a new folder before it is whole, so its files need no drafts."""
    with create_file(path, executable) if is_new else writing(path, executable=executable, follow=False) as file:
        file.writelines(pieces)
