"""DDPG (Lillicrap et al. 2016), and TD3 (Fujimoto et al. 2018), which differs from it in defaults alone."""

import dataclasses
import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from covey import array as xp
from covey import nn
from covey.array import Array
from covey.rl.algorithm import AlgorithmSpec
from covey.rl.gradient_step import total
from covey.rl.learner import Parts
from covey.rl.model_settings import ModelSettings, weight_count
from covey.rl.off_policy.learner import Method, Replayed, ReplayLearner, ReplayLosses, q_statistics
from covey.rl.off_policy.settings import OffPolicySettings, ReplaySettings, Share, ramp
from covey.rl.off_policy.trainer import COUNTS, KERNELS, OffPolicyTrainer, copied, require_bounded
from covey.rl.policy.architectures import MEMORY, ActorWithCritics
from covey.rl.policy.body import Body
from covey.rl.policy.description import PolicyDescription, PolicySpaces
from covey.rl.policy.heads import Exploration, Head
from covey.rl.schedules import Schedule, schedule_conflicts
from covey.rl.setting_types import Activation, Amount, Count, Fraction, Limited, Positive, Whole, layer_counts

ADAM_EPSILON = 1e-7
ACTION_RANGE = 2.0  # from -1 to 1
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


def describe_policy(settings: DDPGSettings, spaces: PolicySpaces) -> PolicyDescription:
    require_bounded("TD3" if isinstance(settings, TD3Settings) else "DDPG", spaces[1], "continuous actions")
    body, critic = (Body.of(settings, model, spaces[0], images_first=True) for model in settings.models)
    head = Head("deterministic", has_value_unit=settings.normalize_values)
    return PolicyDescription.of(settings, spaces, body, head, (critic,) * len(settings.critics))


def _with_decay(
    settings: DDPGSettings, network: ActorWithCritics, part: str, terms: dict[str, Array]
) -> dict[str, Array]:
    """With half the squares of that part's weights, times `l2_reg`. Biases are left out."""
    variables = [variable for name, variable in network.variables().items() if name.startswith(part)]
    squares = [
        xp.sum(xp.square(weight)) for weight in dict.fromkeys(variables) if weight.is_trained and weight.ndim > 1
    ]
    if settings.l2_reg and squares:
        return terms | {"the l2_reg penalty": 0.5 * settings.l2_reg * xp.sum(xp.stack(squares))}
    return terms


def losses(
    settings: DDPGSettings, network: ActorWithCritics, target: ActorWithCritics, batch: Replayed
) -> ReplayLosses:
    """Both are taken before any weight changes."""
    next_actions = xp.tanh(target.outputs(batch.next_observations))
    if settings.smooth_target_policy:
        shift = xp.clip(settings.target_noise * batch.noise, -settings.target_noise_clip, settings.target_noise_clip)
        next_actions = xp.clip(next_actions + shift, -1, 1)
    next_values = functools.reduce(xp.minimum, target.q_values(batch.next_observations, next_actions))[:, 0]
    targets = xp.stop_gradient(batch.rewards + batch.discounts * next_values)
    with nn.training():
        q_values = [q[:, 0] for q in network.q_values(batch.observations, batch.actions)]
    errors = [q - targets for q in q_values]
    of_critics = {
        f"the {which} critic's loss": batch.mean(nn.huber(error, settings.threshold))
        for which, error in zip(("first", "twin"), errors, strict=False)
    }
    of_critics = _with_decay(settings, network, "q", of_critics)
    statistics = q_statistics(q_values[0], errors[0]) | {"critic_loss": total(of_critics)}
    if batch.is_delayed:
        return ReplayLosses({"critics": of_critics}, statistics, errors[0])

    with nn.training():
        means = network.outputs(batch.observations)
    (own_q,) = network.q_values(batch.observations, xp.tanh(means), critics=1)
    of_actor = _with_decay(settings, network, "policy.", {"the actor's loss": -xp.mean(own_q)})
    by_optimiser = {"critics": of_critics, "actor": {**of_actor, **batch.pull_terms(means, own_q)}}
    return ReplayLosses({**by_optimiser}, statistics | {"actor_loss": total(of_actor)}, errors[0])


class TD3Trainer(OffPolicyTrainer[DDPGSettings]):
    def _new_learner(self) -> ReplayLearner:
        settings, count = self.settings, self.description.actions.continuous
        method = Method(
            functools.partial(losses, settings),
            Parts({"actor": ("policy.",), "critics": ("q", MEMORY)}, with_targets=("policy.", "q", MEMORY)),
            STATISTICS,
            ADAM_EPSILON,
            noise_shape=(settings.train_batch_size, count if settings.smooth_target_policy else 0),
            policy_delay=settings.policy_delay,
        )
        return ReplayLearner(settings, self.description, self.resources, self.threads, method)

    def exploration(self, env_steps: int) -> Exploration:
        noise = self.settings.exploration_config
        if env_steps < noise.random_timesteps and not self.is_warm:
            return Exploration(random_share=1.0)
        scale = ramp(
            noise.initial_scale, noise.final_scale, (env_steps - noise.random_timesteps) / noise.scale_timesteps
        )
        if noise.type == "GaussianNoise":
            return Exploration(noise_step=noise.stddev, noise_gain=scale)
        gain = scale * noise.ou_base_scale * ACTION_RANGE
        return Exploration(noise_decay=1 - noise.ou_theta, noise_step=scale * noise.ou_sigma, noise_gain=gain)


DDPG = AlgorithmSpec(
    "DDPG",
    DDPGSettings,
    describe_policy,
    TD3Trainer,
    kernels=KERNELS,
    statistics=STATISTICS,
    copied=copied,
    counts=COUNTS,
    learning_advice="fewer updates (updates_per_step) or smaller networks would help",
    networks_like="DDPG",
)
TD3 = dataclasses.replace(DDPG, name="TD3", settings_type=TD3Settings)
