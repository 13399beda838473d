"""The folders that steps run in. One whose build did not finish is kept, for `--resume`, until gc takes it."""

import contextlib
import fcntl
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from cas.datasets.erased import matcher_of
from cas.errors import CasError, ErasedError
from cas.files import erased_files
from cas.store.catalogue.tables import Table
from cas.store.catalogue.transaction import Transaction
from cas.store.stamp import stamp
from cas.store.store import Store

_PREFIX = "cas-step-"


class Attempt(NamedTuple):
    derivation: str
    token: str
    """It names a file in `scratch` too, which proves that this is the folder that was meant."""
    scratch: str
    ref: str
    inputs: str
    """A digest of the bytes that it was given."""
    inner: str
    """Where the caller's folder lies in their project. The step's lies alike, so that `..` can be watched."""
    user: str
    host: str
    time: str

    @property
    def folder(self) -> Path:
        return Path(self.scratch, "step", self.inner)

    @property
    def log_path(self) -> Path:
        return Path(self.scratch, f"{self.token}.log")

    @property
    def is_there(self) -> bool:
        return os.path.basename(self.scratch).startswith(_PREFIX) and os.path.isfile(self.log_path)

    def save(self, txn: Transaction) -> None:
        txn.save(Table.STEP_FOLDERS, self._key, self)

    def forget(self, txn: Transaction) -> None:
        txn.delete(Table.STEP_FOLDERS, self._key)

    def has_stopped(self, wait: bool = False) -> bool:
        """The step of a killed cas takes a moment."""
        with open(self.log_path, "r+b") as file, contextlib.suppress(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            return True
        return False

    def delete_folder(self) -> None:
        """The log goes last, so that gc can finish what a kill interrupts."""
        for name in os.listdir(self.scratch) if self.is_there else ():
            if name != self.log_path.name:
                remove(Path(self.scratch, name))
        if self.is_there and len(os.listdir(self.scratch)) == 1:
            shutil.rmtree(self.scratch, ignore_errors=True)

    @property
    def _key(self) -> bytes:
        return bytes.fromhex(self.derivation + self.token)


def remove(path: Path) -> None:
    """Whatever its modes are, and as far as this user may."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    shutil.rmtree(path, ignore_errors=True)
    if path.exists():
        with contextlib.suppress(OSError):
            path.chmod(stat.S_IRWXU)
            for inner in path.iterdir():
                remove(inner)
            path.rmdir()


def all_attempts(txn: Transaction) -> list[Attempt]:
    """Oldest first."""
    return sorted((Attempt(*fields) for _, fields in txn.load_all(Table.STEP_FOLDERS)), key=lambda each: each.time)


def find(store: Store, derivation: str, ref: str, inputs: str, resume: bool) -> Attempt | None:
    """The one to go on with. If the step is to start afresh, the user hears of any that there is."""
    with store.read() as txn:
        alike = [each for each in all_attempts(txn) if each.derivation == derivation or each.ref == ref]
    here = sorted((each for each in alike if each.is_there), key=lambda each: each.log_path.stat().st_mtime_ns)
    fitting = [each for each in here if (each.derivation, each.inputs) == (derivation, inputs)]
    if resume and fitting:
        store.reporter.notice(f"resuming in {fitting[-1].folder}")
        fitting[-1].has_stopped(wait=True)
        return fitting[-1]
    if fitting:
        store.reporter.notice(f"an unfinished build of this lies in {fitting[-1].folder}; --resume goes on there")
    elif resume and alike:
        last = (here or alike)[-1]
        why = "is of other code, settings or inputs" if here else f"is gone, or only on {last.host}"
        store.reporter.notice(f"warning: starting afresh, since the unfinished build in {last.folder} {why}")
    return None


def begin(store: Store, derivation: str, ref: str, inputs: str, inner: str) -> Attempt:
    scratch = os.path.realpath(tempfile.mkdtemp(prefix=_PREFIX))
    attempt = Attempt(derivation, os.urandom(8).hex(), scratch, ref, inputs, inner, **stamp())
    attempt.log_path.touch()
    with discarded_on_failure(store, attempt), store.write() as txn:
        attempt.save(txn)
    return attempt


@contextlib.contextmanager
def discarded_on_failure(store: Store, attempt: Attempt) -> Iterator[None]:
    """While it holds none of the step's work."""
    try:
        yield
    except BaseException:
        discard(store, attempt)
        raise


def discard(store: Store, attempt: Attempt) -> None:
    attempt.delete_folder()
    if not attempt.is_there:
        with contextlib.suppress(CasError, OSError), store.write() as txn:  # or else gc will
            attempt.forget(txn)


@contextlib.contextmanager
def kept_on_failure(store: Store, attempt: Attempt) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        if isinstance(error, ErasedError) and (erased := matcher_of(store)):
            for path in erased_files.files_below(erased, attempt.scratch):
                remove(Path(path))
        with contextlib.suppress(CasError, OSError), store.write() as txn:
            attempt._replace(time=stamp()["time"]).save(txn)
        where = f"the step's folder is kept: {attempt.folder} (--resume runs it there again)"
        if isinstance(error, CasError):
            error.hint = f"{error.hint}; {where}" if error.hint else where
            error.args = error.message, error.hint
        else:
            error.add_note(where)
            store.reporter.notice(where)
        raise
