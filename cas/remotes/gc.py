"""`gc --remote`: the plan of a local gc, carried out as one new state. Files go only once that state stands.

No clock or lock protects a push. If it began before that state, it cannot commit without noticing it, and then
sends again whatever it relied on that has gone.
"""

import math
import os
from datetime import timedelta

from cas.gc import tidying
from cas.gc.copying import copy_live
from cas.gc.grace import Grace
from cas.gc.marking import Marks
from cas.gc.plan import Plan
from cas.gc.report import GcReport
from cas.gc.survey import Survey
from cas.gc.sweeping import drop_contents
from cas.graph import objects, purged
from cas.remotes.files import Bundler, Uploader, is_draft, is_ours
from cas.remotes.mirror import Mirror, note_files
from cas.remotes.push.sending import Holdings
from cas.remotes.transports.interface import REQUESTS_AT_ONCE, Listed
from cas.store.catalogue.tables import Table, key_number, number_key
from cas.store.catalogue.transaction import Transaction
from cas.store.chunks.extents import Extent, save_extents
from cas.store.rows import packs
from cas.store.rows.packs import Pack
from cas.store.stamp import now
from cas.support.parallel import on_threads

# A file that nothing names may be part of a push that is still running, which would have to send it again.
_LONGEST_PUSH = timedelta(days=1)
# Beyond this, a new reader is better served by one file of the whole catalogue.
_MOST_STATES = 16

_Moved = tuple[str | None, Extent | Pack, Extent | Pack | None, Bundler]
"""A chunk's name, or None for a pack; its old and its new place; and what holds the new."""


def collect(mirror: Mirror, delete: bool, grace: Grace | None, purge: bool) -> GcReport:
    """With no `grace` it takes no object, but every byte that none has."""

    def attempt() -> GcReport:
        collector = _Collector(mirror, mirror.listing(), grace, purge, delete)
        if delete:
            collector.carry_out()
        if delete and collector.plan.rebasing.moves:
            mirror.sync()
            rewritten = _Collector(mirror, mirror.listing(), grace, purge, delete).rebase()
            mirror.sync()
            (second := _Collector(mirror, mirror.listing(), grace, purge, delete)).carry_out()
            collector.plan.report.take_in(second.plan.report, rewritten)
        return collector.plan.report

    return mirror.persist(attempt)


class _Collector:
    def __init__(
        self, mirror: Mirror, listing: dict[str, Listed], grace: Grace | None, purge: bool, delete: bool
    ) -> None:
        self._mirror, self._listing, self._wipes = mirror, listing, grace is None
        self.plan = Plan(mirror, grace, purge, delete, self._survey)
        with mirror.read() as txn:
            expired = self.plan.marks.expired if purge else ()
            self._purged = [
                v for v in expired if not purged.has(txn, v.subject) and not self.plan.marks.keeps(v.subject)
            ]
        with mirror.read() as txn:
            used = {key_number(key[32:]) for key in txn.keys(Table.ASSIGNMENT_FILES)} | self.plan.survey.segments.keys()
            doomed = {os.fsdecode(key) for key in txn.keys(Table.DOOMED)}
        self._unused = mirror.files.keys() - used
        named = {mirror.files[segment].name for segment in used if segment in mirror.files}.union(mirror.journal)
        strays = [f for name, f in listing.items() if name not in named and (is_ours(name) or is_draft(name))]
        drafts = (now() - _LONGEST_PUSH).timestamp() if grace else math.inf  # their writers would fail, not try again
        limit = max(grace.cutoff.timestamp(), drafts) if grace else math.inf
        self._leftovers = {
            f.name for f in strays if f.name in doomed or f.modified <= (limit if is_ours(f.name) else drafts)
        }
        report = self.plan.report
        report.leftover_bytes += (size := sum(listing[name].size for name in self._leftovers))
        report.freed_bytes += size
        report.deferred_bytes += sum(file.size for file in strays) - size

    def _survey(self, marks: Marks) -> Survey:
        lost = Holdings(self._mirror, self._listing).lost
        survey = Survey(self._mirror, lambda: {s: file.size for s, file in self._mirror.files.items() if s not in lost})
        survey.weigh(marks, read=False)
        return survey

    def rebase(self) -> int:
        """Gives the bytes that it has sent."""
        mirror, rebasing = self._mirror, self.plan.rebasing
        with mirror.uploader(self._listing) as uploader:
            bundler = Bundler(uploader, "chunks")
            new = {m.chunk: Extent.of(*bundler.append(each[1]), each) for m, each in rebasing.encoded(rebasing.moves)}
            bundler.finish()

            def write(txn: Transaction) -> None:
                note_files(txn, bundler.files)
                save_extents(txn, {chunk: bundler.placed(extent) for chunk, extent in new.items()})

            mirror.commit(write)
        mirror.let_go({extent.segment for move in rebasing.moves for extent in move.chain.values()})
        return sum(file.size for file in bundler.files)

    def carry_out(self) -> None:
        mirror, plan, sent = self._mirror, self.plan, self._mirror.sent
        has_work = plan.dead or plan.going or plan.purgeable or self._purged or self._leftovers or self._wipes
        if not (has_work or len(mirror.journal) > _MOST_STATES):
            return
        mirror.check_fit()
        with mirror.uploader(self._listing) as uploader:
            moved, bundlers = self._copy(uploader)
            doomed = mirror.commit(lambda txn: self._write(txn, moved, bundlers), new_epoch=True)
        for _ in on_threads(mirror.transport.delete, (f"data/{name}" for name in doomed), threads=REQUESTS_AT_ONCE):
            pass
        plan.report.freed_bytes = max(sum(self._listing[name].size for name in doomed) - mirror.sent + sent, 0)

    def _copy(self, uploader: Uploader) -> tuple[list[_Moved], list[Bundler]]:
        mirror, moved = self._mirror, []
        bundlers = {str(sort): Bundler(uploader, sort) for sort in ("rows", "lists", "chunks")}
        for done, segment in enumerate(self.plan.going):
            bundler = bundlers[mirror.files[segment.id].sort]
            for chunk, old in segment.parts():
                moved.append((chunk, old, copy_live(mirror, self.plan.marks, chunk, old, bundler.append), bundler))
            mirror.let_go([segment.id])
            mirror.reporter.progress("rewriting files", done, len(self.plan.going))
        for bundler in bundlers.values():
            bundler.finish()
        return moved, list(bundlers.values())

    def _write(self, txn: Transaction, moved: list[_Moved], bundlers: list[Bundler]) -> set[str]:
        """Gives the files to delete."""
        mirror, plan = self._mirror, self.plan
        tidying.tell_owners(txn, plan.marks, plan.dead)
        for version in self._purged:
            purged.note_objects(txn, version)
        for id in plan.dead:
            drop_contents(txn, id)
        # Removed versions stay in their histories, or the next push of an old clone would bring them back.
        for id in plan.purgeable:
            objects.delete(txn, id)
        for chunk, old, new, bundler in moved:
            if isinstance(new, Pack):
                packs.save_pack(txn, bundler.placed(new))
            elif isinstance(old, Pack):
                txn.delete(Table.PACKS, number_key(old.first))
            elif new is not None:
                txn.put(Table.CHUNKS, bytes.fromhex(chunk or ""), bundler.placed(new).to_bytes())
            else:
                txn.delete(Table.CHUNKS, bytes.fromhex(chunk or ""))
        going = self._unused | {segment.id for segment in plan.going}
        for segment in going:
            txn.delete(Table.FILES, number_key(segment))
        note_files(txn, fresh := [file for bundler in bundlers for file in bundler.files])
        doomed = self._leftovers.union(mirror.journal, (mirror.files[s].name for s in going)) - {f.name for f in fresh}
        for name in filter(is_ours, doomed):
            txn.put(Table.DOOMED, name.encode())
        return doomed & self._listing.keys()
