"""The policy of DDPG and TD3, its exploration and its learners."""

import dataclasses

from covey.rl.algorithm import AlgorithmSpec
from covey.rl.algorithms.td3.native_learner import NativeTD3
from covey.rl.algorithms.td3.settings import STATISTICS, DDPGSettings, TD3Settings
from covey.rl.learner_choice import torch_device
from covey.rl.off_policy.settings import ramp
from covey.rl.off_policy.trainer import COUNTS, OffPolicyTrainer, ReplayLearner, copied, require_bounded
from covey.rl.policy.body import Body
from covey.rl.policy.description import PolicyDescription, PolicySpaces
from covey.rl.policy.heads import Exploration, Head

ACTION_RANGE = 2.0  # from -1 to 1


def describe_policy(settings: DDPGSettings, spaces: PolicySpaces) -> PolicyDescription:
    require_bounded("TD3" if isinstance(settings, TD3Settings) else "DDPG", spaces[1], "continuous actions")
    body, critic = (Body.of(settings, model, spaces[0], images_first=True) for model in settings.models)
    return PolicyDescription.of(settings, spaces, body, Head("deterministic"), (critic,) * len(settings.critics))


class TD3Trainer(OffPolicyTrainer[DDPGSettings]):
    def _new_learner(self) -> ReplayLearner:
        settings, description, rng = self.settings, self.description, self._initial_parameters_rng()
        if device := torch_device(settings, description, self.resources.cpus, self.resources.gpus):
            from covey.rl.algorithms.td3.torch_learner import TorchTD3

            return TorchTD3(description, settings, device, rng)
        return NativeTD3(description, settings, rng, self.threads)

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
    kernels=("covey.rl.kernels.replay", "covey.rl.algorithms.td3.kernels"),
    statistics=STATISTICS,
    copied=copied,
    counts=COUNTS,
    learning_advice="fewer updates (updates_per_step) or smaller networks would help",
    networks_like="DDPG",
)
TD3 = dataclasses.replace(DDPG, name="TD3", settings_type=TD3Settings)
