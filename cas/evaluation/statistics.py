"""An interval for a mean of values that come in clusters."""

import math
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from cas.datasets.mapping.logged import Keys
from cas.evaluation.values import Floats
from cas.store.sorting import firsts

RATE, DIFFERENCE_OF_RATES = (0.0, 1.0), (-1.0, 1.0)


class Spread(NamedTuple):
    stderr: float
    interval: tuple[float, float] | None


def t_quantile(degrees: int) -> float:
    """Student's t at 0.975: exact for 1 and 2 degrees of freedom, and within 0.2% above by Fisher's series."""
    if degrees <= 2:
        return math.tan(math.pi * 0.475) if degrees == 1 else 0.95 * math.sqrt(2 / (1 - 0.95**2))
    z = NormalDist().inv_cdf(0.975)
    terms = (
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
        (79 * z**9 + 776 * z**7 + 1482 * z**5 - 1920 * z**3 - 945 * z) / 92160,
    )
    return z + sum(term / degrees**power for power, term in enumerate(terms, 1))


def are_rates(*values: Floats) -> bool:
    return all(each.min() >= 0 and each.max() <= 1 for each in values)


def clustered_spread(values: Floats, clusters: Keys, bounds: tuple[float, float] | None) -> Spread | None:
    """The cluster-robust standard error of the mean, and its 95% interval. None with fewer than two clusters."""
    mean = float(values.mean())
    residuals: Any = values - mean
    if not firsts(np.sort(clusters)).all():
        residuals = np.bincount(np.unique(clusters, return_inverse=True)[1], residuals)
    if (count := len(residuals)) < 2:
        return None
    error = math.sqrt(count / (count - 1) * float(np.square(residuals).sum())) / len(values)
    margin = t_quantile(count - 1) * error
    if error <= 1e-12 * max(abs(mean), 1):  # no spread in a sample proves none in the population
        if bounds is None:
            return Spread(0.0, None)
        error, margin = 0.0, 3 / count  # the rule of three
    low, high = bounds or (-math.inf, math.inf)
    return Spread(error, (max(mean - margin, low), min(mean + margin, high)))
