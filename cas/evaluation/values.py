"""Recorded scores as numbers."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cas.errors import BadInputError

Floats = NDArray[np.float64]

# Inspect's letters are for correct, partial, incorrect and no answer.
_LETTERS = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}
_WORDS = {"pass": 1.0, "true": 1.0, "yes": 1.0, "fail": 0.0, "false": 0.0, "no": 0.0, "unknown": math.nan}
MISSING = "it has no such score"


def number_of(score: Any) -> float:
    """NaN for one that says that it is unknown."""
    if isinstance(score, dict) and "value" in score:
        score = score["value"]
    if score is None or score == "":
        raise BadInputError(MISSING)
    if isinstance(score, str):
        score = _LETTERS.get(score, _WORDS.get(score.strip().lower(), score))
    try:
        if not math.isinf(number := float(score)):
            return number
    except (TypeError, ValueError, OverflowError):
        pass
    raise BadInputError(f"a score is a finite number, a boolean, an outcome, or C, P, I or N; not {score!r:.60}")


class Column(NamedTuple):
    """One field's scores in some rows."""

    values: Floats
    """One for each row, or for each entry of its list."""
    lengths: NDArray[np.int32]
    """Of each row's list; 0 for a single score."""
    causes: NDArray[np.object_]
    """For each row, why it has no score, or None."""


def column_of(scores: list[Any]) -> Column:
    lengths, causes = np.zeros(len(scores), np.int32), np.full(len(scores), None, object)
    if set(map(type, scores)) <= {float, bool} and not np.isinf(plain := np.array(scores, np.float64)).any():
        return Column(plain, lengths, causes)
    values: list[float] = []
    known: dict[Any, float] = {}
    for row, score in enumerate(scores):
        try:
            if type(score) is list and score:
                values += list(map(number_of, score))
                lengths[row] = len(score)
            elif type(score) in (str, int):
                values.append(known[score] if score in known else known.setdefault(score, number_of(score)))
            else:
                values.append(number_of(score))
        except BadInputError as error:
            values.append(math.nan)
            causes[row] = error.message
    return Column(np.array(values, np.float64), lengths, causes)


def joined_columns(columns: list[Column]) -> Column:
    values, lengths, causes = zip(*columns, strict=True)
    return Column(np.concatenate(values), np.concatenate(lengths), np.concatenate(causes))
