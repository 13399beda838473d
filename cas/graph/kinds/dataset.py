"""Rows in their order, and the mapping that says which fields are the example."""

from collections.abc import Collection
from dataclasses import field
from typing import Annotated, Any, Literal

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
_Operation = Annotated[dict[Literal["else", "until", "after", "keys"], Text | None], Rule(min_length=1, max_length=1)]
_FieldPath = list[Text | _Index | tuple[_Index | None, _Index | None] | _Operation]


def _valid_mapping(value: Any) -> dict[str, Any]:
    return {key: item for key, item in vars(validated(_MappingFields, value)).items() if key != "files" or item}


class _MappingFields(Fields):
    input: Annotated[list[_FieldPath], Rule(min_length=1)]
    reference: _FieldPath | None = None
    group: _FieldPath | None = None
    tags: list[_FieldPath] = field(default_factory=list)
    raw: Flag = False
    traces: dict[str, Json] | None = None
    files: list[Annotated[list[Text | _Index], Rule(min_length=1)]] = field(default_factory=list)


class DatasetRecord(Record):
    object_kind = "dataset"
    has_bytes = True
    made_by = "add"

    rows_digest: Id
    mapping: Annotated[dict[str, Any], Rule(before=_valid_mapping)]

    def hashed(self) -> Any:
        mapping, traces = self.mapping, self.mapping["traces"] or {}
        paths = [*mapping["input"], *mapping["tags"], mapping["reference"], mapping["group"], *traces.values()]
        has_operations = any(isinstance(step, dict) for path in paths if isinstance(path, list) for step in path)
        return [f"dataset-v{3 if 'files' in mapping else 2 if has_operations else 1}", self.rows_digest, mapping]

    @classmethod
    def fields_of(cls, hashed: Any) -> dict[str, Any]:
        is_newer = isinstance(hashed, list) and hashed[:1] in (["dataset-v2"], ["dataset-v3"])
        return super().fields_of(["dataset-v1", *hashed[1:]] if is_newer else hashed)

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
