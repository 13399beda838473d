"""What reading a large batch's rows has shown, so that a later add need not read them again."""

import base64
from collections.abc import Collection
from typing import Any

import numpy as np

from cas.store.catalogue.tables import Table, key_number
from cas.store.catalogue.transaction import Transaction
from cas.store.compression import compress, decompress
from cas.store.rows.lines import Indexes
from cas.store.sorting import Mask

LEAST_ROWS = 500


class BatchFacts:
    def __init__(self, lacking: Collection[str]) -> None:
        self.lacking = set(lacking)
        """Fields that none of its rows has."""
        self._normalized: list[Mask] = []

    def add(self, normalized: Mask) -> None:
        self._normalized.append(normalized)

    def to_json(self) -> dict[str, Any]:
        if len(flags := np.concatenate(self._normalized)) < LEAST_ROWS:
            return {}
        bits = base64.b64encode(compress(np.packbits(flags).tobytes())).decode() if flags.any() else ""
        return {"lacks": sorted(self.lacking), "normalized": bits}


def all_batches(txn: Transaction) -> dict[int, dict[str, Any]]:
    return {key_number(key): record for key, record in txn.load_all(Table.BATCHES)}


def normalized_slots(record: dict[str, Any]) -> Indexes:
    bits = decompress(base64.b64decode(record["normalized"])) if record["normalized"] else b""
    return np.flatnonzero(np.unpackbits(np.frombuffer(bits, np.uint8)))
