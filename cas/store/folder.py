"""Finding a store's folder, and making a new one."""

import contextlib
import os
import stat
from pathlib import Path

from cas.errors import StoreError
from cas.store.catalogue.database import create_catalogue, new_catalogue_name
from cas.store.catalogue.filesystems import filesystem_of, refuse_writes
from cas.store.disk import fill_reserve, sync_path
from cas.store.format import FORMAT_VERSION
from cas.store.locks.store_lock import Pointer, missing_lock

FOLDER_NAME = ".cas"
_SUBFOLDERS = ("segments", "tmp")


def is_store(folder: Path) -> bool:
    """False while it is still being made; an error if it has lost its lock file."""
    if (folder / "lock").exists():
        return True
    names = set(os.listdir(folder)) if folder.is_dir() else set()
    catalogues = [name for name in names if name.startswith("data.") and name.endswith(".mdb")]
    was_used = "segments" in names and os.listdir(folder / "segments")
    if (was_used or any(f"lock.{name}" not in names for name in catalogues)) and not (folder / "lock").exists():
        raise missing_lock(folder / "lock")
    return (folder / "lock").exists()


def looks_like_store(folder: Path) -> bool:
    return (folder / "segments").is_dir() and ((folder / "leases").is_file() or any(folder.glob("data.*.mdb")))


def nearest(start: Path) -> Path | None:
    return next((up / FOLDER_NAME for up in (start, *start.parents) if (up / FOLDER_NAME).is_dir()), None)


def create(folder: Path) -> bool:
    """Make a store, unless there is one. The store exists from the moment that `lock` does."""
    if is_store(folder):
        return False
    refuse_writes(folder, filesystem_of(folder))
    folder.mkdir(parents=True, exist_ok=True)
    strangers = [
        name
        for name in os.listdir(folder)
        if name not in (*_SUBFOLDERS, ".gitignore", "leases", "reserve", "lost+found")
        and not name.startswith(("lock", "data."))
    ]
    if strangers:
        raise StoreError(f"{folder} holds other files, such as {strangers[0]}", "give the store a new folder")
    for name in _SUBFOLDERS:
        (folder / name).mkdir(exist_ok=True)
    (folder / ".gitignore").write_text("*\n")
    for name in ("leases", "reserve"):
        (folder / name).touch()

    name = new_catalogue_name()
    draft = folder / f"lock.{name}"
    try:
        draft.write_bytes(Pointer(name).to_bytes())
        create_catalogue(folder / name, {b"format": FORMAT_VERSION, b"seed": os.urandom(16).hex()})
        for path in (draft, folder, folder.parent):
            with contextlib.suppress(PermissionError):
                sync_path(path)
        os.link(draft, folder / "lock")  # unlike a rename, this fails if someone else was first
    except OSError as error:
        (folder / name).unlink(missing_ok=True)
        draft.unlink(missing_ok=True)
        if isinstance(error, FileExistsError):
            return False
        raise
    draft.unlink()
    fill_reserve(folder)
    sync_path(folder)
    return True


def share(folder: Path) -> None:
    """Make all of a store writable by the group of the folder that it lies in, or by its own if it is named."""
    group = (folder.parent if folder.name == FOLDER_NAME else folder).stat().st_gid
    for path in (folder, *folder.glob("*"), *folder.glob("segments/*")):  # what lies in `tmp` is each user's own
        status = path.stat()
        mode = stat.S_IMODE(status.st_mode) | (0o2070 if stat.S_ISDIR(status.st_mode) else 0o060)
        if status.st_gid != group:
            os.chown(path, -1, group)
        if status.st_gid != group or mode != stat.S_IMODE(status.st_mode):
            path.chmod(mode)
