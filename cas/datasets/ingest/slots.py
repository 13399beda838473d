"""A slot is one example, repeat and task of a run. It takes one output."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cas.datasets.mapping import logged
from cas.datasets.mapping.extract import read_columns
from cas.datasets.mapping.logged import Keys, short_keys
from cas.graph.trace_table import FIELDS
from cas.store.sorting import Entries, heads

FILLING = np.dtype([("slot", "u8"), ("item", "u8"), ("content", "u8"), ("position", "i8")])
"""What one row puts in a slot."""
Fillings = NDArray[Any]

_ODD = np.uint64(0x9E3779B97F4A7C15)


def tasks_and_items(lines: bytes) -> tuple[Keys, Keys]:
    tasks, items = read_columns(lines, [(logged.TASK,), (logged.ITEM,)])
    return short_keys(tasks), short_keys(items)


def fillings_of(entries: Entries, keys: tuple[Keys, Keys] | None) -> Fillings:
    """For entries of a table of traces. `keys` has the task and the item of the row at each position."""
    traces, found = entries.view(FIELDS), np.zeros(len(entries), FILLING)
    found["slot"] = heads(traces["example"]) ^ (traces["repeat"].astype(np.uint64) * _ODD)
    found["content"], found["position"] = heads(traces["content"]), traces["position"]
    if keys is not None:
        found["slot"] ^= keys[0][found["position"]]
        found["item"] = keys[1][found["position"]]
    return found
