"""A project: its lock, and what its tracked files hold now."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path

from cas.errors import CasError, UsageError, command
from cas.files.folders import list_files
from cas.files.ignoring import Ignoring
from cas.files.index import Index
from cas.formats.input import Input
from cas.formats.lockfile import Entry, Lock, read_lock, write_lock
from cas.graph import locked
from cas.store.locks.claims import claim
from cas.store.project import LOCK_NAME, overlap, path_in
from cas.store.store import Store


class Project:
    """A fresh clone of its git repository has no store yet."""

    def __init__(self, top: Path, store: Store | None) -> None:
        self.top, self._store = top, store
        self.own_builds: dict[str, str] | None = None
        """Kept for `cas.project.heads`."""
        self._looked_at: dict[tuple[str, tuple[str, ...] | None], Index | None] = {}

    @property
    def store(self) -> Store:
        assert self._store
        return self._store

    @property
    def has_store(self) -> bool:
        return self._store is not None

    @cached_property
    def lock(self) -> Lock:
        return read_lock(self.top)

    @property
    def entries(self) -> dict[str, Entry]:
        return self.lock.entries

    def path_in(self, given: str | os.PathLike[str]) -> str | None:
        return path_in(self.top, given)

    def path_of(self, given: str | os.PathLike[str]) -> str:
        if (path := self.path_in(given)) is None:
            raise UsageError(f"{given} lies outside the project, which is {self.top}")
        return path

    def tracked_at(self, given: str | os.PathLike[str]) -> list[str]:
        """The tracked paths that are this one, lie in it, or have it inside."""
        path = path_in(self.top, given) if self.entries else None
        return [each for each in self.entries if path and overlap(path, each)]

    def chosen(self, given: list[str | os.PathLike[str]]) -> list[str]:
        """With none given, all."""
        for each in (each for each in given if not self.tracked_at(each)):
            raise UsageError(f"{LOCK_NAME} has no entry for {each}", command("track", each))
        paths = {path for each in given for path in self.tracked_at(each)} if given else set(self.entries)
        return sorted(
            paths.union(*(self.tracked_at(self.top / x) for path in paths if (x := self.entries[path].files)))
        )

    def look(self, path: str) -> Index | None:
        """None if it is missing. A step's output is stored whole, whatever `.casignore` says."""
        entry = self.entries[path]
        return self.look_at(self.top / path, None if entry.build else entry.exclude)

    def look_at(self, place: Path, exclude: tuple[str, ...] | None = ()) -> Index | None:
        if (key := (str(place), exclude)) not in self._looked_at:
            file = Input(place) if os.path.isfile(place) or os.path.isdir(place) else None
            if file and file.folder:
                ignoring, empty = None if exclude is None else Ignoring(place, exclude), list[str]()
                file.files, file.empty_folders = list_files(place, None, lambda _: False, ignoring, empty), empty
            self._looked_at[key] = Index(self._store, file) if file else None
        return self._looked_at[key]

    def is_clean(self, path: str) -> bool:
        index, entry = self.look(path), self.entries[path]
        if index is None or index.size != entry.size:
            return False
        return index.id == entry.bytes_id and index.is_executable == entry.executable

    def is_left_over(self, path: str) -> bool:
        """Whether it is just as cas left it, though the lock has changed since: git has moved to another commit."""
        if not self.has_store or self.is_clean(path) or (index := self.look(path)) is None:
            return False
        with self.store.read() as txn:
            return locked.placed_in(txn, self.top).get(path) == index.id != self.entries[path].bytes_id

    def forget_files(self) -> None:
        """Call it when they may have changed."""
        self._looked_at.clear()

    @contextlib.contextmanager
    def _claimed(self) -> Iterator[None]:
        with claim(self.store, str(self.top / LOCK_NAME), f"waiting for another command that writes {LOCK_NAME}"):
            self.__dict__.pop("lock", None)
            yield

    def write(self, changes: Mapping[str, Entry | None], remote: str | None = None) -> None:
        """None takes an entry out. The files are as the new entries say."""
        from cas.remotes import config

        with self._claimed():
            entries = {path: entry for path, entry in sorted({**self.entries, **changes}.items()) if entry}
            new = Lock(entries, remote or self.lock.remote or config.default_url(self.store))
            self._note(new, {path: entry and entry.bytes_id for path, entry in changes.items()})
            if new != self.lock or not (self.top / LOCK_NAME).exists():
                write_lock(self.top, new)
            self.lock = new

    def note(self, placed: Mapping[str, str | None]) -> None:
        """Tells the store of the lock, if this user may."""
        with contextlib.suppress(CasError, OSError):
            self._note(self.lock, placed)

    def _note(self, lock: Lock, placed: Mapping[str, str | None]) -> None:
        ids = {id for entry in lock.entries.values() for id in (entry.id, entry.file, entry.build) if id}
        with self.store.read() as txn:
            before = locked.placed_in(txn, self.top)
            news = {path: id for path, id in placed.items() if before.get(path) != id}
            if not news and locked.is_noted(txn, self.top, ids):
                return
        with self.store.write() as txn:
            locked.note(txn, self.top, ids, news)
