"""Each op and shortcut as a function of torch tensors."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from covey.array.core import Array, with_size
from covey.array.hashing import uniform_bits, uniform_from

COMPARISONS: dict[str, Callable[..., torch.Tensor]] = {"less": torch.lt, "less_equal": torch.le, "equal": torch.eq}


def _truth(compare: Callable[[Tensor, Tensor], Tensor]) -> Callable[[Tensor, Tensor], Tensor]:
    return lambda a, b: compare(a, b).to(a.dtype)


_ELEMENTWISE: dict[str, Callable[..., Tensor]] = {
    **{name: getattr(torch, name) for name in ("add", "subtract", "multiply", "divide", "negative", "abs", "lerp")},
    **{name: getattr(torch, name) for name in ("square", "sqrt", "floor", "exp", "expm1", "log")},
    **{name: getattr(torch, name) for name in ("tanh", "sigmoid", "relu")},
    **{name: _truth(compare) for name, compare in COMPARISONS.items()},
    # Unlike torch.minimum, these give the gradient of a tie to the first.
    "minimum": torch.clamp_max,
    "maximum": torch.clamp_min,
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


def parts_of(y: Array) -> tuple[str, tuple[Array, ...], tuple[Any, ...]]:
    """The op, inputs and options that compute `y`. Each call of torch costs microseconds, so some pairs become one."""
    if y.shortcut:
        return y.shortcut
    inner = y.inputs[0] if y.inputs else y
    if y.op == "reshape" and inner.op == "slice":
        axis, start, stop = inner.options
        if stop - start == 1 and y.shape == inner.shape[:axis] + inner.shape[axis + 1 :]:
            return "select", inner.inputs, (axis, start)
    if y.op == "sum" and inner.op == "multiply" and all(x.shape == (inner.size,) for x in inner.inputs):
        return "dot", inner.inputs, ()
    return y.op, y.inputs, y.options


def function_for(y: Array, device: str, dtype: torch.dtype) -> Callable[..., Any]:
    """What computes `y` from the inputs that `parts_of` names."""
    op, _, options = parts_of(y)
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
        case "mean":
            return lambda x: x.mean(options[0], keepdim=options[1])
        case "select":
            return lambda x: x.select(*options)
        case "dot":
            return torch.dot
        case "softmax":
            return lambda x: x.softmax(options[0])
        case "norm":
            return lambda *parts: _norm(parts)
    raise NotImplementedError(f"The torch back end has no op {op}.")


def _norm(parts: tuple[Tensor, ...]) -> Tensor:
    lengths = list(map(torch.linalg.vector_norm, parts)) if torch.is_grad_enabled() else torch._foreach_norm(parts)
    length: Tensor = torch.linalg.vector_norm(torch.stack(lengths))
    return length
