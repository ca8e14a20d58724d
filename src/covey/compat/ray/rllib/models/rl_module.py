"""Modules of RLlib's new API stack: their base classes, and a trained policy as one of them."""

import os
import re
import types
from collections.abc import Mapping
from typing import Any

import torch
from gymnasium import spaces
from torch import Tensor, nn

from covey.common.errors import ConfigError
from covey.compat.importing.checkpoints import in_coveys_format
from covey.compat.ray.rllib.models import module_distributions
from covey.compat.ray.rllib.models.torch_policy import TorchPolicy
from covey.compat.ray.rllib.policy.sample_batch import Columns
from covey.compat.ray.rllib.utils.arrays import map_leaves
from covey.rl.checkpoint import read_checkpoint, stored_policy
from covey.trials.folders import chosen_checkpoint

Batch = dict[str, Any]
_INSIDE_CHECKPOINT = r"[/\\](learner_group[/\\]learner[/\\]rl_module|env_runner[/\\]rl_module|learner[/\\]module_state)"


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
        return from_checkpoint(path)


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


class BuiltInModule(TorchRLModule, ValueFunctionAPI):
    """DQN, TD3 and DDPG give "actions", and the others "action_dist_inputs". A bounded Box is from -1 to 1."""

    def __init__(self, own: TorchPolicy) -> None:
        super().__init__(observation_space=own.policy.observation_space, action_space=own.policy.action_space)
        self._own, self.network, self._kind = own, own.network, own.policy._description.head.kind
        if self._kind == "squashed" and isinstance(self.action_space, spaces.Box):
            self.action_dist_cls = module_distributions.SquashedGaussian

    def get_initial_state(self) -> Any:
        return dict(zip(("h", "c"), self._own.initial_state(), strict=False))

    def _run(self, batch: Batch, with_values: bool) -> tuple[Tensor, Tensor, Batch]:
        if not (names := list(self.get_initial_state())):
            outputs, values, _ = self._own.run(batch[Columns.OBS], [], with_values)
            return outputs, values, {}
        if Columns.STATE_IN not in batch:
            raise ConfigError("This module has memory, so the batch needs 'state_in', and observations a time axis.")
        state = [torch.as_tensor(batch[Columns.STATE_IN][name]).flatten(1) for name in names]
        steps = map_leaves(lambda part: torch.as_tensor(part).flatten(0, 1), batch[Columns.OBS])
        outputs, values, after = self._own.run(steps, state, with_values)
        outputs, values = (part.unflatten(0, (state[0].shape[0], -1)) for part in (outputs, values))
        return outputs, values, {Columns.STATE_OUT: dict(zip(names, after, strict=True))}

    def _forward(self, batch: Batch, **options: Any) -> Batch:
        outputs, _, rest = self._run(batch, False)
        if self._kind == "q_values":
            return {Columns.ACTIONS: outputs.argmax(-1), "qf_preds": outputs}
        return (
            {Columns.ACTIONS: outputs.tanh()}
            if self._kind == "deterministic"
            else {Columns.ACTION_DIST_INPUTS: outputs} | rest
        )

    def _forward_exploration(self, batch: Batch, **options: Any) -> Batch:
        returned = self._forward(batch)
        if Columns.ACTIONS in returned:
            policy, scores = self._own.policy, returned.get("qf_preds")
            outputs = (returned[Columns.ACTIONS].atanh() if scores is None else scores).numpy()
            rows = torch.from_numpy(
                policy._choose(outputs, (outputs > -1e30)[:, : 0 if scores is None else None], True)
            )
            returned[Columns.ACTIONS] = self._own.layout.their_actions(rows)
        return returned

    def compute_values(self, batch: Batch, embeddings: Any = None) -> Any:
        if not self._own.policy._description.has_state_value or self._own.policy._description.state_size:
            raise ConfigError("Only PPO's own critic values one observation. Use covey.load_policy(path).value(...).")
        return self._run(batch, True)[1]


class MultiRLModule(dict[str, Any]):
    """Modules by id."""

    def __new__(cls, *args: Any, **kwargs: Any) -> "MultiRLModule":
        if cls is not MultiRLModule:
            raise ConfigError(
                "covey runs no MultiRLModule of yours: policies share no layers. Share one policy instead."
            )
        return super().__new__(cls)

    @classmethod
    def from_checkpoint(cls, path: str | os.PathLike[str], **options: Any) -> Any:
        return from_checkpoint(path)

    def forward_inference(self, batch: Batch, **options: Any) -> Batch:
        return {name: self[name].forward_inference(own, **options) for name, own in batch.items()}

    def forward_exploration(self, batch: Batch, **options: Any) -> Batch:
        return {name: self[name].forward_exploration(own, **options) for name, own in batch.items()}


def as_module(policy: TorchPolicy) -> Any:
    """The RLModule of a policy: the user's own, or one around covey's network."""
    return policy.view("RLModule", BuiltInModule)


def from_checkpoint(path: str | os.PathLike[str]) -> Any:
    checkpoint, *rest = re.split(_INSIDE_CHECKPOINT, os.fspath(path))
    stored = read_checkpoint(chosen_checkpoint(in_coveys_format(checkpoint)))
    wanted = rest[-1].strip("/\\") if rest else ""
    if wanted:
        return as_module(TorchPolicy(stored_policy(stored, stored.policy_name(wanted))))
    return MultiRLModule(
        {name: as_module(TorchPolicy(stored_policy(stored, name))) for name in stored.state["policies"]}
    )
