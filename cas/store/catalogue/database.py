"""The LMDB file, opened without LMDB's own locking and only ever touched under ours."""

import contextlib
import errno
import os
import shutil
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import IO

import lmdb
from xxhash import xxh3_64_intdigest

from cas.errors import CasError, DamagedError, StoreError, UsageError
from cas.store.catalogue.fence import fenced
from cas.store.catalogue.filesystems import filesystem_of, refuse_writes
from cas.store.catalogue.tables import Table
from cas.store.catalogue.transaction import Transaction
from cas.store.disk import copy_permissions, has_weak_fsync, sync_file, sync_path
from cas.store.locks.store_lock import REPAIR, Pointer, StoreLock

# Mapping far more than the file would fail under `ulimit -v`.
MAP_HEADROOM = 192 << 20
_MIN_FILE_BYTES = 8192
_CHECKSUMMED_FILE_BYTES = 2 << 20
_SPARE_PAGES, _ENTRIES_PER_COPY = 16, 200_000
_RESTORE = "restore the store from a backup"


def open_lmdb(path: Path, *, readonly: bool) -> lmdb.Environment:
    return lmdb.open(
        os.fspath(path),
        map_size=path.stat().st_size + MAP_HEADROOM,
        subdir=False,
        readonly=readonly,
        lock=False,
        readahead=False,
        lib_version=0,  # the two bundled engines write incompatible files
    )


def _write_afresh(env: lmdb.Environment, path: Path) -> None:
    """LMDB's own copy takes whole pages, and the unused part of a page still has what was deleted from it."""
    with open_lmdb(path, readonly=False) as fresh, env.begin(buffers=True) as old:
        fresh.set_mapsize(env.info()["map_size"] + MAP_HEADROOM)
        entries = iter(old.cursor())
        while some := list(islice(entries, _ENTRIES_PER_COPY)):
            with fresh.begin(write=True) as txn:
                txn.cursor().putmulti(some, append=True)


class Catalogue:
    """One per store and process, since LMDB cannot open a file twice. Get it from `Catalogue.at`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.filesystem = filesystem_of(folder)
        self.lock = StoreLock(folder / "lock", self.filesystem.classic_locks)
        self.mutex = threading.RLock()
        self._env: lmdb.Environment | None = None
        self._opened: tuple[str, int, int] | None = None  # name, inode, size
        self._active: Transaction | None = None

    @staticmethod
    def at(folder: Path) -> "Catalogue":
        status = (folder / "lock").stat()
        key = (status.st_dev, status.st_ino)
        with _registry_mutex:
            catalogue = _catalogues.get(key)
            if catalogue is None:
                catalogue = _catalogues[key] = Catalogue(folder)
            catalogue.folder = folder  # the store may have been moved since
            catalogue.lock.path = folder / "lock"
            return catalogue

    @contextmanager
    def transaction(self, write: bool, notice: Callable[[str], None]) -> Iterator[Transaction]:
        """Keep it short: never write to a pipe or call user code inside. A nested one joins the outer."""
        with self.mutex:
            if self._active is not None:
                assert self._active.writable or not write, "cannot write inside a read"
                yield self._active
                return
            with self._locked(write, notice) as (name, env):
                self._active = txn = _begin(env, write)
                try:
                    yield txn
                    if txn.commit():
                        if has_weak_fsync():  # LMDB writes the page that commits with O_DSYNC alone
                            sync_path(self.folder / name)
                        with contextlib.suppress(OSError):  # the commit stands without it
                            self.lock.write_pointer(Pointer(name, env.info()["last_txnid"], self._checksum(name)))
                finally:
                    self._active = None
                    txn.abort()

    def wasted_share(self, notice: Callable[[str], None]) -> float:
        """How much of the file holds no entries."""
        with self._locked(False, notice) as (name, env):
            stat = env.stat()
            used = stat["branch_pages"] + stat["leaf_pages"] + stat["overflow_pages"] + _SPARE_PAGES
            return 1 - used * stat["psize"] / (self.folder / name).stat().st_size

    def compact(self, notice: Callable[[str], None], *, afresh: bool = False) -> None:
        """Copy to a new name. Renaming over the old one would let other NFS clients go on committing to it."""
        with self._locked(True, notice) as (old, env):
            for stray in self.folder.glob("data.*.mdb"):  # of a compaction that was killed
                if stray.name != old and not (self.folder / f"lock.{stray.name}").exists():
                    stray.unlink()
            new = self.folder / new_catalogue_name()
            try:
                with open(new, "xb") as file:
                    copy_permissions(file.fileno(), self.folder / old)
                    if afresh:
                        _write_afresh(env, new)
                    else:
                        env.copyfd(file.fileno(), compact=True)
                    sync_file(file.fileno())
                sync_path(self.folder)
            except BaseException:
                new.unlink(missing_ok=True)
                raise
            self.lock.write_pointer(Pointer(new.name, 0, self._checksum(new.name)))
            sync_file(self.lock.fd)
        with self.mutex:
            self._close_file()
            (self.folder / old).unlink(missing_ok=True)

    def copy_to(self, file: IO[bytes], notice: Callable[[str], None]) -> None:
        """The file's very bytes, as they stand between two transactions."""
        with self._locked(False, notice) as (name, _), open(self.folder / name, "rb") as source:
            shutil.copyfileobj(source, file)

    @contextmanager
    def _locked(self, write: bool, notice: Callable[[str], None]) -> Iterator[tuple[str, lmdb.Environment]]:
        if write:
            refuse_writes(self.folder, self.filesystem)
        with self.mutex, contextlib.ExitStack() as stack:
            try:
                if self.filesystem.network:  # a descriptor whose lock was lost stays useless
                    stack.callback(self.lock.close_after_network_use)
                stack.callback(self.lock.release)
                self.lock.acquire(write, notice)
                name, reached, checksum = self.lock.read_pointer()
                env = self._environment(name, checksum)
                if self.filesystem.network:
                    stack.callback(self._close_file)  # kept open, it would serve stale pages
                    stack.enter_context(fenced(self.folder / name, write, env.stat()["psize"]))
                    if self.lock.read_pointer(uncached=True).name != name:
                        raise StoreError("this host lost the store's lock", "run the command again")
                if env.info()["last_txnid"] < reached:
                    raise DamagedError(f"{self.folder / name} has lost its newest changes", _RESTORE)
                yield name, env
            except lmdb.Error as error:
                self._close_file()  # LMDB refuses an environment after some failures
                raise _explain(error, self.folder) from error

    def close(self) -> None:
        """Let go of the files. The next transaction opens them again."""
        with self.mutex:
            self._close_file()
            self.lock.close()

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if not is_finalizing():  # then this module's names may be gone, and the system closes the files anyway
            self.close()

    def _close_file(self) -> None:
        if self._env is not None:
            self._env.close()
        self._env = self._opened = None

    def _environment(self, name: str, checksum: int) -> lmdb.Environment:
        try:
            status = os.stat(f"{self.folder}/{name}")
        except FileNotFoundError:  # lmdb would quietly make an empty one
            hint = REPAIR if any(self.folder.glob("data.*.mdb")) else _RESTORE
            raise DamagedError(f"the catalogue {self.folder / name} is missing", hint) from None
        opened = self._opened
        if self._env is None or not opened or opened[:2] != (name, status.st_ino) or status.st_size < opened[2]:
            self._close_file()
            self._env = self._open_whole(self.folder / name, status.st_size, checksum)
        self._opened = (name, status.st_ino, status.st_size)
        return self._env

    def _checksum(self, name: str) -> int:
        path = self.folder / name
        is_cheap = not self.filesystem.network and path.stat().st_size <= _CHECKSUMMED_FILE_BYTES
        return xxh3_64_intdigest(path.read_bytes()) if is_cheap else 0

    def _open_whole(self, path: Path, size: int, checksum: int) -> lmdb.Environment:
        """LMDB follows a damaged or cut-off page into a SIGBUS, and takes an emptied file for a new store."""
        if size < _MIN_FILE_BYTES:
            raise DamagedError(f"the catalogue {path} is truncated", _RESTORE)
        # A sound file can differ from its checksum, after a kill, and can lack last pages that are free.
        if self._checksum(path.name) not in (0, checksum):
            _verify(path)
        with contextlib.ExitStack() as stack:
            env = stack.enter_context(open_lmdb(path, readonly=not self.lock.writable))
            if size < (env.info()["last_pgno"] + 1) * env.stat()["psize"]:
                _verify(path)
            stack.pop_all()
            return env


def _verify(path: Path) -> None:
    if faults := structure_faults(path):
        raise DamagedError(f"the catalogue {path} is damaged or truncated: {faults[0]}", _RESTORE)


def _begin(env: lmdb.Environment, write: bool) -> Transaction:
    def restart() -> "lmdb.Transaction[bytes]":
        env.set_mapsize(2 * env.info()["map_size"])
        return env.begin(write=write)

    while True:
        try:
            return Transaction(env.begin(write=write), restart if write else None)
        except lmdb.MapResizedError:
            env.set_mapsize(env.info()["map_size"] + MAP_HEADROOM)


def new_catalogue_name() -> str:
    return f"data.{os.urandom(8).hex()}.mdb"


def create_catalogue(path: Path, settings: dict[bytes, object]) -> None:
    path.touch()  # LMDB would ignore the umask
    try:
        with open_lmdb(path, readonly=False) as env:
            txn = _begin(env, True)
            for key, value in settings.items():
                txn.save(Table.META, key, value)
            txn.commit()
    except lmdb.Error as error:
        raise _explain(error, path.parent) from error


def leases_begun(path: Path) -> int:
    """Of a catalogue that nobody is writing. It is read from a copy, since this process may have it open."""
    import tempfile

    with tempfile.NamedTemporaryFile(prefix="cas-") as copy:
        shutil.copyfile(path, copy.name)
        with open_lmdb(Path(copy.name), readonly=True) as env:
            return int(_begin(env, False).load(Table.META, b"leases") or 0)


def structure_faults(path: Path) -> list[str]:
    """What is wrong with the pages of an LMDB file that nobody is writing."""
    from lmdb import verify

    try:
        return list(verify.verify(os.fspath(path), subdir=False))  # type: ignore[no-untyped-call]
    except verify.VerifyError as error:
        return [str(error)]


def _explain(error: lmdb.Error, folder: Path) -> CasError | OSError:
    cause = str(error).rpartition(": ")[2]
    if cause == os.strerror(errno.EIO) and not shutil.disk_usage(folder).free:  # how LMDB reports a short write
        cause = os.strerror(errno.ENOSPC)
    for code in (errno.ESTALE, errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.EACCES):
        if cause == os.strerror(code):
            return OSError(code, cause, os.fspath(folder))
    if isinstance(error, lmdb.BadValsizeError):
        return UsageError("a name is too long for the store", "use one of at most 400 bytes")
    if isinstance(error, lmdb.MemoryError):
        return StoreError(f"cannot map the catalogue in {folder}: {cause}", "raise `ulimit -v`")
    return DamagedError(f"the catalogue in {folder} is damaged: {cause}", _RESTORE)


_catalogues: "weakref.WeakValueDictionary[tuple[int, int], Catalogue]" = weakref.WeakValueDictionary()
_registry_mutex = threading.RLock()
_paused: list[Catalogue] = []


def _before_fork() -> None:
    """A child must not inherit an LMDB environment, or a descriptor that would share our lock."""
    _registry_mutex.acquire()
    _paused.extend(_catalogues.values())
    for catalogue in _paused:
        catalogue.mutex.acquire()
        catalogue.close()


def _after_fork() -> None:
    while _paused:
        _paused.pop().mutex.release()
    _registry_mutex.release()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
