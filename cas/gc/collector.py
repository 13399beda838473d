"""`gc`: marks, reports, and if asked sweeps."""

import contextlib
import shutil
from collections.abc import Iterator
from datetime import timedelta
from functools import partial

from cas.errors import ConflictError, DamagedError, StoreError
from cas.files.index import drop_indexes
from cas.gc import step_folders, tidying
from cas.gc.grace import Grace
from cas.gc.plan import Plan
from cas.gc.report import GcReport
from cas.gc.survey import Segment, survey_local
from cas.gc.sweeping import Sweeper
from cas.store import mirrors, segments, spilling
from cas.store.disk import file_sizes, fill_reserve, is_full, with_reserve
from cas.store.locks import journal
from cas.store.locks.claims import GC_CLAIM, claim
from cas.store.locks.leases import Lease
from cas.store.store import Store

_WASTED_CATALOGUE_SHARE, _WIPES = 0.5, 3


def collect(store: Store, delete: bool, period: timedelta | str, purge: bool, force: bool) -> GcReport:
    grace = Grace(store, period, force)
    report = _claim_and_delete(store, grace, purge) if delete else _dry_run(store, grace, purge)
    downloads = mirrors.sweep(store, delete, purge)
    if delete and purge:
        drop_indexes(store)
    report.leftover_bytes += downloads
    report.freed_bytes += downloads
    step_folders.sweep(store, grace, delete, report)
    return report


def wipe(store: Store) -> bool:
    """Take no object, but every byte that none has. Says whether it could."""
    drop_indexes(store)
    # A command that ran meanwhile may have held a segment for a moment.
    return any(not _claim_and_delete(store, None, False).deferred_bytes for _ in range(_WIPES))


def _claim_and_delete(store: Store, grace: Grace | None, purge: bool) -> GcReport:
    with claim(store, GC_CLAIM, "waiting for another gc to finish"):
        try:
            return with_reserve(store.path, lambda: _delete(store, grace, purge))
        finally:
            fill_reserve(store.path, sum(file_sizes(store.path / "segments").values()))


def _plan(store: Store, grace: Grace | None, purge: bool, writing: bool) -> Plan:
    return Plan(store, grace, purge, writing, lambda marks: survey_local(store, marks, writing))


def _dry_run(store: Store, grace: Grace, purge: bool) -> GcReport:
    """It takes no claim, so a writer may move bytes out of the catalogue while it looks."""
    while True:
        spills = spilling.count(store)
        try:
            return _plan(store, grace, purge, writing=False).report
        except DamagedError:
            if spilling.count(store) == spills:
                raise


def _delete(store: Store, grace: Grace | None, purge: bool) -> GcReport:
    plan, rewritten = _sweep(store, grace, purge), 0
    if plan.rebasing.moves:
        try:
            with _if_there_is_room():
                for size in plan.rebasing.carry_out():
                    rewritten += size
        except DamagedError as error:
            store.reporter.notice(f"warning: some removed weights stay, as others rest on them: {error.message}")
        second = _sweep(store, grace, purge)
        plan.report.take_in(second.report, rewritten)
        plan.report.deferred_bytes += second.rebasing.going_bytes
    return plan.report


def _sweep(store: Store, grace: Grace | None, purge: bool) -> Plan:
    with Lease(store) as lease:
        with store.write() as txn:
            journal.start(txn, lease.number)
        try:
            plan = _plan(store, grace, purge, writing=True)
            sweeper = Sweeper(store, lease, plan.marks)
            sweeper.remove_files(plan.survey.leftovers)
            if plan.marks.cut_short:
                with store.write() as txn:
                    tidying.tell_owners(txn, plan.marks, plan.dead)
            sweeper.drop_contents(plan.dead)
            for group in _groups(plan.going):
                with _if_there_is_room():
                    with_reserve(store.path, partial(_rewrite, sweeper, group))
            with _if_there_is_room(), contextlib.suppress(ConflictError, DamagedError):
                tidying.prune_index(sweeper, purge)
            tidying.drop_stale_entries(sweeper)
            if purge:
                tidying.purge_records(sweeper, plan.purgeable)
        finally:
            with contextlib.suppress(StoreError, OSError), store.write() as txn:
                journal.stop(txn, lease.number)
    before = sum(size for name, size in file_sizes(store.path).items() if name.startswith("data."))
    if grace is None:
        store.catalogue.compact(store.reporter.notice, afresh=True)
    elif purge or store.catalogue.wasted_share(store.reporter.notice) > _WASTED_CATALOGUE_SHARE:
        with _if_there_is_room():
            store.catalogue.compact(store.reporter.notice, afresh=purge)
    after = sum(size for name, size in file_sizes(store.path).items() if name.startswith("data."))
    plan.report.deferred_bytes += sum(segment.dead for segment in plan.going if segment.chunks or segment.packs)
    plan.report.freed_bytes = max(sweeper.freed + before - after, 0)
    return plan


def _rewrite(sweeper: Sweeper, group: list[Segment]) -> None:
    sweeper.rewrite(group, min(shutil.disk_usage(sweeper.store.path).free // 2, segments.SEGMENT_BYTES))


def _groups(going: list[Segment]) -> Iterator[list[Segment]]:
    """Segments whose live bytes fill one new segment. Those with none come first, and need no room at all."""
    group: list[Segment] = []
    size = 0
    for segment in going:
        if group and (size + segment.live > segments.SEGMENT_BYTES or (segment.live and not size)):
            yield group
            group, size = [], 0
        group.append(segment)
        size += segment.live
    if group:
        yield group


@contextlib.contextmanager
def _if_there_is_room() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if not is_full(error):
            raise
