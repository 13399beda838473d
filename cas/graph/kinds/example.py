"""An input and its reference. It lies in rows, and has a record of its own only if something links to it."""

from typing import Annotated, Any

from cas.graph.kinds.base import Record
from cas.graph.kinds.rules import Json, Rule
from cas.store.catalogue.transaction import Transaction


def _present(value: object) -> object:
    if value is None:
        raise ValueError("an input must not be null")
    return value


class ExampleRecord(Record):
    """Text is hashed as given: whether it is normalised first is the mapping's choice."""

    object_kind = "example"
    is_step_input = False
    is_row = True

    input: Annotated[Json, Rule(_present)]
    reference: Json = None

    def inputs_shown(self, txn: Transaction) -> list[Any]:
        return [self.input]
