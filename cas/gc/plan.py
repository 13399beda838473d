"""What a gc will do. These rules serve a local store and a remote alike."""

import json
import re
from collections.abc import Callable
from datetime import datetime, timedelta

from cas.errors import DamagedError, UsageError
from cas.gc import tidying
from cas.gc.marking import Marks
from cas.gc.report import GcReport, list_items, list_kept
from cas.gc.survey import Survey
from cas.store.catalogue.tables import Table
from cas.store.contents import Contents, Listing, Made, RowList, from_json
from cas.store.stamp import now
from cas.store.store import Store

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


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


class Plan:
    def __init__(
        self, store: Store, cutoff: datetime, purge: bool, writing: bool, survey: Callable[[Marks], Survey]
    ) -> None:
        try:
            self.marks = Marks(store, cutoff, purge)
            self.survey = survey(self.marks)
        except DamagedError as error:
            raise DamagedError(f"gc deletes nothing while a live object cannot be read: {error.message}") from None
        unkept = ((key.hex(), value) for key, value in store.scan(Table.CONTENTS) if not self.marks.keeps(key.hex()))
        decoded = ((id, from_json(json.loads(value))) for id, value in unkept if value)
        dead: dict[str, Contents] = {id: contents for id, contents in decoded if not isinstance(contents, Made)}
        self.dead = sorted(dead, key=lambda id: (not isinstance(dead[id], RowList), not isinstance(dead[id], Listing)))
        """The objects that lose their contents. Rows and folders go ahead of their files, so none is part there."""
        self.going = self.survey.worth_rewriting(purge)
        self.purgeable = tidying.purgeable(store, self.marks.records) if purge else []
        self.report = report = GcReport(writing, purged_records=len(self.purgeable))
        report.leftover_bytes = sum(self.survey.leftovers.values())
        report.freed_bytes = report.leftover_bytes + sum(segment.dead for segment in self.going)
        report.deferred_bytes = sum(s.dead for s in self.survey.segments.values()) - sum(s.dead for s in self.going)
        list_items(store, self.marks, dead, self.going, report)
        list_kept(store, self.marks, report)
