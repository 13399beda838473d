"""The LMDB file, opened without LMDB's own locking and only ever touched under ours."""

import errno
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import lmdb

from cas.errors import CasError, DamagedError, StoreError
from cas.store.lock import StoreLock
from cas.store.transaction import Transaction

# Mapping far more than the file would fail under `ulimit -v`.
MAP_HEADROOM = 64 << 20
_MIN_FILE_BYTES = 8192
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


class Catalogue:
    """One per store and process, since LMDB cannot open a file twice. Get it from `Catalogue.at`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.lock = StoreLock(folder / "lock")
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
            with self.locked(write, notice):
                name, reached = self.lock.read_name()
                self._active = txn = self._begin(name, reached, write)
                try:
                    yield txn
                    if (number := txn.commit()) is not None:
                        self.lock.write_name(name, number)
                finally:
                    self._active = None
                    txn.abort()

    @contextmanager
    def locked(self, exclusive: bool, notice: Callable[[str], None]) -> Iterator[None]:
        with self.mutex:
            held = False
            try:
                self.lock.acquire(exclusive, notice)
                held = exclusive
                yield
            except lmdb.Error as error:
                raise _explain(error, self.folder) from error
            finally:
                self.lock.release(held)

    def close(self) -> None:
        """Let go of the files. The next transaction opens them again."""
        with self.mutex:
            self._close_file()
            self.lock.close()

    def __del__(self) -> None:
        self.close()

    def _close_file(self) -> None:
        if self._env is not None:
            self._env.close()
        self._env = self._opened = None

    def _begin(self, name: str, reached: int, write: bool) -> Transaction:
        env = self._environment(name)
        if env.info()["last_txnid"] < reached:
            raise DamagedError(f"{self.folder / name} has lost its newest changes", _RESTORE)

        def restart() -> "lmdb.Transaction[bytes]":
            env.set_mapsize(2 * env.info()["map_size"])
            return env.begin(write=write)

        while True:
            try:
                return Transaction(env.begin(write=write), restart if write else None)
            except lmdb.MapResizedError:
                env.set_mapsize(env.info()["map_size"] + MAP_HEADROOM)

    def _environment(self, name: str) -> lmdb.Environment:
        try:
            status = os.stat(f"{self.folder}/{name}")
        except FileNotFoundError:  # lmdb would quietly make an empty one
            raise DamagedError(f"the catalogue {self.folder / name} is missing", _RESTORE) from None
        opened = self._opened
        if self._env is None or not opened or opened[:2] != (name, status.st_ino) or status.st_size < opened[2]:
            self._close_file()
            self._env = self._open_whole(self.folder / name, status.st_size)
        self._opened = (name, status.st_ino, status.st_size)
        return self._env

    def _open_whole(self, path: Path, size: int) -> lmdb.Environment:
        """Reading past the end of a mapped file is a SIGBUS, and an emptied file looks like a new store."""
        if size >= _MIN_FILE_BYTES:
            env = open_lmdb(path, readonly=not self.lock.writable)
            # A sound file can lack its last pages too, if they are free.
            if size >= (env.info()["last_pgno"] + 1) * env.stat()["psize"] or not structure_faults(path):
                return env
            env.close()
        raise DamagedError(f"the catalogue {path} is truncated", _RESTORE)


def structure_faults(path: Path) -> list[str]:
    """What is wrong with the pages of an LMDB file that nobody is writing."""
    from lmdb import verify

    try:
        return list(verify.verify(os.fspath(path), subdir=False))  # type: ignore[no-untyped-call]
    except verify.VerifyError as error:
        return [str(error)]


def _explain(error: lmdb.Error, folder: Path) -> CasError | OSError:
    cause = str(error).rpartition(": ")[2]
    for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.EACCES):
        if cause == os.strerror(code):
            return OSError(code, cause, os.fspath(folder))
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
