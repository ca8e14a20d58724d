"""The base classes of modules for RLlib's new API stack."""

import importlib
import os
import types
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from covey.common.errors import ConfigError
from covey.rllib.models import module_distributions

Batch = dict[str, Any]


class RLModule:
    """Make the layers in `setup`, and define `_forward`, or one such method for each use."""

    framework: str | None = None
    action_dist_cls: Any = None
    catalog = None

    def __init__(
        self,
        config: Any = None,
        *,
        observation_space: Any = None,
        action_space: Any = None,
        inference_only: bool | None = None,
        learner_only: bool = False,
        model_config: Mapping[str, Any] | None = None,
        catalog_class: Any = None,
        **others: Any,
    ) -> None:
        """`config` holds the rest, in modules for Ray 2.37 and earlier."""
        if not hasattr(config, "model_config_dict"):
            config = as_config(observation_space, action_space, model_config or {})
        self.config, self.observation_space, self.action_space = config, config.observation_space, config.action_space
        self.model_config, self.inference_only, self.learner_only = config.model_config_dict, False, learner_only
        self.setup()

    def setup(self) -> None:
        pass

    def _forward(self, batch: Batch, **options: Any) -> Batch:
        raise ConfigError(f"{type(self).__name__} must define _forward(batch), which returns a dict.")

    def _forward_inference(self, batch: Batch, **options: Any) -> Batch:
        return self._forward(batch, **options)

    def _forward_exploration(self, batch: Batch, **options: Any) -> Batch:
        return self._forward(batch, **options)

    def _forward_train(self, batch: Batch, **options: Any) -> Batch:
        return self._forward(batch, **options)

    @torch.no_grad()
    def forward_inference(self, batch: Batch, **options: Any) -> Batch:
        return self._forward_inference(batch, **options)

    @torch.no_grad()
    def forward_exploration(self, batch: Batch, **options: Any) -> Batch:
        return self._forward_exploration(batch, **options)

    def forward_train(self, batch: Batch, **options: Any) -> Batch:
        return self._forward_train(batch, **options)

    def get_initial_state(self) -> Any:
        return {}

    def is_stateful(self) -> bool:
        return bool(self.get_initial_state())

    def get_train_action_dist_cls(self) -> Any:
        return self.action_dist_cls or module_distributions.usual_for(self.action_space)

    def get_inference_action_dist_cls(self) -> Any:
        return self.action_dist_cls or module_distributions.usual_for(self.action_space)

    get_exploration_action_dist_cls = get_inference_action_dist_cls

    def unwrapped(self) -> "RLModule":
        return self

    @classmethod
    def from_checkpoint(cls, path: str | os.PathLike[str], **options: Any) -> Any:
        """`path` is a checkpoint, with or without RLlib's learner_group/learner/rl_module/ID after it."""
        return importlib.import_module("covey.rllib.models.loaded_modules").from_checkpoint(path)


def as_config(observation_space: Any, action_space: Any, model_config: Mapping[str, Any]) -> Any:
    spaces = {"observation_space": observation_space, "action_space": action_space}
    return types.SimpleNamespace(**spaces, model_config_dict=dict(model_config), inference_only=False)


class TorchRLModule(nn.Module, RLModule):
    framework = "torch"

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        nn.Module.__init__(self)
        RLModule.__init__(self, *args, **kwargs)

    def forward(self, batch: Batch, **options: Any) -> Batch:
        return self.forward_train(batch, **options)

    def get_state(self, *components: Any, **options: Any) -> dict[str, Any]:
        return {name: weight.detach().cpu().numpy().copy() for name, weight in self.state_dict().items()}

    def set_state(self, state: Mapping[str, Any]) -> None:
        self.load_state_dict({name: torch.as_tensor(weight) for name, weight in state.items()})


class ValueFunctionAPI:
    def compute_values(self, batch: Batch, embeddings: Any = None) -> Any:
        raise ConfigError(f"{type(self).__name__} must define compute_values(batch, embeddings=None).")


class InferenceOnlyAPI:
    """Workers have the whole module, so nothing is left out."""


class TargetNetworkAPI:
    """A module of yours trains with PPO, which has no target network."""
