"""An interval for a mean of values that come in clusters."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from statistics import NormalDist, fmean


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


def clustered_interval(values: Sequence[float], clusters: Sequence[Hashable]) -> tuple[float, float] | None:
    """95%, from the cluster-robust standard error, for differences of rates. None with fewer than two clusters."""
    mean, residuals = fmean(values), defaultdict[Hashable, float](float)
    for value, cluster in zip(values, clusters, strict=True):
        residuals[cluster] += value - mean
    if (count := len(residuals)) < 2:
        return None
    error = math.sqrt(count / (count - 1) * math.fsum(r * r for r in residuals.values())) / len(values)
    margin = t_quantile(count - 1) * error
    if error < 1e-12:  # no spread in a sample proves none in the population: the rule of three bounds it
        margin = 3 / count
    return max(mean - margin, -1), min(mean + margin, 1)
