"""Finding a store's folder, and making a new one."""

import contextlib
import os
import stat
from pathlib import Path

from cas.errors import DamagedError, StoreError
from cas.store import migrations
from cas.store.catalogue import open_lmdb
from cas.store.lock import name_block
from cas.store.tables import Table
from cas.store.transaction import Transaction

FOLDER_NAME = ".cas"
_SUBFOLDERS = ("segments", "tmp")


def is_store(folder: Path) -> bool:
    """False while it is still being made; an error if it has lost its lock file."""
    if (folder / "lock").exists():
        return True
    names = set(os.listdir(folder)) if folder.is_dir() else set()
    catalogues = [name for name in names if name.startswith("data.") and name.endswith(".mdb")]
    if any(f"lock.{name}" not in names for name in catalogues) and not (folder / "lock").exists():
        raise DamagedError(
            f"{folder / 'lock'} is missing",
            "stop everything that uses the store, then restore the file from a backup",
        )
    return (folder / "lock").exists()


def looks_like_store(folder: Path) -> bool:
    return (folder / "segments").is_dir() and (folder / "leases").is_file()


def nearest(start: Path) -> Path | None:
    return next((up / FOLDER_NAME for up in (start, *start.parents) if (up / FOLDER_NAME).is_dir()), None)


def new_catalogue_name() -> str:
    return f"data.{os.urandom(8).hex()}.mdb"


def sync_path(path: Path) -> None:
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)


def create(folder: Path, *, shared: bool = False) -> bool:
    """Make a store, unless there is one. The store exists from the moment that `lock` does."""
    if is_store(folder):
        return False
    folder.mkdir(parents=True, exist_ok=True)
    strangers = [
        name
        for name in os.listdir(folder)
        if name not in (*_SUBFOLDERS, ".gitignore", "leases", "lost+found") and not name.startswith(("lock", "data."))
    ]
    if strangers:
        raise StoreError(f"{folder} holds other files, such as {strangers[0]}", "give the store a new folder")
    for name in _SUBFOLDERS:
        (folder / name).mkdir(exist_ok=True)
    (folder / ".gitignore").write_text("*\n")
    (folder / "leases").touch()

    name = new_catalogue_name()
    draft = folder / f"lock.{name}"
    try:
        draft.write_bytes(name_block(name, 0))
        _create_catalogue(folder / name, shared)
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
    sync_path(folder)
    return True


def _create_catalogue(path: Path, shared: bool) -> None:
    path.touch()  # LMDB would ignore the umask
    with open_lmdb(path, readonly=False) as env:
        txn = Transaction(env.begin(write=True), lambda: env.begin(write=True))
        txn.save(Table.META, b"format", migrations.FORMAT_VERSION)
        txn.save(Table.META, b"seed", os.urandom(16).hex())
        txn.commit()


def match_permissions(fd: int, folder: Path) -> None:
    """In a shared store, give a new file the mode of `lock`, whatever this user's umask."""
    mode = stat.S_IMODE((folder / "lock").stat().st_mode)
    if mode & stat.S_IWGRP:
        os.fchmod(fd, mode)
