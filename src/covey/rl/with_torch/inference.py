"""Running a network with torch: for modules that cannot be read, for large images, and for users who ask for it."""

import copy
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from covey import array as xp
from covey import nn
from covey.array.torch_backend import Evaluator, TorchBackend
from covey.common.arrays import Floats
from covey.nn.traces import SEEDS
from covey.rl.policy.description import PolicyDescription
from covey.rl.policy.inputs import unpack
from covey.rl.policy.network import NamedWeights
from covey.rl.with_torch.devices import Device
from covey.rl.with_torch.modules import Modules

KEPT_GRAPHS = 64


class LiveWeights(dict[str, Any]):
    """Views of a learner's tensors, which follow it as it learns. A worker in its process acts on them in place."""

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def following(tensors: Mapping[str, Tensor]) -> Callable[[], LiveWeights]:
    """It gives the same views each time, until a module replaces a buffer, which then lies elsewhere."""
    buffers = [tensor for tensor in tensors.values() if not tensor.requires_grad]

    @functools.lru_cache(1)
    def views(*addresses: int) -> LiveWeights:
        return LiveWeights({name: tensor.detach().numpy() for name, tensor in tensors.items()})

    return lambda: views(*(buffer.data_ptr() for buffer in buffers))


def _attach(root: torch.nn.Module, name: str, part: torch.nn.Module | Tensor) -> None:
    *path, last = name.split(".")
    for step in path:
        if not hasattr(root, step):
            root.add_module(step, torch.nn.Module())
        root = root.get_submodule(step)
    if isinstance(part, torch.nn.Module | torch.nn.Parameter):
        setattr(root, last, part)
    else:
        root.register_buffer(last, part)


class TorchInference:
    def __init__(self, description: PolicyDescription, device: Device | None = None) -> None:
        self._description, self._device = description, device or Device()
        self.modules = Modules(description, self._device)
        self.network = self.modules.network()
        self._variables = self.network.variables()
        self._backend = TorchBackend(self._variables.values(), self._device.name)
        self._shared: NamedWeights | None = None
        self._traced = functools.lru_cache(KEPT_GRAPHS)(self._trace)
        self.needs_seed = self.network.explores_by_itself

    def __reduce__(self) -> tuple[Any, ...]:
        return TorchInference, (self._description,), self.weights()

    def __setstate__(self, weights: NamedWeights) -> None:
        self.load(weights)

    def __deepcopy__(self, memo: dict[int, Any]) -> "TorchInference":
        """It shares its tensors with the copy of any `as_module` that is made along with it."""
        twin = memo[id(self)] = object.__new__(TorchInference)
        vars(twin).update(copy.deepcopy(vars(self) | {"_traced": None, "_shared": None}, memo))
        twin._traced = functools.lru_cache(KEPT_GRAPHS)(twin._trace)
        return twin

    def as_module(self) -> torch.nn.Module:
        """It holds the network's tensors and the user's modules under their names, and has no forward of its own."""
        root = torch.nn.Module()
        users = {id(made.custom.variables().popitem()[1]): made.custom.module for made in self.modules.made}
        variables = dict(self._variables)
        for name, variable in self._variables.items():
            if id(variable) in users:
                prefix = name[: name.index("custom.") + len("custom")]
                _attach(root, prefix, users.pop(id(variable)))
                variables = {own: one for own, one in variables.items() if not own.startswith(f"{prefix}.")}
        for name, variable in variables.items():
            _attach(root, name, self._backend.tensors[variable])
        return root.eval()

    def weights(self) -> dict[str, Floats]:
        return {name: self._backend.read(variable) for name, variable in self._variables.items()}

    def load(self, weights: NamedWeights) -> None:
        if weights is self._shared:
            return
        is_live = isinstance(weights, LiveWeights) and self._device.name == "cpu"
        with self._device.in_use(), torch.no_grad():
            for name, values in self.network.checked(weights).items():
                tensor = self._backend.tensors[self._variables[name]]
                if is_live:
                    tensor.data = torch.from_numpy(values)
                    continue
                if self._shared is not None:  # else the learner's own weights would be overwritten
                    tensor.data = tensor.data.clone()
                self._backend.write(self._variables[name], values)
        self._shared = weights if is_live else None

    def _trace(
        self, shape: tuple[int, ...], steps: int, with_values: bool, explores: bool | None
    ) -> tuple[xp.Input, xp.Input, Evaluator]:
        """With `explores` None, the outputs are the network's own, and not those for acting."""
        rows, seed = (xp.Input(np.broadcast_to(np.float32(0), own)) for own in (shape, ()))
        with nn.tracing(seed if explores else None):
            inputs = unpack(self._description, rows, steps)
            heads, values, state = (self.network if explores is None else self.network.acting)(inputs, with_values)
        results = [heads, heads[:, :0] if values is None else values, *state]
        return rows, seed, Evaluator(results, self._device.name, is_differentiable=True)

    def run(
        self, rows: Tensor, steps: int, with_values: bool, explores: bool | None = None, seed: int = 0
    ) -> Sequence[Tensor]:
        """The outputs, the values, and the parts of the state. Gradients flow through them."""
        of_rows, of_seed, evaluate = self._traced(tuple(rows.shape), steps, with_values, explores)
        given = {of_rows: rows, of_seed: rows.new_full((), seed % SEEDS)}
        return evaluate({**self._backend.tensors, **given})

    def __call__(
        self, rows: Floats, with_values: bool = False, seed: int | None = None
    ) -> tuple[Floats, Floats, list[Floats]]:
        """The outputs, the values, and the state after this step. `seed` is for a network that explores by itself."""
        with self._device.in_use(len(rows)), torch.no_grad():
            tensor = torch.from_numpy(rows).to(self._device.name)
            if self.network.has_own_distribution:
                with self._device.seeded(seed or 0):
                    results = self.run(tensor, 1, with_values, seed is not None, seed or 0)
            else:
                results = self.run(tensor, 1, with_values, seed is not None, seed or 0)
            heads, values, *state = (np.array(result.detach().cpu().numpy(), order="C") for result in results)
        return heads, values, state
