"""`fsck`: checks every entry, hash, link, index and assignment, and says which refs the damage affects."""

import contextlib
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import filterfalse
from pathlib import Path
from typing import NamedTuple

from cas.datasets.ingest.reindex import rebuild_index
from cas.errors import DamagedError
from cas.files.index import drop_indexes
from cas.files.small import in_batches
from cas.fsck import checks
from cas.fsck.damage import note_damage
from cas.graph import links, ref_names, refs
from cas.graph.kinds.base import Record
from cas.graph.refs import Version
from cas.graph.walk import walk
from cas.splits import assignments
from cas.store.catalogue.database import structure_faults
from cas.store.catalogue.tables import Table
from cas.store.contents import Contents
from cas.store.locks import recovery
from cas.store.rows.row_digests import READ_AHEAD, RowDigests
from cas.store.rows.row_reader import load_numbers
from cas.store.store import Store
from cas.support.reporting import Reporter

# A damaged entry in one of these can be dropped: nothing is lost that adding the data again does not restore.
_EXPENDABLE = (Table.SEEN_FILES, Table.MEMOS, Table.SKETCHES, Table.CHUNKS, Table.PACKS, Table.TOUCHED, Table.LEASES)


class Fault(NamedTuple):
    what: str
    """An object's id, or a part of the store."""
    cause: str
    refs: list[str]
    """The versions that need it."""


@dataclass
class FsckReport:
    ok: bool = True
    objects: int = 0
    faults: list[Fault] = field(default_factory=list)


def fsck(
    folder: Path, open_store: Callable[[], Store], connectivity_only: bool, repair: bool, reporter: Reporter
) -> FsckReport:
    """The store is opened only once its locks are known to be sound."""
    if repair:
        recovery.repair(folder, reporter)
    if lost := recovery.faults(folder):
        return FsckReport(ok=False, faults=[Fault(name, cause, []) for name, cause in lost.items()])
    store = open_store()
    checker = _Checker(store, deep=not connectivity_only)
    checker.check_pages()
    if checker.report.ok:  # or else reading on could crash
        if repair:
            _repair(store)
        checker.check_entries()
        checker.check_objects()
        checker.check_the_rest()
        if not (checker.report.ok and connectivity_only):
            note_damage(store, not checker.report.ok)
    return checker.report


def _repair(store: Store) -> None:
    damaged = [(table, key) for table in _EXPENDABLE for key, value in store.scan(table) if value is None]
    with store.write() as txn:
        for table, key in damaged:
            if txn.salvage(table, key) is None:
                txn.delete(table, key)
    try:
        checks.check_index(store, deep=True)
    except DamagedError:
        rebuild_index(store)


class _Checker:
    def __init__(self, store: Store, deep: bool) -> None:
        self._store, self._deep = store, deep
        self.report = FsckReport()

    def check_pages(self) -> None:
        """On a copy, so that nobody waits for it."""
        with tempfile.NamedTemporaryFile(prefix="cas-") as copy:
            self._store.catalogue.copy_to(copy, self._store.reporter.notice)
            copy.flush()
            for cause in structure_faults(Path(copy.name))[:10]:
                self._fault("catalogue", cause)

    def check_entries(self) -> None:
        for table in Table:
            with self._checking("catalogue"):
                for key, value in self._store.scan(table):
                    if value is None and table not in (Table.OBJECTS, Table.CONTENTS):
                        self._fault(
                            "catalogue", f"an entry of {table.name.lower()} fails its checksum: {key.hex():.24}"
                        )

    def check_objects(self) -> None:
        with_bytes: list[tuple[str, Record, Contents]] = []
        with self._checking("catalogue"):
            ids = [key.hex() for key, _ in self._store.scan(Table.OBJECTS)]
            for some, sound in in_batches(partial(checks.sound_small_blobs, self._store), ids):
                with self._store.read() as txn:
                    for id in filterfalse(sound.__contains__, some):
                        with self._checking(id):
                            with_bytes += [(id, *found)] if (found := checks.check_record(txn, id)) else []
                self.report.objects += len(some)
                self._store.reporter.progress("checking objects", self.report.objects, len(ids))
        digests = RowDigests(self._store) if self._deep else None
        with_bytes.sort(key=lambda each: each[2].size)
        for done, (id, record, contents) in enumerate(with_bytes):
            if digests and not done % READ_AHEAD:
                coming = (each[2] for each in with_bytes[done : done + READ_AHEAD])
                digests.read_ahead(coming, partial(load_numbers, self._store))
            with self._checking(id):
                checks.check_bytes(self._store, id, record, contents, digests)
            self._store.reporter.progress("checking bytes", done, len(with_bytes))

    def check_the_rest(self) -> None:
        versions: list[Version] = []
        split_sets: list[str] = []
        with self._checking("catalogue"), self._store.read() as txn:
            versions, split_sets = refs.all_versions(txn) + refs.all_current(txn), assignments.split_sets(txn)
        for version in versions:
            with self._checking(version.subject), self._store.read() as txn:
                checks.check_version(txn, version)
        for id in split_sets:
            with self._checking(id):
                checks.check_assignments(self._store, id, self._deep)
        with self._checking("row index"):
            checks.check_index(self._store, self._deep)

    @contextlib.contextmanager
    def _checking(self, what: str) -> Iterator[None]:
        try:
            yield
        except DamagedError as error:
            self._fault(what, error.message)

    def _fault(self, what: str, cause: str) -> None:
        if self.report.ok:
            drop_indexes(self._store)  # so that adding a folder again reads all of it, and mends it
        self.report.ok = False
        names: list[str] = []
        with contextlib.suppress(DamagedError):
            for visit in walk(self._store, [what] if refs.is_hex(what) else [], links.keepers):
                with self._store.read() as txn:
                    names += [ref_names.label(txn, v) for v in refs.naming(txn, visit.node) if not v.removed]
        self.report.faults.append(Fault(what, cause, sorted(set(names))))
