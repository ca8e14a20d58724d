"""What the policy-gradient algorithms ask of a learner."""

import math
from dataclasses import dataclass
from typing import Protocol

from covey.common.arrays import Array, Doubles, Floats, Ints
from covey.rl.algorithm import Weights


@dataclass(frozen=True)
class Batch:
    observations: Floats
    masks: Floats  # no columns if the env has no action mask
    actions: Floats
    advantages: Floats
    value_targets: Floats
    endings: Array  # for a network with memory, whose sequences must not run across one
    # Of the policy that the KL is measured from, and the log of each ratio's denominator. Without them, both are those
    # of the weights that the update begins with.
    old_outputs: Floats | None = None
    references: Doubles | None = None


@dataclass(frozen=True)
class UpdateSettings:
    """The values in effect for one update. A limit that is off is infinite."""

    learning_rate: float
    clip: float | None = None  # of the ratio. With None, advantages weigh the log-probability, and there is no KL
    vf_clip: float = math.inf
    vf_weight: float = 0.0
    entropy_weight: float = 0.0
    kl_weight: float = 0.0
    grad_clip: float = math.inf
    adam_epsilon: float = 1e-8
    minibatch_size: int = 1
    standardise_minibatches: bool = False
    # Adam sees the value head's weights divided by this, so its steps there are this many times as long. It is a power
    # of two, so that the division loses nothing.
    value_unit: float = 1.0


@dataclass(frozen=True)
class Losses:
    """Means over the update's minibatches."""

    policy: float
    value: float
    value_unclipped: float
    entropy: float
    kl: float
    clipped_share: float
    value_clipped_share: float
    gradient_norm: float

    def total(self, settings: UpdateSettings) -> float:
        penalties = settings.kl_weight * self.kl - settings.entropy_weight * self.entropy
        return self.policy + settings.vf_weight * self.value + penalties


class Learner(Weights, Protocol):
    def values(self, observations: Floats) -> Floats: ...

    def outputs_and_values(self, observations: Floats) -> tuple[Floats, Floats]: ...

    def clear_value_head(self, observations: Floats) -> None:
        """Make every value 0. `observations` are any that the network can take."""

    def update(self, batch: Batch, orders: Ints, settings: UpdateSettings) -> Losses:
        """One epoch for each row of `orders`."""
