"""The piles and their limits. `bulk.draw_piles` makes the draw."""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Literal, get_args

Pile = Literal["train", "dev", "test"]
SplitBy = Literal["input", "group_id", "example_id"]

PILES: tuple[Pile, ...] = get_args(Pile)
DEFAULT_SALT = "v1"
DEFAULT_RATIOS = (0.2, 0.4, 0.4)
DEFAULT_BY: SplitBy = "input"


def pile_limits(ratios: Sequence[float]) -> list[int]:
    """For each pile, the first 32-bit draw that lies beyond it."""
    total = math.fsum(ratios)  # what `sum` gives depends on the Python version
    last = max(index for index, ratio in enumerate(ratios) if ratio > 0)
    shares = accumulate(ratio / total for ratio in ratios)
    # Scaling by a power of two is exact, so `draw < limit` is the same test as `draw / 16**8 < share`.
    return [16**8 if index >= last else min(math.ceil(share * 16**8), 16**8) for index, share in enumerate(shares)]
