"""How long what was released is still kept."""

from collections.abc import Callable
from datetime import datetime, timedelta
from functools import cache

from cas.graph import owners
from cas.graph.dates import parse_duration
from cas.store.stamp import now
from cas.store.store import Store

USUAL = timedelta(days=14)


class Grace:
    """Without `force`, a period shorter than the usual one holds only for the user's own data."""

    def __init__(self, store: Store, given: timedelta | str, force: bool) -> None:
        period = parse_duration(given, "--grace")
        # With no grace at all, another host's fast clock must not hold anything back.
        self.cutoff = now() - period if period else now() + timedelta(days=1)
        self._for_others = self.cutoff if force else min(self.cutoff, now() - USUAL)

        def is_colleague(user: str) -> bool:
            with store.read() as txn:
                return owners.is_colleague(txn, user)

        self.is_colleague: Callable[[str], bool] = cache(is_colleague)

    def holds(self, time: str, owner: str) -> bool:
        moment = datetime.fromisoformat(time)
        return moment > self.cutoff or (moment > self._for_others and self.is_colleague(owner))

    def is_cut_short(self, time: str, owner: str) -> bool:
        """For a colleague."""
        return not self.holds(time, owner) and datetime.fromisoformat(time) > now() - USUAL and self.is_colleague(owner)
