"""The parts of the built-in networks."""

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from covey import array as xp
from covey import nn
from covey.array import Array
from covey.array.core import Initializer
from covey.common.errors import ConfigError
from covey.common.recipes import with_options
from covey.common.wording import brief
from covey.envs.images import Image
from covey.nn import initializers
from covey.nn.window_attention import WindowAttention
from covey.rl.policy.body import Body, Convolution
from covey.rl.policy.description import PolicyDescription
from covey.rl.policy.inputs import Inputs
from covey.rl.policy.set_layers import SetLayers

CATEGORY_WIDTH = 4  # of the vector that stands for a category in a grid
BATCH_NORM = {"momentum": 0.01, "epsilon": 1e-3}
_CELLS: dict[str, type[nn.LSTM | nn.GRU | nn.MinGRU]] = {"lstm": nn.LSTM, "gru": nn.GRU, "mingru": nn.MinGRU}


@dataclass(frozen=True)
class Scheme:
    """How fresh weights are drawn: with normalised columns ("normc"), by Xavier's rule, or "orthogonal"."""

    name: str = "normc"
    sigma: float = 0.5  # of noisy layers

    @property
    def xavier(self) -> "Scheme":
        """For the layers that have Xavier's rule unless the scheme is "orthogonal"."""
        return self if self.name == "orthogonal" else Scheme("xavier", self.sigma)

    def hidden(self) -> Initializer:
        return self._chosen(length=1.0, gain=math.sqrt(2))

    def head(self, is_policys: bool = False) -> Initializer:
        return self._chosen(length=0.01, gain=0.01 if is_policys else 1.0)

    def _chosen(self, length: float, gain: float) -> Initializer:
        if self.name == "orthogonal":
            return initializers.orthogonal(gain)
        if self.name == "xavier":
            return initializers.xavier
        return initializers.normalized(length)


def _dense_layers(sizes: Sequence[int], scheme: Scheme) -> list[nn.Dense]:
    return [nn.Dense(inputs, units, scheme.hidden()) for inputs, units in itertools.pairwise(sizes)]


def _through(layers: Sequence[nn.Dense | nn.Conv2d], activation: str, x: Array) -> Array:
    for layer in layers:
        x = nn.ACTIVATIONS[activation](layer(x))
    return x


class Convolutions(nn.Module):
    """From one image's stack of frames to a row of features."""

    def __init__(self, image: Image, layers: Sequence[Convolution], body: Body, scheme: Scheme) -> None:
        self._image, self._activation = image, body.conv_activation
        self.conv: list[nn.Conv2d] = []
        channels, size = image.channels * body.frames, image.size
        if image.categories > 2:  # a plane of two values can be convolved as it is
            self.embedding = xp.Variable((image.channels, CATEGORY_WIDTH, image.categories), initializers.normal())
            channels *= CATEGORY_WIDTH
        for layer in layers:
            shape = channels, layer.channels, layer.kernel, layer.stride, layer.padding(size)
            self.conv.append(nn.Conv2d(*shape, scheme.xavier.hidden()))
            channels, size = layer.channels, layer.output(size)
        self.features = channels * math.prod(size)

    def __call__(self, pixels: Array) -> Array:
        image, rows = self._image, len(pixels)
        if image.has_channels_last:
            pixels = xp.permute_dims(pixels, (*range(pixels.ndim - 3), -1, -3, -2))
        if image.categories:
            pixels = self._embedded(pixels - image.lowest if image.lowest else pixels)
        elif image.is_bytes:
            pixels = pixels / image.highest
        x = pixels.reshape(rows, math.prod(pixels.shape[1:-2]), *image.size)
        return _through(self.conv, self._activation, x).reshape(rows, self.features)

    def _embedded(self, cells: Array) -> Array:
        """Each channel has categories of its own, such as a thing's kind and its colour."""
        image = self._image
        if image.categories == 2:
            return cells
        cells = cells.reshape(*cells.shape[:2], image.channels, 1, math.prod(image.size))
        vectors = xp.take_along_axis(self.embedding[None, None], cells)
        return vectors.reshape(*vectors.shape[:-1], *image.size)


def _users_network(body: Body, inputs: int) -> tuple[Callable[[Array], Array], int]:
    """The module, and the number of features that it gives."""
    contract = "network must be an nn.MLP, or a subclass of nn.Module with __init__(self, inputs) and __call__(self, x)"
    module = with_options(body.network, "network")(inputs)
    if not (isinstance(module, nn.Module) and callable(module)):
        raise ConfigError(f"{contract}; it gave {brief(module)}.")
    rows = 3
    with nn.tracing():
        features = module(xp.Input(np.zeros((rows, inputs), np.float32)))
    if not (isinstance(features, Array) and features.ndim == 2 and len(features) == rows):
        found = f"the shape {features.shape}" if isinstance(features, Array) else brief(features)
        raise ConfigError(
            f"{type(module).__name__} must turn (rows, inputs) into (rows, features); for {(rows, inputs)} it gave "
            f"{found}."
        )
    return module, features.shape[1]


class Tower(nn.Module):
    """Images go through convolutions, and the rest through `hidden`. Then both go through `post`, and its memory.

    With `images_first`, convolved images go through `hidden` too. `actions` is how many further inputs a critic has.
    A tower that is given a `memory` has none of its own, and takes that one's output beside the observation. Lists
    are pooled first, and then count as a part of the rest.
    """

    features: int
    head: nn.Dense  # its owner sets these where the tower has its own outputs
    log_std: xp.Variable

    def __init__(
        self,
        description: PolicyDescription,
        body: Body,
        scheme: Scheme,
        actions: int = 0,
        memory: "SharedMemory | None" = None,
    ) -> None:
        self._body, self._shared_memory = body, memory
        self.image = [Convolutions(*pair, body, scheme) for pair in zip(body.images, body.convolutions, strict=True)]
        self.sets = SetLayers(description, body, scheme.hidden()) if body.sets else None
        width = (self.sets.features if self.sets else description.vector_size * body.frames) + actions
        of_images = sum(one.features for one in self.image)
        if memory:
            width += memory.features
        if body.images_first:
            width, of_images = width + of_images, 0
        sizes = [width, *body.hidden] if width else [0]
        self.hidden = _dense_layers(sizes, scheme)
        self.norm: Sequence[nn.BatchNorm | nn.LayerNorm] = []
        if body.batch_norm:
            self.norm = [nn.BatchNorm(units, **BATCH_NORM) for units in sizes[1:]]
        elif body.layer_norm:
            self.norm = [nn.LayerNorm(units) for units in sizes[1:]]
        if body.has_network:
            self.network, sizes[-1] = _users_network(body, width)
        self._latest: tuple[tuple[Inputs, nn.Trace, bool], tuple[Array, list[Array]]] | None = None
        sizes = [sizes[-1] + of_images, *body.post_hidden]
        self.post = _dense_layers(sizes, scheme)
        self.features = sizes[-1]
        self._recurrent: nn.LSTM | nn.GRU | nn.MinGRU | WindowAttention | None = None
        if body.memory_size and not memory:
            previous = description.layout.reward.stop - description.layout.action.start
            if body.attention:
                self._recurrent = WindowAttention(self.features + previous, body.memory_size, *body.attention)
            else:
                self._recurrent = _CELLS[body.memory_cell](self.features + previous, body.memory_size)
            setattr(self, body.memory_cell, self._recurrent)  # its weights are named after the kind of cell
            self.features = body.memory_size

    def __call__(self, inputs: Inputs, actions: Array | None = None) -> tuple[Array, list[Array]]:
        """Its features, and its state after them. For the same inputs in one graph, they are traced only once."""
        if actions is not None:
            return self._traced(inputs, actions)
        trace = nn.current_trace()
        occasion = inputs, trace, trace.is_training and self._body.has_network  # no other layer here minds training
        if self._latest is None or not all(map(operator.is_, self._latest[0], occasion)):
            self._latest = occasion, self._traced(inputs, None)
        return self._latest[1]

    def in_one_batch(self, inputs: Sequence[Inputs], actions: Sequence[Array]) -> Array:
        """A critic's features for the rows of several batches, whose batch norms take them all together."""
        batches = [xp.concat([x, *seen], 1) for x, seen, _ in map(self._encoded, inputs, actions)]
        return _through(self.post, self._body.post_activation, self._dense(xp.concat(batches, 0)))

    def head_units(self, outputs: int) -> int:
        """How many units a head on its features needs for so many outputs."""
        return self.sets.head_units(outputs) if self.sets else outputs

    def pointed(self, units: Array, inputs: Inputs) -> Array:
        """The outputs for such a head's units. They differ where an action picks a row."""
        return self.sets.pointed(units, inputs) if self.sets else units

    def _dense(self, x: Array) -> Array:
        if self._body.has_network:
            return self.network(x)
        for depth, layer in enumerate(self.hidden):
            x = layer(x)
            if self.norm:
                x = self.norm[depth](x)
            x = nn.ACTIVATIONS[self._body.activation](x)
        return x

    def _encoded(self, inputs: Inputs, actions: Array | None) -> tuple[Array, list[Array], list[Array]]:
        """What comes before the dense layers: the numbers, the features of each image, and a shared memory's state."""
        if self.sets:
            x = self.sets(inputs).summary
        else:
            x = inputs.vector.reshape(inputs.rows, math.prod(inputs.vector.shape[1:]))
        further, state = list[Array](), list[Array]()
        if self._shared_memory:
            remembered, state = self._shared_memory(inputs)
            further.append(remembered)
        if actions is not None:
            further.append(actions)
        if further:
            x = xp.concat([x, *further], 1)
        seen = [convolutions(pixels) for convolutions, pixels in zip(self.image, inputs.images, strict=True)]
        return x, seen, state

    def _traced(self, inputs: Inputs, actions: Array | None) -> tuple[Array, list[Array]]:
        body = self._body
        x, seen, state = self._encoded(inputs, actions)
        if body.images_first:
            x = self._dense(xp.concat([x, *seen], 1))
        else:
            x = self._dense(x)
            x = xp.concat([x, *seen], 1)
        x = _through(self.post, body.post_activation, x)
        if not self._recurrent:
            return x, state
        return self._recurrent(xp.concat([x, inputs.previous], 1), inputs.state, inputs.steps, inputs.restarts)


class SharedMemory(Tower):
    """The one memory of a network that learns from replay. The loss of the Q values trains it.

    So its sequences are gone through once for the actor and all critics, which see only the rows that are learned from.
    """

    def __init__(self, description: PolicyDescription, body: Body, scheme: Scheme) -> None:
        # One dense layer before the cells learns as well as several, and every step of a sequence goes through it.
        super().__init__(description, replace(body, hidden=(body.memory_size,) if body.hidden else ()), scheme)

    def __call__(self, inputs: Inputs, actions: Array | None = None) -> tuple[Array, list[Array]]:
        if inputs.past is None:
            return super().__call__(inputs)
        outputs, _ = super().__call__(inputs.past.sequences)
        return xp.take_along_axis(outputs, inputs.past.places[:, None], axis=0), []


class Stream(nn.Module):
    """Dense layers of the given sizes, from the input's on. The last has no activation."""

    log_std: xp.Variable

    def __init__(
        self,
        sizes: Sequence[int],
        scheme: Scheme,
        activation: str = "relu",
        is_policys: bool = False,
        is_noisy: bool = False,
    ) -> None:
        self._activation = activation
        if is_noisy:
            layers: list[nn.Dense] = [nn.NoisyDense(*pair, scheme.sigma) for pair in itertools.pairwise(sizes)]
        else:
            layers = [*_dense_layers(sizes[:-1], scheme), nn.Dense(sizes[-2], sizes[-1], scheme.head(is_policys))]
        self.hidden, self.head = layers[:-1], layers[-1]

    def __call__(self, x: Array) -> Array:
        return self.head(_through(self.hidden, self._activation, x))
