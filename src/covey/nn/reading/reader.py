"""One forward pass of a module, as arrays."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from covey import array as xp
from covey.array import Array, Variable
from covey.array.graph import in_order
from covey.nn import traces
from covey.nn.reading.errors import Unreadable
from covey.nn.reading.memory import Memory
from covey.nn.reading.recorder import Recorder
from covey.nn.reading.rows import couples_rows
from covey.nn.reading.state import preserved

# Runs the module on tensors. It is told whether the pass is one of training, and sets the module's mode itself.
Forward = Callable[[Sequence[Tensor], bool], Sequence[Tensor]]

SEED = 1.0  # of dropout, in passes that are only checked or compared


class Reading(NamedTuple):
    inputs: Sequence[Array]
    outputs: list[Array]
    updates: dict[Variable, Array]  # the new values of buffers
    couples_rows: bool


class Reader:
    def __init__(self, module: torch.nn.Module, variables: Mapping[str, Variable]) -> None:
        self.module = module
        self.names = {variable: name for name, variable in variables.items()}
        by_tensor = {id(variable.tensor): variable for variable in self.names}
        self._slots: list[tuple[dict[str, Any], str, Variable]] = [
            (table, name, by_tensor[id(tensor)])
            for part in module.modules()
            for table in (part._parameters, part._buffers)
            for name, tensor in table.items()
            if id(tensor) in by_tensor
        ]

    def tensors(self) -> dict[Variable, Tensor]:
        """What the module has for each variable now. A pass may assign a new tensor to a buffer's name."""
        tensors = {variable: variable.tensor for variable in self.names}
        for table, name, variable in self._slots:
            if table.get(name) is not variable.tensor:
                tensors[variable] = table.get(name)
        return tensors

    def put_back_variables(self) -> None:
        """Undoes a pass's assignments to the names of buffers."""
        for table, name, variable in self._slots:
            table[name] = variable.tensor

    def read(self, forward: Forward, inputs: Sequence[Array], stand_ins: Sequence[Tensor]) -> Reading:
        """The pass in the mode of the current trace. It runs on `stand_ins`, which have the inputs' shapes."""
        is_training, memory = traces.current_trace().is_training, Memory()
        # An op that does nothing marks where the module begins, so that no reshape of its own merges with earlier ones.
        starts = [Array("broadcast", (x,), x.shape) for x in inputs]
        with torch.inference_mode(False), preserved(self.module):
            tensors = [tensor.detach().clone(memory_format=torch.contiguous_format) for tensor in stand_ins]
            for tensor, x in zip(tensors, starts, strict=True):
                memory.add(tensor, x)
            before = {variable: traces.latest(variable) for variable in self.names}
            for variable, x in before.items():
                memory.add_variable(variable.tensor, variable, x)
            results = Recorder(memory).run(lambda: forward(tensors, is_training))
            outputs = [memory.read(tensor) for tensor in results]
            after = {variable: memory.read(tensor) for variable, tensor in self.tensors().items()}

        updates = {variable: x for variable, x in after.items() if x is not before[variable]}
        is_coupled = couples_rows(starts, outputs, list(updates.values()))
        if is_coupled and not is_training:
            raise Unreadable("it mixes the rows of a batch in eval mode")
        for variable, x in updates.items():
            if not is_training:
                raise Unreadable(f"it changes {self.names[variable]} in eval mode")
            if variable.is_trained or x.shape != variable.shape:
                raise Unreadable(f"it replaces {self.names[variable]} in its forward pass")
        return Reading(inputs, outputs, updates, is_coupled)

    def read_alone(self, forward: Forward, stand_ins: Sequence[Tensor], is_training: bool) -> Reading:
        """The pass in a trace of its own, from new inputs."""
        inputs = [xp.Input(np.zeros(tuple(tensor.shape), np.float32)) for tensor in stand_ins]
        with traces.tracing(xp.asarray(SEED)) as trace:
            trace.is_training = is_training
            return self.read(forward, inputs, stand_ins)

    def digest(self, reading: Reading) -> bytes:
        """Equal for readings that have the same ops, constants and variables."""
        roots = [*reading.outputs, *reading.updates.values(), *reading.updates]
        numbers: dict[Array, object] = {x: f"input {at}" for at, x in enumerate(reading.inputs)}
        numbers.update(self.names.items())
        digest = hashlib.blake2b(digest_size=16)
        for x in in_order(roots):
            if x not in numbers:
                numbers[x], options = len(numbers), x.options
                if x.op == "constant" and x.shape:
                    digest.update(options[0].tobytes())
                    options = ()
                digest.update(repr((x.op, x.shape, options, [numbers[source] for source in x.inputs])).encode())
        digest.update(repr([numbers[x] for x in roots]).encode())
        return digest.digest()


def resized(example: Tensor, shape: Sequence[int]) -> Tensor:
    """A tensor of `shape` that repeats the example's values, since a module may fail on others, as indices can."""
    if example.ndim != len(shape) or not example.numel():
        return torch.zeros(tuple(shape))
    values = example.detach().numpy()
    for axis, size in enumerate(shape):
        if size != values.shape[axis]:
            values = values.take(np.arange(size), axis, mode="wrap")
    return torch.from_numpy(values)
