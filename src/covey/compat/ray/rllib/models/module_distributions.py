"""The action distributions of RLModules."""

import copy
from typing import Any, Self

import torch
from gymnasium import spaces
from torch import Tensor, distributions

from covey.common.errors import ConfigError
from covey.compat.ray.rllib.models import distributions as older


class TorchDistribution(older.TorchDistributionWrapper):
    """A subclass defines `from_logits`, and `_get_torch_distribution`, which gets the constructor's arguments."""

    _is_greedy = False

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.dist = self._dist = self._get_torch_distribution(*args, **kwargs)

    def _get_torch_distribution(self, *args: Any, **kwargs: Any) -> Any:
        raise ConfigError(f"{type(self).__name__} must define _get_torch_distribution.")

    @classmethod
    def from_logits(cls, logits: Tensor, **options: Any) -> Self:
        raise ConfigError(f"{cls.__name__} must define from_logits.")

    def sample(self, *, sample_shape: Any = None) -> Any:
        return self.dist.mode if self._is_greedy else self.dist.sample(sample_shape or torch.Size())

    def rsample(self, *, sample_shape: Any = None) -> Any:
        return self.dist.rsample(sample_shape or torch.Size())

    def to_deterministic(self) -> Self:
        greedy = copy.copy(self)
        greedy._is_greedy = True
        return greedy


class TorchCategorical(TorchDistribution):
    def _get_torch_distribution(self, logits: Any = None, probs: Any = None) -> Any:
        self.logits, self.probs = logits, probs
        return distributions.Categorical(probs, logits)

    @classmethod
    def from_logits(cls, logits: Tensor, **options: Any) -> Self:
        return cls(logits=logits)


class TorchDiagGaussian(TorchDistribution):
    def _get_torch_distribution(self, loc: Tensor, scale: Any) -> Any:
        self.loc = loc
        return distributions.Independent(distributions.Normal(loc, scale), 1)

    @classmethod
    def from_logits(cls, logits: Tensor, **options: Any) -> Self:
        means, log_stds = logits.chunk(2, -1)
        return cls(means, log_stds.exp())


class SquashedGaussian(TorchDiagGaussian):
    """SAC's, for acting."""

    def sample(self, *, sample_shape: Any = None) -> Any:
        return super().sample(sample_shape=sample_shape).tanh()

    def logp(self, actions: Tensor) -> Any:
        inside = actions.clamp(-1 + older.NEAR_EDGE, 1 - older.NEAR_EDGE)
        return super().logp(inside.atanh()) - (1 - inside.square()).log().sum(-1)


class TorchMultiCategorical(TorchDistribution):
    """Options that a choice lacks are padded with no probability."""

    input_lens: Any = None

    def _get_torch_distribution(self, categoricals: list[TorchCategorical]) -> Any:
        logits, most = [one.dist.logits for one in categoricals], max(one.dist.logits.shape[-1] for one in categoricals)
        padded = [torch.nn.functional.pad(own, (0, most - own.shape[-1]), value=-1e30) for own in logits]
        return distributions.Independent(distributions.Categorical(logits=torch.stack(padded, -2)), 1)

    @classmethod
    def from_logits(cls, logits: Tensor, input_lens: Any = None, **options: Any) -> Self:
        sizes = list(map(int, cls.input_lens if input_lens is None else input_lens))
        return cls([TorchCategorical(logits=part) for part in logits.split(sizes, -1)])

    @classmethod
    def get_partial_dist_cls(cls, *, input_lens: Any, **options: Any) -> type:
        return type(cls.__name__, (cls,), {"input_lens": input_lens, "__module__": cls.__module__})


def usual_for(action_space: Any) -> Any:
    if isinstance(action_space, spaces.MultiDiscrete):
        return TorchMultiCategorical.get_partial_dist_cls(input_lens=action_space.nvec.ravel())
    kinds = {spaces.Discrete: TorchCategorical, spaces.Box: TorchDiagGaussian}
    return kinds.get(type(action_space))
