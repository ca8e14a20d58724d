"""SAC's policy, its exploration and its learners."""

import math
from collections.abc import Mapping

import numpy as np

from covey.common.arrays import Doubles, Floats
from covey.common.errors import ConfigError
from covey.common.notices import notify
from covey.envs.actions import action_shape
from covey.rl.algorithm import AlgorithmSpec
from covey.rl.algorithms.sac.native_learner import NativeSAC
from covey.rl.algorithms.sac.settings import LOG_STD_RANGE, STATISTICS, SACSettings
from covey.rl.learner_choice import torch_device
from covey.rl.off_policy.trainer import COUNTS, OffPolicyTrainer, ReplayLearner, copied, is_one_choice, require_bounded
from covey.rl.policy.body import Body
from covey.rl.policy.description import TEMPERATURE, PolicyDescription, PolicySpaces
from covey.rl.policy.heads import Exploration, Head

WARM_ALPHA = 0.02
_RANDOM, _SAMPLING = Exploration(random_share=1.0), Exploration()


def describe_policy(settings: SACSettings, spaces: PolicySpaces) -> PolicyDescription:
    if not is_one_choice(spaces[1]):
        require_bounded("SAC", spaces[1], "either continuous actions or one Discrete")
    body, critic = (Body.of(settings, model, spaces[0], images_first=True) for model in settings.models)
    if body.images != critic.images:
        raise ConfigError("conv_filters makes only one of SAC's networks see images. Set it in model, for both.")
    _point_out_unreachable_entropy(settings, spaces)
    head = Head("stochastic" if is_one_choice(spaces[1]) else "squashed", LOG_STD_RANGE)
    return PolicyDescription.of(settings, spaces, body, head, (critic,) * len(settings.critics))


def _point_out_unreachable_entropy(settings: SACSettings, spaces: PolicySpaces) -> None:
    actions = action_shape(spaces.actions)
    most = math.log(actions.outputs) if actions.choices else actions.continuous * math.log(2)
    if settings.entropy_target(actions) > most:
        notify(
            f"target_entropy is {settings.target_entropy}, but even random actions have only {most:.3g}. So the "
            "temperature will grow without end, and play will become random. Lower it, or leave it out."
        )


class SACTrainer(OffPolicyTrainer[SACSettings]):
    def _new_learner(self) -> ReplayLearner:
        settings, description, rng = self.settings, self.description, self._initial_parameters_rng()
        learner: ReplayLearner
        if device := torch_device(settings, description, self.resources.cpus, self.resources.gpus):
            from covey.rl.algorithms.sac.torch_learner import TorchSAC

            learner = TorchSAC(description, settings, device, rng)
        else:
            learner = NativeSAC(description, settings, rng, self.threads)
        learner.set_weights(
            learner.get_weights() | {TEMPERATURE: np.array([math.log(settings.initial_alpha)], np.float32)}
        )
        return learner

    def exploration(self, env_steps: int) -> Exploration:
        is_random = env_steps < self.settings.exploration_config.random_timesteps and not self.is_warm
        return _RANDOM if is_random else _SAMPLING

    def start_from(self, weights: Mapping[str, Floats], filter_moments: Doubles) -> None:
        """The usual first temperature would soon make the policy random again."""
        if weights[TEMPERATURE][0] == 0 and not self.settings.is_changed("initial_alpha"):
            weights = {**weights, TEMPERATURE: np.array([math.log(WARM_ALPHA)], np.float32)}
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
    kernels=("covey.rl.kernels.replay", "covey.rl.algorithms.sac.kernels"),
    statistics=(*STATISTICS, "log_alpha_value"),
    copied=copied,
    counts=COUNTS,
    learning_advice="fewer updates (updates_per_step) or smaller networks would help",
    networks_like="SAC",
)
