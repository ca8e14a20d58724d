"""A model with its weights as NumPy arrays, and running it on rows."""

import copy
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import nn

from covey.common.arrays import Array, Floats
from covey.rl.policy.dense import require_same_shapes
from covey.rl.policy.description import PolicyDescription
from covey.rl.with_torch import devices
from covey.rl.with_torch.custom import AbsentCritic, certain_outputs, own_distribution, with_own_greedy_pass
from covey.rl.with_torch.devices import Device
from covey.rl.with_torch.inputs import Unpacker
from covey.rl.with_torch.models import SUPPORT, QNetwork, initialise, model_for
from covey.rl.with_torch.ownership import take_ownership

PIXEL_WORK = 100  # roughly, the multiply-adds that convolutions spend on each number of an image


def new_model(
    description: PolicyDescription, device: Device, seed: int = 0, initializer: str | None = None, is_copy: bool = False
) -> nn.Module:
    """A model on `device`, which is fitted to it. `is_copy` is for one that only follows another's weights."""
    with device.in_use(), device.seeded(seed):
        model = model_for(description)
        if initializer:
            initialise(model, description, initializer)
        if any(body.is_custom for body in (description.body, *description.critics)):
            take_ownership(model, is_copy)
            model.to(device.name).eval()
            if device.name == "cpu" and torch.cuda.is_available() and _needs_gpu(model, description):
                device.use_gpu()
                model.to(device.name)
        else:
            model.to(device.name, memory_format=torch.channels_last).eval()  # type: ignore[call-overload]
    pixels = description.body.frames * sum(math.prod(image.shape) for image in description.body.images)
    device.work_per_row = sum(weight.numel() for weight in model.parameters()) + PIXEL_WORK * pixels
    return model


@torch.no_grad()
def _needs_gpu(model: nn.Module, description: PolicyDescription) -> bool:
    """Whether a model on the CPU moves its own tensors to the GPU, as many do wherever they see one."""
    inputs = Unpacker(description)(torch.zeros(2, description.input_width))
    try:
        return bool(model(inputs, bool(description.critics)).heads.device.type != "cpu")
    except Exception as error:  # a fault of another kind shows again on real observations
        return devices.GPU in str(error)


def as_array(tensor: torch.Tensor) -> Array:
    return np.array(tensor.detach().cpu().numpy(), order="C")


def weights_of(model: nn.Module) -> dict[str, Array]:
    return {name: as_array(tensor) for name, tensor in model.state_dict().items()}


def load_weights(model: nn.Module, weights: Mapping[str, Array]) -> None:
    if isinstance(model, QNetwork) and model.has_open_range and SUPPORT not in weights:  # they had the first range
        weights = {**weights, SUPPORT: model.first_support}
    absent = tuple(f"{name}." for name, part in model.named_children() if isinstance(part, AbsentCritic))
    weights = {name: array for name, array in weights.items() if not name.startswith(absent)}
    require_same_shapes(weights, {name: tuple(tensor.shape) for name, tensor in model.state_dict().items()})
    model.load_state_dict({name: torch.tensor(np.asarray(array)) for name, array in weights.items()})


class Inference:
    def __init__(self, description: PolicyDescription, device: Device | None = None) -> None:
        self._device, self._unpack = device or Device(), Unpacker(description)
        self.model = new_model(description, self._device, is_copy=True)
        self._shared: object = None
        self._noise, self._actions = torch.Generator(), description.actions
        self._distribution = own_distribution(self.model)
        self._greedy = with_own_greedy_pass(self.model)
        self.needs_seed = description.head.is_noisy or bool(self._distribution or self._greedy)  # to explore

    def load(self, weights: Mapping[str, Array]) -> "Inference":
        if weights is self._shared:
            return self
        with self._device.in_use():
            if isinstance(weights, LiveWeights) and self._device.name == "cpu":
                self.model.load_state_dict({name: torch.from_numpy(a) for name, a in weights.items()}, assign=True)
                self._shared = weights
            else:
                if self._shared:  # else the learner's own weights would be overwritten
                    self.model, self._shared = copy.deepcopy(self.model), None
                    self._distribution, self._greedy = own_distribution(self.model), with_own_greedy_pass(self.model)
                load_weights(self.model, weights)
        return self

    def __call__(
        self, rows: Floats, with_values: bool = False, noise_seed: int | None = None
    ) -> tuple[Floats, Floats, list[Floats]]:
        """The outputs, the values, and the state after this step. `noise_seed` is for a model that draws for itself."""
        with self._device.in_use(len(rows)), torch.no_grad():
            if isinstance(self.model, QNetwork):
                self.model.draw_noise(None if noise_seed is None else self._noise.manual_seed(noise_seed))
            inputs = self._unpack(torch.from_numpy(rows).to(self._device.name))
            if self._greedy is None or noise_seed is not None:
                heads, values, state = self.model(inputs, with_values)
            else:
                with self._greedy.acting_greedily():
                    heads, values, state = self.model(inputs, with_values)
            if self._distribution:
                with self._device.seeded(noise_seed or 0):
                    own = self._distribution(heads)
                    heads = certain_outputs(own.mode() if noise_seed is None else own.sample(), self._actions)
            return as_array(heads), as_array(values), [as_array(part) for part in state]


class LiveWeights(dict[str, Array]):
    """Views of a model on the CPU, which follow it as it learns. A worker in its process acts on them in place."""

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)
