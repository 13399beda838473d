"""A stored dataset."""

from typing import NamedTuple

from cas.datasets.mapping.fields import Mapping
from cas.errors import UsageError
from cas.graph import erasures, objects
from cas.graph.kinds.dataset import DatasetRecord
from cas.graph.kinds.pile import PileRecord
from cas.store.catalogue.transaction import Transaction
from cas.store.contents import RowList
from cas.store.store import Store


class Dataset(NamedTuple):
    id: str
    rows_digest: str
    mapping: Mapping
    contents: RowList

    @property
    def rows(self) -> int:
        return self.contents.rows


def mapping_of(txn: Transaction, id: str) -> Mapping:
    return Mapping.from_json(objects.load_as(txn, id, DatasetRecord).mapping)


def load_dataset(store: Store, id: str, name: str | None = None) -> Dataset:
    """A dataset, or the dataset of a pile's rows."""
    with store.read() as txn:
        if isinstance(record := objects.load(txn, id), PileRecord):
            record = objects.load(txn, id := record.dataset)
        if not isinstance(record, DatasetRecord):
            raise UsageError(f"{name or id[:12]} is a {objects.kind_of(txn, id)}, not a dataset")
        return Dataset(id, record.rows_digest, Mapping.from_json(record.mapping), objects.contents_as(txn, id, RowList))


def load_joined(store: Store, against: str) -> Dataset:
    """The examples of a run's file. Its mapping goes on naming a dataset that an erasure has replaced."""
    with store.read() as txn:
        id = erasures.standing_for(txn, against)
    return load_dataset(store, id)
