"""The settings of DDPG and of TD3."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from covey.rl.off_policy.settings import OffPolicySettings, ReplaySettings, Share
from covey.rl.settings import (
    Activation,
    Amount,
    Count,
    Fraction,
    Limited,
    ModelSettings,
    Positive,
    Schedule,
    Whole,
    layer_counts,
    schedule_conflicts,
    weight_count,
)

ADAM_EPSILON = 1e-7
STATISTICS = ("actor_loss", "critic_loss", "mean_q", "min_q", "max_q", "mean_absolute_td_error", "grad_gnorm")


@dataclass(frozen=True)
class ActionNoise:
    type: Literal["OrnsteinUhlenbeckNoise", "GaussianNoise"] = "OrnsteinUhlenbeckNoise"
    random_timesteps: Whole = 1000
    initial_scale: Amount = 1.0
    final_scale: Amount = 0.02
    scale_timesteps: Count = 10_000
    stddev: Amount = 0.1
    ou_base_scale: Amount = 0.1
    ou_theta: Fraction = 0.15
    ou_sigma: Amount = 0.2


@dataclass(frozen=True)
class DDPGSettings(OffPolicySettings):
    tau: Share = 0.002
    evaluation_config: dict[str, Any] = field(default_factory=lambda: {"explore": False})
    actor_lr: Amount | Schedule = 1e-3
    critic_lr: Amount | Schedule = 1e-3
    actor_hiddens: tuple[Count, ...] = (400, 300)
    actor_hidden_activation: Activation = "relu"
    critic_hiddens: tuple[Count, ...] = (400, 300)
    critic_hidden_activation: Activation = "relu"
    twin_q: bool = False
    policy_delay: Count = 1
    smooth_target_policy: bool = False
    target_noise: Amount = 0.2
    target_noise_clip: Amount = 0.5
    use_huber: bool = False
    huber_threshold: Positive = 1.0
    l2_reg: Amount | None = 1e-6
    exploration_config: ActionNoise = field(default_factory=ActionNoise)

    @property
    def critics(self) -> list[str]:
        return ["q0", "q1"] if self.twin_q else ["q0"]

    @property
    def smoothing(self) -> tuple[float, float]:
        """The deviation and the clip of the noise on the target's action."""
        return (self.target_noise, self.target_noise_clip) if self.smooth_target_policy else (0.0, 0.0)

    @property
    def threshold(self) -> float:
        return self.huber_threshold if self.use_huber else math.inf

    @property
    def models(self) -> tuple[ModelSettings, ...]:
        """The actor's and the critics'. A custom model is the actor."""
        actor = replace(self.model, fcnet_hiddens=self.actor_hiddens, fcnet_activation=self.actor_hidden_activation)
        critic = replace(actor, fcnet_hiddens=self.critic_hiddens, fcnet_activation=self.critic_hidden_activation)
        return actor, replace(critic, custom_model=None)

    @property
    def learning_rates(self) -> tuple[float | Schedule, ...]:
        return self.actor_lr, self.critic_lr

    def weights(self, vector_size: int) -> int:
        actor, critic = (weight_count(*model.widths(max(vector_size, 1))) for model in self.models)
        return actor + len(self.critics) * critic

    def counts(self) -> Iterator[Limited]:
        yield from super().counts()
        yield from layer_counts("actor_hiddens", self.actor_hiddens)
        yield from layer_counts("critic_hiddens", self.critic_hiddens)

    def conflicts(self) -> Iterator[tuple[str, str]]:
        yield from super().conflicts()
        yield from schedule_conflicts(self, "actor_lr", "critic_lr")

    def notices(self) -> Iterator[str]:
        yield from super().notices()
        for name in ("target_noise", "target_noise_clip"):
            yield from self.idle(name, not self.smooth_target_policy, "smooth_target_policy is off")
        yield from self.idle("huber_threshold", not self.use_huber, "use_huber is off")
        yield from self.idle("actor_hiddens", self.model.custom_model, "custom_model is the actor")
        yield from self.idle(
            "normalize_actions", True, "actions and their noise are always scaled from -1 to 1 to the bounds"
        )
        for name in ("fcnet_hiddens", "fcnet_activation"):
            if getattr(self.model, name) != getattr(ModelSettings, name):
                yield f"{name} has no effect, as in RLlib. The layers are actor_hiddens and critic_hiddens."


@dataclass(frozen=True)
class TD3Settings(DDPGSettings):
    train_batch_size: Count = 100
    num_steps_sampled_before_learning_starts: Whole = 10_000
    replay_buffer_config: ReplaySettings = field(default_factory=lambda: ReplaySettings(1_000_000, False))
    tau: Share = 0.005
    twin_q: bool = True
    policy_delay: Count = 2
    smooth_target_policy: bool = True
    l2_reg: Amount | None = 0.0
    exploration_config: ActionNoise = field(default_factory=lambda: ActionNoise("GaussianNoise", 10_000, 1.0, 1.0, 1))
