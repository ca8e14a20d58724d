"""Feed-forward layers. Their weights have the names and shapes of torch's."""

import math
from collections.abc import Callable, Sequence

from covey import array as xp
from covey.array import Array, Variable
from covey.array.core import Initializer
from covey.array.errors import refused
from covey.array.functions import Pair
from covey.nn import initializers, traces
from covey.nn.distributions import masked
from covey.nn.module import Module

Activation = Callable[[Array], Array]
ACTIVATIONS: dict[str, Activation] = {"tanh": xp.tanh, "relu": xp.relu, "linear": lambda x: x}


class Dense(Module):
    """A fully connected layer, from `inputs` numbers on the last axis to `units`. It has no activation."""

    def __init__(self, inputs: int, units: int, initializer: Initializer = initializers.xavier) -> None:
        self.weight = Variable((units, inputs), initializer)
        self.bias = Variable((units,))

    def __call__(self, x: Array) -> Array:
        return xp.linear(x, self.weight, self.bias)


class NoisyDense(Dense):
    """With factorised Gaussian noise on its weights wherever the trace has a seed (Fortunato et al. 2018)."""

    def __init__(self, inputs: int, units: int, sigma: float = 0.5) -> None:
        limit = 1 / math.sqrt(inputs)
        super().__init__(inputs, units, initializers.uniform(limit))
        self.bias = Variable((units,), initializers.uniform(limit))
        self.weight_sigma = Variable((units, inputs), initializers.constant(sigma * limit))
        self.bias_sigma = Variable((units,), initializers.constant(sigma * limit))

    def __call__(self, x: Array) -> Array:
        if traces.current_trace().seed is None:
            return super().__call__(x)
        units, inputs = self.weight.shape
        noise = traces.normal((inputs + units,))
        of_inputs, of_units = xp.split(xp.sign(noise) * xp.sqrt(abs(noise)), [inputs, units])
        return super().__call__(x) + xp.linear(x * of_inputs, self.weight_sigma, self.bias_sigma) * of_units


class Embedding(Module):
    """A learned vector for each of `count` categories."""

    def __init__(self, count: int, width: int) -> None:
        self.weight = Variable((count, width), initializers.normal())

    def __call__(self, indices: Array) -> Array:
        rows = xp.take_along_axis(self.weight, indices.reshape(-1, 1), axis=0)
        return rows.reshape(*indices.shape, self.weight.shape[1])


class Conv2d(Module):
    """It takes (rows, channels, height, width). `padding` is the zeros before and after, for height and width."""

    def __init__(
        self,
        channels: int,
        filters: int,
        kernel: Pair,
        stride: Pair = (1, 1),
        padding: Sequence[Pair] = ((0, 0), (0, 0)),
        initializer: Initializer = initializers.xavier,
    ) -> None:
        self.weight = Variable((filters, channels, *kernel), initializer)
        self.bias = Variable((filters,))
        self._stride, self._padding = stride, padding

    def __call__(self, x: Array) -> Array:
        return xp.conv2d(x, self.weight, self.bias, self._stride, self._padding)


class LayerNorm(Module):
    """Standardises each row over its last axis, and then scales and shifts it (Ba et al. 2016)."""

    def __init__(self, width: int, epsilon: float = 1e-5) -> None:
        self.weight = Variable((width,), initializers.constant(1))
        self.bias = Variable((width,))
        self._epsilon = epsilon

    def __call__(self, x: Array) -> Array:
        return xp.standardize(x, -1, self._epsilon) * self.weight + self.bias


class BatchNorm(Module):
    """Standardises each feature on axis 1 over the batch, or outside training by running statistics (Ioffe 2015)."""

    def __init__(self, features: int, momentum: float = 0.1, epsilon: float = 1e-5) -> None:
        self.weight = Variable((features,), initializers.constant(1))
        self.bias = Variable((features,))
        self.running_mean = Variable((features,), is_trained=False)
        self.running_var = Variable((features,), initializers.constant(1), is_trained=False)
        self._momentum, self._epsilon = momentum, epsilon

    def __call__(self, x: Array) -> Array:
        def spread(values: Array) -> Array:
            return values.reshape(-1, *[1] * (x.ndim - 2))

        trace, count = traces.current_trace(), x.size // x.shape[1]
        mean, variance = traces.latest(self.running_mean), traces.latest(self.running_var)
        if trace.is_training and count > 1:  # a single value has no variance
            trace.couples_rows = True
            axes = (0, *range(2, x.ndim))
            old_mean, old_variance = mean, variance
            mean = xp.mean(x, axes)
            variance = xp.mean(xp.square(x - spread(mean)), axes)
            traces.update(self.running_mean, xp.lerp(old_mean, mean, self._momentum))
            traces.update(self.running_var, xp.lerp(old_variance, variance * (count / (count - 1)), self._momentum))
        return (x - spread(mean)) * spread(self.weight / xp.sqrt(variance + self._epsilon)) + spread(self.bias)


def dropout(x: Array, rate: float) -> Array:
    """In training, it sets a share `rate` of the values to 0, and scales the rest up to keep their mean."""
    if not 0 <= rate < 1:
        raise refused(f"Dropout's rate must be at least 0 and below 1; got {rate}.")
    if not (rate and traces.current_trace().is_training):
        return x
    return x * xp.where(traces.uniform(x.shape) < rate, 0, 1 / (1 - rate))


class Residual(Module):
    """Adds to its input the result of a layer norm and two dense layers, as in SimBa (Lee et al. 2025)."""

    def __init__(self, width: int, expansion: int = 4, activation: Activation = xp.relu) -> None:
        self.norm = LayerNorm(width)
        self.widen = Dense(width, expansion * width)
        self.narrow = Dense(expansion * width, width)
        self._activation = activation

    def __call__(self, x: Array) -> Array:
        return x + self.narrow(self._activation(self.widen(self.norm(x))))


class Attention(Module):
    """Multi-head attention over sets of the shape (rows, items, width) (Vaswani et al. 2017)."""

    def __init__(self, width: int, heads: int = 1) -> None:
        if width % heads:
            raise refused(f"Attention's width ({width}) must be a multiple of its heads ({heads}).")
        self.query, self.key, self.value, self.output = (Dense(width, width) for _ in range(4))
        self._heads = heads

    def __call__(self, x: Array, context: Array | None = None, mask: Array | None = None) -> Array:
        """The items of `x` attend to those of `context`, or else to each other.

        `mask` is 0 for what may not be attended to. Its shape is (rows, context items), or (rows, items, context
        items). An item that may attend to nothing gets the output layer's bias.
        """

        def by_head(values: Array) -> Array:
            return values.reshape(*values.shape[:2], self._heads, -1)

        context = x if context is None else context
        queries, keys, values = by_head(self.query(x)), by_head(self.key(context)), by_head(self.value(context))
        scores = xp.einsum("bqhd,bkhd->bhqk", queries, keys) / math.sqrt(keys.shape[-1])
        if mask is None:
            shares = xp.softmax(scores)
        else:
            mask = mask.reshape(len(x), 1, -1, context.shape[1])
            shares = xp.where(mask, xp.softmax(masked(scores, mask)), 0)
        return self.output(xp.einsum("bhqk,bkhd->bqhd", shares, values).reshape(*x.shape))
