"""The action distributions of RLlib's older API, as bases of custom ones."""

import math
from typing import Any

import torch
from torch import Tensor, distributions

from covey.common.errors import ConfigError
from covey.compat.ray import ray_names

NEAR_EDGE = 1e-6  # the density at the very edge of a Beta or a Dirichlet may be infinite


class ActionDistribution:
    """`inputs` are a model's outputs."""

    def __init__(self, inputs: Any, model: Any = None) -> None:
        self.inputs, self.model = inputs, model

    def _lacks(self, *args: Any, **kwargs: Any) -> Any:
        raise ConfigError(f"{type(self).__name__} must define sample, deterministic_sample, logp, entropy and kl.")

    sample = deterministic_sample = logp = entropy = kl = sampled_action_logp = _lacks

    @staticmethod
    def required_model_output_shape(action_space: Any, model_config: Any) -> Any:
        raise ConfigError("A custom action distribution must define required_model_output_shape.")


class TorchDistributionWrapper(ActionDistribution):
    """A subclass sets `dist` to one of torch's."""

    dist: Any

    def __init__(self, inputs: Any, model: Any = None) -> None:
        super().__init__(torch.as_tensor(inputs), model)
        self.last_sample: Any = None

    def sample(self) -> Any:
        self.last_sample = self.dist.sample()
        return self.last_sample

    def deterministic_sample(self) -> Any:
        self.last_sample = self.dist.mode
        return self.last_sample

    def sampled_action_logp(self) -> Any:
        return self.logp(self.last_sample)

    def logp(self, actions: Any) -> Any:
        return self.dist.log_prob(actions)

    def entropy(self) -> Any:
        return self.dist.entropy()

    def kl(self, other: Any) -> Any:
        return distributions.kl_divergence(self.dist, other.dist)


class TorchCategorical(TorchDistributionWrapper):
    def __init__(self, inputs: Any, model: Any = None, temperature: float = 1.0) -> None:
        super().__init__(inputs / temperature, model)
        self.dist = distributions.Categorical(logits=self.inputs)

    @staticmethod
    def required_model_output_shape(action_space: Any, model_config: Any) -> Any:
        return int(action_space.n)


class TorchMultiCategorical(TorchDistributionWrapper):
    def __init__(self, inputs: Any, model: Any = None, input_lens: Any = None, action_space: Any = None) -> None:
        super().__init__(inputs, model)
        sizes = (action_space or model.action_space).nvec.ravel() if input_lens is None else input_lens
        self.cats = [distributions.Categorical(logits=part) for part in self.inputs.split(list(map(int, sizes)), -1)]

    def sample(self) -> Tensor:
        self.last_sample = drawn = torch.stack([one.sample() for one in self.cats], -1)
        return drawn

    def deterministic_sample(self) -> Tensor:
        self.last_sample = best = torch.stack([one.mode for one in self.cats], -1)
        return best

    def logp(self, actions: Tensor) -> Any:
        return sum(one.log_prob(picks) for one, picks in zip(self.cats, actions.unbind(-1), strict=True))

    def entropy(self) -> Any:
        return sum(one.entropy() for one in self.cats)

    def kl(self, other: Any) -> Any:
        return sum(distributions.kl_divergence(*pair) for pair in zip(self.cats, other.cats, strict=True))

    @staticmethod
    def required_model_output_shape(action_space: Any, model_config: Any) -> Any:
        return int(action_space.nvec.sum())


class _OfEachNumber(TorchDistributionWrapper):
    """Two outputs for each number of the action, which are independent."""

    def logp(self, actions: Tensor) -> Any:
        return super().logp(actions).sum(-1)

    def entropy(self) -> Any:
        return super().entropy().sum(-1)

    def kl(self, other: Any) -> Any:
        return super().kl(other).sum(-1)

    @staticmethod
    def required_model_output_shape(action_space: Any, model_config: Any) -> Any:
        return 2 * math.prod(action_space.shape)


class TorchDiagGaussian(_OfEachNumber):
    def __init__(self, inputs: Any, model: Any = None, *, action_space: Any = None) -> None:
        super().__init__(inputs, model)
        means, self.log_std = self.inputs.chunk(2, -1)
        self.dist = distributions.Normal(means, self.log_std.exp())


class TorchBeta(_OfEachNumber):
    """Stretched from `low` to `high`. Both concentrations are above 1."""

    def __init__(self, inputs: Any, model: Any = None, low: float = 0.0, high: float = 1.0) -> None:
        super().__init__(inputs, model)
        self.low, self.high = low, high
        limit = -math.log(NEAR_EDGE)
        alpha, beta = (1 + torch.nn.functional.softplus(self.inputs.clamp(-limit, limit))).chunk(2, -1)
        self.dist = distributions.Beta(alpha, beta)

    def _stretched(self, shares: Tensor) -> Tensor:
        self.last_sample = actions = self.low + shares * (self.high - self.low)
        return actions

    def sample(self) -> Tensor:
        return self._stretched(self.dist.rsample())

    def deterministic_sample(self) -> Tensor:
        return self._stretched(self.dist.mean)

    def logp(self, actions: Tensor) -> Any:
        return super().logp(((actions - self.low) / (self.high - self.low)).clamp(NEAR_EDGE, 1 - NEAR_EDGE))


class TorchDirichlet(TorchDistributionWrapper):
    def __init__(self, inputs: Any, model: Any = None) -> None:
        super().__init__(inputs, model)
        self.dist = distributions.Dirichlet(self.inputs.exp() + 1e-7, validate_args=False)

    def deterministic_sample(self) -> Any:
        self.last_sample = self.dist.mean
        return self.last_sample

    def logp(self, actions: Tensor) -> Any:
        return self.dist.log_prob(actions.clamp(min=NEAR_EDGE))

    @staticmethod
    def required_model_output_shape(action_space: Any, model_config: Any) -> Any:
        return math.prod(action_space.shape)


__getattr__ = ray_names.fallback(__name__)
