"""Rows in their order, and the mapping that says which fields are the example."""

from collections.abc import Collection
from dataclasses import field
from typing import Annotated, Any

from cas.graph import objects
from cas.graph.forms import Form, JsonLines
from cas.graph.kinds.base import Fields, Record
from cas.graph.kinds.rules import Flag, Id, Json, Rule, Text, validated
from cas.graph.origins import Use
from cas.identity.formulas import blob_id_of
from cas.store.catalogue.tables import Table, number_key
from cas.store.catalogue.transaction import Transaction
from cas.store.contents import RowList

_Index = Annotated[int, Rule(strict=True)]
_FieldPath = list[Text | _Index | tuple[_Index | None, _Index | None]]


def _valid_mapping(value: Any) -> dict[str, Any]:
    return vars(validated(_MappingFields, value))


class _MappingFields(Fields):
    input: Annotated[list[_FieldPath], Rule(min_length=1)]
    reference: _FieldPath | None = None
    group: _FieldPath | None = None
    tags: list[_FieldPath] = field(default_factory=list)
    raw: Flag = False
    traces: dict[str, Json] | None = None


class DatasetRecord(Record):
    object_kind = "dataset"
    has_bytes = True
    made_by = "add"

    rows_digest: Id
    mapping: Annotated[dict[str, Any], Rule(before=_valid_mapping)]

    def form(self, use: Use) -> Form:
        return JsonLines((use.id,))

    def bytes_digest(self) -> str:
        return self.rows_digest

    def index(self, txn: Transaction, id: str) -> None:
        txn.put(Table.ROWS_DIGESTS, bytes.fromhex(self.rows_digest + id))

    def unindex(self, txn: Transaction, id: str) -> None:
        txn.delete(Table.ROWS_DIGESTS, bytes.fromhex(self.rows_digest + id))


def ids_of_bytes(txn: Transaction, digest: str) -> list[str]:
    """The id of these very bytes as a blob, stored or not, and those of the datasets whose rows they are."""
    return [blob_id_of(digest), *(key[32:].hex() for key in txn.keys(Table.ROWS_DIGESTS, bytes.fromhex(digest)))]


def drawing_on(txn: Transaction, batches: Collection[int]) -> list[str]:
    """The datasets that are listed under these batches. Add `MANY_BATCHES` to get all that may hold their rows."""
    keys = (key for batch in sorted(batches) for key in txn.keys(Table.BATCH_USERS, number_key(batch)))
    return list(dict.fromkeys(key[8:].hex() for key in keys))


def row_list(txn: Transaction, id: str) -> RowList | None:
    return objects.find_contents_as(txn, id, RowList)
