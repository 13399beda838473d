"""A salt, three ratios, and what keeps examples together."""

import math
from collections.abc import Sequence
from typing import Annotated

from cas.graph.kinds.base import Record
from cas.graph.kinds.rules import Rule, Text
from cas.identity.piles import DEFAULT_BY, DEFAULT_RATIOS, DEFAULT_SALT, SplitBy
from cas.identity.text import clean_name

# Adding 0.0 turns -0.0, which JSON spells differently, into 0.0.
_Ratio = Annotated[float, Rule(lambda ratio: ratio + 0.0, strict=True, ge=0, allow_inf_nan=False)]


def _sum_to_one(ratios: Sequence[float]) -> Sequence[float]:
    if not math.isclose(sum(ratios), 1, rel_tol=0, abs_tol=1e-12):
        raise ValueError(f"they must sum to 1, not {sum(ratios):.12g}")
    return ratios


class SplitSetRecord(Record):
    object_kind = "split-set"
    is_step_input = False

    salt: Annotated[Text, Rule(lambda salt: clean_name(salt, "salt"))] = DEFAULT_SALT
    ratios: Annotated[tuple[_Ratio, _Ratio, _Ratio], Rule(_sum_to_one)] = DEFAULT_RATIOS
    by: SplitBy = DEFAULT_BY
