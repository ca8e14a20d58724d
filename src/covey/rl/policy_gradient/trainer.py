"""A policy with a state value while it learns."""

import abc
import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar, TypeVar

import numpy as np

from covey.common.arrays import Floats
from covey.common.errors import DivergenceError
from covey.rl.algorithm import PolicyTrainer
from covey.rl.data import moments
from covey.rl.data.fragment import Fragment
from covey.rl.gradient_step import Losses
from covey.rl.policy.body import Body
from covey.rl.policy.description import PolicyDescription, PolicySpaces
from covey.rl.policy.heads import Head
from covey.rl.policy_gradient import losses
from covey.rl.policy_gradient.advantages import Estimates, Experience, RewardScale, generalised
from covey.rl.policy_gradient.cost_estimates import CostEstimates
from covey.rl.policy_gradient.learner import Batch, GradientLearner, Loss, UpdateSettings
from covey.rl.policy_gradient.losses import Minibatch
from covey.rl.policy_gradient.return_scale import ReturnScale, is_far_off, unit_near
from covey.rl.policy_gradient.settings import GradientSettings, OnPolicySettings
from covey.rl.sampling.recipe import Snapshot
from covey.rl.sampling.resources import Resources
from covey.rl.schedules import Schedule, scheduled
from covey.rl.streams import Purpose, stream
from covey.store.state import State

KERNELS = "covey.rl.kernels.returns", "covey.rl.kernels.updates"
STATISTICS = (
    *("total_loss", "policy_loss", "vf_loss", "vf_explained_var"),
    *("entropy", "entropy_coeff", "cur_lr", "grad_gnorm"),
)
MOST_KL_COEFF = 1e12  # Adam's steps need not shrink as it grows, and squared gradients would overflow
CRITIC_RATE, CRITIC_EPOCHS, CRITIC_ROWS, CRITIC_WEIGHT = 1e-3, 10, 128, 0.01  # while a warm start fits the critic

OwnSettings = TypeVar("OwnSettings", bound=GradientSettings)
Sampling = TypeVar("Sampling", bound=OnPolicySettings)


def describe_policy(settings: GradientSettings, spaces: PolicySpaces) -> PolicyDescription:
    model, clip = settings.model, settings.model.log_std_clip_param
    is_shared = (model.vf_share_layers or model.use_lstm) and not spaces.state_size
    head = Head("stochastic", (-clip, clip), model.free_log_std, is_shared)
    return PolicyDescription.of(settings, spaces, Body.of(settings, model, spaces[0]), head)


def _critic_loss(batch: Minibatch) -> Losses:
    return losses.combined(losses.value_error(batch), losses.entropy_bonus(batch), losses.kl_penalty(batch))


class GradientTrainer(PolicyTrainer[OwnSettings, GradientLearner]):
    reported: ClassVar[tuple[str, ...]]

    def __init__(self, settings: OwnSettings, description: PolicyDescription, resources: Resources) -> None:
        super().__init__(settings, description, resources)
        self._rng = np.random.default_rng(stream(settings.seed, Purpose.MINIBATCHES))
        self._statistics = dict.fromkeys(self.reported, math.nan)
        self._return_scale = ReturnScale()

    def _new_learner(self) -> GradientLearner:
        return GradientLearner(self.settings, self.description, self.resources, self.threads, self.reported)

    def _scheduled(self, value: float | Schedule, schedule: Schedule | None, env_steps: int) -> float:
        """The value in effect, of an option such as `lr` and its `lr_schedule`."""
        return scheduled(schedule or value, env_steps)

    def _base_update(self, env_steps: int, rows: int) -> UpdateSettings:
        settings = self.settings
        return UpdateSettings(
            self._scheduled(settings.lr, settings.lr_schedule, env_steps),
            grad_clip=settings.grad_clip or math.inf,
            adam_epsilon=settings.adam_epsilon,
            minibatch_size=settings.minibatch_rows or rows,
            adds_extra_loss=True,
        )

    def _with_value_scale(self, update: UpdateSettings) -> UpdateSettings:
        return self._return_scale.applied_to(update) if self.settings.normalize_values else update

    def _may_clear_critic(self, update: UpdateSettings) -> bool:
        """Whether the first rewards are still to come, and the critic learns at their scale."""
        is_learning = update.vf_weight > 0 and update.learning_rate > 0
        return self.settings.normalize_values and is_learning and not self._return_scale.rows

    def _update(
        self, loss: Loss, batch: Batch, settings: UpdateSettings, epochs: int = 1, shuffles: bool = True
    ) -> dict[str, float]:
        orders = np.tile(np.arange(len(batch.actions), dtype=np.int64), (epochs, 1))
        if shuffles:
            self._rng.permuted(orders, axis=1, out=orders)
        return self.learner.update(loss, batch, orders, settings)

    def _diverged(self, error: DivergenceError, rate: float) -> DivergenceError:
        return DivergenceError(
            f"{error}. Lower lr (now {rate:g}), set grad_clip, or scale the env's observations and rewards down."
        )

    def statistics(self) -> dict[str, float]:
        """NaN if it has had no rows since the last call."""
        measured, self._statistics = self._statistics, dict.fromkeys(self.reported, math.nan)
        return {name: measured[name] for name in self.reported} | self.learner.extra_statistics

    def save(self, folder: Path) -> State:
        return_scale = dataclasses.asdict(self._return_scale)
        return super().save(folder) | {"rng": self._rng.bit_generator.state, "return_scale": return_scale}

    def load(self, state: State, folder: Path) -> None:
        super().load(state, folder)
        self._rng.bit_generator.state = state["rng"]
        self._return_scale = ReturnScale(**state.get("return_scale", {}))


class OnPolicyTrainer(GradientTrainer[Sampling]):
    reported: ClassVar[tuple[str, ...]] = STATISTICS
    centres_advantages: ClassVar[bool] = False  # in a batch of a few short fragments, their mean is most of the signal

    def __init__(self, settings: Sampling, description: PolicyDescription, resources: Resources) -> None:
        super().__init__(settings, description, resources)
        self._reward_scale, self._state_moments = RewardScale(), moments.empty(description.state_size)
        self._cost_estimates = CostEstimates(self.steering, self.centres_advantages) if self.steering else None

    @abc.abstractmethod
    def _learn(self, experience: Experience, update: UpdateSettings, env_steps: int) -> dict[str, float]:
        """Returns the statistics."""

    def snapshot(self, env_steps: int) -> Snapshot:
        snapshot = super().snapshot(env_steps)
        if self.resources.shares_critics:
            return snapshot._replace(whole=(self.description, self.learner.get_weights()))
        return snapshot

    def learn(self, fragments: Sequence[Fragment], env_steps: int, new_steps: int) -> None:
        settings, rows = self.settings, sum(len(fragment.rewards) for fragment in fragments)
        if not rows:  # none of its agents has acted
            return
        update = dataclasses.replace(
            self._base_update(env_steps, rows),
            vf_weight=settings.vf_loss_coeff if settings.use_critic else 0.0,
            entropy_weight=self._scheduled(settings.entropy_coeff, settings.entropy_coeff_schedule, env_steps),
            standardise_minibatches=settings.normalize_advantages == "minibatch",
        )
        try:
            experience = self._with_penalties(self._experience(fragments), is_new=True)
            if self._cost_estimates:
                update = dataclasses.replace(
                    update,
                    entropy_weight=update.entropy_weight + self._cost_estimates.entropy_weight,
                    cost_weight=update.vf_weight,
                    cost_scales=self._cost_estimates.value_scales,
                )
            if self._may_clear_critic(update) and experience.rewards.any():
                self._clear_critic_if_far_off(experience)
            if env_steps < self.held_until and settings.use_critic:
                self._statistics = self._fit_critic(experience, env_steps + new_steps)
            else:
                self._statistics = self._learn(experience, update, env_steps)
        except DivergenceError as error:
            raise self._diverged(error, update.learning_rate) from None
        self.steps_trained += rows

    def _scheduled(self, value: float | Schedule, schedule: Schedule | None, env_steps: int) -> float:
        if schedule and self.settings.schedules_count_agent_steps:
            return scheduled(schedule, self.agent_steps_before)
        return super()._scheduled(value, schedule, env_steps)

    def _clear_critic_if_far_off(self, experience: Experience) -> None:
        """A fresh critic's outputs may dwarf small rewards, and would then pass for the scale of the returns."""
        final_values, values = self._values(experience.final_observations), self._values(experience.observations)
        gamma = self.settings.gamma
        errors = generalised(experience, final_values, values, gamma, 1.0).advantages
        returns = generalised(experience, np.zeros_like(final_values), np.zeros_like(values), gamma, 1.0).targets
        if is_far_off(errors, returns):
            self.learner.clear_value_head(experience.observations)

    def _measure(self, experience: Experience, estimates: Estimates) -> None:
        """Call it once for each batch. One without rewards has only the critic's noise, which must not be scaled up."""
        if experience.rewards.any() or experience.estimates is not None:
            self._return_scale.observe(estimates)

    def _normalised(self, estimates: Estimates) -> Estimates:
        """With the advantages as the learner is to get them."""
        scaling = self.settings.normalize_advantages
        if scaling == "none":
            return estimates
        if scaling == "running" and self.centres_advantages:
            return estimates.centred().divided_by(self._return_scale.of_centred_advantages)
        if scaling == "running":
            return estimates.divided_by(self._return_scale.of_advantages)
        if self.settings.normalize_values:  # so that the least spread that is divided by is a share of the returns'
            estimates = estimates.divided_by(self._return_scale.of_values)
        return estimates.standardised() if scaling == "batch" else estimates

    def _experience(self, fragments: Sequence[Fragment]) -> Experience:
        settings, description = self.settings, self.description
        experience = Experience.of(fragments, description, settings.records_log_probabilities)
        rewards = settings.clipped(experience.rewards)
        if settings.normalize_rewards:
            rewards = self._reward_scale.scaled(rewards, experience, settings.gamma)
        if description.state_size and description.filters_observations:
            experience.filter_states(description, self._state_moments)
        if self.steering:
            experience = experience._replace(costs=np.concatenate(list(map(self.steering.costs_of, fragments))))
        return experience._replace(rewards=rewards)

    def _with_penalties(self, experience: Experience, is_new: bool) -> Experience:
        """From the cost critics as they are now. A batch `is_new` the first time that it comes here."""
        if not self._cost_estimates:
            return experience
        values, final_values = map(self.learner.cost_values, (experience.observations, experience.final_observations))
        discounts = self.settings.gamma, self._lambda
        penalties = self._cost_estimates.penalties(experience, values, final_values, *discounts, is_new)
        return experience._replace(penalties=penalties)

    def _values(self, observations: Floats) -> Floats:
        return self.learner.values(observations) if self.settings.use_critic else np.zeros(len(observations), "f4")

    def _outputs_and_values(self, observations: Floats) -> tuple[Floats, Floats]:
        outputs, values = self.learner.outputs_and_values(observations)
        return outputs, values if self.settings.use_critic else np.zeros_like(values)

    def _generalised(self, experience: Experience, values: Floats) -> Estimates:
        final_values = self._values(experience.final_observations)
        return generalised(experience, final_values, values, self.settings.gamma, self._lambda).revised(experience)

    @property
    def _lambda(self) -> float:
        return self.settings.lambda_ if self.settings.use_gae else 1.0

    def _fit_critic(self, experience: Experience, steps_after: int) -> dict[str, float]:
        """Layers that the policy shares are kept near their outputs by the KL. Else it gets no gradient at all."""
        is_shared = self.description.head.shares_body or self.description.body.is_custom
        old = self.learner.outputs_and_values(experience.observations)[0]
        for epoch in range(CRITIC_EPOCHS):
            estimates = self._generalised(experience, self._values(experience.observations))
            if epoch:
                experience = self._with_penalties(experience, is_new=False)
            else:
                self._measure(experience, estimates)
            mean_square, unit = float(np.square(estimates.targets).mean()), 1.0
            if self.settings.normalize_values and self._return_scale.rows:  # it has the whole way from 0 to go
                unit = unit_near(max(math.sqrt(mean_square), self._return_scale.of_values))
            update = UpdateSettings(
                CRITIC_RATE / 10 if is_shared else CRITIC_RATE,
                vf_weight=CRITIC_WEIGHT / max(mean_square, 1e-8 * unit**2),
                kl_weight=float(is_shared),
                minibatch_size=CRITIC_ROWS,
                value_unit=unit,
                cost_weight=CRITIC_WEIGHT,
                cost_scales=self._cost_estimates.value_scales if self._cost_estimates else (),
            )
            measured = self._update(_critic_loss, estimates.batch(experience, old), update)
        if steps_after >= self.held_until:  # Adam's moments know nothing of the loss that comes next
            fitted, self.learner = self.learner, self._new_learner()
            self.learner.set_weights(fitted.get_weights())
            self.learner.set_cost_weights(fitted.get_cost_weights())
        return dict.fromkeys(self.reported, 0.0) | statistics_of(measured, update, estimates)

    def statistics(self) -> dict[str, float]:
        of_limits = self._cost_estimates.statistics(self._return_scale) if self._cost_estimates else {}
        return super().statistics() | of_limits

    def save(self, folder: Path) -> State:
        state = super().save(folder) | {"reward_scale": self._reward_scale.save(), "state_filter": self._state_moments}
        return state | ({"cost_scales": self._cost_estimates.save()} if self._cost_estimates else {})

    def load(self, state: State, folder: Path) -> None:
        super().load(state, folder)
        self._reward_scale.load(state["reward_scale"])
        self._state_moments = state.get("state_filter", self._state_moments)
        if self._cost_estimates and "cost_scales" in state:
            self._cost_estimates.load(state["cost_scales"])


class KLWeight:
    """It grows while the KL is far above its target, and shrinks while it is far below."""

    def __init__(self, initial: float, target: float, is_used: bool) -> None:
        self._initial, self._target, self._is_used, self._value = initial, target, is_used, initial

    @property
    def value(self) -> float:
        return self._value if self._is_used else 0.0

    def adapt(self, kl: float) -> None:
        if self._is_used and kl > 2 * self._target:
            self._value = min(1.5 * self._value, MOST_KL_COEFF)
        elif self._is_used and kl < 0.5 * self._target:
            self._value *= 0.5

    def save(self) -> State:
        return {"kl_coeff": self._value, "initial_kl_coeff": self._initial}

    def load(self, state: State) -> None:
        if state["initial_kl_coeff"] == self._initial:
            self._value = min(state["kl_coeff"], MOST_KL_COEFF)


def as_sum(update: UpdateSettings) -> UpdateSettings:
    """For a loss that is summed over a minibatch. Adam takes the steps of the mean, under limits that much smaller."""
    rows = update.minibatch_size
    return dataclasses.replace(
        update, grad_clip=update.grad_clip / rows, adam_epsilon=update.adam_epsilon / rows, is_summed=True
    )


def statistics_of(measured: dict[str, float], update: UpdateSettings, estimates: Estimates) -> dict[str, float]:
    """`measured` is what the learner has returned."""
    penalties = update.kl_weight * measured["kl"] - update.entropy_weight * measured["entropy"]
    return measured | {
        "total_loss": measured["policy_loss"] + update.vf_weight * measured["vf_loss"] + penalties,
        "vf_explained_var": estimates.explained_variance,
        "entropy_coeff": update.entropy_weight,
        "cur_kl_coeff": update.kl_weight,
        "cur_lr": update.learning_rate,
        "cur_clip_param": update.clip,
    }


def copied(donor: State, own: State, is_alike: bool) -> State:
    carried = own["reward_scale"]["carried"] if is_alike else np.zeros(0)
    return donor | {"rng": own["rng"], "reward_scale": donor["reward_scale"] | {"carried": carried}}
