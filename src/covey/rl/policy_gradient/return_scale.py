"""The running size of returns and advantages, which lets one set of options serve rewards of any size."""

import dataclasses
import math

import numpy as np

from covey.common.arrays import Doubles
from covey.rl.policy_gradient.advantages import Estimates
from covey.rl.policy_gradient.learner import UpdateSettings

# The means cover about the last tenth of all rows, and no fewer than this many. A scale that followed each batch would
# make a batch with a rare, large loss count no more than one without.
WINDOW_SHARE, LEAST_WINDOW = 0.1, 10_000
LEAST_SHARE_OF_MEAN = 0.1  # the least scale of returns that hardly vary
LEAST_ADVANTAGE = 0.01  # of the returns' scale. Smaller advantages are mostly the critic's noise
FAR_OFF = 3.0


@dataclasses.dataclass
class ReturnScale:
    """Running means over the rows so far. All scales are 1 until there are any."""

    rows: int = 0
    mean_target: float = 0.0
    mean_square_target: float = 0.0
    mean_square_advantage: float = 0.0
    advantage_variance: float = 0.0  # within a batch

    def observe(self, estimates: Estimates) -> None:
        targets, advantages, rows = estimates.targets, estimates.advantages, len(estimates.targets)
        self.rows += rows
        window = max(min(self.rows, LEAST_WINDOW), WINDOW_SHARE * self.rows)
        share = min(rows / window, 1.0)
        self.mean_target += share * (float(targets.sum()) / rows - self.mean_target)
        self.mean_square_target += share * (_mean_square(targets) - self.mean_square_target)
        mean_square = _mean_square(advantages)
        variance = max(0.0, mean_square - (float(advantages.sum()) / rows) ** 2)
        self.mean_square_advantage += share * (mean_square - self.mean_square_advantage)
        self.advantage_variance += share * (variance - self.advantage_variance)

    @property
    def of_values(self) -> float:
        """The standard deviation of the critic's targets, or the size of its errors if that is larger."""
        variance = self.mean_square_target - self.mean_target**2
        least = (LEAST_SHARE_OF_MEAN * self.mean_target) ** 2
        return math.sqrt(max(variance, self.mean_square_advantage, least)) or 1.0

    @property
    def of_advantages(self) -> float:
        """Their root mean square."""
        return self._of_advantages(self.mean_square_advantage)

    @property
    def of_centred_advantages(self) -> float:
        """Their root mean square, once each batch's mean has been taken from them."""
        return self._of_advantages(self.advantage_variance)

    def _of_advantages(self, mean_square: float) -> float:
        if not self.rows:
            return 1.0
        return max(math.sqrt(mean_square), LEAST_ADVANTAGE * self.of_values)

    def applied_to(self, update: UpdateSettings) -> UpdateSettings:
        """The update of a critic that learns targets divided by their scale, as in PopArt (van Hasselt et al. 2016)."""
        if not update.vf_weight:
            return update
        scale = self.of_values
        return dataclasses.replace(update, vf_weight=update.vf_weight / scale**2, value_unit=unit_near(scale))


def unit_near(scale: float) -> float:
    """The nearest power of two whose square is still a float32."""
    return 2.0 ** min(max(round(math.log2(scale)), -60), 60)


def is_far_off(errors: Doubles, returns: Doubles) -> bool:
    """Whether a critic's errors are far larger than they would be if it always said 0."""
    return _mean_square(errors) > FAR_OFF**2 * _mean_square(returns)


def _mean_square(numbers: Doubles) -> float:
    return float(np.square(numbers).sum()) / len(numbers)
