"""Seeded random graphs. Each array is built beside a float64 tensor that plain torch code computes."""

import math

import numpy as np
import torch
from array_support import double, strided, with_gradients
from torch.nn import functional

from covey import array as xp

SIZES = [0, *[1] * 8, *[2, 3, 4, 5] * 4, *[16, 17] * 4, 100, 100, 128, 128]
LARGEST = 20_000  # values in an array
NEAR = 1e-4  # so close to a kink, float32 may land on its other side


class RandomGraph:
    """Each step takes a pair of an array and its tensor, and returns a new pair, or None if it does not apply."""

    def __init__(self, seed, steps=12):
        self.rng = np.random.default_rng(seed)
        self.values, self.has_bytes, self._sources, self._pairs = {}, False, {}, []
        self._pairs.append(self._leaf(self._shape()))
        for _ in range(self.rng.integers(1, steps + 1)):
            self._grow()
        chosen = [self._pairs[-1], *(self._pick(self._pairs) for _ in range(self.rng.integers(3)))]
        self.results, self.expected = map(list, zip(*chosen, strict=True))
        if self._chance(0.75):
            self.results, self.expected = with_gradients(self.results, self.expected, self._sources, self.rng)

    def _grow(self):
        x, t = self._pairs[-1] if self._chance(0.7) else self._pick(self._pairs)
        pair = self._pick(STEPS)(self, x, t)
        if pair is None or pair[0].size > LARGEST or pair[0].ndim > 5 or pair[0] is x:
            return
        x, t = pair
        assert x.shape == t.shape
        largest = float(t.detach().abs().max()) if x.size else 0
        if largest > 8:  # so that rounding errors stay small
            x, t = x * 2.0 ** -int(math.log2(largest)), t * 2.0 ** -int(math.log2(largest))
        if t.requires_grad and self._chance(0.1):
            x, t = x * 0.5, t * 0.5
            self._sources[x] = t
        self._pairs.append((x, t))

    def _pick(self, options):
        return options[self.rng.integers(len(options))]

    def _chance(self, share):
        return self.rng.random() < share

    def _shape(self, ndim=None, most=LARGEST // 4):
        ndim = self._pick([0, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4, 4]) if ndim is None else ndim
        while True:
            shape = tuple(self._pick(SIZES) for _ in range(ndim))
            if math.prod(max(size, 1) for size in shape) <= max(most, 1):
                return shape

    def _leaf(self, shape, values=None):
        """A variable, a caller's array or a constant."""
        kind = self._pick(["variable", "variable", "input", "input", "constant"])
        if values is None and shape and self._chance(0.05):
            return self._bytes(shape)
        is_source = values is None and kind != "constant"
        values = np.asarray(self.rng.standard_normal(shape) if values is None else values, np.float32)
        if kind == "variable":
            x = xp.Variable(shape)
            self.values[x] = values
        elif kind == "input":
            x = xp.Input(strided(shape, self.rng))
            x.source[...] = values
        else:
            x = xp.asarray(values)
        t = double(values).requires_grad_(is_source)
        if is_source:
            self._sources[x] = t
        return x, t

    def _bytes(self, shape):
        self.has_bytes, skipped = True, int(self.rng.integers(3))
        raw = self.rng.integers(4, size=(*shape[:-1], 4 * (skipped + shape[-1] // 4 + 1)), dtype=np.uint8)
        words = xp.Input(raw.view(np.float32))[..., skipped:]
        return xp.unpack_bytes(words, shape[-1]), double(raw[..., 4 * skipped :][..., : shape[-1]])

    def _operand(self, shape):
        """An earlier array of that shape, or a new one, which may be a view."""
        earlier = [pair for pair in self._pairs if pair[0].shape == shape]
        if earlier and self._chance(0.5):
            return self._pick(earlier)
        if shape and self._chance(0.2):
            order = self.rng.permutation(len(shape)).tolist()
            x, t = self._leaf(tuple(shape[axis] for axis in order))
            return xp.permute_dims(x, np.argsort(order).tolist()), t.permute(np.argsort(order).tolist())
        if self._chance(0.15):
            x, t = self._leaf(self._narrower(shape))
            return xp.broadcast_to(x, shape), t.expand(shape)
        return self._leaf(shape)

    def _narrower(self, shape):
        """One that broadcasts to it."""
        if self._chance(0.4):
            return shape
        return tuple(1 if self._chance(0.4) else size for size in shape[self.rng.integers(len(shape) + 1) :])

    def _wider(self, shape):
        if math.prod(shape) > 200:
            return shape
        grown = tuple(self._pick([1, 2, 5, 17]) if size == 1 else size for size in shape)
        return (*self._shape(self.rng.integers(2), 17), *grown) if math.prod(grown) <= 1000 else grown

    def _axes(self, x):
        return tuple(sorted(self.rng.permutation(x.ndim)[: self.rng.integers(x.ndim) + 1].tolist()))

    def smooth(self, x, t):
        return self._pick(
            [
                lambda: (xp.tanh(x), t.tanh()),
                lambda: (xp.sigmoid(x), t.sigmoid()),
                lambda: (-x, -t),
                lambda: (xp.square(x), t * t),
                lambda: (xp.exp(x * 0.25), (t * 0.25).exp()),
                lambda: (xp.log(x * x + 1), (t * t + 1).log()),
                lambda: (1 / xp.sqrt(x * x + 1), (t * t + 1).rsqrt()),
                lambda: (xp.stop_gradient(x), t.detach()),
            ]
        )()

    def kinked(self, x, t):
        if (t.abs() < NEAR).any():
            return None
        return (xp.relu(x), t.relu()) if self._chance(0.7) else (abs(x), t.abs())

    def binary(self, x, t):
        y, u = self._operand(self._narrower(self._wider(x.shape) if self._chance(0.3) else x.shape))
        if self._chance(0.5):
            x, t, y, u = y, u, x, t
        choices = [lambda: (x + y, t + u), lambda: (x * y, t * u), lambda: (x - y, t - u)]
        choices += [lambda: (x / (y * y + 1), t / (u * u + 1)), lambda: (xp.lerp(x, y, x), t + t * (u - t))]
        if not ((t - u).abs() < NEAR).any():
            choices += [lambda: (xp.maximum(x, y), t.maximum(u)), lambda: (xp.where(x < y, x, 2), t.where(t < u, 2))]
        return self._pick(choices)()

    def permute(self, x, t):
        order = self.rng.permutation(x.ndim).tolist()
        return xp.permute_dims(x, order), t.permute(order)

    def reshape(self, x, t):
        shape, left = [], x.size
        if x.ndim > 1 and x.size and self._chance(0.3):
            shape, left = [len(x)], left // len(x)
        for _ in range(self.rng.integers(3)):
            shape.append(self._pick([size for size in range(1, 130) if left % size == 0]))
            left //= shape[-1]
        if left != 1 or self._chance(0.5):
            shape.append(left)
        return xp.reshape(x, shape), t.reshape(shape)

    def broadcast(self, x, t):
        shape = self._wider(x.shape)
        return xp.broadcast_to(x, shape), t.expand(shape)

    def index(self, x, t):
        index = []
        for size in x.shape:
            if self._chance(0.1):
                index.append(None)
            if self._chance(0.4) or not size:
                index.append(slice(None))
            elif self._chance(0.25):
                index.append(int(self.rng.integers(-size, size)))
            else:
                start = int(self.rng.integers(size))
                stop = int(self.rng.integers(start + self._chance(0.95), size + 1))
                index.append(slice(start, stop, self._pick([1, 1, 1, 2, 3, 16])))
        return x[tuple(index)], t[tuple(index)]

    def windows(self, x, t):
        if not x.ndim or not x.size:
            return None
        axis = int(self.rng.integers(x.ndim))
        size, step = int(self.rng.integers(min(x.shape[axis], 17))) + 1, self._pick([1, 1, 2, 3])
        return xp.windows(x, axis, size, step), t.unfold(axis, size, step)

    def concat(self, x, t):
        if not x.ndim:
            return None
        axis, parts = int(self.rng.integers(x.ndim)), [(x, t)]
        for _ in range(self.rng.integers(1, 4)):
            (size,) = self._shape(1, LARGEST * x.shape[axis] // max(x.size, 1) // 4)
            other = self._operand((*x.shape[:axis], size, *x.shape[axis + 1 :]))
            parts.insert(self.rng.integers(len(parts) + 1), (x, t) if self._chance(0.2) else other)
        arrays, tensors = zip(*parts, strict=True)
        return xp.concat(arrays, axis), torch.cat(tensors, axis)

    def sum(self, x, t):
        if not x.ndim:
            return None
        if self._chance(0.4):
            y, u = self._operand(self._narrower(x.shape))
            x, t = x * y, t * u
        axes, keepdims = self._axes(x), self._chance(0.5)
        return xp.sum(x, axes, keepdims), t.sum(axes, keepdims)

    def max(self, x, t):
        if not x.ndim or not x.size:
            return None
        axes, keepdims = self._axes(x), self._chance(0.5)
        if (t.amax(axes, True) - t < NEAR).sum(axes).max() > 1:
            return None
        return xp.max(x, axes, keepdims), t.amax(axes, keepdims)

    def softmax(self, x, t):
        if not x.ndim or not x.size:
            return None
        axis = int(self.rng.integers(x.ndim))
        if self._chance(0.5):
            return xp.softmax(x, axis), t.softmax(axis)
        return xp.log_softmax(x, axis), t.log_softmax(axis)

    def contract(self, x, t):
        """Each axis of `x` is summed, kept, or shared with the other factor."""
        sizes = dict(zip("abcde", x.shape, strict=False))
        own, roles = (
            "".join(sizes),
            {label: self._pick(["summed", "summed", "kept", "kept", "shared"]) for label in sizes},
        )
        new = dict(zip("xy", self._shape(self._pick([0, 1, 1, 1, 2]), 10 * LARGEST // max(x.size, 1)), strict=False))
        sizes |= new
        other = "".join(self.rng.permutation([*(label for label in own if roles[label] != "kept"), *new]))
        kept = "".join(self.rng.permutation([*(label for label in own if roles[label] != "summed"), *new]))
        y, u = self._operand(tuple(sizes[label] for label in other))
        if self._chance(0.5):
            x, t, own, y, u, other = y, u, other, x, t, own
        equation = f"{own},{other}->{kept}"
        return self._finished(xp.einsum(equation, x, y), torch.einsum(equation, t, u))

    def _finished(self, x, t):
        """A product may take a sum and a ReLU into its instruction."""
        if x.size <= LARGEST and self._chance(0.5):
            y, u = self._operand(self._narrower(x.shape))
            x, t = x + y, t + u
        if self._chance(0.4) and not (t.abs() < NEAR).any():
            return xp.relu(x), t.relu()
        return x, t

    def linear(self, x, t):
        if not x.ndim or x.shape[-1] > 600:
            return None
        weight, w = self._operand((self._pick(SIZES), x.shape[-1]))
        return self._finished(xp.linear(x, weight), t @ w.T)

    def convolve(self, x, t):
        if x.ndim != 4 or not x.size:
            return None
        kernel = [int(self.rng.integers(min(size, 4))) + 1 for size in x.shape[2:]]
        weight, w = self._operand((self._pick([1, 3, 5, 17]), x.shape[1], *kernel))
        stride, (rows, columns) = self.rng.integers(1, 4, 2).tolist(), self.rng.integers(3, size=(2, 2)).tolist()
        result = functional.conv2d(functional.pad(t, (*columns, *rows)), w, None, stride)
        return self._finished(xp.conv2d(x, weight, None, tuple(stride), (rows, columns)), result)

    def gather(self, x, t):
        if not x.ndim or not x.size:
            return None
        axis = int(self.rng.integers(x.ndim))
        shape = [1 if self._chance(0.3) else size for size in x.shape]
        shape[axis] = self._pick([0, 1, 1, 2, 3, 5, 17])
        indices, places = self._leaf(tuple(shape), self.rng.integers(x.shape[axis], size=shape))
        places = places.long().expand(*x.shape[:axis], -1, *x.shape[axis + 1 :])
        return xp.take_along_axis(x, indices, axis), t.gather(axis, places)

    def scatter(self, x, t):
        if not x.ndim:
            return None
        axis, shape = int(self.rng.integers(x.ndim)), list(x.shape)
        shape[axis] = self._pick([1, 2, 5, 17])
        own = tuple(1 if at != axis and self._chance(0.3) else size for at, size in enumerate(x.shape))
        indices, places = self._leaf(own, self.rng.integers(shape[axis], size=own))
        total = t.new_zeros(shape).scatter_add(axis, places.long().expand(x.shape), t)
        return xp.scatter_add(x, indices, shape, axis), total


STEPS = [
    *(RandomGraph.smooth, RandomGraph.kinked, RandomGraph.softmax, RandomGraph.max, RandomGraph.linear),
    *(RandomGraph.broadcast, RandomGraph.windows, RandomGraph.concat, RandomGraph.gather, RandomGraph.scatter),
    *(RandomGraph.binary, RandomGraph.permute, RandomGraph.reshape, RandomGraph.index) * 2,
    *(RandomGraph.sum, RandomGraph.contract, RandomGraph.convolve) * 2,
]
