"""One output of a run. It lies in rows, and has a record of its own only once it is labelled."""

from collections.abc import Iterable
from typing import Annotated, Any

from cas.graph import objects
from cas.graph.kinds.base import Record
from cas.graph.kinds.rules import Count, Id, Json, Rule
from cas.graph.links import Link, Relation
from cas.store.catalogue.transaction import Transaction


class TraceRecord(Record):
    """As in an example, text is hashed as given."""

    object_kind = "trace"
    is_step_input = False
    is_row = True

    example: Id
    run: Id
    repeat_index: Count
    output: Json
    contexts: Annotated[list[Json] | None, Rule(lambda contexts: contexts or None)] = None

    def links(self) -> Iterable[Link]:
        return [Link(Relation.MADE_FROM, "example", self.example), Link(Relation.MADE_FROM, "run", self.run)]

    def inputs_shown(self, txn: Transaction) -> list[Any]:
        return objects.load(txn, self.example).inputs_shown(txn)
