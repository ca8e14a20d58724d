"""A2C's update: one step along the advantages."""

import dataclasses

from covey.rl.algorithm import AlgorithmSpec
from covey.rl.algorithms.a2c.settings import A2CSettings, A3CSettings, PGSettings
from covey.rl.policy_gradient.advantages import Experience
from covey.rl.policy_gradient.learner import UpdateSettings
from covey.rl.policy_gradient.trainer import KERNELS, OnPolicyTrainer, as_sum, copied, describe_policy, statistics_of


class A2CTrainer(OnPolicyTrainer[A2CSettings]):
    def _learn(self, experience: Experience, update: UpdateSettings, env_steps: int) -> dict[str, float]:
        estimates = self._generalised(experience)
        self._measure(experience, estimates)
        update = self._with_value_scale(dataclasses.replace(update, vf_weight=update.vf_weight / 2))
        in_effect = as_sum(update) if self.settings.sums_losses else update
        losses = self._update(self._normalised(estimates).batch(experience), in_effect, shuffles=False)
        return statistics_of(losses, update, estimates)


A2C = AlgorithmSpec(
    "A2C",
    A2CSettings,
    describe_policy,
    A2CTrainer,
    KERNELS,
    A2CTrainer.reported,
    copied,
    learning_advice="a larger train_batch_size or a smaller network would help",
)
A3C = dataclasses.replace(A2C, name="A3C", settings_type=A3CSettings)
PG = dataclasses.replace(A2C, name="PG", settings_type=PGSettings)
