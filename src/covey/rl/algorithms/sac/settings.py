"""SAC's own settings."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Annotated, Literal

from annotated_types import Interval

from covey.envs.actions import ActionShape
from covey.rl.off_policy.settings import OffPolicySettings, ReplaySettings
from covey.rl.settings import (
    Amount,
    Limited,
    ModelSettings,
    Positive,
    Schedule,
    Whole,
    schedule_conflicts,
    weight_count,
)

ADAM_EPSILON, LOG_STD_RANGE = 1e-7, (-5.0, 2.0)
ENTROPY_SHARE = 0.98  # of a uniform choice's entropy, which is the automatic target (Christodoulou 2019)
SQUASH_EPSILON = 1e-6  # keeps the logarithm in tanh's correction finite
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
    def groups(self) -> list[list[str]]:
        """The weights that each optimiser has."""
        return [["policy"], *([critic] for critic in self.critics), ["log_alpha"]]

    @property
    def asks_for_tuned_temperature(self) -> bool:
        has_own_rate = self.optimization.entropy_learning_rate != LearningRates.entropy_learning_rate
        return has_own_rate or self.target_entropy not in ("auto", None)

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
    def beyond_native(self) -> str:
        return self.model.beyond_mlp or self.q_model_config.beyond_mlp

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
        for name in ("frames", "initializer"):
            if getattr(self.model, name) != getattr(self.q_model_config, name):
                option = "framestack" if name == "frames" else name
                yield option, f"The policy and the critics need the same {option}. Set it in model, for both."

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
