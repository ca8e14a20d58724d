"""Means and differences, with intervals. SciPy is imported only here."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from covey.common.arrays import Doubles

LEAST_FOR_BOOTSTRAP = 10  # with fewer seeds a bootstrap's interval is clearly too narrow
LEAST_EQUAL_VALUES = 30  # fewer often miss what happens one time in ten, and say nothing of how large that is
RESAMPLES = 5_000

STUDENT = "mean with a Student-t interval"
BINOMIAL = "mean with an exact binomial interval"
MOSTLY_EQUAL = "mean with an interval that allows for rare values"
BOOTSTRAP = "interquartile mean with a bootstrap interval"


@dataclass(frozen=True)
class Estimate:
    """`low` and `high` are infinite where the sample is too small to bound the value."""

    value: float
    low: float
    high: float
    count: int
    method: str = STUDENT


def unseen_share(count: int, chance: float = 0.05) -> float:
    """How common an event may be, if so many trials without one are to have this chance."""
    return float(1 - chance ** (1 / count))


def mean_estimate(values: Sequence[float], level: float = 0.95) -> Estimate:
    """The interval is Clopper and Pearson's for values of 0 or 1, and otherwise at least as wide as Student's."""
    sample, count = np.asarray(values, np.float64), len(values)
    if count < 2 or not np.isfinite(sample).all():
        return _unbounded(sample)
    mean = float(sample.mean())
    if _is_binary(sample):
        return Estimate(mean, *_binomial(float(sample.sum()), count, level), count, BINOMIAL)
    if not _is_constant(sample):
        return _of_varied(sample, level)
    if count < LEAST_EQUAL_VALUES:
        return _unbounded(sample, MOSTLY_EQUAL)
    # As for a run of ones: the values that were not seen may be off by the value's own size.
    value = float(sample[0])
    reach = abs(value) * unseen_share(count, (1 - level) / 2)
    return Estimate(value, value - reach, value + reach, count, MOSTLY_EQUAL)


def range_estimate(mean: float, least: float, most: float, count: int, level: float = 0.95) -> Estimate:
    """From a sample of which only these figures are known. It is taken to have the largest spread that they allow."""
    if count < 2 or least == most or not math.isfinite(most - least):
        return mean_estimate([mean] * max(count, 1), level)
    share = min(1.0, max(0.0, (mean - least) / (most - least)))
    low, high = (least + end * (most - least) for end in _binomial(share * count, count, level))
    if (least, most) == (0, 1):
        return Estimate(mean, low, high, count, BINOMIAL)
    reach = _student_reach(math.sqrt((most - mean) * max(0.0, mean - least) * count / (count - 1)), count, level)
    return Estimate(mean, min(low, mean - reach), max(high, mean + reach), count, MOSTLY_EQUAL)


def difference_estimate(first: Sequence[float], second: Sequence[float], level: float = 0.95) -> Estimate:
    """The mean of `first` less `second`, pair by pair."""
    ours, theirs = np.asarray(first, np.float64), np.asarray(second, np.float64)
    gaps, count = ours - theirs, len(first)
    if count < 2 or not np.isfinite(gaps).all():
        return _unbounded(gaps)
    if _is_binary(ours) and _is_binary(theirs):
        return _of_binary_pairs(gaps, level)
    if not _is_constant(gaps):
        return _of_varied(gaps, level)
    gap = float(gaps[0])
    if len(np.unique(ours)) == count > 2:  # each pair met other luck, and the pairing has taken all of it out
        return Estimate(gap, gap, gap, count)
    share = unseen_share(count, (1 - level) / 2)
    if share >= 0.5:
        return _unbounded(gaps, MOSTLY_EQUAL)
    # The pairs that were not seen may go as far the other way. This interval excludes 0 when the sign test does.
    reach = share * (2 * abs(gap) or float(np.abs(ours).max()))
    return Estimate(gap, gap - reach, gap + reach, count, MOSTLY_EQUAL)


def estimate(values: Sequence[float], level: float = 0.95) -> Estimate:
    """Over seeds, of which a few may fail altogether."""
    plain = mean_estimate(values, level)
    return _interquartile(np.asarray(values, np.float64), plain, level)


def lead_estimate(first: Sequence[float], second: Sequence[float], level: float = 0.95) -> Estimate:
    """Like `estimate`, for `first` less `second`, seed by seed."""
    plain = difference_estimate(first, second, level)
    return _interquartile(np.subtract(first, second, dtype=np.float64), plain, level)


def _is_binary(sample: Doubles) -> bool:
    return bool(((sample == 0) | (sample == 1)).all())


def _is_constant(sample: Doubles) -> bool:
    return math.isclose(sample.min(), sample.max())


def _unbounded(sample: Doubles, method: str = STUDENT) -> Estimate:
    if not len(sample):
        return Estimate(math.nan, -math.inf, math.inf, 0)
    value = float(sample[0]) if _is_constant(sample) else sum(sample.tolist()) / len(sample)
    return Estimate(value, -math.inf, math.inf, len(sample), method)


def _binomial(events: float, count: int, level: float) -> tuple[float, float]:
    from scipy.special import betaincinv

    low, high, tail = 0.0, 1.0, (1 - level) / 2
    if events > 0:
        low = float(betaincinv(events, count - events + 1, tail))
    if events < count:
        high = float(betaincinv(events + 1, count - events, 1 - tail))
    return low, high


def _student_reach(deviation: float, count: int, level: float) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(count - 1, (1 + level) / 2) * deviation / math.sqrt(count))


def _of_varied(sample: Doubles, level: float) -> Estimate:
    mean, count = float(sample.mean()), len(sample)
    reach = _student_reach(float(sample.std(ddof=1)), count, level)
    if np.unique(sample, return_counts=True)[1].max() <= count / 2:
        return Estimate(mean, mean - reach, mean + reach, count)
    # Student's interval falls short on the side of the few values that differ.
    low = min(mean - reach, -_upper_bound(-sample, level))
    high = max(mean + reach, _upper_bound(sample, level))
    return Estimate(mean, low, high, count, MOSTLY_EQUAL)


def _upper_bound(sample: Doubles, level: float) -> float:
    """For the mean of values within the sample's range. With two distinct values, it is the exact binomial bound.

    It is a quantile of the mean under flat Dirichlet weights, with the largest value counted once more (Gaffke's
    bound). A beta distribution with the same two moments stands in for that mean's.
    """
    from scipy.special import betaincinv

    least, width = float(sample.min()), float(np.ptp(sample))
    shares = np.append((sample - least) / width, 1.0)
    mean, variance = shares.mean(), shares.var() / (len(shares) + 1)
    weight = mean * (1 - mean) / variance - 1
    return least + width * float(betaincinv(mean * weight, (1 - mean) * weight, (1 + level) / 2))


def _of_binary_pairs(gaps: Doubles, level: float) -> Estimate:
    """It joins the exact intervals of the shares of pairs won and lost, as Newcombe's method does Wilson's."""
    count = len(gaps)
    won, lost = int((gaps > 0).sum()), int((gaps < 0).sum())
    (least_won, most_won), (least_lost, most_lost) = _binomial(won, count, level), _binomial(lost, count, level)
    opposition = 1.0  # minus the correlation of the two shares
    if won + lost < count:
        opposition = math.sqrt(won * lost / ((count - won) * (count - lost)))

    def joined(one: float, other: float) -> float:
        return math.sqrt(one**2 + other**2 + 2 * opposition * one * other)

    gap = (won - lost) / count
    low = gap - joined(won / count - least_won, most_lost - lost / count)
    high = gap + joined(most_won - won / count, lost / count - least_lost)
    return Estimate(gap, low, high, count, BINOMIAL)


def _interquartile(sample: Doubles, plain: Estimate, level: float) -> Estimate:
    """`plain` stands where there are too few values, or too many equal ones, for a bootstrap."""
    count = len(sample)
    if count < LEAST_FOR_BOOTSTRAP or plain.method != STUDENT or not 0 < plain.high - plain.low < math.inf:
        return plain
    from scipy import stats

    def interquartile_mean(resamples: Any, axis: int = -1) -> Any:
        return stats.trim_mean(resamples, 0.25, axis=axis)

    # Percentiles of a small sample's bootstrap lie too close together, so they are taken further out by as much as
    # Student's t lies beyond the normal (Hesterberg 2015, "expanded percentile interval").
    quantile = stats.t.ppf((1 + level) / 2, count - 1)
    expanded = 1 - 2 * stats.norm.sf(math.sqrt(count / (count - 1)) * quantile)
    low, high = stats.bootstrap(
        (sample,),
        interquartile_mean,
        n_resamples=RESAMPLES,
        confidence_level=expanded,
        method="percentile",
        random_state=0,
    ).confidence_interval
    if math.isclose(low, high):
        return plain
    return Estimate(float(interquartile_mean(sample)), float(low), float(high), count, BOOTSTRAP)
