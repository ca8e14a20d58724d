"""DQN for images, users' modules, GPUs, value distributions and noisy layers."""

import numpy as np
import torch
from torch import Tensor

from covey.rl.algorithms.dqn.settings import STATISTICS, DQNSettings
from covey.rl.off_policy.torch_learner import Losses, TorchBatch, TorchLearner, huber, masked
from covey.rl.policy.description import PolicyDescription
from covey.rl.policy.heads import FORBIDDEN
from covey.rl.with_torch.devices import Device
from covey.rl.with_torch.layers import NoisyLinear


class TorchDQN(TorchLearner):
    def __init__(
        self, description: PolicyDescription, settings: DQNSettings, device: Device, rng: np.random.Generator
    ) -> None:
        super().__init__(
            description, settings, device, rng, [["policy"]], ["policy"], STATISTICS, settings.adam_epsilon
        )
        self._settings, self._noise = settings, torch.Generator()
        with torch.no_grad():
            for layer in (*self.model.modules(), *self.target.modules()):
                if isinstance(layer, NoisyLinear):
                    layer.weight_sigma.fill_(settings.sigma0 / layer.in_features**0.5)
                    layer.bias_sigma.fill_(settings.sigma0 / layer.in_features**0.5)

    @property
    def support_range(self) -> tuple[float, float]:
        """The values of the first atom and of the last."""
        return float(self.model.support[0]), float(self.model.support[-1])

    def set_support_range(self, low: float, high: float) -> None:
        """All Q values are stretched alike, so the greedy policy stays as it is."""
        for network in (self.model, self.target):
            network.support.copy_(torch.linspace(low, high, len(network.support)))
        self._is_acting_stale = True

    def _backward(self, batch: TorchBatch, rng: np.random.Generator) -> Losses:
        model, settings = self.model, self._settings
        if settings.noisy:
            self._noise.manual_seed(int(rng.integers(2**62)))
            model.draw_noise(self._noise)
            self.target.draw_noise(self._noise)
        with torch.no_grad():
            later = self.target.scores(batch.later)
            choosing = model.q_values(model.scores(batch.later) if settings.double_q else later)
            later = _of(later, masked(choosing, batch.masks[1]).argmax(1))
            later = later.masked_fill(later.amax(1, keepdim=True) < FORBIDDEN, 0)  # where a module allows nothing
        with self.training():
            scores = _of(model.scores(batch.now), batch.actions[:, 0].long())
        if settings.num_atoms == 1:
            errors = scores[:, 0] - (batch.rewards + batch.discounts * later[:, 0])
            errors = errors.masked_fill(scores[:, 0] < FORBIDDEN, 0)
            threshold, row_weight = settings.loss_shape
            loss = row_weight * (batch.weights * huber(errors, threshold)).sum()
        else:
            wanted = projected(later.softmax(1), batch.rewards, batch.discounts, model.support)
            errors = -(wanted * scores.log_softmax(1)).sum(1)
            loss = (batch.weights * errors).mean()
        loss.backward()
        q_values, errors = model.q_values(scores.detach()[:, None]), errors.detach()
        return Losses(errors, [loss, q_values.mean(), *q_values.aminmax(), errors.mean(), errors.abs().mean()])


def _of(scores: Tensor, options: Tensor) -> Tensor:
    return scores.take_along_dim(options[:, None, None], 1)[:, 0]


def projected(probabilities: Tensor, rewards: Tensor, discounts: Tensor, support: Tensor) -> Tensor:
    """Each atom's probability goes to the two that its return lies between (Bellemare et al. 2017)."""
    last = len(support) - 1
    returns = rewards[:, None] + discounts[:, None] * support
    places = ((returns - support[0]) / (support[-1] - support[0]) * last).clamp(0, last)
    below = places.long().clamp(0, last - 1)
    upper = probabilities * (places - below)
    return (
        torch.zeros_like(probabilities).scatter_add_(1, below, probabilities - upper).scatter_add_(1, below + 1, upper)
    )
