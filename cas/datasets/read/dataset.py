"""A stored dataset."""

from typing import NamedTuple

from cas.datasets.mapping.fields import Mapping
from cas.errors import UsageError
from cas.graph import objects
from cas.graph.objects import Contents
from cas.store.store import Store


class Dataset(NamedTuple):
    id: str
    rows_digest: str
    mapping: Mapping
    contents: Contents

    @property
    def rows(self) -> int:
        return int(self.contents["rows"])


def load_dataset(store: Store, id: str) -> Dataset:
    """A dataset, or the dataset of a pile's rows."""
    with store.read() as txn:
        stored = objects.get(txn, id)
        if stored.kind == "pile":
            id = stored.value[1]
            stored = objects.get(txn, id)
        if stored.kind != "dataset":
            raise UsageError(f"{id[:12]} is a {stored.kind}, not a dataset")
        _, rows_digest, mapping = stored.value
        return Dataset(id, rows_digest, Mapping.from_json(mapping), objects.contents(txn, id))
