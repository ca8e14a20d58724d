"""PPO's update of one policy."""

import dataclasses
import math
from pathlib import Path

from covey.common.notices import notify
from covey.rl.algorithm import AlgorithmSpec
from covey.rl.algorithms.ppo.settings import PPOSettings
from covey.rl.policy.description import PolicyDescription
from covey.rl.policy_gradient.advantages import Experience
from covey.rl.policy_gradient.learner import UpdateSettings
from covey.rl.policy_gradient.trainer import KERNELS, KLWeight, OnPolicyTrainer, copied, describe_policy, statistics_of
from covey.rl.sampling.sampler import Resources
from covey.rl.settings import scheduled
from covey.store.state import State


class PPOTrainer(OnPolicyTrainer[PPOSettings]):
    reported = (
        *("total_loss", "policy_loss", "vf_loss", "vf_loss_unclipped", "vf_explained_var", "vf_clipped_share"),
        *("clipped_share", "kl", "entropy", "entropy_coeff", "cur_kl_coeff", "cur_lr", "cur_clip_param", "grad_gnorm"),
    )
    centres_advantages = True

    def __init__(self, settings: PPOSettings, description: PolicyDescription, resources: Resources) -> None:
        super().__init__(settings, description, resources)
        self._kl_weight = KLWeight(settings.kl_coeff, settings.kl_target, settings.use_kl_loss)

    def _learn(self, experience: Experience, update: UpdateSettings, env_steps: int) -> dict[str, float]:
        settings, estimates = self.settings, self._generalised(experience)
        self._measure(experience, estimates)
        update = dataclasses.replace(
            self._with_value_scale(update),
            clip=scheduled(settings.clip_param, env_steps),
            vf_clip=settings.vf_clip_param or math.inf,
            kl_weight=self._kl_weight.value,
        )
        batch = self._normalised(estimates).batch(experience)
        losses = self._update(batch, update, settings.num_sgd_iter, settings.shuffle_sequences)
        self._kl_weight.adapt(losses.kl)
        return statistics_of(losses, update, estimates)

    def statistics(self) -> dict[str, float]:
        measured, settings = super().statistics(), self.settings
        if (share := measured["vf_clipped_share"]) > 0.5 and settings.use_critic and settings.vf_loss_coeff:
            notify(
                f"vf_clip_param={settings.vf_clip_param:g} left the critic without gradient on {share:.0%} of the "
                "samples, as it does in RLlib. Leave vf_clip_param out, and the critic learns at any scale.",
                topic="vf_clip_param",
            )
        return measured

    def save(self, folder: Path) -> State:
        return super().save(folder) | self._kl_weight.save()

    def load(self, state: State, folder: Path) -> None:
        super().load(state, folder)
        self._kl_weight.load(state)


PPO = AlgorithmSpec(
    "PPO",
    PPOSettings,
    describe_policy,
    PPOTrainer,
    KERNELS,
    PPOTrainer.reported,
    copied,
    learning_advice="fewer epochs (num_sgd_iter) or a smaller network would help",
)
