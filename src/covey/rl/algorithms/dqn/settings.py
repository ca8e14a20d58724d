"""DQN's own settings."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from annotated_types import Interval

from covey.common import limits
from covey.rl.off_policy.settings import OffPolicySettings, ReplaySettings, Share, ramp
from covey.rl.settings import (
    Amount,
    Count,
    Fraction,
    Limited,
    Positive,
    Schedule,
    Whole,
    layer_counts,
    schedule_conflicts,
    schedule_notices,
    scheduled,
    weight_count,
)

Finite = Annotated[float, Interval(gt=-math.inf, lt=math.inf)]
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
    def loss_shape(self) -> tuple[float, float]:
        """Huber's threshold, and a row's weight. As in RLlib, "mse" is half the sum over the batch, not a mean."""
        if self.td_error_loss_fn == "mse":
            return math.inf, 1.0
        if self.td_error_loss_fn == "huber":
            return 1.0, 1 / self.train_batch_size
        return math.inf, 1 / self.train_batch_size

    @property
    def beyond_native(self) -> str:
        return super().beyond_native or ("num_atoms" if self.num_atoms > 1 else "noisy" if self.noisy else "")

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
        if self.exploration_config.type == "PerWorkerEpsilonGreedy" and not self.samples_while_learning:
            yield "type", "PerWorkerEpsilonGreedy is Ape-X's. Use ApexDQNConfig, or 'EpsilonGreedy'."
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


@dataclass(frozen=True)
class ApexSettings(DQNSettings):
    num_workers: Whole = 32
    rollout_fragment_length: Count | Literal["auto"] = 50
    train_batch_size: Count = 512
    min_sample_timesteps_per_iteration: Whole = 25_000
    replay_buffer_config: ReplaySettings = field(default_factory=lambda: ReplaySettings(2_000_000))
    num_steps_sampled_before_learning_starts: Whole = 50_000
    n_step: Count | tuple[Count, Count] = 3
    target_network_update_freq: Whole | Amount = 500_000
    target_network_update_unit: Literal["rows_trained", "steps_sampled"] = "rows_trained"
    exploration_config: QExploration = field(
        default_factory=lambda: QExploration("PerWorkerEpsilonGreedy", final_epsilon=0.05, epsilon_timesteps=100_000)
    )

    @property
    def samples_while_learning(self) -> bool:
        return True

    @property
    def update_rate(self) -> float:
        """Here `training_intensity` is exactly the rows replayed for each step sampled, and 1 by default."""
        return self.updates_per_step or (self.training_intensity or 1) / self.train_batch_size

    @property
    def worker_epsilons(self) -> dict[int, float]:
        """From 0.4 down to 0.4 ** 8 (Horgan et al. 2018). Empty if all explore alike."""
        if self.epsilon is not None or self.exploration_config.type != "PerWorkerEpsilonGreedy":
            return {}
        last = max(1, self.num_workers - 1)
        return {index: 0.4 ** (1 + 7 * place / last) for place, index in enumerate(self.worker_indices)}

    def epsilon_at(self, env_steps: int) -> float:
        """Evaluation and a saved policy explore no more than the last worker would."""
        return 0.4**8 if self.worker_epsilons else super().epsilon_at(env_steps)

    def facts(self, vector_size: int | None, image_words: int, action_width: int) -> dict[str, str]:
        facts, epsilons = super().facts(vector_size, image_words, action_width), self.worker_epsilons.values()
        facts["Updates"] += ", while workers sample on, exactly one version behind"
        if epsilons:
            facts["Explores"] = f"with an epsilon for each worker, from {max(epsilons):.2g} to {min(epsilons):.2g}"
        return facts
