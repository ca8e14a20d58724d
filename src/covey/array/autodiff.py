"""Reverse-mode differentiation: the gradient of every primitive op, as further ops."""

from collections.abc import Callable, Sequence

from covey.array import functions, ops
from covey.array.core import (
    Array,
    Shape,
    Shortcut,
    asarray,
    broadcast_to,
    contract,
    elementwise,
    permute_dims,
    reshape,
    sliced,
    with_size,
)
from covey.array.errors import refused
from covey.array.graph import in_order

# For each input of an op, its gradient. The arguments are the result's gradient, the result, and the inputs.
_ELEMENTWISE: dict[str, tuple[Callable[..., Array] | None, ...]] = {
    "add": (lambda g, y, a, b: g, lambda g, y, a, b: g),
    "subtract": (lambda g, y, a, b: g, lambda g, y, a, b: -_summed_to(g, b.shape)),
    "multiply": (lambda g, y, a, b: g * b, lambda g, y, a, b: g * a),
    "divide": (lambda g, y, a, b: g / b, lambda g, y, a, b: -_summed_to(g * y, b.shape) / b),
    "minimum": (lambda g, y, a, b: ops.where(a <= b, g, 0), lambda g, y, a, b: ops.where(a <= b, 0, g)),
    "maximum": (lambda g, y, a, b: ops.where(a >= b, g, 0), lambda g, y, a, b: ops.where(a >= b, 0, g)),
    "where": (None, lambda g, y, c, a, b: ops.where(c, g, 0), lambda g, y, c, a, b: ops.where(c, 0, g)),
    "lerp": (lambda g, y, a, b, t: g * (1 - t), lambda g, y, a, b, t: g * t, lambda g, y, a, b, t: g * (b - a)),
    "negative": (lambda g, y, x: -g,),
    "abs": (lambda g, y, x: g * functions.sign(x),),
    "square": (lambda g, y, x: 2 * g * x,),
    "sqrt": (lambda g, y, x: 0.5 * g / y,),
    "exp": (lambda g, y, x: g * y,),
    "expm1": (lambda g, y, x: g * (y + 1),),
    "log": (lambda g, y, x: g / x,),
    # These are on every hidden layer, so each has a kernel that takes one pass.
    "tanh": (lambda g, y, x: elementwise("tanh_gradient", g, y),),
    "sigmoid": (lambda g, y, x: elementwise("sigmoid_gradient", g, y),),
    "relu": (lambda g, y, x: elementwise("relu_gradient", g, y),),
}
WITHOUT_GRADIENT = {"stop_gradient", "less", "less_equal", "equal", "floor", "hashed_uniform", "unpack_bytes"}


def _summed_to(gradient: Array, shape: Shape) -> Array:
    """Undoes broadcasting."""
    if gradient.shape == shape:
        return gradient
    padded = (1,) * (gradient.ndim - len(shape)) + shape
    axes = tuple(axis for axis, size in enumerate(padded) if size != gradient.shape[axis])
    return reshape(ops.sum(gradient, axes), shape)


def _input_gradient(y: Array, g: Array, position: int) -> Array | None:
    """That of one input of `y`, given the gradient `g` of `y` itself."""
    x = y.inputs[position]
    if y.op in _ELEMENTWISE:
        rule = _ELEMENTWISE[y.op][position]
        return None if rule is None else _summed_to(rule(g, y, *y.inputs), x.shape)
    match y.op:
        case "reshape":
            return reshape(g, x.shape)
        case "permute":
            return permute_dims(g, [y.options.index(axis) for axis in range(x.ndim)])
        case "broadcast":
            return _summed_to(g, x.shape)
        case "concat":
            (axis,) = y.options
            start = sum(earlier.shape[axis] for earlier in y.inputs[:position])
            return sliced(g, axis, start, start + x.shape[axis])
        case "windows":
            return Array("overlap_add", (g,), x.shape, y.options)
        case "sum":
            return broadcast_to(reshape(g, ops.with_ones(x.shape, y.options)), x.shape)
        case "max":
            kept = ops.with_ones(x.shape, y.options)
            is_largest = x == reshape(y, kept)
            return is_largest * reshape(g / ops.sum(is_largest, y.options), kept)
        case "contract":
            other = 1 - position
            return contract(g, y.options[2], y.inputs[other], y.options[other], y.options[position])
        case "gather":
            return None if position else ops.scatter_add(g, y.inputs[1], x.shape, *y.options)
        case "scatter_add":
            return None if position else ops.take_along_axis(g, y.inputs[1], *y.options)
        case "call_torch" | "result":
            return Array("torch_gradient", (g, y), x.shape)  # only the torch back end runs it, and by its own autograd
    raise refused("A gradient cannot be differentiated again. Pass it through stop_gradient() first.")


class _Sum:
    """The gradient of one array, while its uses add to it. Slices that tile it are joined, not padded and added."""

    def __init__(self, shape: Shape) -> None:
        self._shape = shape
        self._whole: Array | None = None
        self._slices: dict[int, dict[tuple[int, int], Array]] = {}  # by axis, and by their ends

    def add(self, gradient: Array) -> None:
        self._whole = gradient if self._whole is None else self._whole + gradient

    def add_slice(self, gradient: Array, axis: int, start: int, stop: int) -> None:
        found = self._slices.setdefault(axis, {})
        found[start, stop] = found[start, stop] + gradient if (start, stop) in found else gradient

    def total(self) -> Array:
        for axis, left in self._slices.items():
            while left:
                parts, end = [], 0
                for start, stop in sorted(left):
                    if start >= end:
                        parts += [ops.zeros(with_size(self._shape, axis, start - end)), left.pop((start, stop))]
                        end = stop
                parts.append(ops.zeros(with_size(self._shape, axis, self._shape[axis] - end)))
                self.add(ops.concat(parts, axis))
        return ops.zeros(self._shape) if self._whole is None else self._whole


def path_between(loss: Array, sources: Sequence[Array]) -> list[Array]:
    """The arrays through which a gradient flows from `loss` back to any of `sources`, those included."""
    reached = set(sources)
    path = []
    for x in in_order([loss], lambda x: () if x.op in WITHOUT_GRADIENT else x.inputs):
        if x in reached or (x.op not in WITHOUT_GRADIENT and not reached.isdisjoint(x.inputs)):
            reached.add(x)
            path.append(x)
    return path


def gradients(loss: Array, sources: Sequence[Array]) -> list[Array]:
    """The gradient of a scalar with respect to each of `sources`. One that it does not depend on gets zeros."""
    if loss.shape:
        raise refused(f"A loss must be a scalar, but this one has the shape {loss.shape}. Take its mean or its sum.")
    path = path_between(loss, sources)
    sums = {x: _Sum(x.shape) for x in (*path, *sources)}
    if path:
        sums[loss].add(asarray(1.0))
    for y in reversed(path):
        g = sums[y].total()
        for position, x in enumerate(y.inputs):
            if x not in sums or y.op in WITHOUT_GRADIENT:
                continue
            if y.op == "slice":
                sums[x].add_slice(g, *y.options)
            elif (gradient := _input_gradient(y, g, position)) is not None:
                sums[x].add(gradient)

    request = Array("autograd", (loss, *sources), ())  # for a back end that differentiates by itself
    results = []
    for position, source in enumerate(sources):
        results.append(Array("gradient", (sums[source].total(),), source.shape))
        results[-1].shortcut = Shortcut("result", (request,), (position,))
    return results
