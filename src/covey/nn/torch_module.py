"""A torch module as a part of a graph: read into its ops where possible, and else called by the torch back end."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from covey import array as xp
from covey.array import Array, Shape, Variable
from covey.nn.module import Module
from covey.nn.reading import checks, state
from covey.nn.reading.errors import Unreadable
from covey.nn.reading.reader import Forward, Reader, resized
from covey.nn.traces import current_trace, update

__all__ = ["Forward", "Reading", "TorchModule"]


class Reading(NamedTuple):
    """What was found when a module passed its check. It serves every other instance that is made alike."""

    example: list[Tensor]
    couples_rows: bool  # in training


class TorchModule(Module):
    """Its variables are the entries of the module's state dict, and start with the module's values."""

    def __init__(self, module: torch.nn.Module) -> None:
        self.module = module
        self.reading: Reading | None = None  # with one, graphs hold the module's ops
        self._variables: dict[str, Variable] = {}
        by_tensor: dict[int, Variable] = {}  # tied weights have several names
        for name, tensor in module.state_dict(keep_vars=True).items():
            if id(tensor) not in by_tensor:
                by_tensor[id(tensor)] = _variable_for(tensor)
            self._variables[name] = by_tensor[id(tensor)]
        self._reader = Reader(module, self._variables)
        self._buffers = {
            name: self._variables[name].tensor for name, _ in module.named_buffers() if name in self._variables
        }

    @property
    def is_read(self) -> bool:
        return self.reading is not None

    def variables(self) -> dict[str, Variable]:
        return dict(self._variables)

    def __call__(self, forward: Forward, inputs: Sequence[Array], shapes: Sequence[Shape]) -> list[Array]:
        """The results of `forward`, which have these shapes."""
        trace = current_trace()
        is_training = trace.is_training
        if self.reading is None:
            trace.couples_rows = True  # for all that is known of it
            return xp.call_torch(
                lambda *tensors: self._run(forward, tensors, is_training), inputs, shapes, [*self._variables.values()]
            )

        stand_ins = [resized(example, x.shape) for example, x in zip(self.reading.example, inputs, strict=True)]
        try:
            reading = self._reader.read(forward, inputs, stand_ins)
        except Unreadable as error:
            name, given = type(self.module).__name__, [x.shape for x in inputs]
            raise xp.TracingError(f"{name} was read, but cannot be now, for inputs of {given}: {error}.") from error
        found = [y.shape for y in reading.outputs]
        if found != list(map(tuple, shapes)):
            raise xp.TracingError(f"{type(self.module).__name__} must return the shapes {list(shapes)}; got {found}.")
        for variable, value in reading.updates.items():
            update(variable, value)
        # A single sequence shows no coupling by itself, though batch statistics still mix its steps.
        if reading.couples_rows or (is_training and self.reading.couples_rows):
            trace.couples_rows = True
        return reading.outputs

    def _run(self, forward: Forward, tensors: Sequence[Tensor], is_training: bool) -> Sequence[Tensor]:
        """A buffer that the module replaces, as in `self.mean = ...`, stays the tensor that its variable has."""
        results = forward(tensors, is_training)
        for name, kept in self._buffers.items():
            if (found := self.module.get_buffer(name)) is not kept:
                kept.data = found.detach()
                owner, _, attribute = name.rpartition(".")
                setattr(self.module.get_submodule(owner), attribute, kept)
        return results

    def try_reading(self, forward: Forward, examples: Sequence[Sequence[Tensor]], trains: bool = True) -> str:
        """Read it from now on, if that gives its own results and gradients on the examples. Else returns why not.

        What the module raises on an example is passed on. Without `trains`, only its results in eval mode are checked.
        """
        self.reading = None
        with torch.inference_mode(False), torch.enable_grad(), state.preserved_generators():
            for example, is_training in checks.passes_on(examples, trains):
                with state.preserved(self.module), state.preserved_weights(self.module):
                    checks.run_plainly(forward, example, is_training)
            try:
                couples_rows = checks.check(self._reader, forward, examples, trains)
            except Exception as error:
                return _reason(error)
        largest = max(examples, key=lambda example: len(example[0]))
        self.reading = Reading([tensor.detach().clone() for tensor in largest], couples_rows)
        return ""

    def signature(self, forward: Forward, example: Sequence[Tensor]) -> Hashable:
        """A digest of the ops and constants of `forward` in both modes. The values of variables do not change it."""
        if len(example[0]) == 1:  # on which batch norm cannot train
            example = [torch.cat([tensor, tensor]) for tensor in example]
        parts: list[bytes | str] = []
        for is_training in (False, True):
            try:
                parts.append(self._reader.digest(self._reader.read_alone(forward, example, is_training)))
            except Exception as error:
                parts.append(_reason(error))
        return tuple(parts)


def _reason(error: Exception) -> str:
    if isinstance(error, Unreadable):
        return str(error)
    first_line = str(error).partition("\n")[0]
    return f"reading it failed with {type(error).__name__}: {first_line}"


def _variable_for(tensor: Tensor) -> Variable:
    values = tensor.detach().cpu().numpy().copy()
    variable = Variable(values.shape, lambda shape, rng: values, tensor.requires_grad, values.dtype)
    variable.tensor = tensor
    return variable
