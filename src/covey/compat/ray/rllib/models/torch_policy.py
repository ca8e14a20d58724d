"""A trained policy as a torch object of RLlib's, such as `policy.model`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from covey.common.errors import ConfigError
from covey.compat.ray.rllib.models.action_layout import ActionLayout
from covey.compat.ray.rllib.models.model_v2 import TorchModelV2
from covey.compat.ray.rllib.models.preprocessors import flat_space
from covey.compat.ray.rllib.utils.arrays import convert_to_numpy, map_leaves
from covey.compat.ray.rllib.utils.spaces import leaves_of
from covey.rl.policy.custom_model import is_adapter
from covey.rl.policy.policy import Policy
from covey.rl.with_torch.inference import TorchInference


class TorchPolicy:
    """One torch model of a policy, and RLlib's views of it. `rl_module.as_module` gives the new API stack's."""

    def __init__(self, policy: Policy) -> None:
        self.policy, self.layout = policy, ActionLayout(policy.action_space)
        if not isinstance(policy._inference, TorchInference):
            inference = TorchInference(policy._description)
            inference.load(policy.weights)
            policy._inference = inference  # so that the policy follows whatever the user does to the model
        self.inference = policy._inference
        self.network = self.inference.as_module()
        self._views: dict[type, Any] = {}

    def view(self, kind: str, built_in: type) -> Any:
        """The user's own model, if the network has an adapter that `wraps` this kind, or else a `built_in`."""
        for part in self.network.modules():
            if is_adapter(type(part)) and getattr(part, "wraps", None) == kind:
                return part.model
        if built_in not in self._views:
            self._views[built_in] = built_in(self)
        return self._views[built_in]

    @property
    def model(self) -> Any:
        return self.view("ModelV2", BuiltInModel)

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
