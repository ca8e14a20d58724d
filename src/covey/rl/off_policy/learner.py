"""A learner that takes its steps on batches from a replay buffer."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from covey import array as xp
from covey import nn
from covey.array import Array
from covey.array.cpu.threads import Threads
from covey.common.arrays import Doubles
from covey.rl.data.replay_buffer import Transitions
from covey.rl.extra_loss import ExtraLoss
from covey.rl.gradient_step import Controls, GradientStep, Losses, Terms
from covey.rl.kernels.layout import DISCOUNT, ERROR, REWARD, WEIGHT
from covey.rl.learner import Learner, Parts
from covey.rl.off_policy.cost_critics import CostCritic, CostMeasures, ReplayedCosts
from covey.rl.policy.architectures import NetworkWithQValues
from covey.rl.policy.description import PolicyDescription
from covey.rl.policy.inputs import Inputs, Past, unpack
from covey.rl.policy.towers import Scheme
from covey.rl.sampling.resources import Resources
from covey.rl.settings import Settings
from covey.store.state import State

_OF_RETURNS = frozenset({"mean_q", "min_q", "max_q", "mean_td_error", "mean_absolute_td_error"})  # as statistics


class Replayed(NamedTuple):
    """A batch of transitions, as a loss sees it."""

    observations: Inputs
    next_observations: Inputs  # what each target bootstraps from
    masks: Array
    next_masks: Array
    actions: Array
    rewards: Array  # summed over a transition's steps
    discounts: Array  # of the next value. It is 0 where the episode has terminated
    weights: Array  # which undo the bias of priorities
    noise: Array  # standard normal, and drawn anew for each update
    pull: Array | None  # after a warm start, how strongly the actor is held to the batch's actions
    is_delayed: bool  # whether this is one of the updates that the actor sits out
    costs: ReplayedCosts | None = None  # where limits steer training

    def mean(self, losses: Array) -> Array:
        """Of a loss for each row."""
        return xp.mean(self.weights * losses)

    def pull_terms(self, means: Array, q_values: Array) -> Terms:
        """Towards the batch's actions, in the unit of the Q values (Fujimoto and Gu 2021). `means` are before tanh."""
        if self.pull is None:
            return {}
        strength = xp.stop_gradient(self.pull * xp.mean(abs(q_values)))
        return {"the warm start's pull": strength * xp.mean(xp.sum(nn.tanh_cross_entropy(means, self.actions), 1))}


class ReplayLosses(NamedTuple):
    by_optimiser: dict[str, Terms]
    statistics: dict[str, Array]
    errors: Array  # of each row, for its priority
    cost_measures: CostMeasures | None = None


class Method(NamedTuple):
    """What an algorithm that learns from replay does in an update."""

    losses: Callable[[Any, Any, Replayed], ReplayLosses]  # of the network, its target and a batch
    parts: Parts  # the first optimiser is the policy's
    statistics: Sequence[str]
    adam_epsilon: float
    noise_shape: tuple[int, ...] = (0,)
    policy_delay: int = 1
    scheme: Scheme | None = None


def q_statistics(q_values: Array, errors: Array) -> dict[str, Array]:
    return {
        "mean_q": xp.mean(q_values),
        "min_q": xp.min(q_values),
        "max_q": xp.max(q_values),
        "mean_absolute_td_error": xp.mean(abs(errors)),
    }


class ReplayLearner(Learner):
    network: NetworkWithQValues

    def __init__(
        self,
        settings: Settings,
        description: PolicyDescription,
        resources: Resources,
        threads: Threads | None,
        method: Method,
    ) -> None:
        super().__init__(settings, description, resources, threads, method.parts, method.scheme)
        self._method = method
        statistics = list(method.statistics)
        if self._extra_loss:
            self._extra_loss.require_new_names(statistics)
            statistics += self._extra_loss.statistics
        self.controls = Controls(len(self.optimisers), statistics)
        self.controls.limits[:] = settings.grad_clip or math.inf, method.adam_epsilon
        self.noise = np.zeros(method.noise_shape, np.float32)
        self._pull = 0.0, 0.0
        count = len(self.cost_critics)
        self._prices = np.zeros(1 + count, np.float32)  # after the reward's share
        self.cost_measures = np.zeros(1 + count, np.float32), np.zeros(count, np.float32)  # of the last update
        self._step: tuple[Transitions, GradientStep] | None = None

    def _new_extra_module(self, settings: Settings) -> nn.Module | None:
        self._extra_loss = ExtraLoss(settings, self.description, self.network) if settings.extra_loss else None
        return self._extra_loss.module if self._extra_loss else None

    def _new_cost_critics(self, network: NetworkWithQValues, scheme: Scheme, count: int) -> list[CostCritic]:
        return [CostCritic(self.description, network, scheme) for _ in range(count)]

    def set_prices(self, reward_share: float, prices: Doubles) -> None:
        """As `ReplayedCosts` has them."""
        self._prices[0], self._prices[1:] = reward_share, prices

    def set_rates(self, *rates: float) -> None:
        """The learning rate of each optimiser."""
        self.controls.rates[:] = rates

    def set_pull(self, strength: float, updates: float) -> None:
        """A warm actor is pulled to the buffer's actions, by `strength` over `updates` plus the count of updates."""
        if (strength, updates) != self._pull:
            self._pull, self._step = (strength, updates), None

    def _losses(self, batch: Transitions, is_delayed: bool) -> Losses:
        observations, next_observations = (unpack(self.description, xp.Input(rows)) for rows in batch.observations)
        if batch.sequences:
            sequences = unpack(self.description, xp.Input(batch.sequences.inputs), batch.sequences.steps)
            places, next_places = map(xp.Input, batch.sequences.positions)
            observations = observations._replace(past=Past(sequences, places))
            next_observations = next_observations._replace(past=Past(sequences, next_places))
        masks, next_masks = map(xp.Input, batch.masks)
        # The buffer keeps the numbers from a step's info after its action, and then its costs.
        width, first_cost = self.description.actions.width, batch.actions.shape[1] - len(self.cost_critics)
        actions, infos = xp.Input(batch.actions[:, :width]), xp.Input(batch.actions[:, width:first_cost])
        costs = None
        if self.cost_critics:
            amounts, prices = xp.Input(batch.actions[:, first_cost:]), xp.Input(self._prices)
            costs = ReplayedCosts(self.cost_critics, self.cost_targets, amounts, prices[0], prices[1:])
        rewards, discounts, weights = (xp.Input(batch.facts[row]) for row in (REWARD, DISCOUNT, WEIGHT))
        strength, updates = self._pull
        replayed = Replayed(
            *(
                observations,
                next_observations,
                masks,
                next_masks,
                actions,
                self.network.in_unit(rewards),
                discounts,
                weights,
            ),
            noise=xp.Input(self.noise),
            pull=strength / (updates + self.controls.steps_taken) if strength else None,
            is_delayed=is_delayed,
            costs=costs,
        )
        by_optimiser, statistics, errors, cost_measures = self._method.losses(self.network, self.target, replayed)
        for name in _OF_RETURNS.intersection(statistics):
            statistics[name] = self.network.as_returns(statistics[name])
        outputs = [(batch.facts[ERROR], errors)]
        if cost_measures:
            outputs += zip(self.cost_measures, cost_measures, strict=True)
        losses = Losses(by_optimiser, statistics, outputs)
        if self._extra_loss:
            of_policy = next(iter(self.optimisers))
            return self._extra_loss.added_to(losses, of_policy, observations, actions, infos, replayed.mean)
        return losses

    def step_on(self, batch: Transitions) -> GradientStep:
        """It learns from what `batch` and `noise` then hold, and leaves each row's error in the batch."""
        if self._step is None or self._step[0] is not batch:
            delay = self._method.policy_delay
            losses = [functools.partial(self._losses, batch, is_delayed) for is_delayed in (False, True)[:delay]]
            self._step = batch, GradientStep(self, self.controls, losses, delay)
        return self._step[1]

    def update(self, batch: Transitions, rng: np.random.Generator) -> None:
        if self.noise.size:
            rng.standard_normal(dtype=np.float32, out=self.noise)
        with self.on_torch() if self.device else self.threads.timed(1):
            self.step_on(batch)()

    def statistics(self) -> dict[str, float]:
        """Of the last update."""
        return dict(zip(self.controls.names, self.controls.statistics.tolist(), strict=True))

    def save(self) -> State:
        return super().save() | {"statistics": self.statistics()}

    def load(self, state: State) -> None:
        super().load(state)
        self.controls.statistics[:] = [state["statistics"].get(name, math.nan) for name in self.controls.names]
