"""A slot is one example, repeat and task of a run. It takes one output."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cas.datasets.mapping import logged
from cas.datasets.mapping.extract import read_columns
from cas.datasets.mapping.fields import Mapping
from cas.datasets.mapping.logged import short_keys
from cas.datasets.mapping.paths import FieldPath
from cas.graph.trace_table import FIELDS
from cas.store.sorting import Entries, heads

FILLING = np.dtype([(name, "u8") for name in ("slot", "item", "content", "said", "scores")] + [("position", "i8")])
"""What one row puts in a slot. `said` is its input and output, whatever its reference."""
Fillings = NDArray[Any]
Scored = Sequence[FieldPath] | None
"""The fields that a run is scored by. None if its new rows have no earlier ones to be held against."""

_ODD = np.uint64(0x9E3779B97F4A7C15)


def row_keys(mapping: Mapping, scored: Scored, lines: bytes) -> Fillings:
    """What each row says besides its traces. Its `slot` is only its task."""
    of_log = [(logged.TASK,), (logged.ITEM,), (logged.SCORES,)] if logged.is_logged(mapping) else []
    said = [] if scored is None else [*mapping.input, mapping.trace_paths()["output"]]
    keys, paths = np.zeros(lines.count(b"\n"), FILLING), [*of_log[:2], *said, *of_log[2:], *(scored or ())]
    columns = read_columns(lines, paths) if paths else []
    if of_log:
        keys["slot"], keys["item"] = short_keys(columns.pop(0)), short_keys(columns.pop(0))
    if said:
        keys["said"] = short_keys(zip(*columns[: len(said)], strict=True))
        for column in columns[len(said) :]:
            keys["scores"] = keys["scores"] * _ODD + short_keys(column)
    return keys


def fillings_of(entries: Entries, keys: Fillings) -> Fillings:
    """For entries of a table of traces. `keys` has those of the row at each position."""
    traces = entries.view(FIELDS)
    found: Fillings = keys[traces["position"]]
    found["slot"] ^= traces["repeat"].astype(np.uint64) * _ODD
    found["said"] ^= found["slot"]
    found["slot"] ^= heads(traces["example"])
    found["content"], found["position"] = heads(traces["content"]), traces["position"]
    return found
