"""Where a store keeps what it knows of its remotes. All of it can be fetched again."""

import contextlib
import fcntl
import os
import shutil
from pathlib import Path

from xxhash import xxh3_64_hexdigest

from cas.store.disk import file_sizes
from cas.store.locks.claims import LockFile, claim_offset
from cas.store.store import Store


def folder_for(store: Store, url: str) -> Path:
    """Each user has their own, since not all may read the remote. Whoever uses it claims its name."""
    return store.path / "tmp" / f"mirror-{os.geteuid()}-{xxh3_64_hexdigest(os.fsencode(url))}"


def clear_downloads(folder: Path) -> None:
    for name in file_sizes(folder / "segments"):
        os.unlink(folder / "segments" / name)


def discard(folder: Path) -> None:
    (folder / "lock").unlink(missing_ok=True)  # first, so that what a kill leaves is not taken for whole
    shutil.rmtree(folder, ignore_errors=True)


def sweep(store: Store, delete: bool, purge: bool) -> int:
    """The bytes that interrupted pulls have left. `purge` deletes the copies of the remotes' catalogues too."""
    total = 0
    with contextlib.closing(LockFile(store)) as claims:
        for folder in (store.path / "tmp").glob("mirror-*"):
            if claims.try_lock(claim_offset(folder.name), fcntl.F_WRLCK if delete else fcntl.F_RDLCK):
                with contextlib.suppress(PermissionError, FileNotFoundError):
                    size = sum(file_sizes(folder / "segments").values())
                    if delete:
                        (discard if purge else clear_downloads)(folder)
                    total += size
    return total
