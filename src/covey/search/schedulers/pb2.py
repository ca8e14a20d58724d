"""Population-based bandits (Parker-Holder et al. 2020): PBT in which a Gaussian process picks the new values."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, ClassVar, NamedTuple

import numpy as np

from covey.common.arrays import Doubles
from covey.common.errors import ConfigError
from covey.common.nested import flatten
from covey.common.wording import brief
from covey.search.schedulers.pbt import PopulationBasedTraining
from covey.search.spaces import Range, randint, uniform

MOST_INTERVALS, CANDIDATES = 300, 2000
# The kernel's settings are chosen among these by their likelihood: length scale, forgetting over the whole run, noise.
_KERNELS = list(itertools.product((0.1, 0.25, 0.6, 1.5), (0.0, 1.0, 4.0), (0.01, 0.1, 0.5)))


class Interval(NamedTuple):
    """A stretch of one trial's training."""

    start: float
    score: float  # at its start
    values: Sequence[float]
    gain: float = math.nan  # in score for each unit of time, once it has ended


@dataclass(frozen=True)
class PB2(PopulationBasedTraining):
    """`hyperparam_bounds` holds [low, high] for each option. Two integers make it a whole number."""

    hyperparam_bounds: Mapping[str, Any] = field(default_factory=dict)

    name: ClassVar[str] = "pb2"

    def __post_init__(self) -> None:
        object.__setattr__(self, "hyperparam_mutations", self.ranges)
        if not self.ranges:
            raise ConfigError("PB2 needs hyperparam_bounds, such as {'lr': [1e-5, 1e-3]}.")
        super().__post_init__()

    @property
    def ranges(self) -> dict[str, Range]:
        ranges = {}
        for name, pair in flatten(self.hyperparam_bounds or {}).items():
            if not (isinstance(pair, list | tuple) and [isinstance(end, Real) for end in pair] == [True, True]):
                raise ConfigError(f"hyperparam_bounds[{name!r}] must be [low, high]; got {brief(pair)}.")
            low, high = sorted(pair)  # learning rates are often written from high to low
            is_whole = all(type(end) is int for end in pair) and high - low > 1
            ranges[name] = randint(low, high + 1) if is_whole else uniform(low, high)
        return ranges

    def explain(self, horizon: float | None) -> str:
        text = super().explain(horizon)
        return text.replace("PBT", "PB2").replace("and mutate", "and a Gaussian process picks")

    def choose(self, intervals: Sequence[Interval], now: Interval, rng: np.random.Generator) -> dict[str, float]:
        """The values with the highest upper bound on their gain. Open intervals only lessen the doubt near them."""
        ranges = self.ranges
        candidates = [[own.sample(rng) for own in ranges.values()] for _ in range(CANDIDATES)]
        ended = [one for one in intervals if math.isfinite(one.gain) and math.isfinite(one.score)][-MOST_INTERVALS:]
        if len(ended) < 2 or not math.isfinite(now.score):
            return dict(zip(ranges, candidates[0], strict=True))
        running = [one for one in intervals if math.isnan(one.gain) and math.isfinite(one.score)]
        rows = [[one.start, one.score, *one.values] for one in ended + running]
        points = np.array(rows + [[now.start, now.score, *values] for values in candidates], float)
        points = (points - points.min(0)) / np.where(np.ptp(points, axis=0) > 0, np.ptp(points, axis=0), 1)
        seen, known, asked = points[: len(ended)], points[: len(rows)], points[len(rows) :]
        gains = np.array([one.gain for one in ended])
        gains = ((gains - gains.mean()) / (gains.std() or 1)).clip(-2, 2)
        *shape, noise = min(_KERNELS, key=lambda own: _misfit(_covariance(seen, seen, *own[:2]), own[2], gains))
        mean = _covariance(asked, seen, *shape) @ _solved(_covariance(seen, seen, *shape), noise, gains)
        towards = _covariance(known, asked, *shape)
        variance = 1 - (towards * _solved(_covariance(known, known, *shape), noise, towards)).sum(0)
        caution = 0.2 + max(0.0, math.log(0.4 * len(ended)))  # the paper's beta
        best = int(np.argmax(mean + np.sqrt(caution * variance.clip(0))))
        return dict(zip(ranges, candidates[best], strict=True))


def _covariance(first: Doubles, second: Doubles, length: float, forgetting: float) -> Any:
    """Column 0 is the time."""
    from scipy.spatial.distance import cdist

    apart = cdist(first[:, 1:], second[:, 1:], "sqeuclidean") / (2 * length**2)
    return np.exp(-apart - forgetting * abs(first[:, :1] - second[:, 0]))


def _solved(covariance: Doubles, noise: float, targets: Any) -> Any:
    return np.linalg.solve(covariance + noise * np.eye(len(covariance)), targets)


def _misfit(covariance: Doubles, noise: float, gains: Doubles) -> float:
    spread = np.linalg.slogdet(covariance + noise * np.eye(len(covariance)))[1]
    return float(gains @ _solved(covariance, noise, gains) + spread)
