"""Implicit Q-learning (Kostrikov et al. 2022), which improves on a log without valuing any action outside it."""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from annotated_types import Interval

from covey import array as xp
from covey import nn
from covey.common.arrays import Floats
from covey.rl.algorithm import AlgorithmSpec
from covey.rl.data import moments
from covey.rl.gradient_step import Terms
from covey.rl.kernels.layout import COUNT, MEAN, SQUARES
from covey.rl.learner import Parts
from covey.rl.off_policy.from_log import (
    ADAM_EPSILON,
    KERNELS,
    WEIGHT_TERM,
    LogSettings,
    LogTrainer,
    copied,
    value_statistics,
    weight_penalty,
)
from covey.rl.off_policy.learner import Method, Replayed, ReplayLearner, ReplayLosses
from covey.rl.policy.architectures import ACTION_CENTRES, ACTION_SPREADS, PolicyWithValueAndCritics
from covey.rl.policy.body import Body
from covey.rl.policy.description import PolicyDescription, PolicySpaces
from covey.rl.policy.heads import Head
from covey.rl.schedules import Schedule, schedule_conflicts
from covey.rl.setting_types import Amount

Expectile = Annotated[float, Interval(gt=0, lt=1)]
MOST_WEIGHT = 100.0  # of one step in the policy's loss
LEAST_ADVANTAGE = 1e-6  # in the critics' unit
LEAST_SPREAD = 1e-6  # of a continuous action, relative to its size
STATISTICS = (
    *("policy_loss", "critic_loss", "vf_loss", "log_likelihood", "entropy", "effective_share"),
    *("mean_q", "min_q", "max_q", "grad_gnorm"),
)


@dataclass(frozen=True)
class IQLSettings(LogSettings):
    expectile: Expectile = 0.7
    beta: Amount = 3.0  # the inverse temperature, for advantages whose root mean square is 1
    value_lr: Amount | Schedule | None = None

    def conflicts(self) -> Iterator[tuple[str, str]]:
        yield from super().conflicts()
        yield from schedule_conflicts(self, "value_lr")


def describe_policy(settings: IQLSettings, spaces: PolicySpaces) -> PolicyDescription:
    body = Body.of(settings, settings.model, spaces.observations, images_first=True)
    head = Head("stochastic", free_log_std=True, has_value_unit=True, has_value_centre=True, has_state_value=True)
    return PolicyDescription.of(settings, spaces, body, head, (body,) * len(settings.critics))


def losses(
    settings: IQLSettings,
    penalty_strength: Floats,
    network: PolicyWithValueAndCritics,
    target: PolicyWithValueAndCritics,
    batch: Replayed,
) -> ReplayLosses:
    """All are taken before any weight changes."""
    logged_q = xp.stop_gradient(functools.reduce(xp.minimum, target.q_values(batch.observations, batch.actions)))
    next_values = xp.stop_gradient(network.state_values(batch.next_observations))
    with nn.training():
        values = network.state_values(batch.observations)
        all_q = network.q_values(batch.observations, batch.actions)
        policy = network.distribution(network.outputs(batch.observations), batch.masks)

    # A state's value is an upper expectile of its logged actions' values, and so leans towards the best of them.
    advantages = logged_q - values
    sides = xp.where(advantages < 0, 1 - settings.expectile, settings.expectile)
    value_loss = batch.mean(sides * xp.square(advantages))

    # An action's value is its reward, and the value of the state that it led to.
    errors = [q - (batch.rewards + batch.discounts * next_values) for q in all_q]
    critic_losses = [batch.mean(xp.square(error)) for error in errors]

    # The policy copies the logged actions, and the better ones the more. With a beta of 0 it copies all alike.
    scale = xp.maximum(xp.sqrt(batch.mean(xp.square(advantages))), LEAST_ADVANTAGE)
    weights = xp.stop_gradient(xp.exp(xp.minimum(settings.beta * advantages / scale, math.log(MOST_WEIGHT))))
    log_probabilities = policy.log_probability(batch.actions)
    policy_loss = -batch.mean(weights * log_probabilities)

    strength = xp.Input(penalty_strength)[0]
    by_optimiser: dict[str, Terms] = {
        "policy": {"the policy's loss": policy_loss, WEIGHT_TERM: weight_penalty(network.policy, strength)},
        "value": {"the state value's loss": value_loss},
    }
    for name, critic, loss in zip(settings.critics, network.q, critic_losses, strict=True):
        by_optimiser[name] = {"the critic's loss": loss, WEIGHT_TERM: weight_penalty(critic, strength, loss)}
    statistics = {
        "policy_loss": policy_loss,
        "critic_loss": xp.mean(xp.stack(critic_losses)),
        "vf_loss": value_loss,
        "log_likelihood": batch.mean(log_probabilities),
        "entropy": batch.mean(policy.entropy()),
        "effective_share": xp.square(batch.mean(weights)) / xp.maximum(batch.mean(xp.square(weights)), 1e-30),
    }
    return ReplayLosses(by_optimiser, statistics | value_statistics(batch, all_q[0]), errors[0])


class IQLTrainer(LogTrainer[IQLSettings]):
    def _new_learner(self) -> ReplayLearner:
        settings = self.settings
        optimisers: dict[str, tuple[str, ...]] = {
            name: (f"{name}.",) for name in ("policy", "value", *settings.critics)
        }
        with_targets = (*(f"{name}." for name in settings.critics), ACTION_CENTRES, ACTION_SPREADS)
        method = Method(
            functools.partial(losses, settings, self._penalty_strength),
            Parts(optimisers, with_targets),
            STATISTICS,
            ADAM_EPSILON,
        )
        return ReplayLearner(settings, self.description, self.resources, self.threads, method)

    def _rates_at(self, steps: int) -> Sequence[float]:
        settings = self.settings
        own_rates = settings.actor_lr, settings.value_lr, *[settings.critic_lr] * len(settings.critics)
        return [settings.rate(own, steps) for own in own_rates]

    def _measure_scales(self, mean_reward: float, fading: float) -> None:
        """A log's amounts may fill only a sliver of their bounds, or have no bounds."""
        super()._measure_scales(mean_reward, fading)
        assert self.data
        shape = self.description.actions
        if not shape.continuous:
            return
        found = moments.empty(shape.continuous)
        for rows in self._chunks():
            amounts = self.data.actions(rows)[:, len(shape.choices) :]
            found = moments.merged(found, moments.of(amounts.astype(np.float64)))
        spreads = np.maximum(np.sqrt(found[SQUARES] / found[COUNT]), LEAST_SPREAD * np.abs(found[MEAN]))
        self.learner.set_variable(ACTION_CENTRES, found[MEAN].astype(np.float32))
        self.learner.set_variable(ACTION_SPREADS, np.where(spreads, spreads, LEAST_SPREAD).astype(np.float32))


IQL = AlgorithmSpec(
    "IQL", IQLSettings, describe_policy, IQLTrainer, KERNELS, (*STATISTICS, "cur_lr"), copied, networks_like="SAC"
)
