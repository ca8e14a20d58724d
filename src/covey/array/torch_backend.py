"""Runs graphs with torch, on any of its devices. Gradients come from torch's autograd, and steps from its Adam."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from covey.array.autodiff import path_between
from covey.array.core import Array, Input, Variable
from covey.array.graph import AdamStep, Graph, Program, in_order
from covey.array.torch_ops import COMPARISONS, function_for, parts_of

_VIEWS = ("reshape", "permute", "broadcast", "slice", "select", "windows", "stop_gradient")


def _is_view(result: Tensor, base: Tensor) -> bool:
    return result.untyped_storage().data_ptr() == base.untyped_storage().data_ptr()


class Evaluator:
    """Computes `results` at each call, from a tensor for each of their `leaves`.

    Autograd records only what the graph's own gradients need, unless `is_differentiable` leaves that to the caller.
    `bound` has the leaves that are always the same tensor, whose views are then taken only once.
    """

    def __init__(
        self,
        results: Sequence[Array],
        device: str = "cpu",
        dtype: torch.dtype = torch.float32,
        is_differentiable: bool = False,
        bound: Mapping[Any, Tensor] | None = None,
    ) -> None:
        arrays = in_order(results, lambda x: parts_of(x)[1])
        parts, slots = {x: parts_of(x) for x in arrays}, {x: slot for slot, x in enumerate(arrays)}
        requests = [x.inputs for x in arrays if x.op == "autograd"]
        recorded = {x for loss, *sources in requests for x in path_between(loss, sources)}
        sources = {source for _, *sources in requests for source in sources}
        last_uses = {source: x for x in arrays for source in parts[x][1]} | dict.fromkeys(results)
        # The others are only conditions, so a comparison need not turn them into floats.
        numbers = {*results, *(source for op, inputs, _ in parts.values() for source in inputs[op == "where" :])}

        self.leaves: list[Array] = []
        self._known: list[Any] = [None] * len(arrays)  # by slot, what needs no work at a call
        self._steps = []
        for slot, (x, (op, inputs, _)) in enumerate(parts.items()):
            if isinstance(x, Input | Variable):
                if bound and x in bound and x not in sources:
                    self._known[slot] = bound[x]
                else:
                    self.leaves.append(x)
                continue
            function = COMPARISONS[op] if op in COMPARISONS and x not in numbers else function_for(x, device, dtype)
            if x in sources:
                function = _as_source(function)
            elif op == "constant":
                self._known[slot] = function()
            elif (
                op in _VIEWS and (base := self._known[slots[inputs[0]]]) is not None and _is_view(function(base), base)
            ):
                self._known[slot] = function(base)
            if self._known[slot] is None:
                spent = [slots[source] for source in inputs if last_uses.get(source) is x]
                self._steps.append((slot, function, [slots[source] for source in inputs], x in recorded, spent))
        self._leaf_slots = [(leaf, slots[leaf], leaf in sources) for leaf in self.leaves]
        self._result_slots, self._is_differentiable = [slots[x] for x in results], is_differentiable

    def __call__(self, given: Mapping[Any, Tensor]) -> list[Tensor]:
        values = self._known.copy()
        for leaf, slot, is_source in self._leaf_slots:
            values[slot] = _requiring_gradient(given[leaf]) if is_source else given[leaf]
        with torch.set_grad_enabled(torch.is_grad_enabled()):  # which puts the caller's mode back
            is_recording = torch.is_grad_enabled()
            for slot, function, inputs, is_recorded, spent in self._steps:
                if is_recorded != is_recording and not self._is_differentiable:
                    torch._C._set_grad_enabled(is_recorded)
                    is_recording = is_recorded
                values[slot] = function(*[values[source] for source in inputs])
                for source in spent:
                    values[source] = None
        return [values[slot] for slot in self._result_slots]


def _requiring_gradient(value: Tensor) -> Tensor:
    return value if value.requires_grad else value.detach().requires_grad_()


def _as_source(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda *inputs: _requiring_gradient(function(*inputs))


class TorchBackend:
    """Variables start at zero, except those whose tensor a torch module owns."""

    def __init__(self, variables: Iterable[Variable], device: str = "cpu") -> None:
        self.device = device
        self.tensors: dict[Variable, Tensor] = {}
        for variable in variables:
            tensor = variable.tensor
            if tensor is None:
                tensor = torch.zeros(variable.shape, device=device)
                if tensor.ndim == 4:
                    tensor = tensor.contiguous(memory_format=torch.channels_last)
                tensor = torch.nn.Parameter(tensor) if variable.is_trained else tensor
            self.tensors[variable] = tensor

    def read(self, variable: Variable) -> NDArray[Any]:
        return np.array(self.tensors[variable].detach().cpu().numpy(), variable.dtype, order="C")

    def write(self, variable: Variable, values: NDArray[Any]) -> None:
        with torch.no_grad():
            self.tensors[variable].copy_(torch.tensor(np.asarray(values)))

    def compile(self, graph: Graph) -> Program:
        return _TorchProgram(self, graph)


def _viewed(x: Array) -> Array:
    """The array whose memory `x` may share."""
    while x.op in _VIEWS:
        x = x.inputs[0]
    return x


def _can_be_shared(source: NDArray[Any], graph: Graph) -> bool:
    """Torch takes no array that runs backwards or is read-only, and a view must not see an output being written."""
    return source.flags.writeable and min(source.strides, default=0) >= 0 and not graph.may_overwrite(source)


class _TorchProgram:
    """A run sends its inputs to the device, and reads its checks back before it changes anything."""

    def __init__(self, backend: TorchBackend, graph: Graph) -> None:
        graph.validate()
        self._backend, self._graph, self._roots = backend, graph, graph.roots
        inputs = [x for x in in_order(self._roots) if isinstance(x, Input)]
        is_here = backend.device == "cpu"
        bound = {x: torch.from_numpy(x.source) for x in inputs if is_here and _can_be_shared(x.source, graph)}
        self._evaluate = Evaluator(self._roots, backend.device, bound=bound)
        self._sent = [x for x in self._evaluate.leaves if isinstance(x, Input)]
        read_late = [
            *graph.assignments.values(),
            *(x for step in graph.adam_steps for x in (*step.gradients, step.step)),
        ]
        changed = {*graph.assignments, *(weight for step in graph.adam_steps for weight in step.weights)}
        for step in graph.adam_steps:
            for moments in (step.first_moments, step.second_moments):
                for weight, moment in zip(step.weights, moments, strict=True):
                    backend.tensors[moment] = _laid_out_as(backend.tensors[weight], backend.tensors[moment])
        self._cloned = [x for x in read_late if _viewed(x) in changed or _viewed(x).op == "result"]
        scalars = [x for step in graph.adam_steps for x in step.scalars]
        read_back = dict.fromkeys([*graph.checks, *scalars, *(value for _, value in graph.outputs)])
        self._gradients: list[Tensor] = []
        self._scalars, self._others = [x for x in read_back if not x.shape], [x for x in read_back if x.shape]

    def __call__(self) -> int:
        graph, tensors = self._graph, self._backend.tensors
        inputs = {x: torch.from_numpy(x.source.copy()).to(self._backend.device) for x in self._sent}
        values = dict(zip(self._roots, self._evaluate({**tensors, **inputs}), strict=True))
        # If a run freed all that it has made, malloc would hand that memory back, and the next would fault it in again.
        self._gradients = [values[x].detach() for step in graph.adam_steps for x in step.gradients]
        with torch.no_grad():
            found = self._on_host(values)
            for position, check in enumerate(graph.checks):
                if not math.isfinite(found[check]):
                    return 1 + position
            for destination, value in graph.outputs:
                destination[...] = found[value]
            values |= {x: values[x].clone() for x in self._cloned}
            assigned = [values[value] for value in graph.assignments.values()]
            for step in graph.adam_steps:
                self._take(step, values, *(float(found[x]) for x in step.scalars))
            if assigned:
                torch._foreach_copy_([tensors[variable] for variable in graph.assignments], assigned)
        return 0

    def _on_host(self, values: Mapping[Array, Tensor]) -> dict[Array, Any]:
        numbers = torch.stack([values[x] for x in self._scalars]).tolist() if self._scalars else []
        others = {x: values[x].detach().cpu().numpy() for x in self._others}
        return dict(zip(self._scalars, numbers, strict=True)) | others

    def _take(
        self, step: AdamStep, values: Mapping[Array, Tensor], number: float, rate: float, epsilon: float, scale: float
    ) -> None:
        tensors = self._backend.tensors
        weights = [tensors[weight] for weight in step.weights]
        gradients = [_laid_out_as(weight, values[x]) for weight, x in zip(weights, step.gradients, strict=True)]
        if scale != 1:
            gradients = list(torch._foreach_mul(gradients, scale))
        for variable, unit in step.units.items():
            tensors[variable].div_(values[unit])
        torch._fused_adamw_(
            weights,
            gradients,
            [tensors[moment] for moment in step.first_moments],
            [tensors[moment] for moment in step.second_moments],
            [],
            [values[step.step]] * len(weights),
            lr=rate,
            beta1=step.betas[0],
            beta2=step.betas[1],
            weight_decay=step.weight_decay,
            eps=epsilon,
            amsgrad=False,
            maximize=False,
        )
        for variable, unit in step.units.items():
            tensors[variable].mul_(values[unit])


def _laid_out_as(weight: Tensor, values: Tensor) -> Tensor:
    """Fused Adam walks through the memory of all its tensors in step."""
    if values.stride() == weight.stride() and values.dtype == weight.dtype:
        return values
    return torch.empty_like(weight).copy_(values)
