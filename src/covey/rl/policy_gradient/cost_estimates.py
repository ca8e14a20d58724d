"""How limits enter a policy gradient: each cost has advantages, and its multiplier sets those against the reward's."""

import dataclasses
import math

import numpy as np

from covey.common.arrays import Floats
from covey.rl.limits.steering import Steering
from covey.rl.policy_gradient.advantages import Experience, Penalties, generalised
from covey.rl.policy_gradient.return_scale import ReturnScale, unit_near
from covey.store.state import State

ENTROPY_WEIGHT = 0.2  # that is added for a policy which has saturated a cost
MOST_SATURATION = 0.5  # at which a cost's scale still follows its advantages


class CostEstimates:
    """Each cost is measured in its own running scale, as the reward is, so its size makes no difference."""

    def __init__(self, steering: Steering, centres_advantages: bool) -> None:
        self._steering, self._centres = steering, centres_advantages
        self._scales = [ReturnScale() for _ in steering.limits]
        self._errors = [math.nan] * len(self._scales)

    def penalties(
        self, experience: Experience, values: Floats, final_values: Floats, gamma: float, lambda_: float, is_new: bool
    ) -> Penalties:
        """The values are the cost critics', with a column for each. The scales follow a batch that `is_new`."""
        assert experience.costs is not None
        advantages, targets = np.zeros_like(experience.costs), np.zeros_like(experience.costs)
        for column, scale in enumerate(self._scales):
            costs = experience.costs[:, column].copy()
            own_values, own_finals = values[:, column].copy(), final_values[:, column].copy()
            estimates = generalised(experience._replace(rewards=costs), own_finals, own_values, gamma, lambda_)
            # Else there is only the critic's noise, which must not be scaled up.
            if is_new and costs.any() and self._steering.saturations[column] <= MOST_SATURATION:
                scale.observe(estimates)
            self._errors[column] = math.sqrt(np.square(estimates.advantages).mean())
            if self._centres:
                estimates = estimates.centred()
            advantages[:, column], targets[:, column] = estimates.advantages / self._size(scale), estimates.targets
        reward_share, cost_shares = self._steering.shares
        return Penalties((advantages * cost_shares).sum(axis=1), reward_share, targets.astype(np.float32))

    @property
    def entropy_weight(self) -> float:
        """What is added to the entropy's weight, so that a saturated policy tries the other actions again."""
        return ENTROPY_WEIGHT * max(self._steering.saturations) ** 2

    def _size(self, scale: ReturnScale) -> float:
        return scale.of_centred_advantages if self._centres else scale.of_advantages

    @property
    def value_scales(self) -> tuple[tuple[float, float], ...]:
        """For each critic, the size of its targets, and the unit of Adam's steps on its head."""
        return tuple((scale.of_values, unit_near(scale.of_values)) for scale in self._scales)

    def statistics(self, of_rewards: ReturnScale) -> dict[str, float]:
        prices = [self._size(of_rewards) / self._size(scale) for scale in self._scales]
        return self._steering.statistics(prices, self._errors)

    def save(self) -> list[State]:
        return [dataclasses.asdict(scale) for scale in self._scales]

    def load(self, stored: list[State]) -> None:
        self._scales = [ReturnScale(**scale) for scale in stored]
