"""The values that change from round to round: those that fade, and those that rivals vary."""

from collections.abc import Collection
from typing import NamedTuple

from covey.algorithms.on_policy import NOVELTY_SHARE
from covey.common.nested import Config
from covey.rl.data.discounts import gamma_for

FADING = "lr", "actor_lr", "critic_lr", "entropy_coeff"  # these fall to nearly 0 as the budget is used
STEERED = (*FADING, "gamma", "lambda", "clip_param")
NOVELTY = "novelty"


class Variation(NamedTuple):
    key: str
    factor: float  # of the value, or for a discount of the number of steps that it looks ahead
    least: float
    most: float

    def applied_to(self, value: float) -> float:
        if self.key in ("gamma", "lambda"):
            return round(min(max(1 - (1 - value) / self.factor, self.least), self.most), 4)
        return min(max(value * self.factor, self.least), self.most)


# What a rival changes in the leader's values, in turn. None lowers the exploration, which would always win at first.
VARIATIONS = (
    Variation("lambda", 1 / 2, 0.6, 0.98),
    Variation("lr", 2, 1e-4, 4e-3),
    Variation("gamma", 1 / 3, 0.9, 0.999),
    Variation("gamma", 3, 0.9, 0.999),
    Variation("lr", 1 / 2, 1e-4, 4e-3),
    Variation("lambda", 2, 0.6, 0.98),
    Variation("entropy_coeff", 3, 1e-4, 0.03),
)


def varied(values: Config, number: int, mean_duration: float, held: Collection[str] = ()) -> Config:
    """`values` with one of the `VARIATIONS`, which take gamma to be the discount of a step."""
    variation = VARIATIONS[number % len(VARIATIONS)]
    if variation.key in held or variation.key not in values:
        return values
    if variation.key != "gamma":
        return values | {variation.key: variation.applied_to(values[variation.key])}
    of_step = round(values["gamma"] ** mean_duration, 4)
    discount = variation.applied_to(of_step)
    return values if discount == of_step else values | {"gamma": gamma_for(discount, mean_duration)}


def novelty_weight(before: float, progress: float, has_found_reward: bool) -> float:
    """It stays while there is nothing else to learn from, and after a late find it still falls by degrees."""
    if not has_found_reward:
        return before
    weight = max(1 - progress / NOVELTY_SHARE, before / 2)
    return round(min(weight, before), 2) if weight > 0.1 else 0.0
