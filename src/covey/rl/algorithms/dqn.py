"""Deep Q-learning (Mnih et al. 2015), with the parts of Rainbow (Hessel et al. 2018) and advantage learning."""

import dataclasses
import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from annotated_types import Interval

from covey import array as xp
from covey import nn
from covey.array import Array
from covey.common import limits
from covey.common.errors import ConfigError
from covey.common.notices import notify
from covey.envs.actions import action_shape
from covey.rl.algorithm import AlgorithmSpec
from covey.rl.data.fragment import Fragment
from covey.rl.learner import EVERYTHING, Parts
from covey.rl.model_settings import weight_count
from covey.rl.off_policy.learner import Method, Replayed, ReplayLearner, ReplayLosses, q_statistics
from covey.rl.off_policy.return_range import ReturnRange
from covey.rl.off_policy.settings import BelowOne, OffPolicySettings, ReplaySettings, Share, ramp
from covey.rl.off_policy.trainer import COUNTS, KERNELS, OffPolicyTrainer, copied, unsuitable
from covey.rl.policy.architectures import SUPPORT, QNetwork
from covey.rl.policy.body import Body
from covey.rl.policy.description import PolicyDescription, PolicySpaces
from covey.rl.policy.heads import Exploration, Head
from covey.rl.policy.towers import Scheme
from covey.rl.sampling.resources import Resources
from covey.rl.schedules import Schedule, schedule_conflicts, schedule_notices, scheduled
from covey.rl.setting_types import Amount, Count, Fraction, Limited, Positive, Whole, layer_counts
from covey.store.state import State

Finite = Annotated[float, Interval(gt=-math.inf, lt=math.inf)]
HEADROOM = 1.5  # the atoms' range widens to this many times a return, so that it has to do so seldom
STATISTICS = ("total_loss", "mean_q", "min_q", "max_q", "mean_td_error", "mean_absolute_td_error", "grad_gnorm")


@dataclass(frozen=True)
class QExploration:
    type: Literal["EpsilonGreedy", "PerWorkerEpsilonGreedy", "SoftQ"] = "EpsilonGreedy"
    initial_epsilon: Fraction = 1.0
    final_epsilon: Fraction = 0.02
    warmup_timesteps: Whole = 0
    epsilon_timesteps: Whole = 10_000
    temperature: Positive = 1.0


@dataclass(frozen=True)
class DQNSettings(OffPolicySettings):
    train_batch_size: Count = 32
    num_steps_sampled_before_learning_starts: Whole = 1000
    target_network_update_freq: Whole | Amount = 500
    tau: Share = 1.0
    evaluation_config: dict[str, Any] = field(default_factory=lambda: {"explore": False})
    lr: Amount | Schedule = 5e-4
    lr_schedule: Schedule | None = None
    adam_epsilon: Positive = 1e-8
    double_q: bool = True
    dueling: bool = True
    advantage_learning: BelowOne = 0.0
    hiddens: tuple[Count, ...] = (256,)
    td_error_loss_fn: Literal["mean_squared", "huber", "mse"] = "mean_squared"
    num_atoms: Count = 1
    v_min: Finite | None = None
    v_max: Finite | None = None
    noisy: bool = False
    sigma0: Amount = 0.5
    exploration_config: QExploration = field(default_factory=QExploration)
    epsilon: Fraction | Schedule | None = None

    def epsilon_at(self, env_steps: int) -> float:
        own = self.exploration_config
        if self.epsilon is not None:
            return scheduled(self.epsilon, env_steps)
        since = env_steps - own.warmup_timesteps
        return ramp(
            own.initial_epsilon,
            own.final_epsilon,
            since / own.epsilon_timesteps if own.epsilon_timesteps else since >= 0,
        )

    @property
    def learning_rates(self) -> tuple[float | Schedule, ...]:
        return (self.lr_schedule or self.lr,)

    def weights(self, vector_size: int) -> int:
        widths = self.model.widths(vector_size)
        return weight_count(*widths) + (2 if self.dueling else 1) * weight_count(widths[-1], *self.hiddens)

    def counts(self) -> Iterator[Limited]:
        yield from super().counts()
        yield from layer_counts("hiddens", self.hiddens)
        yield Limited("num_atoms", self.num_atoms, limits.ATOMS)

    def conflicts(self) -> Iterator[tuple[str, str]]:
        yield from super().conflicts()
        yield from schedule_conflicts(self, "lr", "lr_schedule", "epsilon")
        if self.num_atoms > 1 and self.v_min is not None and self.v_max is not None and self.v_min >= self.v_max:
            yield "v_min", f"v_min ({self.v_min:g}) must be below v_max ({self.v_max:g})."
        if self.epsilon is not None and self.is_changed("exploration_config"):
            yield "epsilon", "epsilon and exploration_config both say how to explore. Give one of them."
        if isinstance(self.epsilon, list) and any(value > 1 for _, value in self.epsilon):
            yield "epsilon", f"epsilon's values must be from 0 to 1; got {self.epsilon}."
        if self.exploration_config.type == "PerWorkerEpsilonGreedy" and not self.always_overlaps:
            yield "type", "PerWorkerEpsilonGreedy is Ape-X's. Use ApexDQNConfig, or 'EpsilonGreedy'."
        if self.normalize_values and self.num_atoms > 1:
            yield (
                "normalize_values",
                "With num_atoms, the range of the atoms follows the returns. Leave normalize_values out.",
            )
        if self.advantage_learning and self.num_atoms > 1:
            yield "advantage_learning", "advantage_learning is for single values, so not for num_atoms. Leave one out."
        if self.hindsight_share and self.num_atoms > 1 and None in (self.v_min, self.v_max):
            yield "num_atoms", "The range of num_atoms follows real returns, and not those in hindsight. Set it to 1."
        if self.noisy and self.model.custom_model:
            yield "noisy", "noisy does not reach into a custom_model. Put the noisy layers into it."

    def notices(self) -> Iterator[str]:
        yield from super().notices()
        yield from schedule_notices(self, "lr")
        for name in ("v_min", "v_max"):
            yield from self.idle(name, self.num_atoms == 1, "num_atoms is 1")
        yield from self.idle("td_error_loss_fn", self.num_atoms > 1, "the loss with num_atoms is a cross-entropy")
        yield from self.idle("sigma0", not self.noisy, "noisy is off")
        yield from self.idle("hiddens", self.hiddens and self.model.custom_model, "custom_model gives the Q values")
        yield from self.idle("normalize_actions", True, "the actions are discrete")
        if self.dueling and self.num_atoms > 1 and self.model.custom_model:
            yield "dueling has no effect, since a custom_model gives one value, and not one for each of num_atoms."


def describe_policy(settings: DQNSettings, spaces: PolicySpaces) -> PolicyDescription:
    actions = action_shape(spaces.actions)
    if actions.continuous:
        raise unsuitable("DQN", spaces.actions, "discrete actions")
    if len(actions.choices) > 1:
        _require_plain_head(settings)
    body, atoms = Body.of(settings, settings.model, spaces[0]), settings.num_atoms
    head = Head(
        "q_values",
        hidden=() if body.is_custom else settings.hiddens,
        is_dueling=settings.dueling and not (body.is_custom and atoms > 1),
        atoms=atoms,
        value_range=(settings.v_min, settings.v_max) if atoms > 1 else None,
        is_noisy=settings.noisy,
        gap_factor=1 / (1 - settings.advantage_learning),
        has_value_unit=settings.normalize_values,
    )
    return PolicyDescription.of(settings, spaces, body, head)


def _require_plain_head(settings: DQNSettings) -> None:
    model = settings.model
    for name, is_set in (
        ("num_atoms", settings.num_atoms > 1),
        ("custom_model", model.custom_model),
        ("an action that picks a row", model.use_sets and any(model.set_picks)),
    ):
        if is_set:
            raise ConfigError(f"With several choices in an action, DQN does not take {name}. Leave it out, or use PPO.")


def projected(probabilities: Array, rewards: Array, discounts: Array, support: Array) -> Array:
    """Each atom's probability goes to the two that its return lies between (Bellemare et al. 2017)."""
    last = len(support) - 1
    returns = rewards[:, None] + discounts[:, None] * support
    places = xp.clip((returns - support[0]) / (support[-1] - support[0]) * last, 0, last)
    below = xp.minimum(xp.floor(places), last - 1)
    upper = probabilities * (places - below)
    shares, atoms = xp.concat([probabilities - upper, upper], 1), xp.concat([below, below + 1], 1)
    return xp.scatter_add(shares, atoms, probabilities.shape)


def _action_gaps(target: QNetwork, batch: Replayed) -> Array:
    """How far the value of each of the batch's actions lies below the best that was allowed.

    Taking a share of that from its target widens the gaps, so that noise less often changes which action looks best.
    The best action and its value stay what they were (Bellemare et al. 2016).
    """
    scores = target.scores(batch.observations, batch.actions)
    first_choice = slice(target.first_options)
    best = xp.max(nn.masked(scores[:, first_choice, 0], batch.masks[:, first_choice]), 1)
    return xp.stop_gradient(best - target.picked(scores, batch.actions)[:, 0])


def losses(settings: DQNSettings, network: QNetwork, target: QNetwork, batch: Replayed) -> ReplayLosses:
    if settings.double_q:
        next_actions = network.best_actions(network.scores(batch.next_observations), batch.next_masks)
        next_scores = target.scores(batch.next_observations, next_actions)
    else:
        next_scores = target.scores(batch.next_observations)
        next_actions = network.best_actions(next_scores, batch.next_masks)
    next_scores = network.picked(next_scores, next_actions)
    # A user's module may allow nothing in an episode's last observation.
    next_scores = xp.stop_gradient(xp.where(xp.max(next_scores, 1, keepdims=True) < nn.FORBIDDEN, 0, next_scores))
    with nn.training():
        scores = network.picked(network.scores(batch.observations, batch.actions), batch.actions)

    if settings.num_atoms > 1:
        wanted = projected(xp.softmax(next_scores), batch.rewards, batch.discounts, network.support)
        errors = -xp.sum(wanted * xp.log_softmax(scores), 1)
        loss = batch.mean(errors)
    else:
        targets = batch.rewards + batch.discounts * next_scores[:, 0]
        if settings.advantage_learning:
            targets -= settings.advantage_learning * _action_gaps(target, batch)
        errors = scores[:, 0] - targets
        errors = xp.where(scores[:, 0] < nn.FORBIDDEN, 0, errors)
        loss = batch.mean(nn.huber(errors, 1.0 if settings.td_error_loss_fn == "huber" else math.inf))
        if settings.td_error_loss_fn == "mse":  # as in RLlib, that is a sum over the batch, and not a mean
            loss = loss * len(errors)
    statistics = q_statistics(network.q_values(scores), errors) | {"total_loss": loss, "mean_td_error": xp.mean(errors)}
    return ReplayLosses({"network": {"the Q loss": loss}}, statistics, errors)


class DQNTrainer(OffPolicyTrainer[DQNSettings]):
    def __init__(self, settings: DQNSettings, description: PolicyDescription, resources: Resources) -> None:
        super().__init__(settings, description, resources)
        self._returns = ReturnRange(settings.gamma)

    def _new_learner(self) -> ReplayLearner:
        settings = self.settings
        method = Method(
            functools.partial(losses, settings),
            Parts(with_targets=EVERYTHING),
            STATISTICS,
            settings.adam_epsilon,
            scheme=Scheme(settings.model.initializer, settings.sigma0),
        )
        return ReplayLearner(settings, self.description, self.resources, self.threads, method)

    def exploration(self, env_steps: int) -> Exploration:
        if (own := self.settings.exploration_config).type == "SoftQ":
            return Exploration(0.0, own.temperature)
        is_settled = self.is_warm and not self._chooses_exploration  # random play would waste a warm start
        return Exploration(own.final_epsilon if is_settled else self.settings.epsilon_at(env_steps), 0.0)

    @functools.cached_property
    def _chooses_exploration(self) -> bool:
        return self.settings.is_changed("epsilon") or self.settings.is_changed("exploration_config")

    def learn(self, fragments: Sequence[Fragment], env_steps: int, new_steps: int) -> None:
        if self.settings.num_atoms > 1:
            self._cover_returns(fragments)
        if env_steps >= self.held_until:
            return super().learn(fragments, env_steps, new_steps)
        # The Q values are the policy, so of all its weights only the stream for the state's value may move.
        before, rows = self.learner.get_weights(), self.steps_trained
        super().learn(fragments, env_steps, new_steps)
        if self.steps_trained > rows:
            values = {name: weight for name, weight in self.learner.get_weights().items() if name.startswith("value.")}
            self.learner.set_weights(before | values)
        return None

    def _add_logged(self, fragment: Fragment) -> None:
        if self.settings.num_atoms > 1:
            self._cover_returns([fragment])
        super()._add_logged(fragment)

    def _cover_returns(self, fragments: Sequence[Fragment]) -> None:
        """Widen the atoms' range where the settings leave it open, since a return beyond it would be clipped."""
        settings, returns, learner = self.settings, self._returns, self.learner
        for fragment in fragments:
            returns.add(settings.clipped(fragment.rewards), fragment.endings, fragment.spans, fragment.durations)
        low, high = self.description.head.first_range
        if SUPPORT in learner.variables:
            low, high = learner.backend.read(learner.variables[SUPPORT])[[0, -1]].tolist()
        before = low, high
        if returns.lowest < low and settings.v_min is None:
            low = HEADROOM * returns.lowest
        if returns.highest > high and settings.v_max is None:
            high = HEADROOM * returns.highest
        if (low, high) != before:  # all Q values are stretched alike, so the greedy policy stays as it is
            learner.set_variable(SUPPORT, np.linspace(low, high, settings.num_atoms, dtype=np.float32))
        if returns.lowest < min(low, 0) or returns.highest > max(high, 0):
            notify(
                f"Discounted returns reach from {returns.lowest:.3g} to {returns.highest:.3g}, but are clipped to "
                f"{low:g} and {high:g}, which can make a worse action look better. Leave v_min and v_max out, and "
                "the range follows the returns.",
                topic="clipped returns",
            )

    @property
    def has_rounds(self) -> bool:
        return super().has_rounds and self.env_steps >= self.held_until and self.settings.num_atoms == 1

    def save(self, folder: Path) -> State:
        state = super().save(folder)
        if self.settings.num_atoms > 1:
            state["return_range"] = self._returns.save()
        return state

    def load(self, state: State, folder: Path) -> None:
        super().load(state, folder)
        self._returns = ReturnRange(self.settings.gamma)
        if "return_range" in state:
            self._returns.load(state["return_range"])

    def statistics(self) -> dict[str, float]:
        rate, share = (
            scheduled(self.settings.learning_rates[0], self.env_steps),
            self.exploration(self.env_steps).random_share,
        )
        return super().statistics() | {"cur_lr": rate, "cur_epsilon": share}


DQN = AlgorithmSpec(
    "DQN",
    DQNSettings,
    describe_policy,
    DQNTrainer,
    kernels=KERNELS,
    statistics=(*STATISTICS, "cur_lr", "cur_epsilon"),
    copied=copied,
    counts=COUNTS,
    learning_advice="fewer updates (updates_per_step) or a smaller network would help",
    networks_like="DQN",
)


@dataclass(frozen=True)
class SimpleQSettings(DQNSettings):
    """DQN as Mnih et al. (2015) have it, without any part of Rainbow."""

    double_q: bool = False
    dueling: bool = False
    hiddens: tuple[Count, ...] = ()
    replay_buffer_config: ReplaySettings = field(default_factory=lambda: ReplaySettings(prioritized_replay=False))


SimpleQ = dataclasses.replace(DQN, name="SimpleQ", settings_type=SimpleQSettings)
