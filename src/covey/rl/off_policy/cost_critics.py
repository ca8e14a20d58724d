"""How limits enter an actor that learns from replay: each cost has a critic, whose values the actor keeps low."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from covey import array as xp
from covey import nn
from covey.array import Array, Variable
from covey.common.arrays import Doubles, Floats
from covey.nn import FORBIDDEN, initializers
from covey.rl.limits.steering import Steering
from covey.rl.policy.architectures import NetworkWithQValues
from covey.rl.policy.description import PolicyDescription
from covey.rl.policy.inputs import Inputs
from covey.rl.policy.towers import Scheme, Tower
from covey.store.state import State

GAP_UPDATES = 2000  # that the running size of the gaps covers


class CostCritic(nn.Module):
    """It has the layers of the reward's critic, and counts in a unit of its own. It is no part of the policy."""

    def __init__(self, description: PolicyDescription, network: NetworkWithQValues, scheme: Scheme) -> None:
        actions = description.actions
        body = dataclasses.replace(description.critics[0], batch_norm=False)
        self.tower = Tower(description, body, scheme, actions.continuous, network.memory)
        # It says 0 until it has seen a cost.
        units = self.tower.head_units(sum(actions.choices) or 1)
        self.head = nn.Dense(self.tower.features, units, initializers.constant(0.0))
        self.value_unit = Variable((1,), is_trained=False)

    @property
    def unit(self) -> Array:
        return xp.where(self.value_unit[0], self.value_unit[0], 1)

    def __call__(self, inputs: Inputs, actions: Array) -> Array:
        """The discounted cost to come: a column for `actions`, or if those have no columns, one for each option."""
        values = self.tower.pointed(self.head(self.tower(inputs, actions)[0]), inputs)
        return xp.where(values < FORBIDDEN, 0, values)


class ReplayedCosts(NamedTuple):
    """What a loss needs of the limits that steer training."""

    critics: Sequence[CostCritic]
    targets: Sequence[CostCritic]
    amounts: Array  # a column for each cost, summed over a transition's steps
    reward_share: Array  # of the Q value in what the actor seeks
    prices: Array  # for each cost: the return that a unit of it takes from that


class CostMeasures(NamedTuple):
    """What an update finds, as mean squares in the env's own units.

    A gap is how much more a critic gives the buffer's action than the policy's.
    """

    gaps: Array  # of the reward's critic, and then of each cost's
    errors: Array  # of each cost's critic


class CostPrices:
    """It turns the multipliers' weights into prices, by how much an action matters to the reward and to each cost."""

    def __init__(self, steering: Steering) -> None:
        self._steering, count = steering, len(steering.limits)
        self._square_gaps, self._updates = np.zeros(1 + count), np.zeros(1 + count)
        self._errors = np.full(count, math.nan)

    def observe(self, gaps: Floats, errors: Floats, updates: int) -> None:
        """The `CostMeasures` of the last of so many updates. A critic that has seen no cost has no gap yet."""
        self._updates += updates * (gaps > 0)
        shares = (gaps > 0) * np.minimum(updates / self._updates.clip(1, GAP_UPDATES), 1)
        self._square_gaps += shares * (gaps - self._square_gaps)
        self._errors = np.sqrt(errors, dtype=np.float64)

    @property
    def _at_weight_one(self) -> Doubles:
        of_reward, of_costs = self._square_gaps[0], self._square_gaps[1:]
        ratios: Doubles = np.sqrt(of_reward / np.where(of_costs > 0, of_costs, math.inf))
        return ratios

    def current(self) -> tuple[float, Doubles]:
        """The `reward_share` and the `prices` of `ReplayedCosts`."""
        reward_share, cost_shares = self._steering.shares
        return reward_share, cost_shares * self._at_weight_one

    def statistics(self) -> dict[str, float]:
        return self._steering.statistics(self._at_weight_one.tolist(), self._errors.tolist())

    def save(self) -> State:
        return {"square_gaps": self._square_gaps.copy(), "updates": self._updates.copy(), "errors": self._errors}

    def load(self, state: State) -> None:
        self._square_gaps, self._updates = state["square_gaps"].copy(), state["updates"].copy()
        self._errors = state["errors"]
