"""`gc`: marks, reports, and if asked sweeps."""

import contextlib
import shutil
from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import partial

from cas.errors import ConflictError, DamagedError, StoreError
from cas.files.index import drop_indexes
from cas.gc import step_folders, tidying
from cas.gc.plan import Plan, cutoff_of
from cas.gc.report import GcReport
from cas.gc.survey import Segment, survey_local
from cas.gc.sweeping import Sweeper
from cas.store import mirrors, segments, spilling
from cas.store.disk import file_sizes, fill_reserve, is_full, with_reserve
from cas.store.locks import journal
from cas.store.locks.claims import GC_CLAIM, claim
from cas.store.locks.leases import Lease
from cas.store.store import Store

_WASTED_CATALOGUE_SHARE = 0.5


def collect(store: Store, delete: bool, grace: timedelta | str, purge: bool) -> GcReport:
    cutoff = cutoff_of(grace)
    if not delete:
        report = _dry_run(store, cutoff, purge)
    else:
        with claim(store, GC_CLAIM, "waiting for another gc to finish"):
            try:
                report = with_reserve(store.path, lambda: _delete(store, cutoff, purge))
            finally:
                fill_reserve(store.path, sum(file_sizes(store.path / "segments").values()))
    downloads = mirrors.sweep(store, delete, purge)
    if delete and purge:
        drop_indexes(store)
    report.leftover_bytes += downloads
    report.freed_bytes += downloads
    step_folders.sweep(store, cutoff, delete, report)
    return report


def _plan(store: Store, cutoff: datetime, purge: bool, writing: bool) -> Plan:
    return Plan(store, cutoff, purge, writing, lambda marks: survey_local(store, marks, writing))


def _dry_run(store: Store, cutoff: datetime, purge: bool) -> GcReport:
    """It takes no claim, so a writer may move bytes out of the catalogue while it looks."""
    while True:
        spills = spilling.count(store)
        try:
            return _plan(store, cutoff, purge, writing=False).report
        except DamagedError:
            if spilling.count(store) == spills:
                raise


def _delete(store: Store, cutoff: datetime, purge: bool) -> GcReport:
    with Lease(store) as lease:
        with store.write() as txn:
            journal.start(txn, lease.number)
        try:
            plan = _plan(store, cutoff, purge, writing=True)
            sweeper = Sweeper(store, lease, plan.marks)
            sweeper.remove_files(plan.survey.leftovers)
            sweeper.drop_contents(plan.dead)
            for group in _groups(plan.going):
                with _if_there_is_room():
                    with_reserve(store.path, partial(_rewrite, sweeper, group))
            with _if_there_is_room(), contextlib.suppress(ConflictError, DamagedError):
                tidying.prune_index(sweeper, purge)
            tidying.drop_stale_entries(sweeper)
            if purge:
                tidying.purge_records(sweeper, cutoff, plan.purgeable)
        finally:
            with contextlib.suppress(StoreError, OSError), store.write() as txn:
                journal.stop(txn, lease.number)
    before = sum(size for name, size in file_sizes(store.path).items() if name.startswith("data."))
    if purge or store.catalogue.wasted_share(store.reporter.notice) > _WASTED_CATALOGUE_SHARE:
        with _if_there_is_room():
            store.catalogue.compact(store.reporter.notice)
    after = sum(size for name, size in file_sizes(store.path).items() if name.startswith("data."))
    plan.report.deferred_bytes += sum(segment.dead for segment in plan.going if segment.chunks or segment.packs)
    plan.report.freed_bytes = max(sweeper.freed + before - after, 0)
    return plan.report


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
