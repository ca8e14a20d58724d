"""A torch module as a part of a graph: read into its ops where that is possible, and else called by the torch back end."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from covey import array as xp
from covey.array import Array, Shape, Variable
from covey.nn.module import Module
from covey.nn.traces import current_trace

# Runs the module on tensors. It is told whether the pass is one of training, and sets the module's mode itself.
Forward = Callable[[Sequence[Tensor], bool], Sequence[Tensor]]


class TorchModule(Module):
    """Its variables are the entries of the module's state dict, and start with the module's values."""

    def __init__(self, module: torch.nn.Module) -> None:
        self.module = module
        self.is_read = False
        self._variables: dict[str, Variable] = {}
        by_tensor: dict[int, Variable] = {}  # tied weights have several names
        for name, tensor in module.state_dict(keep_vars=True).items():
            if id(tensor) not in by_tensor:
                by_tensor[id(tensor)] = _variable_for(tensor)
            self._variables[name] = by_tensor[id(tensor)]

    def variables(self) -> dict[str, Variable]:
        return dict(self._variables)

    def __call__(self, forward: Forward, inputs: Sequence[Array], shapes: Sequence[Shape]) -> list[Array]:
        """The results of `forward`, which have these shapes."""
        trace = current_trace()
        is_training = trace.is_training
        trace.couples_rows = True  # for all that is known of it
        return xp.call_torch(
            lambda *tensors: forward(tensors, is_training), inputs, shapes, [*self._variables.values()]
        )

    def try_reading(self, forward: Forward, examples: Sequence[Sequence[Tensor]], trains: bool = True) -> str:
        """Read it from now on, if that gives its own results and gradients on the examples. Else returns why not."""
        return "reading is not written yet"


def _variable_for(tensor: Tensor) -> Variable:
    values = tensor.detach().cpu().numpy().copy()
    variable = Variable(values.shape, lambda shape, rng: values, tensor.requires_grad, values.dtype)
    variable.tensor = tensor
    return variable
