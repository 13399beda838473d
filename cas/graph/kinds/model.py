"""Named tensors. Its id is the fingerprint of every checkpoint that holds them."""

from collections.abc import Iterable
from typing import Annotated

from cas.graph import links, objects
from cas.graph.forms import Form, Weights
from cas.graph.kinds.base import Record
from cas.graph.kinds.rules import Id, Rule, Text
from cas.graph.links import Link, Relation
from cas.graph.origins import Use
from cas.store.catalogue.transaction import Transaction


def _by_name(tensors: list[tuple[str, str]]) -> list[tuple[str, str]]:
    if len(dict(tensors)) != len(tensors):
        raise ValueError("two tensors have the same name")
    return sorted(tensors)


class ModelRecord(Record):
    object_kind = "model"
    through_role = "weights of"

    tensors: Annotated[list[tuple[Text, Id]], Rule(_by_name)]

    def links(self) -> Iterable[Link]:
        return [Link(Relation.TENSOR, name, tensor) for name, tensor in self.tensors]

    def form(self, use: Use) -> Form:
        return Weights(dict(self.tensors))


def model_of(txn: Transaction, id: str, subfolder: str = "") -> str | None:
    """The model that an object is, or that a checkpoint holds."""
    if objects.kind_of(txn, id) == ModelRecord.object_kind:
        return id
    return next((link.target for link in links.of(txn, id, Relation.WEIGHTS) if link.name == subfolder), None)


def tensors_of(txn: Transaction, model: str) -> dict[str, str]:
    return dict(objects.load_as(txn, model, ModelRecord).tensors)
