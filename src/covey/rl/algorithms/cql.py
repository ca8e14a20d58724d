"""Conservative Q-learning (Kumar et al. 2020), which holds down the values of the actions that a log lacks.

It adds that penalty to double DQN for discrete actions, and to SAC for continuous ones.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from annotated_types import Interval

from covey import array as xp
from covey import nn
from covey.array import Array
from covey.common import limits
from covey.common.arrays import Floats
from covey.common.errors import ConfigError, EnvError
from covey.common.notices import notify
from covey.envs.actions import ActionShape, action_shape, continuous_spread
from covey.envs.spaces import gymnasium_space
from covey.rl.algorithm import AlgorithmSpec
from covey.rl.data.fragment import Fragment
from covey.rl.gradient_step import Terms
from covey.rl.learner import EVERYTHING, Parts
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
from covey.rl.policy.architectures import ActorWithCritics, QNetwork
from covey.rl.policy.body import Body
from covey.rl.policy.description import TEMPERATURE, PolicyDescription, PolicySpaces
from covey.rl.policy.heads import Exploration, Head
from covey.rl.policy.inputs import Inputs
from covey.rl.schedules import Schedule, schedule_conflicts
from covey.rl.setting_types import Amount, Count, Limited, Positive, Whole

LOG_STD_RANGE = -5.0, 2.0
STATISTICS = ("critic_loss", "cql_loss", "log_likelihood", "mean_q", "min_q", "max_q", "grad_gnorm")
_OF_ACTOR = ("twin_q", "actor_lr", "alpha_lr", "num_actions", "bc_iters", "initial_alpha", "target_entropy")
_GREEDY, _SAMPLING = Exploration(temperature=0.0), Exploration()


@dataclass(frozen=True)
class CQLSettings(LogSettings):
    min_q_weight: Amount = 0.3  # of the penalty, in the critics' unit
    temperature: Positive = 1.0  # of the penalty's soft maximum, in the critics' unit
    # For continuous actions
    num_actions: Count = 10  # that the penalty draws from the policy, and again uniformly
    bc_iters: Whole = 0  # updates in which the actor only copies the log
    initial_alpha: Annotated[float, Interval(gt=0, lt=math.inf)] = 1.0
    target_entropy: Annotated[float, Interval(gt=-math.inf, lt=math.inf)] | Literal["auto"] | None = "auto"
    alpha_lr: Amount | Schedule | None = None

    def entropy_target(self, actions: ActionShape) -> float:
        return self.target_entropy if isinstance(self.target_entropy, float | int) else -float(actions.continuous)

    def counts(self) -> Iterator[Limited]:
        yield from super().counts()
        yield Limited("num_actions", self.num_actions * self.train_batch_size, limits.STEPS, "{} times the batch size")

    def conflicts(self) -> Iterator[tuple[str, str]]:
        yield from super().conflicts()
        yield from schedule_conflicts(self, "alpha_lr")


def describe_policy(settings: CQLSettings, spaces: PolicySpaces) -> PolicyDescription:
    actions = action_shape(spaces.actions)
    body = Body.of(settings, settings.model, spaces.observations, images_first=True)
    if not actions.continuous:
        if len(actions.choices) > 1 and any(settings.model.set_picks):
            raise ConfigError("With several choices in an action, CQL does not take one that picks a row. Use IQL.")
        for name in _OF_ACTOR:
            for notice in settings.idle(name, True, "CQL has no actor for discrete actions"):
                notify(notice)
        head = Head("q_values", has_value_unit=True, has_value_centre=True)
        return PolicyDescription.of(settings, spaces, body, head)
    if actions.choices or np.isnan(continuous_spread(spaces.actions, True)).any():
        raise EnvError(
            "CQL needs either discrete actions, or continuous ones with finite bounds, and the action_space is "
            f"{gymnasium_space(spaces.actions)}. Use IQL."
        )
    head = Head("squashed", LOG_STD_RANGE, has_value_unit=True, has_value_centre=True)
    return PolicyDescription.of(settings, spaces, body, head, (body,) * len(settings.critics))


def _soft_maximum(scores: Array, temperature: float) -> Array:
    """Of each row: the temperature times the log of the sum of exp(score / temperature)."""
    best = xp.stop_gradient(xp.max(scores, 1, keepdims=True))
    return best[:, 0] + temperature * xp.log(xp.sum(xp.exp((scores - best) / temperature), 1))


def _critic_terms(critic: nn.Module, square_error: Array, penalty: Array, penalty_strength: Floats) -> Terms:
    """The paper weighs its penalty against half of the mean square error."""
    of_weights = weight_penalty(critic, xp.Input(penalty_strength)[0], square_error)
    return {"the critic's loss": square_error / 2, "the penalty": penalty, WEIGHT_TERM: of_weights / 2}


def discrete_losses(
    settings: CQLSettings,
    shape: ActionShape,
    penalty_strength: Floats,
    network: QNetwork,
    target: QNetwork,
    batch: Replayed,
) -> ReplayLosses:
    next_actions = network.best_actions(network.scores(batch.next_observations), batch.next_masks)
    next_q = target.picked(target.scores(batch.next_observations, next_actions), next_actions)[:, 0]
    with nn.training():
        scores = network.scores(batch.observations, batch.actions)
    logged_q = network.picked(scores, batch.actions)[:, 0]
    errors = logged_q - xp.stop_gradient(batch.rewards + batch.discounts * next_q)
    critic_loss = batch.mean(xp.square(errors))

    # The penalty lowers the best of the allowed options, and raises the logged one, in each of the action's choices.
    gaps = xp.zeros((len(errors),))
    for number, q_values in enumerate(xp.split(nn.masked(scores[:, :, 0], batch.masks), shape.choices)):
        gaps += _soft_maximum(q_values, settings.temperature) - nn.pick(q_values, batch.actions[:, number, None])
    penalty = batch.mean(gaps)

    terms = _critic_terms(network, critic_loss, settings.min_q_weight * penalty, penalty_strength)
    statistics = {"critic_loss": critic_loss, "cql_loss": penalty, "log_likelihood": -penalty / settings.temperature}
    return ReplayLosses({"network": terms}, statistics | value_statistics(batch, logged_q), errors)


def _policy(outputs: Array) -> nn.SquashedGaussian:
    means, log_stds = xp.split(outputs, [outputs.shape[1] // 2] * 2)
    return nn.SquashedGaussian(means, xp.clip(log_stds, *LOG_STD_RANGE))


def _repeated(inputs: Inputs, times: int) -> Inputs:
    """All rows, and then all of them again."""
    vector, previous, *images = (xp.concat([x] * times, 0) for x in (inputs.vector, inputs.previous, *inputs.images))
    return inputs._replace(vector=vector, previous=previous, images=images)


def continuous_losses(
    settings: CQLSettings,
    shape: ActionShape,
    penalty_strength: Floats,
    is_copying: Floats,
    network: ActorWithCritics,
    target: ActorWithCritics,
    batch: Replayed,
) -> ReplayLosses:
    """All are taken before any weight changes. `is_copying` holds 1 while the actor only copies the log."""
    observations, count = batch.observations, settings.num_actions
    log_alpha = network.log_alpha[0]
    with nn.training():
        outputs = network.outputs(observations)
    policy = _policy(outputs)

    # The critics learn the value of what the policy does next, without its entropy.
    next_actions, _ = _policy(network.outputs(batch.next_observations)).sample(batch.noise[0])
    next_q = functools.reduce(xp.minimum, target.q_values(batch.next_observations, next_actions))[:, 0]
    targets = xp.stop_gradient(batch.rewards + batch.discounts * next_q)

    # The penalty's soft maximum over all actions is an integral, estimated from the policy's and from uniform ones.
    noise = batch.noise[2:].reshape(-1, shape.continuous)
    drawn, drawn_logs = map(xp.stop_gradient, _policy(xp.concat([outputs] * count, 0)).sample(noise))
    uniform = 2 * nn.uniform(drawn.shape) - 1
    log_densities = xp.concat([drawn_logs, xp.zeros(drawn_logs.shape) - shape.continuous * math.log(2)], 0)
    log_densities = xp.permute_dims(log_densities.reshape(2 * count, -1), (1, 0)) + math.log(2 * count)
    with nn.training():
        all_q = network.q_values(_repeated(observations, 1 + 2 * count), xp.concat([batch.actions, drawn, uniform], 0))
    by_optimiser: dict[str, Terms] = {}
    critic_losses, penalties, logged = [], [], []
    for name, critic, q_values in zip(settings.critics, network.q, all_q, strict=True):
        assert isinstance(critic, nn.Module)
        q_values = xp.permute_dims(q_values.reshape(1 + 2 * count, -1), (1, 0))
        logged.append(q_values[:, 0])
        best = _soft_maximum(q_values[:, 1:] - settings.temperature * log_densities, settings.temperature)
        critic_losses.append(batch.mean(xp.square(logged[-1] - targets)))
        penalties.append(batch.mean(best - logged[-1]))
        weighted = settings.min_q_weight * penalties[-1]
        by_optimiser[name] = _critic_terms(critic, critic_losses[-1], weighted, penalty_strength)

    # The actor seeks value and entropy, whose weight rises while the entropy is below its target.
    actions, logs = policy.sample(batch.noise[1])
    log_likelihood = batch.mean(policy.log_probability(batch.actions))
    value = batch.mean(functools.reduce(xp.minimum, network.q_values(observations, actions))[:, 0])
    gain = xp.lerp(value, log_likelihood, xp.Input(is_copying)[0])
    by_optimiser["policy"] = {"the actor's loss": xp.stop_gradient(xp.exp(log_alpha)) * batch.mean(logs) - gain}
    shortfall = xp.stop_gradient(batch.mean(logs) + settings.entropy_target(shape))
    by_optimiser[TEMPERATURE] = {"the temperature's loss": -log_alpha * shortfall}

    statistics = {
        "critic_loss": xp.mean(xp.stack(critic_losses)),
        "cql_loss": xp.mean(xp.stack(penalties)),
        "log_likelihood": log_likelihood,
    }
    return ReplayLosses(by_optimiser, statistics | value_statistics(batch, logged[0]), logged[0] - targets)


class CQLTrainer(LogTrainer[CQLSettings]):
    def _new_learner(self) -> ReplayLearner:
        settings, actions = self.settings, self.description.actions
        self._is_copying = np.zeros(1, np.float32)
        if not actions.continuous:
            losses = functools.partial(discrete_losses, settings, actions, self._penalty_strength)
            method = Method(losses, Parts(with_targets=EVERYTHING), STATISTICS, ADAM_EPSILON)
            return ReplayLearner(settings, self.description, self.resources, self.threads, method)
        critics: dict[str, tuple[str, ...]] = {name: (f"{name}.",) for name in settings.critics}
        optimisers = {"policy": ("policy.",), TEMPERATURE: (TEMPERATURE,), **critics}
        method = Method(
            functools.partial(continuous_losses, settings, actions, self._penalty_strength, self._is_copying),
            Parts(optimisers, tuple(f"{name}." for name in critics)),
            STATISTICS,
            ADAM_EPSILON,
            noise_shape=(2 + settings.num_actions, settings.train_batch_size, actions.continuous),
        )
        learner = ReplayLearner(settings, self.description, self.resources, self.threads, method)
        learner.set_variable(TEMPERATURE, np.array([math.log(settings.initial_alpha)], np.float32))
        return learner

    def _rates_at(self, steps: int) -> Sequence[float]:
        settings = self.settings
        if not self.description.actions.continuous:
            return [settings.rate(settings.critic_lr, steps)]
        own_rates = settings.actor_lr, settings.alpha_lr, *[settings.critic_lr] * len(settings.critics)
        return [settings.rate(own, steps) for own in own_rates]

    def learn(self, fragments: Sequence[Fragment], env_steps: int, new_steps: int) -> None:
        self._is_copying[0] = self.learner.steps[-1] < self.settings.bc_iters
        super().learn(fragments, env_steps, new_steps)

    def exploration(self, env_steps: int) -> Exploration:
        return _SAMPLING if self.description.actions.continuous else _GREEDY


CQL = AlgorithmSpec(
    "CQL", CQLSettings, describe_policy, CQLTrainer, KERNELS, (*STATISTICS, "cur_lr"), copied, networks_like="SAC"
)
