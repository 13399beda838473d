"""What a store's erasures keep out. A store with none is spared the imports."""

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from cas.graph import erasures
from cas.store.store import Store

if TYPE_CHECKING:
    from cas.datasets.erased_rows import Matcher

T = TypeVar("T")
BLANK = "[erased]"
_last: dict[frozenset[str], "Matcher"] = {}


def matcher_of(store: Store) -> "Matcher | None":
    with store.read() as txn:
        if not (ids := frozenset(erasures.ids(txn))) or ids in _last:
            return _last.get(ids)
        known = erasures.load_all(txn)
    from cas.datasets.erased_rows import Matcher

    _last.clear()
    return _last.setdefault(ids, Matcher(known))


def blanker(store: Store) -> Callable[[T], T | str]:
    """For the notes and messages that come in after an erasure."""
    matcher = matcher_of(store)
    return lambda text: BLANK if matcher and isinstance(text, str) and matcher.in_value(text) else text
