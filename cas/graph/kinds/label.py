"""An annotator's answer to a criterion, on one trace."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal

from cas.graph import links, objects
from cas.graph.kinds.base import Record
from cas.graph.kinds.rules import Id, Name, Rule, Text
from cas.graph.links import Link, Relation
from cas.store.catalogue.transaction import Transaction


class LabelRecord(Record):
    object_kind = "label"
    is_step_input = False
    is_row = True

    trace: Id
    criterion: Id
    annotator: Name
    outcome: Literal["PASS", "FAIL", "UNKNOWN"]
    note: Text | None = None
    inclusion_probability: Annotated[float, Rule(strict=True, gt=0, le=1)] = 1.0

    def links(self) -> Iterable[Link]:
        return [Link(Relation.MADE_FROM, "trace", self.trace), Link(Relation.MADE_FROM, "criterion", self.criterion)]

    def inputs_shown(self, txn: Transaction) -> list[Any]:
        return objects.load(txn, self.trace).inputs_shown(txn)


def labels_on(txn: Transaction, trace: str) -> dict[str, LabelRecord]:
    records = {id: objects.load(txn, id) for id in links.targets(links.to(txn, trace, Relation.MADE_FROM))}
    return {id: record for id, record in records.items() if isinstance(record, LabelRecord)}
