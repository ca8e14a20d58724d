"""Rules for torch's feed-forward layers."""

import math
from collections.abc import Sequence

import numpy as np

from covey import array as xp
from covey.array import Array
from covey.nn import layers, traces
from covey.nn.reading.elementwise import Rule
from covey.nn.reading.errors import Unreadable, Unsupported
from covey.nn.reading.reductions import first_largest
from covey.nn.reading.shapes import along, padded, taken

Sizes = Sequence[int]


def dropped(x: Array, rate: float) -> Array:
    """Dropout. The axes must be in torch's order, so that a check can give torch the same mask."""
    if not rate:
        return x
    if not traces.current_trace().is_training:
        raise Unreadable("it uses dropout in eval mode")
    return layers.dropout(x, rate)


def _dropout(input: Array, p: float = 0.5, training: bool = True, inplace: bool = False, train: bool = True) -> Array:
    return dropped(input, p if training and train else 0)


def _channel_dropout(input: Array, p: float = 0.5, training: bool = True, inplace: bool = False) -> Array:
    if not (p and training):
        return input
    return input * dropped(xp.broadcast_to(xp.asarray(1.0), (*input.shape[:2], *[1] * (input.ndim - 2))), p)


def _one_hot(tensor: Array, num_classes: int = -1) -> Array:
    if num_classes < 0:
        raise Unsupported("without num_classes")
    return xp.one_hot(tensor, num_classes)


def _embedding(weight: Array, indices: Array, padding: int = -1, scales: bool = False, sparse: bool = False) -> Array:
    if scales or sparse:
        raise Unsupported("with scale_grad_by_freq or sparse")
    if padding >= 0:
        weight = xp.where(np.arange(len(weight))[:, None] == padding, xp.stop_gradient(weight), weight)
    return taken(weight, 0, indices)


def _by_channel(values: Array, x: Array) -> Array:
    return values.reshape(-1, *[1] * (x.ndim - 2))


def _affine(x: Array, weight: Array | None, bias: Array | None) -> Array:
    if weight is not None:
        x = x * weight
    return x if bias is None else x + bias


def _channel_affine(x: Array, weight: Array | None, bias: Array | None) -> Array:
    return _affine(x, *(None if values is None else _by_channel(values, x) for values in (weight, bias)))


def _layer_norm(x: Array, shape: Sizes, weight: Array | None, bias: Array | None, epsilon: float) -> list[Array]:
    return [_affine(xp.standardize(x, tuple(range(-len(shape), 0)), epsilon), weight, bias)]


def _group_norm(
    x: Array, weight: Array | None, bias: Array | None, rows: int, channels: int, area: int, groups: int, epsilon: float
) -> list[Array]:
    grouped = x.reshape(rows, groups, channels // groups, *x.shape[2:])
    standard = xp.standardize(grouped, tuple(range(2, grouped.ndim)), epsilon)
    return [_channel_affine(standard.reshape(*x.shape), weight, bias)]


def _batch_norm(
    x: Array,
    weight: Array | None,
    bias: Array | None,
    running_mean: Array | None,
    running_var: Array | None,
    is_training: bool,
    momentum: float,
    epsilon: float,
) -> tuple[Array, list[Array]]:
    """The result, and the new running mean and variance if they change."""
    mean, variance, running = running_mean, running_var, []
    if is_training or mean is None or variance is None:
        axes, count = (0, *range(2, x.ndim)), x.size // x.shape[1]
        mean = xp.mean(x, axes)
        variance = xp.mean(xp.square(x - _by_channel(mean, x)), axes)
        if running_mean is not None and running_var is not None:
            unbiased = variance * (count / (count - 1))
            running = [xp.lerp(running_mean, mean, momentum), xp.lerp(running_var, unbiased, momentum)]
    scale = (1 if weight is None else weight) / xp.sqrt(variance + epsilon)
    return _channel_affine(x - _by_channel(mean, x), scale, bias), running


def _convolution(
    x: Array,
    weight: Array,
    bias: Array | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    is_transposed: bool,
    output_padding: Sizes,
    groups: int,
) -> Array:
    if is_transposed or x.ndim > 4 or max(dilation) > 1:
        raise Unsupported("transposed, dilated or in three dimensions")
    if x.ndim == 3:
        flat = x[:, :, None], weight[:, :, None]
        return _convolution(*flat, bias, (1, *stride), (0, *padding), dilation, False, (), groups)[:, :, 0]
    sides = [(size, size) for size in _pair(padding)]
    if groups == 1:
        return xp.conv2d(x, weight, bias, _pair(stride), sides)
    parts = xp.split(x, [weight.shape[1]] * groups, 1), xp.split(weight, [len(weight) // groups] * groups, 0)
    results = [xp.conv2d(part, filters, None, _pair(stride), sides) for part, filters in zip(*parts, strict=True)]
    return _channel_affine(xp.concat(results, 1), None, bias)


def _pair(sizes: Sizes) -> tuple[int, int]:
    return sizes[0], sizes[-1]


def _patches(x: Array, kernel: Sizes, stride: Sizes, padding: Sizes, fill: float) -> Array:
    """The last two axes count the patches, and two new ones run through each."""
    x = padded(x, [padding[-1], padding[-1], padding[0], padding[0]], fill)
    axis, stride = x.ndim - 2, stride or kernel
    return xp.windows(xp.windows(x, axis, kernel[0], stride[0]), axis + 1, kernel[-1], stride[-1])


def _max_pool(
    x: Array, kernel: Sizes, stride: Sizes = (), padding: Sizes = (0,), dilation: Sizes = (1,), ceil_mode: bool = False
) -> list[Array]:
    if ceil_mode or max(dilation) > 1:
        raise Unsupported("with ceil_mode or dilation")
    of_lines, _ = first_largest(_patches(x, kernel, stride, padding, -math.inf), -1)
    return first_largest(of_lines, -1)[:1]


def _max_pool1d(
    input: Array,
    kernel_size: int | Sizes,
    stride: int | Sizes | None = None,
    padding: int | Sizes = 0,
    dilation: int | Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Array:
    """Read as a whole, since torch's own ops for it depend on whether a gradient is needed."""
    size, step, margin, gap = (int(np.max(value)) for value in (kernel_size, stride or kernel_size, padding, dilation))
    return _max_pool(input[..., None, :], (1, size), (1, step), (0, margin), (gap,), ceil_mode)[0][..., 0, :]


def _average_pool(
    x: Array,
    kernel: Sizes,
    stride: Sizes = (),
    padding: Sizes = (0,),
    ceil_mode: bool = False,
    counts_padding: bool = True,
    divisor: int | None = None,
) -> Array:
    if ceil_mode:
        raise Unsupported("with ceil_mode")
    total = xp.sum(_patches(x, kernel, stride, padding, 0), (-2, -1))
    if divisor or counts_padding:
        return total / (divisor or kernel[0] * kernel[-1])
    return total / xp.sum(_patches(xp.asarray(np.ones(x.shape[-2:])), kernel, stride, padding, 0), (-2, -1))


def _adaptive_pool(x: Array, sizes: Sizes, is_max: bool) -> Array:
    def pooled(values: Array, axis: int) -> Array:
        return first_largest(values, axis)[0] if is_max else xp.mean(values, axis)

    for axis, count in ((x.ndim - 1, sizes[1]), (x.ndim - 2, sizes[0])):
        size = x.shape[axis]
        if size % count == 0:
            x = pooled(xp.windows(x, axis, size // count, size // count), -1)
        else:
            stretches = [along(x, axis, at * size // count, math.ceil((at + 1) * size / count)) for at in range(count)]
            x = xp.stack([pooled(stretch, axis) for stretch in stretches], axis)
    return x


def _weight_norm(direction: Array, length: Array, axis: int = 0) -> list[Array]:
    others = tuple(other for other in range(direction.ndim) if other != axis)
    return [direction * (length / xp.sqrt(xp.sum(xp.square(direction), others, keepdims=True)))]


def _glu(x: Array, axis: int = -1) -> Array:
    values, gates = xp.split(x, [x.shape[axis] // 2] * 2, axis)
    return values * xp.sigmoid(gates)


# By their ATen names. A list may leave out an op's later results, which only its own gradient reads.
RULES: dict[str, Rule] = {
    "embedding": _embedding,
    "native_layer_norm": _layer_norm,
    "native_group_norm": _group_norm,
    "native_batch_norm": _batch_norm,
    "convolution": _convolution,
    "max_pool2d_with_indices": _max_pool,
    "avg_pool2d": _average_pool,
    "_adaptive_avg_pool2d": lambda x, sizes: _adaptive_pool(x, sizes, is_max=False),
    "adaptive_max_pool2d": lambda x, sizes: [_adaptive_pool(x, sizes, is_max=True)],
    "_weight_norm_interface": _weight_norm,
    "glu": _glu,
}

# By the names of torch's Python functions, whose parameters they share.
DROPOUTS: dict[str, Rule] = {"dropout": _dropout, "dropout2d": _channel_dropout}
FUNCTIONS: dict[str, Rule] = {
    **DROPOUTS,
    "linear": lambda input, weight, bias=None: xp.linear(input, weight, bias),
    "one_hot": _one_hot,
    "max_pool1d": _max_pool1d,
}
