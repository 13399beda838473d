"""The fields that cas adds to each row of an evaluator's log, so that an ordinary mapping can read it."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from cas.datasets.mapping.fields import Mapping
from cas.identity import bulk

INPUT, REFERENCE, OUTPUT, REPEAT = "cas_input", "cas_reference", "cas_output", "cas_repeat"
TASK, ITEM, SCORES, NOTES = "cas_task", "cas_item", "cas_scores", "cas_notes"
"""An item is what the evaluator counts once. Several may be the same example."""

Keys = NDArray[np.uint64]


def is_logged(mapping: Mapping) -> bool:
    return mapping.trace_paths().get("repeat") == (REPEAT,)


def short_keys(values: Iterable[Any]) -> Keys:
    """Eight bytes by which to tell values apart within one command. Null has 0."""
    keys = np.fromiter(map(xxh3_64_intdigest, map(bulk.encode, values)), np.uint64)
    return keys ^ np.uint64(xxh3_64_intdigest(b"null"))
