"""The files `lock` and `leases` hold nothing that the rest of a store does not say, so they can be made again."""

import contextlib
import glob
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from cas.errors import ConflictError, DamagedError
from cas.store.catalogue.database import Catalogue, leases_begun, structure_faults
from cas.store.catalogue.filesystems import filesystem_of, refuse_writes
from cas.store.disk import copy_permissions, sync_file, sync_path
from cas.store.locks.store_lock import Pointer, StoreLock
from cas.store.segments import segment_lease
from cas.support.reporting import Reporter

_RESTORE = "restore the store from a backup"


def faults(folder: Path) -> dict[str, str]:
    """What is wrong with each of the two, if the folder has a catalogue."""
    found = {name: f"{folder / name} is missing" for name in ("lock", "leases") if not (folder / name).exists()}
    if "lock" not in found:
        with _locked(folder, exclusive=False) as lock:
            found |= {"lock": cause} if (cause := _pointer_fault(folder, lock)) else {}
    return found if _catalogues(folder) else {}


def repair(folder: Path, reporter: Reporter) -> None:
    """Refuses unless it is certain which catalogue is the store's, and nobody is seen at work under the old locks."""
    refuse_writes(folder, filesystem_of(folder))
    if not (found := faults(folder)):
        return
    _refuse_if_in_use(folder, found.keys())
    if "lock" in found and (folder / "lock").exists():
        with _locked(folder, exclusive=True) as lock:
            if _pointer_fault(folder, lock):
                lock.write_pointer(Pointer(_the_catalogue(folder).name))
                sync_file(lock.fd)
    elif "lock" in found:
        _create(folder / "lock", Pointer((catalogue := _the_catalogue(folder)).name).to_bytes(), catalogue)
    if "leases" in found:
        _create(folder / "leases", b"", folder / "lock")
    for cause in found.values():
        reporter.notice(f"repaired: {cause}")


@contextlib.contextmanager
def _locked(folder: Path, exclusive: bool) -> Iterator[StoreLock]:
    with (catalogue := Catalogue.at(folder)).mutex:
        try:
            catalogue.lock.acquire(exclusive, lambda _: None)
            yield catalogue.lock
        finally:
            catalogue.lock.release()
            catalogue.close()


def _pointer_fault(folder: Path, lock: StoreLock) -> str | None:
    try:
        name = lock.read_pointer().name
    except DamagedError as error:
        return error.message
    return None if (folder / name).exists() else f"{lock.path} is outdated: it names {name}, which is gone"


def _catalogues(folder: Path) -> list[Path]:
    """Less those of an `init` that is under way, or was killed."""
    return sorted(path for path in folder.glob("data.*.mdb") if not (folder / f"lock.{path.name}").exists())


def _the_catalogue(folder: Path) -> Path:
    sound = [path for path in _catalogues(folder) if path.stat().st_size and not structure_faults(path)]
    if not sound:
        raise DamagedError(f"the catalogue in {folder} is damaged too", _RESTORE)
    if len(sound) > 1:
        raise DamagedError(
            f"{folder} has several catalogues, and only `lock` knew which counts: {', '.join(p.name for p in sound)}",
            "move all but the one that was written last out of the folder, and repair again",
        )
    newest = max((segment_lease(int(path.name, 16)) for path in folder.glob("segments/" + "[0-9a-f]" * 16)), default=0)
    if newest > leases_begun(sound[0]):
        raise DamagedError(f"{sound[0]} is older than the store's segments, so a newer catalogue is lost", _RESTORE)
    return sound[0]


def _refuse_if_in_use(folder: Path, names: Iterable[str]) -> None:
    """A process may still hold a lock on a file that was deleted, and the new file would not exclude it."""
    gone = {f"{folder / name} (deleted)" for name in names}
    for link in map(Path, glob.glob("/proc/[0-9]*/fd/*")):
        with contextlib.suppress(OSError):
            if os.readlink(link) in gone and "\nlock:" in (link.parents[1] / "fdinfo" / link.name).read_text():
                raise ConflictError(
                    f"process {link.parts[2]} is still at work under the lost file", "let it finish, or stop it"
                )


def _create(path: Path, data: bytes, like: Path) -> None:
    draft = path.with_name(f"lock.{os.urandom(8).hex()}")
    try:
        with open(draft, "xb") as file:
            copy_permissions(file.fileno(), like)
            file.write(data)
            file.flush()
            sync_file(file.fileno())
        with contextlib.suppress(FileExistsError):  # another repair was first
            os.link(draft, path)
    finally:
        draft.unlink(missing_ok=True)
    sync_path(path.parent)
