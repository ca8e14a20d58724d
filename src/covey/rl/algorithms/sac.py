"""Soft actor-critic (Haarnoja et al. 2018), also for discrete actions (Christodoulou 2019).

With `critic_batch_norm`, its critics are normalised as in XQC (Palenicek et al. 2025).
"""

import functools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Literal

import numpy as np
from annotated_types import Interval

from covey import array as xp
from covey import nn
from covey.array import Array
from covey.common.arrays import Doubles, Floats
from covey.common.errors import ConfigError
from covey.common.notices import notify
from covey.envs.actions import ActionShape, action_shape
from covey.rl.algorithm import AlgorithmSpec
from covey.rl.learner import COST, Parts
from covey.rl.model_settings import ModelSettings, weight_count
from covey.rl.off_policy.cost_critics import CostMeasures
from covey.rl.off_policy.learner import Method, Replayed, ReplayLearner, ReplayLosses, q_statistics
from covey.rl.off_policy.settings import OffPolicySettings, ReplaySettings
from covey.rl.off_policy.trainer import COUNTS, KERNELS, OffPolicyTrainer, copied, is_one_choice, require_bounded
from covey.rl.policy.architectures import MEMORY, ActorWithCritics
from covey.rl.policy.body import Body
from covey.rl.policy.description import TEMPERATURE, PolicyDescription, PolicySpaces
from covey.rl.policy.heads import Exploration, Head
from covey.rl.policy.inputs import Inputs
from covey.rl.schedules import Schedule, schedule_conflicts
from covey.rl.setting_types import Amount, Count, Limited, Positive, Whole

ADAM_EPSILON, LOG_STD_RANGE = 1e-7, (-5.0, 2.0)
ENTROPY_SHARE = 0.98  # of a uniform choice's entropy, which is the automatic target (Christodoulou 2019)
WARM_ALPHA = 0.02
REWARDS_IN_UNIT = 5.0  # of batch-normalised critics, whose features stay near 1 however large the values grow
_RANDOM, _SAMPLING = Exploration(random_share=1.0), Exploration()
STATISTICS = (
    *("actor_loss", "critic_loss", "first_critic_loss", "twin_critic_loss", "alpha_loss", "alpha_value"),
    *("mean_log_probability", "mean_q", "min_q", "max_q", "mean_absolute_td_error", "target_entropy", "grad_gnorm"),
)


def _relu_model() -> ModelSettings:
    return ModelSettings(fcnet_activation="relu")


@dataclass(frozen=True)
class LearningRates:
    actor_learning_rate: Amount | Schedule = 3e-4
    critic_learning_rate: Amount | Schedule = 3e-4
    entropy_learning_rate: Amount | Schedule = 3e-4


@dataclass(frozen=True)
class SoftExploration:
    type: Literal["StochasticSampling"] = "StochasticSampling"
    random_timesteps: Whole = 0


@dataclass(frozen=True)
class SACSettings(OffPolicySettings):
    replay_buffer_config: ReplaySettings = field(default_factory=lambda: ReplaySettings(1_000_000))
    model: ModelSettings = field(default_factory=_relu_model)  # the policy's
    q_model_config: ModelSettings = field(default_factory=_relu_model)
    twin_q: bool = True
    critic_batch_norm: bool | Literal["auto"] = False
    policy_delay: Count = 1
    use_huber: bool | None = None
    huber_threshold: Positive | None = None
    initial_alpha: Annotated[float, Interval(gt=0, lt=math.inf)] = 1.0
    target_entropy: Annotated[float, Interval(gt=-math.inf, lt=math.inf)] | Literal["auto"] | None = "auto"
    optimization: LearningRates = field(default_factory=LearningRates)
    exploration_config: SoftExploration = field(default_factory=SoftExploration)

    @property
    def critics(self) -> list[str]:
        return ["q0", "q1"] if self.twin_q else ["q0"]

    @property
    def can_steer(self) -> bool:
        return True

    @property
    def asks_for_tuned_temperature(self) -> bool:
        has_own_rate = self.optimization.entropy_learning_rate != LearningRates.entropy_learning_rate
        return has_own_rate or self.target_entropy not in ("auto", None)

    @property
    def has_built_in_critics(self) -> bool:
        return not (self.q_model_config.custom_model or self.q_model_config.network)

    def normalises_critics(self, actions: ActionShape) -> bool:
        if self.critic_batch_norm != "auto":
            return self.critic_batch_norm
        return self.has_built_in_critics and not (actions.choices or self.q_model_config.fcnet_use_layernorm)

    def entropy_target(self, actions: ActionShape) -> float:
        """Where all actions are allowed."""
        if self.target_entropy not in ("auto", None):
            return float(self.target_entropy or 0)
        return ENTROPY_SHARE * math.log(actions.outputs) if actions.choices else -float(actions.continuous)

    @property
    def mask_share(self) -> float:
        """A row's entropy target falls by this share of the entropy that its mask takes from a uniform choice."""
        return ENTROPY_SHARE if self.target_entropy in ("auto", None) else 0.0

    @property
    def models(self) -> tuple[ModelSettings, ...]:
        return self.model, self.q_model_config

    @property
    def learning_rates(self) -> tuple[float | Schedule, ...]:
        actor, critic, entropy = vars(self.optimization).values()
        return (actor, critic, critic, entropy) if self.twin_q else (actor, critic, entropy)

    def weights(self, vector_size: int) -> int:
        policy, critic = (weight_count(*model.widths(max(vector_size, 1))) for model in self.models)
        return policy + len(self.critics) * critic

    def counts(self) -> Iterator[Limited]:
        yield from super().counts()
        yield from self.q_model_config.counts()

    def conflicts(self) -> Iterator[tuple[str, str]]:
        yield from super().conflicts()
        yield from schedule_conflicts(self.optimization, *vars(self.optimization))
        for name in ("frames", "initializer", "use_lstm"):
            if getattr(self.model, name) != getattr(self.q_model_config, name):
                option = "framestack" if name == "frames" else name
                yield option, f"The policy and the critics need the same {option}. Set it in model, for both."
        if self.critic_batch_norm is True and (
            self.q_model_config.fcnet_use_layernorm or not self.has_built_in_critics
        ):
            yield "critic_batch_norm", "critic_batch_norm needs covey's own layers, without layer norms. Leave it out."

    @property
    def threshold(self) -> float:
        """Of the critics' Huber loss, which either option asks for. Infinity gives the squared error."""
        if self.use_huber is None:
            return self.huber_threshold or math.inf
        if self.use_huber:
            return self.huber_threshold or 1.0
        return math.inf

    def notices(self) -> Iterator[str]:
        yield from super().notices()
        yield from self.idle("huber_threshold", self.use_huber is False, "use_huber is off")
        yield from self.idle("normalize_actions", True, "SAC always scales its actions to their bounds")


def describe_policy(settings: SACSettings, spaces: PolicySpaces) -> PolicyDescription:
    if not is_one_choice(spaces[1]):
        require_bounded("SAC", spaces[1], "either continuous actions or one Discrete")
    body, critic = (Body.of(settings, model, spaces[0], images_first=True) for model in settings.models)
    if body.images != critic.images:
        raise ConfigError("conv_filters makes only one of SAC's networks see images. Set it in model, for both.")
    critic = replace(critic, batch_norm=settings.normalises_critics(action_shape(spaces.actions)))
    _point_out_unreachable_entropy(settings, spaces)
    kind: Literal["stochastic", "squashed"] = "stochastic" if is_one_choice(spaces[1]) else "squashed"
    head = Head(kind, LOG_STD_RANGE, has_value_unit=settings.normalize_values)
    return PolicyDescription.of(settings, spaces, body, head, (critic,) * len(settings.critics))


def _point_out_unreachable_entropy(settings: SACSettings, spaces: PolicySpaces) -> None:
    actions = action_shape(spaces.actions)
    most = math.log(actions.outputs) if actions.choices else actions.continuous * math.log(2)
    if settings.entropy_target(actions) > most:
        notify(
            f"target_entropy is {settings.target_entropy}, but even random actions have only {most:.3g}. So the "
            "temperature will grow without end, and play will become random. Lower it, or leave it out."
        )


def _drawn(network: ActorWithCritics, observations: Inputs, masks: Array, noise: Array) -> tuple[Array, Array, Array]:
    """Actions, their log-probabilities, and their weights in an expectation. Each option of a choice has a column."""
    outputs = network.outputs(observations)
    if not noise.shape[1]:
        choice = nn.Categorical(outputs, masks)
        return noise, choice.log_probabilities, choice.probabilities
    means, log_stds = xp.split(outputs, [noise.shape[1]] * 2)
    actions, log_probabilities = nn.SquashedGaussian(means, xp.clip(log_stds, *LOG_STD_RANGE)).sample(noise)
    return actions, log_probabilities[:, None], xp.asarray(1)


def _least(q_values: list[Array]) -> Array:
    return functools.reduce(xp.minimum, q_values)


def _allowed(scores: Array) -> Array:
    """With 0 for the options that are masked."""
    return xp.where(scores < nn.FORBIDDEN, 0, scores)


def _of_critics(
    network: ActorWithCritics, target: ActorWithCritics, batch: Replayed, actions: Array, next_actions: Array
) -> tuple[list[Array], list[Array]]:
    """Each critic's Q values for the batch's actions, and each target's for the next ones."""
    if network.has_batch_norms:
        # The buffer's actions and the policy's differ in kind, so statistics of either alone would not suit the other.
        both = (batch.observations, batch.next_observations), (actions, next_actions)
        with nn.training():
            return network.q_values_of_both(*both)[0], target.q_values_of_both(*both)[1]
    next_q = target.q_values(batch.next_observations, next_actions)
    with nn.training():
        return network.q_values(batch.observations, actions), next_q


def _of_costs(
    shape: ActionShape, batch: Replayed, draw: tuple[Array, Array], next_draw: tuple[Array, Array], reward_gaps: Array
) -> tuple[Array, dict[str, Array], CostMeasures]:
    """The return that the drawn actions lose for their costs, the losses of the costs' critics, and what they show.

    A draw is the policy's actions, and their weights in an expectation. A cost's critic leaves the entropy out.
    """
    assert batch.costs is not None
    (actions, shares), (next_actions, next_shares) = draw, next_draw
    penalties, terms, gaps, errors = xp.asarray(0), dict[str, Array](), [reward_gaps], list[Array]()
    for number, (critic, target) in enumerate(zip(batch.costs.critics, batch.costs.targets, strict=True)):
        next_values = xp.sum(next_shares * target(batch.next_observations, next_actions), 1)
        wanted = xp.stop_gradient(batch.costs.amounts[:, number] / critic.unit + batch.discounts * next_values)
        with nn.training():
            values = critic(batch.observations, batch.actions[:, : shape.continuous])
        taken = nn.pick(values, batch.actions) if shape.choices else values[:, 0]
        drawn = values if shape.choices else critic(batch.observations, actions)
        penalties += batch.costs.prices[number] * critic.unit * drawn
        terms[f"the loss of cost critic {number + 1}"] = batch.mean(xp.square(taken - wanted) / 2)
        gaps.append(critic.unit * (taken - xp.sum(shares * drawn, 1)))
        errors.append(critic.unit * (taken - wanted))
    return penalties, terms, CostMeasures(*(xp.mean(xp.square(xp.stack(own, 1)), 0) for own in (gaps, errors)))


def losses(
    settings: SACSettings, shape: ActionShape, network: ActorWithCritics, target: ActorWithCritics, batch: Replayed
) -> ReplayLosses:
    """All are taken before any weight changes."""
    log_alpha, observations = network.log_alpha[0], batch.observations
    alpha = xp.stop_gradient(xp.exp(log_alpha))

    # The critics learn the soft value of what follows.
    next_actions, next_logs, shares = _drawn(network, batch.next_observations, batch.next_masks, batch.noise[1])
    next_actions = xp.stop_gradient(next_actions)
    all_q, each_next_q = _of_critics(network, target, batch, batch.actions[:, : shape.continuous], next_actions)
    next_q = _least(each_next_q)
    if shape.choices:
        next_q, next_logs = _allowed(next_q), _allowed(next_logs)
    next_values = xp.sum(shares * (next_q - alpha * next_logs), 1)
    targets = xp.stop_gradient(batch.rewards + batch.discounts * next_values)
    next_draw = next_actions, shares
    with nn.training():
        actions, logs, shares = _drawn(network, observations, batch.masks, batch.noise[0])
    taken_q = [nn.pick(q, batch.actions) if shape.choices else q[:, 0] for q in all_q]
    errors = [q - targets for q in taken_q]
    critic_losses = [batch.mean(nn.huber(error, settings.threshold)) for error in errors]

    # The actor seeks value and entropy. For a choice that is an exact expectation, against the first critic.
    target_entropy, pull = xp.asarray(settings.entropy_target(shape)), dict[str, Array]()
    if shape.choices:
        target_entropy += settings.mask_share * xp.mean(xp.log(xp.mean(logs > nn.FORBIDDEN, 1)))
        drawn_q, logs = all_q[0], _allowed(logs)
    else:
        each_q = network.q_values(observations, actions)
        drawn_q = _least(each_q)
        if batch.pull is not None:
            pull |= batch.pull_terms(network.outputs(observations)[:, : shape.continuous], each_q[0])
    cost_terms, cost_measures = dict[str, Array](), None
    if batch.costs:
        reward_gaps = network.as_returns(
            (taken_q[0] if shape.choices else _least(taken_q)) - xp.sum(shares * _allowed(drawn_q), 1)
        )
        penalties, cost_terms, cost_measures = _of_costs(shape, batch, (actions, shares), next_draw, reward_gaps)
        drawn_q = batch.costs.reward_share * drawn_q - network.in_unit(penalties)
    actor_loss = xp.mean(xp.sum(shares * (alpha * logs - drawn_q), 1))

    # The temperature rises while the entropy is below its target.
    log_probability = xp.mean(xp.sum(shares * logs, 1))
    alpha_loss = -log_alpha * xp.stop_gradient(log_probability + target_entropy)

    priorities = xp.mean(abs(xp.stack(errors, 1)), 1)
    by_optimiser = {
        **{name: {"the critic's loss": loss} for name, loss in zip(settings.critics, critic_losses, strict=True)},
        "policy": {"the actor's loss": actor_loss, **pull},
        TEMPERATURE: {"the temperature's loss": alpha_loss},
    }
    by_optimiser["q0"] |= cost_terms  # so that they train the memory too
    statistics = q_statistics(taken_q[0], priorities) | {
        "actor_loss": actor_loss,
        "critic_loss": xp.mean(xp.stack(critic_losses)),
        "first_critic_loss": critic_losses[0],
        "twin_critic_loss": critic_losses[1] if settings.twin_q else xp.asarray(0),
        "alpha_loss": alpha_loss,
        "alpha_value": alpha,
        "mean_log_probability": log_probability,
        "target_entropy": target_entropy,
    }
    if batch.is_delayed:
        del by_optimiser["policy"], statistics["actor_loss"]
    return ReplayLosses({**by_optimiser}, statistics, priorities, cost_measures)


class SACTrainer(OffPolicyTrainer[SACSettings]):
    def _new_learner(self) -> ReplayLearner:
        settings, actions = self.settings, self.description.actions
        optimisers: dict[str, tuple[str, ...]] = {name: (f"{name}.",) for name in ("policy", *settings.critics)}
        optimisers |= {"q0": ("q0.", MEMORY, COST), TEMPERATURE: (TEMPERATURE,)}
        normalised = tuple(f"{name}.hidden" for name in settings.critics if self._has_batch_norms)
        method = Method(
            functools.partial(losses, settings, actions),
            Parts(optimisers, (MEMORY, *(f"{name}." for name in settings.critics)), normalised),
            STATISTICS,
            ADAM_EPSILON,
            noise_shape=(2, settings.train_batch_size, actions.continuous),
            policy_delay=settings.policy_delay,
        )
        learner = ReplayLearner(settings, self.description, self.resources, self.threads, method)
        learner.set_variable(TEMPERATURE, self._log_alpha(settings.initial_alpha))
        return learner

    @property
    def _has_batch_norms(self) -> bool:
        return self.description.critics[0].batch_norm

    @property
    def _rewards_in_unit(self) -> float:
        return REWARDS_IN_UNIT if self._has_batch_norms and self.settings.normalize_values else 1.0

    def _log_alpha(self, alpha: float) -> Floats:
        """The temperature counts in the critics' unit."""
        return np.array([math.log(alpha / self._rewards_in_unit)], np.float32)

    def exploration(self, env_steps: int) -> Exploration:
        is_random = env_steps < self.settings.exploration_config.random_timesteps and not self.is_warm
        return _RANDOM if is_random else _SAMPLING

    def start_from(self, weights: Mapping[str, Floats], filter_moments: Doubles) -> None:
        """The usual first temperature would soon make the policy random again."""
        if weights[TEMPERATURE] == self._log_alpha(1.0) and not self.settings.is_changed("initial_alpha"):
            weights = {**weights, TEMPERATURE: self._log_alpha(WARM_ALPHA)}
        super().start_from(weights, filter_moments)

    def _rates_at(self, env_steps: int) -> tuple[float, ...]:
        """Left to itself, a warm policy's temperature rises until the copy is undone."""
        *others, own = super()._rates_at(env_steps)
        waits_for_critics = self.held_until and env_steps <= self.held_until
        is_fixed = self.is_warm and not self.settings.asks_for_tuned_temperature
        return *others, 0.0 if waits_for_critics or is_fixed else own

    def statistics(self) -> dict[str, float]:
        measured = super().statistics()
        alpha, target = measured["alpha_value"], measured["target_entropy"]
        if math.isnan(target):  # no update has seen a mask yet
            target = self.settings.entropy_target(self.description.actions)
        return measured | {"log_alpha_value": math.log(alpha) if alpha else -math.inf, "target_entropy": target}


SAC = AlgorithmSpec(
    "SAC",
    SACSettings,
    describe_policy,
    SACTrainer,
    kernels=KERNELS,
    statistics=(*STATISTICS, "log_alpha_value"),
    copied=copied,
    counts=COUNTS,
    learning_advice="fewer updates (updates_per_step) or smaller networks would help",
    networks_like="SAC",
)
