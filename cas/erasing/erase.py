"""`erase`, in three steps, each of which can be done again: note the erasure, replace what holds it, wipe the bytes."""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from cas.datasets.erased_rows import Matcher
from cas.derivations import attempts
from cas.erasing.asking import Selection, erasure_for, unknown_fields
from cas.erasing.belongings import widened
from cas.erasing.remaining_rows import Put, remaining
from cas.erasing.remarks import clear_remarks, find_remarks
from cas.erasing.replacing import Replacing
from cas.erasing.report import Erased, Place, list_places
from cas.erasing.search import Found, Inventory, search
from cas.files.erased_files import files_below
from cas.gc.collector import wipe
from cas.graph import erasures, objects, owners
from cas.graph.erasures import Erasure, Stage
from cas.store import mirrors
from cas.store.catalogue.tables import Table
from cas.store.catalogue.transaction import Transaction
from cas.store.chunks.chunk_writer import ChunkWriter
from cas.store.locks.claims import GC_CLAIM, claim
from cas.store.stamp import current_user
from cas.store.store import Store
from cas.store.writer import Writer


class _ArrivedError(Exception):
    """Something was stored after the search."""


class Job:
    """Some erasures, and what they find in a store or on a remote."""

    def __init__(self, inventory: Inventory, given: Sequence[Erasure], found: Found | None = None) -> None:
        self.inventory, self.erasures, self._matcher = inventory, given, Matcher(given)
        self.found = found or search(inventory, self._matcher)
        self._remarks = find_remarks(inventory.store, self._matcher)
        self.report = Erased(list(map(str, given)))
        list_places(inventory.store, self.found, self._remarks, self.report)

    def others_work(self) -> list[tuple[str, str]]:
        return [(p.owner, p.name or "") for p in self.report.places if p.owner and p.owner != current_user()]

    def prepare(self, put: Put) -> Callable[[Transaction], None]:
        """Store the successors' lists of rows. Gives what makes the change."""
        rows = dict(remaining(self.inventory, self.found.rows, put))

        def change(txn: Transaction) -> None:
            erasures.advance(txn, self.erasures, Stage.KNOWN)
            work = [(owner, name) for owner, name in self.others_work() if owners.is_colleague(txn, owner)]
            owners.leave_notes(txn, work, f"erased data ({'; '.join(each.reason for each in self.erasures)}) from")
            (replacing := Replacing(txn, self.found)).run(rows)
            clear_remarks(txn, self._matcher, self._remarks)
            erasures.advance(txn, self.erasures, Stage.APPLIED)
            self.report.places = [
                p._replace(successor=replacing.successors.get(p.id or "")) for p in self.report.places
            ]
            self.report.deleted = True

        return change

    def apply(self) -> None:
        with Writer(self.inventory.store) as writer:
            change = self.prepare(ChunkWriter(writer).put)
            with writer.publish() as txn:
                new = {key.hex() for key in txn.keys(Table.CONTENTS)}.difference(self.inventory.ids)
                if any(objects.type_of(txn, id).has_bytes for id in new):
                    raise _ArrivedError
                change(txn)


@contextlib.contextmanager
def erasing(store: Store) -> Iterator[None]:
    """One at a time, and no gc takes what is being read."""
    with (
        claim(store, GC_CLAIM, "waiting for a gc or an erase to finish") if store.writable else contextlib.nullcontext()
    ):
        yield


def erase(store: Store, selection: Selection, reason: str, delete: bool, force: bool) -> Erased:
    with erasing(store):
        erasure, inventory, found = erasure_for(store, selection, reason), Inventory(store), None
        with store.read() as txn:
            is_new = erasure.id not in erasures.ids(txn)
        doubts = unknown_fields(inventory, [field for field, _ in selection.where])
        if is_new:
            erasure, found = widened(inventory, erasure, doubts)
        job = Job(inventory, [erasure._replace(is_forced=erasure.is_forced or force)], found)
        report = job.report
        report.places += folders_holding(store, job.erasures, report)
        report.doubts = doubts
        if not delete:
            return report
        owners.require_force(job.others_work(), force)
        (report := carry_out(job)).doubts = doubts
    finish(store, report)
    return report


def carry_out(job: Job) -> Erased:
    """Call it while `erasing`."""
    store, folders = job.inventory.store, [place for place in job.report.places if place.sort == "step folder"]
    with store.write() as txn:
        erasures.advance(txn, job.erasures, Stage.KNOWN)
    while True:
        with contextlib.suppress(_ArrivedError):
            job.apply()
            return job.report
        clean = set(job.inventory.ids) - job.found.objects.keys()
        job = Job(Inventory(store, clean.__contains__), job.erasures)
        job.report.places += folders


def finish(store: Store, report: Erased, mirror_in_use: Path | None = None) -> None:
    """Whatever any erasure still has to do here, as after a kill."""
    with erasing(store):
        with store.read() as txn:
            unapplied = erasures.load_all(txn, erasures.ids(txn, Stage.APPLIED))
        if unapplied:
            report.places += carry_out(Job(Inventory(store), unapplied)).places
    with store.read() as txn:
        unwiped = erasures.load_all(txn, erasures.ids(txn, Stage.WIPED))
    if not unwiped:
        return
    obstacles = Erased([])
    for place in folders_holding(store, unwiped, obstacles):
        attempts.remove(Path(place.name or ""))
    mirrors.sweep(store, delete=True, purge=True)
    for mirror in (each for each in (store.path / "tmp").glob("mirror-*") if each != mirror_in_use):
        obstacles.left.append(
            f"{mirror} may have a copy, and is in use or another user's: erase again later, or as them"
        )
    if not wipe(store):
        obstacles.left.append("a running command uses the bytes, or the disk is full: erase again later")
    report.left = list(dict.fromkeys(report.left + obstacles.left))
    if not obstacles.left:
        with store.write() as txn:
            erasures.advance(txn, unwiped, Stage.WIPED)


def folders_holding(store: Store, given: Sequence[Erasure], report: Erased) -> list[Place]:
    """The files in the kept folders of unfinished builds."""
    with store.read() as txn:
        kept, matcher, places = attempts.all_attempts(txn), Matcher(given), list[Place]()
    for each in kept:
        if each.is_there and os.access(each.log_path, os.W_OK):
            places += [Place("step folder", path, owner=each.user) for path in files_below(matcher, each.scratch)]
        elif os.path.lexists(each.scratch) or each.host != os.uname().nodename:
            report.left.append(f"{each.folder} may have a copy: erase again as {each.user} on {each.host}")
    return places
