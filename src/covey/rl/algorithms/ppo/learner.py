"""What PPO asks of a learner."""

from dataclasses import dataclass
from typing import Protocol

from covey.common.arrays import Array, Floats, Ints
from covey.rl.algorithm import Weights


@dataclass(frozen=True)
class Batch:
    observations: Floats
    masks: Floats  # no columns if the env has no action mask
    actions: Floats
    advantages: Floats
    value_targets: Floats
    endings: Array  # for a network with memory, whose sequences must not run across one


@dataclass(frozen=True)
class UpdateSettings:
    """The values in effect for one update. A clip that is off is infinite."""

    learning_rate: float
    clip: float
    vf_clip: float
    vf_weight: float
    entropy_weight: float
    kl_weight: float
    grad_clip: float
    adam_epsilon: float
    minibatch_size: int
    standardise_minibatches: bool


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


class Learner(Weights, Protocol):
    def values(self, observations: Floats) -> Floats: ...

    def update(self, batch: Batch, orders: Ints, settings: UpdateSettings) -> Losses:
        """One epoch for each row of `orders`. The weights on entry are those that sampled the batch."""
