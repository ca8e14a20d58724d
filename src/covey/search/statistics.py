"""A score over seeds, with an interval. SciPy is imported only here."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

LEAST_FOR_BOOTSTRAP = 10  # with fewer seeds a bootstrap's interval is clearly too narrow
RESAMPLES = 5_000


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float
    count: int

    @property
    def method(self) -> str:
        is_robust = self.count >= LEAST_FOR_BOOTSTRAP
        return "interquartile mean with a bootstrap interval" if is_robust else "mean with a Student-t interval"


def mean_estimate(values: Sequence[float], level: float = 0.95) -> Estimate:
    """With Student's interval."""
    from scipy.special import stdtrit

    sample, count = np.asarray(values, np.float64), len(values)
    if count < 2:
        return Estimate(float(sample[0]) if count else math.nan, -math.inf, math.inf, count)
    if sample.min() == sample.max():
        return Estimate(float(sample[0]), float(sample[0]), float(sample[0]), count)
    mean, reach = (
        float(sample.mean()),
        float(stdtrit(count - 1, (1 + level) / 2) * sample.std(ddof=1) / math.sqrt(count)),
    )
    return Estimate(mean, mean - reach, mean + reach, count)


def estimate(values: Sequence[float], level: float = 0.95) -> Estimate:
    """Over seeds, of which a few may fail altogether."""
    from scipy import stats

    sample, count = np.asarray(values, np.float64), len(values)
    if count < LEAST_FOR_BOOTSTRAP or sample.min() == sample.max():
        return mean_estimate(values, level)
    quantile = stats.t.ppf((1 + level) / 2, count - 1)

    def interquartile_mean(resamples: Any, axis: int = -1) -> Any:
        return stats.trim_mean(resamples, 0.25, axis=axis)

    # Percentiles of a small sample's bootstrap lie too close together, so they are taken further out by as much as
    # Student's t lies beyond the normal (Hesterberg 2015, "expanded percentile interval").
    expanded = 1 - 2 * stats.norm.sf(math.sqrt(count / (count - 1)) * quantile)
    low, high = stats.bootstrap(
        (sample,),
        interquartile_mean,
        n_resamples=RESAMPLES,
        confidence_level=expanded,
        method="percentile",
        random_state=0,
    ).confidence_interval
    return Estimate(float(interquartile_mean(sample)), float(low), float(high), count)
