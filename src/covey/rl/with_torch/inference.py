"""A model with its weights as NumPy arrays, and running it on rows."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import nn

from covey.common.arrays import Array, Floats
from covey.rl.blueprint import Blueprint
from covey.rl.network import require_same_shapes
from covey.rl.with_torch.custom import CustomModel
from covey.rl.with_torch.devices import Device
from covey.rl.with_torch.inputs import Unpacker
from covey.rl.with_torch.models import BuiltInModel


def new_model(blueprint: Blueprint, device: Device, seed: int = 0, initializer: str | None = None) -> nn.Module:
    with device.in_use(), device.seeded(seed):
        if blueprint.design and blueprint.design.is_custom:
            return CustomModel(blueprint).to(device.name).eval()
        model = BuiltInModel(blueprint)
        if initializer:
            model.initialise(initializer)
        return model.to(device.name, memory_format=torch.channels_last).eval()  # type: ignore[call-overload,no-any-return]


def as_array(tensor: torch.Tensor) -> Array:
    return np.array(tensor.detach().cpu().numpy(), order="C")


def weights_of(model: nn.Module) -> dict[str, Array]:
    return {name: as_array(tensor) for name, tensor in model.state_dict().items()}


def load_weights(model: nn.Module, weights: Mapping[str, Array]) -> None:
    require_same_shapes(weights, {name: tuple(tensor.shape) for name, tensor in model.state_dict().items()})
    model.load_state_dict({name: torch.tensor(np.asarray(array)) for name, array in weights.items()})


class Inference:
    def __init__(self, blueprint: Blueprint, device: Device | None = None) -> None:
        self._device, self._unpack = device or Device(), Unpacker(blueprint)
        self.model = new_model(blueprint, self._device)

    def load(self, weights: Mapping[str, Array]) -> "Inference":
        with self._device.in_use():
            load_weights(self.model, weights)
        return self

    def __call__(self, rows: Floats, with_values: bool = False) -> tuple[Floats, Floats, list[Floats]]:
        """The heads, the values, and the state after this step."""
        with self._device.in_use(), torch.no_grad():
            heads, values, state = self.model(self._unpack(torch.from_numpy(rows).to(self._device.name)), with_values)
            return as_array(heads), as_array(values), [as_array(part) for part in state]
