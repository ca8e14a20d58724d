"""A user's module behind the interface of the built-in ones. docs/networks.md has the contract."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from covey.common.errors import ConfigError
from covey.common.wording import brief
from covey.envs.spaces import FieldPath, SpaceData, gymnasium_space
from covey.rl.blueprint import Blueprint
from covey.rl.custom_model import CONTRACT
from covey.rl.with_torch.devices import Device
from covey.rl.with_torch.inputs import Inputs, Outputs


class CustomModel(nn.Module):
    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        assert blueprint.design is not None
        self._blueprint, self._design, self._columns = blueprint, blueprint.design, blueprint.new_encoder().columns
        self._free_units = blueprint.actions.continuous * blueprint.architecture.free_log_std
        self._outputs = blueprint.actions.outputs - self._free_units
        space = gymnasium_space(blueprint.observation_space)
        self.custom = self._design.custom(space, self._outputs, **self._design.custom_config)
        if not any(weight.requires_grad for weight in self.custom.parameters()):
            raise ConfigError(f"{type(self.custom).__name__} has no parameters to train. Set its layers as attributes.")
        if self._free_units:
            self.log_std = nn.Parameter(torch.zeros(self._free_units))

    def _observation(self, space: SpaceData, inputs: Inputs, path: FieldPath = ()) -> Any:
        if "parts" in space:
            keys = space.get("keys", range(len(space["parts"])))
            parts = [self._observation(part, inputs, (*path, k)) for k, part in zip(keys, space["parts"], strict=True)]
            return dict(zip(keys, parts, strict=True)) if "keys" in space else tuple(parts)
        found = [pair for pair in zip(self._design.images, inputs.images, strict=True) if pair[0].path == path]
        if found:
            image, pixels = found[0]
            x = pixels.float() / image.highest if image.is_bytes else pixels
        else:
            x = inputs.vector[:, :, self._columns[path]]
            x = x.reshape(-1, self._design.frames, *space.get("shape", x.shape[2:]))
        x = x if self._design.frames > 1 else x[:, 0]
        return (x.unflatten(0, (-1, inputs.steps)) if inputs.state else x).contiguous()

    def forward(self, inputs: Inputs, with_values: bool = True) -> Outputs:
        observation, state = self._observation(self._blueprint.observation_space, inputs), inputs.state
        returned = (
            self.custom(observation, [part.contiguous() for part in state]) if state else self.custom(observation)
        )
        self._check(returned, (state[0].shape[0], inputs.steps) if state else (inputs.vector.shape[0],), state)
        heads = returned[0].reshape(-1, self._outputs)
        if self._free_units:
            heads = torch.cat([heads, self.log_std.expand(heads.shape[0], -1)], dim=1)
        return Outputs(heads.float(), returned[1].reshape(-1).float(), list(returned[2]) if state else [])

    def _check(self, returned: Any, batch: tuple[int, ...], state: list[Tensor]) -> None:
        found = _shapes(returned)
        for values in (batch, (*batch, 1)):
            expected = [(*batch, self._outputs), values, *[_shapes(state)] * bool(state)]
            if found == expected:
                return
        raise ConfigError(
            f"{type(self.custom).__name__}.forward returned {found}, but the shapes must be "
            f"{[expected[0], batch, *expected[2:]]}. {CONTRACT}"
        )


def _shapes(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_shapes(item) for item in value]
    return tuple(value.shape) if isinstance(value, Tensor) else brief(value)


def state_sizes(blueprint: Blueprint) -> list[int]:
    with Device().seeded(0):
        module = CustomModel(blueprint).custom
    sizes = module.state_sizes()
    if not (isinstance(sizes, list | tuple) and all(isinstance(size, int | np.integer) and size > 0 for size in sizes)):
        raise ConfigError(
            f"{type(module).__name__}.state_sizes() must return a list such as [64, 64]; got {brief(sizes)}."
        )
    return [int(size) for size in sizes]
