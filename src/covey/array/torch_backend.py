"""Runs graphs with torch, on any of its devices. Gradients come from torch's autograd, and steps from its Adam."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional
from torch.optim.adam import adam

from covey.array.autodiff import path_between
from covey.array.core import Array, Input, Variable, with_size
from covey.array.graph import AdamStep, Graph, Program, in_order
from covey.array.hashing import uniform_bits, uniform_from


def _truth(compare: Callable[[Tensor, Tensor], Tensor]) -> Callable[[Tensor, Tensor], Tensor]:
    return lambda a, b: compare(a, b).to(a.dtype)


_ELEMENTWISE: dict[str, Callable[..., Tensor]] = {
    **{name: getattr(torch, name) for name in ("add", "subtract", "multiply", "divide", "negative", "abs", "lerp")},
    **{name: getattr(torch, name) for name in ("square", "sqrt", "floor", "exp", "expm1", "log")},
    **{name: getattr(torch, name) for name in ("tanh", "sigmoid", "relu")},
    "less": _truth(torch.lt),
    "less_equal": _truth(torch.le),
    "equal": _truth(torch.eq),
    # Unlike torch.minimum, these give the gradient of a tie to the first.
    "minimum": lambda a, b: torch.where((a <= b) | a.isnan(), a, b),
    "maximum": lambda a, b: torch.where((a >= b) | a.isnan(), a, b),
    "where": lambda condition, a, b: torch.where(condition.bool(), a, b),
    "hashed_uniform": lambda seed, index: uniform_from(uniform_bits(seed.long(), index.long()).to(seed.dtype)),
    "stop_gradient": Tensor.detach,
}


def _conv2d(x: Tensor, weights: Sequence[Tensor], stride: Any, padding: Any) -> Tensor:
    (top, bottom), (left, right) = padding
    x = x.contiguous(memory_format=torch.channels_last)  # in which convolutions are fastest
    if (top, left) != (bottom, right):
        x, top, left = functional.pad(x, (left, right, top, bottom)), 0, 0
    filters = weights[0].to(memory_format=torch.channels_last)  # else some strides of short axes fail the gradient
    return functional.conv2d(x, filters, weights[1] if len(weights) > 1 else None, stride, (top, left))


def _valid(indices: Tensor, size: int, shape: Sequence[int]) -> tuple[Tensor, Tensor]:
    """Indices that torch accepts, and where they were in range."""
    is_valid = (indices >= 0) & (indices < size)
    return torch.where(is_valid, indices, 0).long().expand(shape), is_valid


def _gather(y: Array, x: Tensor, indices: Tensor) -> Tensor:
    (axis,) = y.options
    places, is_valid = _valid(indices, x.shape[axis], y.shape)
    return torch.where(is_valid, x.expand(with_size(y.shape, axis, x.shape[axis])).gather(axis, places), math.nan)


def _scatter_add(y: Array, values: Tensor, indices: Tensor) -> Tensor:
    (axis,) = y.options
    places, is_valid = _valid(indices, y.shape[axis], values.shape)
    zeros = values.new_zeros(with_size(values.shape, axis, y.shape[axis]))
    return zeros.scatter_add(axis, places, torch.where(is_valid, values, math.nan)).sum_to_size(y.shape)


def _autograd(loss: Tensor, *sources: Tensor) -> Sequence[Tensor]:
    if not loss.requires_grad:
        return [torch.zeros_like(source) for source in sources]
    return torch.autograd.grad(loss, sources, retain_graph=True, materialize_grads=True)


def _function_for(y: Array, device: str, dtype: torch.dtype) -> Callable[..., Any]:
    """What computes `y` from its inputs, or from those of its shortcut."""
    op, options = (y.shortcut.name, y.shortcut.options) if y.shortcut else (y.op, y.options)
    if op in ("minimum", "maximum") and y.inputs[1].op == "constant":
        return torch.clamp_max if op == "minimum" else torch.clamp_min
    if op in _ELEMENTWISE:
        return _ELEMENTWISE[op]
    match op:
        case "constant":
            constant = torch.tensor(options[0], dtype=torch.float64).to(device, dtype)
            return lambda: constant
        case "reshape":
            return lambda x: x.reshape(y.shape)
        case "permute":
            return lambda x: x.permute(options)
        case "broadcast":
            return lambda x: x.expand(y.shape)
        case "slice":
            return lambda x: x.narrow(options[0], options[1], options[2] - options[1])
        case "windows":
            return lambda x: x.unfold(*options)
        case "concat":
            return lambda *parts: torch.cat(parts, options[0])
        case "sum":
            return lambda x: x.sum(options)
        case "max":
            return lambda x: x.amax(options)
        case "contract":
            return lambda a, b: torch.einsum("{},{}->{}".format(*options), a, b)
        case "gather":
            return lambda x, indices: _gather(y, x, indices)
        case "scatter_add":
            return lambda values, indices: _scatter_add(y, values, indices)
        case "unpack_bytes" if dtype != torch.float32:
            raise ValueError("Bytes can be unpacked only in float32.")
        case "unpack_bytes":
            return lambda words: words.contiguous().view(torch.uint8)[..., : y.shape[-1]].to(dtype)
        case "call_torch":
            return lambda *inputs: options[0](*inputs[: options[1]])
        case "result":
            return lambda results: results[options[0]]
        case "autograd":
            return _autograd
        case "linear":
            return functional.linear
        case "conv2d":
            return lambda x, *weights: _conv2d(x, weights, *options)
        case "log_softmax":
            return lambda x: x.log_softmax(options[0])
        case "softmax":
            return lambda x: x.softmax(options[0])
        case "norm":
            return lambda *parts: _norm(parts)
    raise NotImplementedError(f"The torch back end has no op {op}.")


def _norm(parts: tuple[Tensor, ...]) -> Tensor:
    lengths = list(map(torch.linalg.vector_norm, parts)) if torch.is_grad_enabled() else torch._foreach_norm(parts)
    length: Tensor = torch.linalg.vector_norm(torch.stack(lengths))
    return length


def _inputs_of(x: Array) -> tuple[Array, ...]:
    return x.shortcut.inputs if x.shortcut else x.inputs


class Evaluator:
    """Computes `results` at each call, from a tensor for each of their `leaves`.

    Autograd records only what the graph's own gradients need, unless `is_differentiable` leaves that to the caller.
    """

    def __init__(
        self,
        results: Sequence[Array],
        device: str = "cpu",
        dtype: torch.dtype = torch.float32,
        is_differentiable: bool = False,
    ) -> None:
        arrays = in_order(results, _inputs_of)
        self._results, self._is_differentiable = results, is_differentiable
        self.leaves = [x for x in arrays if isinstance(x, Input | Variable)]
        requests = [x.inputs for x in arrays if x.op == "autograd"]
        recorded = {x for loss, *sources in requests for x in path_between(loss, sources)}
        self._sources = {source for _, *sources in requests for source in sources}
        last_uses = {source: x for x in arrays for source in _inputs_of(x)}
        for result in results:
            last_uses.pop(result, None)
        self._steps = []
        for x in arrays:
            if not isinstance(x, Input | Variable):
                inputs = _inputs_of(x)
                spent = {source for source in inputs if last_uses.get(source) is x}
                self._steps.append((x, _function_for(x, device, dtype), inputs, x in recorded, spent))

    def __call__(self, given: Mapping[Any, Tensor]) -> list[Tensor]:
        values: dict[Array, Any] = {leaf: self._as_source(leaf, given[leaf]) for leaf in self.leaves}
        with torch.set_grad_enabled(torch.is_grad_enabled()):  # which puts the caller's mode back
            is_recording = torch.is_grad_enabled()
            for x, function, inputs, is_recorded, spent in self._steps:
                if is_recorded != is_recording and not self._is_differentiable:
                    torch.set_grad_enabled(is_recorded)
                    is_recording = is_recorded
                value = function(*[values[source] for source in inputs])
                values[x] = self._as_source(x, value) if x in self._sources else value
                for source in spent:
                    del values[source]
        return [values[x] for x in self._results]

    def _as_source(self, x: Array, value: Tensor) -> Tensor:
        if x in self._sources and not value.requires_grad:
            return value.detach().requires_grad_()
        return value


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


def _is_view_of_variable(x: Array) -> bool:
    while x.op in ("reshape", "permute", "broadcast", "slice", "windows", "stop_gradient"):
        x = x.inputs[0]
    return isinstance(x, Variable)


def _can_be_shared(source: NDArray[Any], graph: Graph) -> bool:
    """Torch takes no array that runs backwards or is read-only, and a view must not see an output being written."""
    return source.flags.writeable and min(source.strides, default=0) >= 0 and not graph.may_overwrite(source)


class _TorchProgram:
    """A run sends its inputs to the device, and reads back once."""

    def __init__(self, backend: TorchBackend, graph: Graph) -> None:
        graph.validate()
        self._backend, self._graph, self._roots = backend, graph, graph.roots
        self._evaluate = Evaluator(self._roots, backend.device)
        inputs = [x for x in self._evaluate.leaves if isinstance(x, Input)]
        self._inputs = {x: torch.from_numpy(x.source) for x in inputs if _can_be_shared(x.source, graph)}
        self._copied_inputs = [x for x in inputs if x not in self._inputs]
        self._cloned = [x for step in graph.adam_steps for x in step.gradients if _is_view_of_variable(x)]
        scalars = [x for step in graph.adam_steps for x in step.scalars]
        self._read_back = list(dict.fromkeys([*graph.checks, *scalars, *(value for _, value in graph.outputs)]))

    def __call__(self) -> int:
        graph, tensors = self._graph, self._backend.tensors
        inputs = {x: tensor.to(self._backend.device) for x, tensor in self._inputs.items()}
        inputs |= {x: torch.from_numpy(x.source.copy()).to(self._backend.device) for x in self._copied_inputs}
        values = dict(zip(self._roots, self._evaluate({**tensors, **inputs}), strict=True))
        with torch.no_grad():
            found = self._on_host(values)
            for position, check in enumerate(graph.checks):
                if not math.isfinite(found[check]):
                    return 1 + position
            for destination, value in graph.outputs:
                destination[...] = found[value]
            values |= {x: values[x].clone() for x in self._cloned}
            assigned = [values[value].clone() for value in graph.assignments.values()]
            for step in graph.adam_steps:
                self._take(step, values, *(float(found[x]) for x in step.scalars))
            for variable, value_now in zip(graph.assignments, assigned, strict=True):
                tensors[variable].copy_(value_now)
        return 0

    def _on_host(self, values: Mapping[Array, Tensor]) -> dict[Array, NDArray[Any]]:
        if self._backend.device == "cpu" or not self._read_back:
            return {x: values[x].detach().cpu().numpy() for x in self._read_back}
        flat = torch.cat([values[x].reshape(-1) for x in self._read_back]).cpu().numpy()
        parts = np.split(flat, np.cumsum([x.size for x in self._read_back])[:-1])
        return {x: part.reshape(x.shape) for x, part in zip(self._read_back, parts, strict=True)}

    def _take(
        self, step: AdamStep, values: Mapping[Array, Tensor], number: float, rate: float, epsilon: float, scale: float
    ) -> None:
        tensors = self._backend.tensors
        weights = [tensors[weight] for weight in step.weights]
        gradients = [_laid_out_as(weight, values[x]) for weight, x in zip(weights, step.gradients, strict=True)]
        if scale != 1:
            gradients = list(torch._foreach_mul(gradients, scale))
        for weight, moments in zip(weights, zip(step.first_moments, step.second_moments, strict=True), strict=True):
            for moment in moments:
                tensors[moment] = _laid_out_as(weight, tensors[moment])
        for variable, unit in step.units.items():
            tensors[variable].div_(values[unit])
        adam(
            weights,
            gradients,
            [tensors[moment] for moment in step.first_moments],
            [tensors[moment] for moment in step.second_moments],
            [],
            list(torch.full((len(weights),), number - 1, device=self._backend.device).unbind()),
            fused=True,
            decoupled_weight_decay=True,
            amsgrad=False,
            beta1=step.betas[0],
            beta2=step.betas[1],
            lr=rate,
            weight_decay=step.weight_decay,
            eps=epsilon,
            maximize=False,
        )
        for variable, unit in step.units.items():
            tensors[variable].mul_(values[unit])


def _laid_out_as(weight: Tensor, values: Tensor) -> Tensor:
    """Fused Adam walks through the memory of all its tensors in step."""
    if values.stride() == weight.stride() and values.dtype == weight.dtype:
        return values
    return torch.empty_like(weight).copy_(values)
