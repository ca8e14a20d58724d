"""The base classes of models for RLlib's older API."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from covey.common.errors import ConfigError
from covey.compat.ray.rllib.models.layers import add_time_dimension
from covey.compat.ray.rllib.models.preprocessors import restore_original_dimensions
from covey.compat.ray.rllib.policy.sample_batch import SampleBatch
from covey.compat.ray.rllib.utils.spaces import leaves_of


def flat_rows(observation: Any) -> Tensor:
    parts = [part.reshape(part.shape[0], -1) for part in leaves_of(observation)]
    return torch.cat([part.float() for part in parts], dim=1) if len(parts) > 1 else parts[0]


class TorchModelV2:
    """Subclass it together with `nn.Module`, and define `forward` and `value_function`."""

    framework, time_major = "torch", False

    def __init__(self, obs_space: Any, action_space: Any, num_outputs: Any, model_config: Any, name: str = "") -> None:
        self.obs_space, self.action_space, self.num_outputs = obs_space, action_space, num_outputs
        self.model_config, self.name = model_config, name or "default_model"
        self.view_requirements, self.tower_stats, self._last_output = dict[str, Any](), dict[str, Any](), None

    def forward(self, input_dict: Mapping[str, Any], state: list[Tensor], seq_lens: Any) -> Any:
        """(outputs, next state). `input_dict` has "obs", nested as the space is, and "obs_flat"."""
        raise ConfigError(f"{type(self).__name__} must define forward(input_dict, state, seq_lens).")

    def value_function(self) -> Tensor:
        """Of the rows of the last `forward`."""
        raise ConfigError(f"{type(self).__name__} must define value_function(), which PPO needs.")

    def get_initial_state(self) -> list[Any]:
        return []

    def custom_loss(self, policy_loss: list[Tensor], loss_inputs: Mapping[str, Any]) -> Any:
        """The loss to lower in the place of the algorithm's. It follows the `forward` of the same minibatch."""
        return policy_loss

    def metrics(self) -> dict[str, Any]:
        """Numbers for the results, which hold their means over an update's minibatches."""
        return {}

    def __call__(self, input_dict: Mapping[str, Any], state: Any = None, seq_lens: Any = None) -> tuple[Any, list[Any]]:
        batch = input_dict.copy() if isinstance(input_dict, SampleBatch) else SampleBatch(input_dict)
        if self.model_config.get("_disable_preprocessor_api"):
            batch["obs_flat"] = batch["obs"]
        else:
            batch["obs_flat"] = flat_rows(batch["obs"])
            batch["obs"] = restore_original_dimensions(batch["obs"], self.obs_space)
        returned = self.forward(batch, state or [], seq_lens)
        if not (isinstance(returned, list | tuple) and len(returned) == 2):
            raise ConfigError(f"{type(self).__name__}.forward must return (outputs, state), with [] for no state.")
        self._last_output = returned[0]
        return returned[0], list(returned[1] or state or [])

    def from_batch(self, train_batch: Mapping[str, Any], is_training: bool = True) -> tuple[Any, list[Any]]:
        return self(train_batch)

    def last_output(self) -> Any:
        return self._last_output

    def is_time_major(self) -> bool:
        return self.time_major

    def variables(self: Any, as_dict: bool = False) -> Any:
        return self.state_dict(keep_vars=True) if as_dict else list(self.parameters())

    def trainable_variables(self: Any, as_dict: bool = False) -> Any:
        trained = {name: weight for name, weight in self.named_parameters() if weight.requires_grad}
        return trained if as_dict else list(trained.values())


class RecurrentNetwork(TorchModelV2):
    """Define `forward_rnn` and `get_initial_state`."""

    def forward(self, input_dict: Mapping[str, Any], state: list[Tensor], seq_lens: Any) -> Any:
        inputs = add_time_dimension(input_dict["obs_flat"].float(), seq_lens=seq_lens)
        outputs, state = self.forward_rnn(inputs, state, seq_lens)
        return outputs.reshape(-1, self.num_outputs), state

    def forward_rnn(self, inputs: Tensor, state: list[Tensor], seq_lens: Any) -> Any:
        """(outputs, next state), for inputs of the shape (sequences, steps, numbers)."""
        raise ConfigError(f"{type(self).__name__} must define forward_rnn(inputs, state, seq_lens).")
