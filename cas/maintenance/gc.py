"""`gc`: marks, reports, and if asked sweeps."""

import contextlib
import json
import re
import shutil
from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import partial

from cas.errors import ConflictError, DamagedError, StoreError, UsageError
from cas.maintenance import tidying
from cas.maintenance.marking import Marks
from cas.maintenance.report import GcReport, list_items, list_kept
from cas.maintenance.survey import Segment, Survey
from cas.maintenance.sweeping import Sweeper
from cas.store import journal, objects, segments
from cas.store.claims import claim
from cas.store.disk import file_sizes, fill_reserve, is_full, with_reserve
from cas.store.leases import Lease
from cas.store.objects import Contents
from cas.store.stamp import now
from cas.store.store import Store
from cas.store.tables import Table

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_WASTED_CATALOGUE_SHARE = 0.5


def cutoff_of(grace: timedelta | str) -> datetime:
    """What was released before this moment has waited long enough."""
    if isinstance(grace, str):
        if not (match := re.fullmatch(r"(\d{1,4}(?:\.\d+)?)([smhdw])|0", grace)):
            raise UsageError(f"{grace!r} is not a duration", "--grace 14d; the units are s, m, h, d and w")
        grace = timedelta(seconds=float(match[1]) * _UNITS[match[2]] if match[1] else 0)
    if grace < timedelta(0):
        raise UsageError("the grace period must not be negative")
    # With no grace at all, another host's fast clock must not hold anything back.
    return now() - grace if grace else now() + timedelta(days=1)


def collect(store: Store, delete: bool, grace: timedelta | str, purge: bool) -> GcReport:
    cutoff = cutoff_of(grace)
    if not delete:
        return _Plan(store, cutoff, purge, writing=False).report
    with claim(store, "gc", "waiting for another gc to finish"):
        try:
            return with_reserve(store.path, lambda: _delete(store, cutoff, purge))
        finally:
            fill_reserve(store.path, sum(file_sizes(store.path / "segments").values()))


class _Plan:
    def __init__(self, store: Store, cutoff: datetime, purge: bool, writing: bool) -> None:
        try:
            self.marks = Marks(store, cutoff, purge)
            self.survey = Survey(store, writing)
            self.survey.weigh(self.marks)
        except DamagedError as error:
            raise DamagedError(f"gc deletes nothing while a live object cannot be read: {error.message}") from None
        dead: dict[str, Contents] = {}
        self.kinds: dict[str, str] = {}
        for key, value in store.scan(Table.CONTENTS):
            if value is not None and not self.marks.keeps(id := key.hex()):
                with store.read() as txn:
                    kind = objects.get(txn, id).kind
                if kind in objects.KINDS_WITH_BYTES:
                    dead[id], self.kinds[id] = json.loads(value), kind
        self.going = self.survey.worth_rewriting(purge)
        self.purgeable = tidying.purgeable(store, self.marks.records) if purge else []
        self.report = report = GcReport(writing, purged_records=len(self.purgeable))
        report.leftover_bytes = sum(self.survey.leftovers.values())
        report.freed_bytes = report.leftover_bytes + sum(segment.dead for segment in self.going)
        report.deferred_bytes = sum(s.dead for s in self.survey.segments.values()) - sum(s.dead for s in self.going)
        list_items(store, self.marks, dead, self.going, report)
        list_kept(store, self.marks, report)


def _delete(store: Store, cutoff: datetime, purge: bool) -> GcReport:
    with Lease(store) as lease:
        with store.write() as txn:
            journal.start(txn, lease.number)
        try:
            plan = _Plan(store, cutoff, purge, writing=True)
            sweeper = Sweeper(store, lease, plan.marks)
            sweeper.remove_files(plan.survey.leftovers)
            sweeper.drop_contents(plan.kinds)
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
