"""A remote, seen as a store. Its catalogue is kept here and brought up to date; its files come when they are read.

So whatever works on a store, such as the walk of the graph or the rules of gc, works on a remote too.
"""

import contextlib
import os
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import msgspec

from cas.errors import DamagedError
from cas.graph import erasures
from cas.migrations.opening import migrate
from cas.remotes import states
from cas.remotes.config import Remote
from cas.remotes.files import File, Uploader, download
from cas.remotes.states import NO_STATE, State
from cas.remotes.transports import connect
from cas.remotes.transports.interface import REQUESTS_AT_ONCE, Listed
from cas.store import folder, mirrors
from cas.store.catalogue.tables import APPEND_ONLY, Table, key_number, number_key
from cas.store.catalogue.transaction import Transaction
from cas.store.compression import compress, decompress
from cas.store.locks.claims import claim
from cas.store.segments import remove_segment, segment_path
from cas.store.store import Store
from cas.support.batching import batched
from cas.support.parallel import on_threads

R = TypeVar("R")
Changes = dict[bytes, bytes | None]

_POSITION, _ALTERED = b"position", b"altered"
_SHARED_SETTINGS = (Table.META + b"splits",)


class OvertakenError(Exception):
    """The receiving side has changed in a way that bears on our plan."""


@contextlib.contextmanager
def open_mirror(home: Store, remote: Remote, patient: bool = True) -> Iterator["Mirror"]:
    with claim(home, mirrors.folder_for(home, remote.url).name, f"waiting for another command that uses {remote.name}"):
        mirror = Mirror(home, remote, patient)
        mirror.sync()
        try:
            yield mirror
        except DamagedError:  # it may be our copy that is damaged
            mirrors.clear_downloads(mirror.path)
            raise
        finally:
            mirror.drop_if_tainted()
        mirrors.clear_downloads(mirror.path)  # after any other failure they spare the next attempt some work


def _is_shared(key: bytes) -> bool:
    return key[:1] != Table.META or key in _SHARED_SETTINGS


def _apply(txn: Transaction, changes: Changes) -> None:
    puts: dict[bytes, dict[bytes, bytes]] = defaultdict(dict)
    for key, value in changes.items():
        if value is None:
            txn.delete(Table(key[:1]), key[1:])
        elif _is_shared(key):
            puts[key[:1]][key[1:]] = value
    for letter, entries in puts.items():
        for key in txn.salvage_all(Table(letter), entries) if Table(letter) in APPEND_ONLY else ():
            txn.supersede(Table(letter), key)  # an erasure has blanked its text
        txn.put_all(Table(letter), entries)


class Mirror(Store):
    def __init__(self, home: Store, remote: Remote, patient: bool) -> None:
        self._home, self.remote, self.transport = home, remote, connect(remote.url, patient)
        self.path, self.reporter = mirrors.folder_for(home, remote.url), home.reporter
        self.state = NO_STATE
        self.journal: list[str] = []
        """The files of changes of this epoch's states."""
        self.has_gaps = False
        """Whether the remote has lost something that a new reader needs in order to reach this state."""
        self.files: dict[int, File] = {}
        self.received = self.sent = 0
        self._fetching: dict[int, threading.Lock] = defaultdict(threading.Lock)
        self._counting = threading.Lock()
        try:
            self._open()
        except DamagedError:
            self._reset()

    @property
    def home(self) -> Store:
        return self._home

    def sync(self) -> None:
        while True:
            numbers = states.numbers_from(self.transport, self.state.epoch)
            try:
                self._catch_up(numbers or states.numbers_from(self.transport, 1))
                break
            except DamagedError:
                if states.numbers_from(self.transport, self.state.epoch) <= numbers:  # or else a gc got in between
                    raise
        with self.read() as txn:
            self.files = {key_number(key): File(*fields) for key, fields in txn.load_all(Table.FILES)}

    def drop_if_tainted(self) -> None:
        """Until the remote has wiped what was erased here, our copy of it may hold that."""
        with self.home.read() as ours, self.read() as theirs:
            is_tainted = not erasures.ids(ours) <= erasures.ids(theirs, erasures.Stage.WIPED)
        if is_tainted:
            self._reset()

    def renew(self) -> None:
        """Leave no trace of earlier states in our copy."""
        self._reset()
        self.sync()

    @contextlib.contextmanager
    def altered(self) -> Iterator[None]:
        """For changes that are not the remote's. If the command is killed, the next one starts afresh."""
        with self.write() as txn:
            txn.put(Table.META, _ALTERED)
        try:
            yield
        finally:
            self.renew()

    def persist(self, attempt: Callable[[], R]) -> R:
        """Try again for as long as others get in between. A file is missed, too, if a gc has just moved it."""
        while True:
            epoch = self.state.epoch
            try:
                return attempt()
            except (OvertakenError, DamagedError) as error:
                self.sync()
                if isinstance(error, DamagedError) and self.state.epoch == epoch:
                    raise

    def listing(self) -> dict[str, Listed]:
        """Taken after `sync`, it has every file that the catalogue names, unless that is lost."""
        listed = {file.name: file for file in self.transport.list("data")}
        self.has_gaps |= not listed.keys() >= set(self.journal)
        return listed

    def uploader(self, listing: dict[str, Listed]) -> Uploader:
        with self.read() as txn:
            files = [File(f.name, f.size) for f in listing.values() if not txn.has(Table.DOOMED, os.fsencode(f.name))]
        return Uploader(self._upload, self.state.epoch, files)

    def bring(self, segment: int) -> None:
        with self._fetching[segment]:
            if segment in self.files and not os.path.exists(path := segment_path(self, segment)):
                with open(f"{path}.part", "wb") as draft:
                    draft.write(self.download(self.files[segment].name))
                os.replace(f"{path}.part", path)

    def bring_all(self, segments: Iterable[int]) -> None:
        wanted = [self.files[segment] for segment in dict.fromkeys(segments) if segment in self.files]
        done, total = 0, sum(file.size for file in wanted)
        arrivals = on_threads(self.bring, (file.segment for file in wanted), threads=REQUESTS_AT_ONCE)
        for file, _ in zip(wanted, arrivals, strict=True):
            self.reporter.progress("downloading", done := done + file.size, total)

    def let_go(self, segments: Iterable[int]) -> None:
        for segment in segments:
            remove_segment(self, segment)

    def download(self, name: str) -> bytes:
        data = download(self.transport, self.remote.url, name)
        with self._counting:
            self.received += len(data)
        return data

    def _upload(self, name: str, data: bytes) -> None:
        self.transport.put(f"data/{name}", data)
        with self._counting:
            self.sent += len(data)

    def check_fit(self) -> None:
        """Once for each store and URL, ahead of the first write."""
        key = b"probed " + mirrors.folder_for(self.home, self.remote.url).name.encode()
        with self.home.read() as txn:
            if self.state.number and txn.has(Table.META, key):
                return
        states.probe(self.transport, self.remote.url)
        with self.home.write() as txn:
            txn.save(Table.META, key, True)

    def commit(self, change: Callable[[Transaction], R], *, new_epoch: bool = False) -> R:
        """Make `change` the remote's next state. If someone else was first, nothing changes here either."""
        with self.write() as txn:
            result, number = change(txn), self.state.number + 1
            # A remote of an older format was migrated only here, so all of its catalogue must go.
            if (
                new_epoch := new_epoch
                or self.has_gaps
                or (self.state.format < states.FORMAT_VERSION and bool(txn.changes()))
            ):
                entries = ((table + key, value) for table in Table for key, value in txn.items(table))
            if not (
                changes := {
                    key: value for key, value in (entries if new_epoch else txn.changes().items()) if _is_shared(key)
                }
            ):
                return result
            data = compress(msgspec.msgpack.encode(changes))
            self._upload((file := File.of(self.state.epoch, "changes", data)).name, data)
            epoch = number if new_epoch or number == 1 else self.state.epoch
            state = State(number, file.name, epoch, os.urandom(8).hex(), states.FORMAT_VERSION)
            if not states.create(self.transport, state):
                raise OvertakenError
            if self.state.format < state.format:
                self.reporter.notice(f"{self.remote.name} now has format {state.format}, which an older cas refuses")
            self._advance(txn, state)
            self.has_gaps = False
        return result

    def _open(self) -> None:
        folder.create(self.path)
        super().__init__(self.path, self.reporter, migrate)
        with self.read() as txn:
            state, self.journal = txn.load(Table.META, _POSITION) or (NO_STATE, [])
            if txn.has(Table.META, _ALTERED):
                raise DamagedError("our copy of the remote was altered")
        self.state = State(*state)

    def _reset(self) -> None:
        if hasattr(self, "catalogue"):
            self.catalogue.close()
        mirrors.discard(self.path)
        self._open()

    def _catch_up(self, numbers: set[int]) -> None:
        def read(number: int) -> State:
            return states.read(self.transport, self.remote.url, number)

        def fetch(number: int) -> tuple[State, Changes]:
            state = newest if number == newest.number else read(number)
            try:
                return state, msgspec.msgpack.decode(decompress(self.download(state.changes)), type=Changes)
            except msgspec.MsgspecError as error:
                raise DamagedError(f"{self.remote.url}/data/{state.changes} is damaged: {error}", None) from None

        newest, known = read(max(numbers)) if numbers else NO_STATE, self.state
        if known.number and newest != known:
            if newest.epoch > known.number or known.format < states.FORMAT_VERSION:
                self._reset()
            elif known.number not in numbers or read(known.number) != known:
                self.reporter.notice(
                    f"warning: {self.remote.name} was emptied, replaced or set back since it was last used"
                )
                self._reset()
        lacking = range(max(self.state.number + 1, newest.epoch), newest.number + 1)
        arriving = on_threads(fetch, lacking, threads=REQUESTS_AT_ONCE)
        for group in [list(arriving)] if newest.format < states.FORMAT_VERSION else batched(arriving, 1):
            with self.write() as txn:
                for state, changes in group:
                    _apply(txn, changes)
                    self._advance(txn, state)
                if group and newest.format < states.FORMAT_VERSION:
                    migrate(txn, newest.format)
        self.has_gaps = bool(numbers) and not numbers >= set(range(newest.epoch, newest.number))

    def _advance(self, txn: Transaction, state: State) -> None:
        self.journal = [*(self.journal if state.epoch < state.number else ()), state.changes]
        self.state = state
        txn.save(Table.META, _POSITION, [state, self.journal])


def note_files(txn: Transaction, files: Iterable[File]) -> None:
    for file in files:
        txn.save(Table.FILES, number_key(file.segment), file)
