"""SAC for images, users' modules and GPUs."""

import functools
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from covey.rl.algorithms.sac.settings import ADAM_EPSILON, LOG_STD_RANGE, SQUASH_EPSILON, STATISTICS, SACSettings
from covey.rl.off_policy.torch_learner import Losses, TorchBatch, TorchLearner, huber, masked
from covey.rl.policy.description import PolicyDescription
from covey.rl.policy.heads import FORBIDDEN
from covey.rl.with_torch.devices import Device
from covey.rl.with_torch.inputs import Inputs


class TorchSAC(TorchLearner):
    def __init__(
        self, description: PolicyDescription, settings: SACSettings, device: Device, rng: np.random.Generator
    ) -> None:
        super().__init__(
            description, settings, device, rng, settings.groups, settings.critics, STATISTICS, ADAM_EPSILON
        )
        self._critics, self._continuous = range(len(settings.critics)), description.actions.continuous
        self._target_entropy, self._threshold = settings.entropy_target(description.actions), settings.threshold
        self._mask_share = settings.mask_share

    def _act(self, inputs: Inputs, mask: Tensor, noise: Tensor) -> tuple[Tensor, Tensor, Tensor | float]:
        """Drawn actions, their log-probabilities, and their weights. A discrete policy has a column for each option."""
        outputs = self.model.outputs(inputs)
        if not self._continuous:
            logs = masked(outputs, mask).log_softmax(1)
            return noise, logs, logs.exp()
        means, log_stds = outputs.chunk(2, dim=1)
        log_stds = log_stds.clamp(*LOG_STD_RANGE)
        actions = torch.addcmul(means, log_stds.exp(), noise).tanh()
        terms = (
            0.5 * noise.square()
            + 0.5 * math.log(2 * math.pi)
            + log_stds
            + (1 - actions.square() + SQUASH_EPSILON).log()
        )
        return actions, -terms.sum(1, keepdim=True), 1.0

    def _least_q(self, model: Any, inputs: Inputs, actions: Tensor) -> Any:
        return functools.reduce(torch.minimum, (model.q_values(number, inputs, actions) for number in self._critics))

    def _entropy_target(self, logs: Tensor) -> Tensor | float:
        """The mean over the rows. `logs` shows what the env's mask and the model's own have left of the options."""
        if self._continuous:
            return self._target_entropy
        allowed_share = (logs > FORBIDDEN).float().mean(1)
        return self._target_entropy + self._mask_share * allowed_share.log().mean()

    def _backward(self, batch: TorchBatch, rng: np.random.Generator) -> Losses:
        model, rows = self.model, len(batch.rewards)
        noise = self.on_device(rng.standard_normal((2, rows, self._continuous), np.float32))
        alpha = model.log_alpha.detach().exp()
        with torch.no_grad():
            actions, logs, shares = self._act(batch.later, batch.masks[1], noise[1])
            later_q = self._least_q(self.target, batch.later, actions)
            if not self._continuous:  # the last observation of an episode may allow nothing
                later_q = later_q.masked_fill(later_q < FORBIDDEN, 0)
            later = (shares * (later_q - alpha * logs)).sum(1)
            targets = batch.rewards + batch.discounts * later

        with self.training():
            taken = batch.actions[:, : self._continuous]
            all_q = [model.q_values(number, batch.now, taken) for number in self._critics]
            actions, logs, shares = self._act(batch.now, batch.masks[0], noise[0])
        q_values = torch.cat([q if self._continuous else q.gather(1, batch.actions.long()) for q in all_q], dim=1)
        errors = q_values - targets[:, None]
        critic_losses = (batch.weights[:, None] * huber(errors, self._threshold)).mean(0)
        drawn_q = self._least_q(model, batch.now, actions) if self._continuous else all_q[0].detach()
        actor_loss = (shares * (alpha * logs - drawn_q)).sum(1).mean()
        if self._continuous and self.pull[0]:
            means, first_q = model.outputs(batch.now)[:, : self._continuous], model.q_values(0, batch.now, actions)
            actor_loss = actor_loss + self.pull_to_taken(means, first_q, taken)
        actor_loss.backward(inputs=self.weights_of_group(0))
        critic_losses.sum().backward()

        with torch.no_grad():
            log_probability = (shares * logs).sum(1).mean()
            target_entropy = self._entropy_target(logs)
            gap, errors, first = log_probability + target_entropy, errors.abs().mean(1), q_values[:, 0]
            model.log_alpha.grad = -gap.reshape(1)
            of_critics = critic_losses.mean(), critic_losses[0], critic_losses[1:].sum()
            of_alpha = -model.log_alpha * gap, alpha, log_probability
            of_q = first.mean(), *first.aminmax(), errors.mean()
            return Losses(errors, [actor_loss, *of_critics, *of_alpha, *of_q, target_entropy])
