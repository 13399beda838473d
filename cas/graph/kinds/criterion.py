"""A question about a trace."""

from typing import Annotated

from cas.graph.kinds.base import Record
from cas.graph.kinds.rules import Name, Rule


class CriterionRecord(Record):
    object_kind = "criterion"

    name: Name
    question: Name
    version: Annotated[int, Rule(strict=True, ge=1)] = 1
