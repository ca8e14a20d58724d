"""DDPG and TD3 for images, users' modules and GPUs."""

import functools

import numpy as np
import torch
from torch import Tensor

from covey.rl.algorithms.td3.settings import ADAM_EPSILON, STATISTICS, DDPGSettings
from covey.rl.off_policy.torch_learner import Losses, TorchBatch, TorchLearner, huber
from covey.rl.policy.description import PolicyDescription
from covey.rl.with_torch.devices import Device


class TorchTD3(TorchLearner):
    def __init__(
        self, description: PolicyDescription, settings: DDPGSettings, device: Device, rng: np.random.Generator
    ) -> None:
        groups, with_targets = [["policy"], settings.critics], ["policy", *settings.critics]
        super().__init__(description, settings, device, rng, groups, with_targets, STATISTICS, ADAM_EPSILON)
        self._settings, self._critics = settings, range(len(settings.critics))

    def _penalty(self, group: int) -> Tensor | float:
        if not self._settings.l2_reg:
            return 0.0
        squares = [weight.square().sum() for weight in self.weights_of_group(group) if weight.ndim > 1]
        return 0.5 * self._settings.l2_reg * sum(squares)

    def _backward(self, batch: TorchBatch, rng: np.random.Generator) -> Losses:
        model, settings = self.model, self._settings
        with torch.no_grad():
            actions = self.target.outputs(batch.later).tanh()
            if settings.smooth_target_policy:
                noise, (deviation, clip) = rng.standard_normal(actions.shape, np.float32), settings.smoothing
                actions = (actions + self.on_device((deviation * noise).clip(-clip, clip))).clamp(-1, 1)
            later = functools.reduce(
                torch.minimum, (self.target.q_values(n, batch.later, actions) for n in self._critics)
            )
            targets = batch.rewards[:, None] + batch.discounts[:, None] * later

        with self.training():
            q_values = torch.cat([model.q_values(number, batch.now, batch.actions) for number in self._critics], dim=1)
        errors = q_values - targets
        critic_loss = (batch.weights * huber(errors, settings.threshold).sum(1)).mean() + self._penalty(1)
        critic_loss.backward()
        is_delayed, actor_loss = self.steps[1] % settings.policy_delay > 0, self.statistics()["actor_loss"]
        if not is_delayed:
            with self.training():
                means = model.outputs(batch.now)
            own_q = model.q_values(0, batch.now, means.tanh())
            actor_loss = self._penalty(0) - own_q.mean() + self.pull_to_taken(means, own_q, batch.actions)
            actor_loss.backward(inputs=self.weights_of_group(0))
        first, errors = q_values.detach()[:, 0], errors.detach()[:, 0]
        return Losses(
            errors, [actor_loss, critic_loss, first.mean(), *first.aminmax(), errors.abs().mean()], int(is_delayed)
        )
