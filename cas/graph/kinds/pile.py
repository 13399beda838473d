"""A dataset's train, dev or test rows under one split set."""

from collections.abc import Iterable

from cas.graph.forms import Form, JsonLines
from cas.graph.kinds.base import Record
from cas.graph.kinds.rules import Id
from cas.graph.links import Link, Relation
from cas.graph.origins import Use
from cas.identity.piles import Pile


class PileRecord(Record):
    object_kind = "pile"
    made_by = "split"
    through_role = "cut from"
    keeps_makers = False  # or else the other piles would be pushed with it

    dataset: Id
    """Of its own rows."""
    split_set: Id
    pile: Pile

    def links(self) -> Iterable[Link]:
        return [Link(Relation.BODY, "", self.dataset)]  # a split set is never collected, so it needs none

    def form(self, use: Use) -> Form:
        return JsonLines((use.id,))
