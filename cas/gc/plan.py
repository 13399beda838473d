"""What a gc will do. These rules serve a local store and a remote alike."""

import json
from collections.abc import Callable

from cas.errors import DamagedError
from cas.gc import tidying
from cas.gc.grace import Grace
from cas.gc.marking import Marks
from cas.gc.rebasing import Rebasing
from cas.gc.report import GcReport, list_items, list_kept
from cas.gc.survey import Survey
from cas.store.catalogue.tables import Table
from cas.store.contents import Contents, Listing, Made, RowList, from_json
from cas.store.store import Store


class Plan:
    """With no `grace` it takes no object at all, and wipes every byte that none has."""

    def __init__(
        self, store: Store, grace: Grace | None, purge: bool, writing: bool, survey: Callable[[Marks], Survey]
    ) -> None:
        try:
            self.marks = Marks(store, grace, purge)
            self.survey = survey(self.marks)
            segments = self.survey.segments.values() if self.marks.mere_bases else ()
            extents = {chunk: extent for segment in segments for chunk, extent in segment.chunks.items()}
            self.rebasing = Rebasing(store, self.marks, extents, purge or grace is None)
        except DamagedError as error:
            raise DamagedError(f"gc deletes nothing while a live object cannot be read: {error.message}") from None
        unkept = ((key.hex(), value) for key, value in store.scan(Table.CONTENTS) if not self.marks.keeps(key.hex()))
        decoded = ((id, from_json(json.loads(value))) for id, value in unkept if value)
        dead: dict[str, Contents] = {id: contents for id, contents in decoded if not isinstance(contents, Made)}
        self.dead = sorted(dead, key=lambda id: (not isinstance(dead[id], RowList), not isinstance(dead[id], Listing)))
        """The objects that lose their contents. Rows and folders go ahead of their files, so none is part there."""
        self.going = self.survey.worth_rewriting(purge or grace is None)
        self.purgeable = tidying.purgeable(store, self.marks.records) if purge else []
        self.report = report = GcReport(writing, purged_records=len(self.purgeable))
        report.leftover_bytes = sum(self.survey.leftovers.values())
        report.freed_bytes = report.leftover_bytes + sum(segment.dead for segment in self.going)
        report.deferred_bytes = sum(s.dead for s in self.survey.segments.values()) - sum(s.dead for s in self.going)
        report.freed_bytes = max(report.freed_bytes + sum(self.rebasing.savings.values()), 0)
        report.base_bytes = self.rebasing.kept_bytes
        list_items(store, self.marks, dead, self.going, self.rebasing.savings, report)
        list_kept(store, self.marks, report)
