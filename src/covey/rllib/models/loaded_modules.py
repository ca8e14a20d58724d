"""A trained policy as a torch object of RLlib's: `get_module()`, `RLModule.from_checkpoint` and `policy.model`."""

import os
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from covey.common.errors import ConfigError
from covey.rl.checkpoint import read_checkpoint, stored_policy
from covey.rl.policy.policy import Policy
from covey.rl.with_torch.inference import TorchInference
from covey.rllib.models import module_distributions
from covey.rllib.models.action_layout import ActionLayout
from covey.rllib.models.adapters import ModelV2Adapter, RLModuleAdapter
from covey.rllib.models.model_v2 import TorchModelV2
from covey.rllib.models.preprocessors import flat_space
from covey.rllib.models.rl_module import Batch, TorchRLModule, ValueFunctionAPI
from covey.rllib.policy.sample_batch import Columns
from covey.rllib.utils.arrays import convert_to_numpy, map_leaves
from covey.rllib.utils.spaces import leaves_of
from covey.trials.folders import chosen_checkpoint

_INSIDE_CHECKPOINT = r"[/\\](learner_group[/\\]learner[/\\]rl_module|env_runner[/\\]rl_module|learner[/\\]module_state)"


class TorchPolicy:
    """One torch model of a policy, and RLlib's two views of it."""

    def __init__(self, policy: Policy) -> None:
        self.policy, self.layout = policy, ActionLayout(policy.action_space)
        if not isinstance(policy._inference, TorchInference):
            inference = TorchInference(policy._description)
            inference.load(policy.weights)
            policy._inference = inference  # so that the policy follows whatever the user does to the model
        self.inference = policy._inference
        self.network = self.inference.as_module()
        self._views: dict[type, Any] = {}

    def _view(self, adapter: type, otherwise: type) -> Any:
        own: Any = next((part.model for part in self.network.modules() if isinstance(part, adapter)), None)
        if own is None and otherwise not in self._views:
            self._views[otherwise] = otherwise(self)
        return self._views[otherwise] if own is None else own

    @property
    def model(self) -> Any:
        return self._view(ModelV2Adapter, BuiltInModel)

    @property
    def module(self) -> Any:
        return self._view(RLModuleAdapter, BuiltInModule)

    def changed_weights(self) -> dict[str, Any] | None:
        """If the user has changed the model."""
        now = self.inference.weights()
        return (
            None
            if all(np.array_equal(now[name], old, equal_nan=True) for name, old in self.policy.weights.items())
            else now
        )

    def follow(self, policy: Policy) -> None:
        self.policy = policy
        self.inference.load(policy.weights)

    def run(self, observations: Any, state: list[Tensor], with_values: bool) -> tuple[Tensor, Tensor, list[Tensor]]:
        """With a row for each step. The filter and the action mask are applied."""
        policy, description = self.policy, self.policy._description
        if description.layout.has_history:
            raise ConfigError("This policy sees earlier frames or actions. Act with covey.load_policy(path).act(...).")
        frames = raw = self._rows(observations)
        if description.filters_observations:
            size, clip = description.vector_size, description.observation_clip
            mean, divisor = (torch.as_tensor(part, dtype=torch.float32) for part in (policy._mean, policy._divisor))
            frames = torch.cat([((raw[:, :size] - mean) / divisor).clamp(-clip, clip), raw[:, size:]], 1)
        steps = frames.shape[0] // state[0].shape[0] if state else 1
        rows = torch.cat([frames, *(torch.as_tensor(part).repeat_interleave(steps, 0) for part in state)], 1)
        in_time_order = rows.unflatten(0, (-1, steps)).transpose(0, 1).flatten(0, 1)
        outputs, values, *after = self.inference.run(in_time_order, steps, with_values)
        outputs, values = (part.unflatten(0, (steps, -1)).transpose(0, 1).flatten(0, 1) for part in (outputs, values))
        if (mask := raw[:, policy._encoder.mask]).shape[1]:
            allowed = torch.nn.functional.pad(mask, (0, outputs.shape[1] - mask.shape[1]), value=1)
            outputs = outputs.masked_fill(allowed == 0, -1e30)
        return (
            outputs if description.head.kind == "deterministic" else self.layout.their_outputs(outputs),
            values,
            after,
        )

    def _rows(self, observations: Any) -> Tensor:
        """Observations come flat, or as the env gives them."""
        description = self.policy._description
        if hasattr(observations, "shape") and not description.body.images:
            rows = torch.as_tensor(observations).float()
            if rows.ndim > 1 and rows[0].numel() == description.vector_size:
                return rows.flatten(1)
        arrays = convert_to_numpy(observations, reduce_type=False)
        each = (map_leaves(lambda part, at=at: part[at], arrays) for at in range(len(leaves_of(arrays)[0])))  # type: ignore[misc]
        return torch.from_numpy(self.policy._encode(each))

    def initial_state(self) -> list[Tensor]:
        return [torch.zeros(columns.stop - columns.start) for columns in self.policy._description.layout.states]


class BuiltInModel(TorchModelV2, nn.Module):
    def __init__(self, own: TorchPolicy) -> None:
        description = own.policy._description
        observed, outputs = flat_space(own.policy.observation_space), description.head.outputs(description.actions)
        TorchModelV2.__init__(self, observed, own.policy.action_space, outputs, {"_disable_preprocessor_api": True})
        nn.Module.__init__(self)
        self._own, self.network = own, own.network

    def get_initial_state(self) -> list[Any]:
        return self._own.initial_state()

    def forward(self, input_dict: Mapping[str, Any], state: list[Tensor], seq_lens: Any) -> Any:
        has_values = not self._own.policy._description.state_size
        outputs, self._values, after = self._own.run(
            input_dict["obs"], state if self.get_initial_state() else [], has_values
        )
        return outputs, after

    def value_function(self) -> Tensor:
        return self._values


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


def from_checkpoint(path: str | os.PathLike[str]) -> Any:
    checkpoint, *rest = re.split(_INSIDE_CHECKPOINT, os.fspath(path))
    stored, wanted = read_checkpoint(chosen_checkpoint(checkpoint)), rest[-1].strip("/\\") if rest else ""
    if wanted:
        return TorchPolicy(stored_policy(stored, stored.policy_name(wanted))).module
    return MultiRLModule({name: TorchPolicy(stored_policy(stored, name)).module for name in stored.state["policies"]})
