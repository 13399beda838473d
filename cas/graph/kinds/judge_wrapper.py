"""What changes a judge's answers, such as a majority vote."""

from collections.abc import Iterable
from dataclasses import field

from cas.graph.kinds.base import Record
from cas.graph.kinds.rules import Id, Json, Name, Text
from cas.graph.links import Link, Relation


class JudgeWrapperRecord(Record):
    object_kind = "judge-wrapper"

    inner_judge: Id
    wrapper: Name
    config: dict[Text, Json] = field(default_factory=dict)

    def links(self) -> Iterable[Link]:
        return [Link(Relation.MADE_FROM, "inner judge", self.inner_judge)]
