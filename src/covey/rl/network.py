"""The policy and value networks as data: where each weight lies in one flat float32 vector."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from covey.common.arrays import Floats, Ints
from covey.common.errors import ConfigError
from covey.envs.actions import ActionShape

LANES = 16  # Layers are padded to whole vectors of this many floats. The padding is zero and stays zero.
CHUNK_ROWS = 128  # Rows go through a network this many at a time, so that their activations stay in cache.
FEW_UNITS = 4  # A head this narrow would be mostly padding, so its weights are stored unit by unit instead.

LINEAR, TANH, RELU = range(3)
ACTIVATIONS = {"linear": LINEAR, "tanh": TANH, "relu": RELU}

# Columns of a layer table. WEIGHTS and BIASES index the parameters; OUTPUT indexes the activation buffer.
# The weight from input i to unit u lies at WEIGHTS + i * INPUT_STEP + u * UNIT_STEP.
INPUTS, UNITS, WIDTH, STRIDE, WEIGHTS, INPUT_STEP, UNIT_STEP, BIASES, OUTPUT, ACTIVATION = range(10)


def aligned_zeros(size: int) -> Floats:
    """Zeros that start on a cache line, so that no vector load straddles two."""
    spare = np.zeros(size + LANES, np.float32)
    skip = -spare.ctypes.data % (4 * LANES) // 4
    return spare[skip : skip + size]


@dataclass(frozen=True)
class Architecture:
    """What a checkpoint must record to rebuild the networks."""

    hidden: tuple[int, ...]
    activation: str
    shared: bool
    free_log_std: bool


class Network:
    """Layer tables for the kernels, and the mapping between flat parameters and named weights.

    A shared network is one tower whose head has an extra unit for the value. A free log-std is the bias of head
    units whose weights are held at zero.
    """

    def __init__(self, architecture: Architecture, inputs: int, actions: ActionShape) -> None:
        self.architecture, self.inputs, self.actions = architecture, inputs, actions
        self.size = self.activations_size = 0
        self.policy_layers = self._add_tower(actions.outputs + architecture.shared, reuse=[])
        self.policy_size = self.size
        self.value_layers = self.policy_layers[:0]
        if not architecture.shared:
            self.value_layers = self._add_tower(1, reuse=self.policy_layers.tolist())

    def _add_tower(self, outputs: int, reuse: list[list[int]]) -> Ints:
        """Towers run one after the other, so the second puts its hidden activations where those of `reuse` were."""
        layers: list[tuple[int, ...]] = []
        inputs = weight_rows = self.inputs
        for depth, units in enumerate((*self.architecture.hidden, outputs)):
            width = -(-units // LANES) * LANES
            # Rows that lie a large power of two apart compete for the same few cache sets.
            stride = width + LANES * (width % 128 == 0)
            is_head = depth == len(self.architecture.hidden)
            activation = LINEAR if is_head else ACTIVATIONS[self.architecture.activation]
            steps, biases = (stride, 1), self.size + weight_rows * stride
            if is_head and depth and units <= FEW_UNITS:
                steps, biases = (1, layers[-1][STRIDE]), self.size + units * layers[-1][STRIDE]
            if depth < len(reuse) - 1:
                output = reuse[depth][OUTPUT]
            else:
                output, self.activations_size = self.activations_size, self.activations_size + CHUNK_ROWS * stride
            layers.append((inputs, units, width, stride, self.size, *steps, biases, output, activation))
            self.size = biases + stride
            inputs, weight_rows = units, width
        return np.array(layers, np.int64)

    def _parts(self, flat: Floats) -> Iterator[tuple[str, Floats | None, Floats]]:
        """(name, weight, bias) as views into `flat`. Weights are laid out as (inputs, units)."""

        def views(layer: Ints, units: slice) -> tuple[Floats, Floats]:
            weight = flat[layer[WEIGHTS] : layer[BIASES]].reshape(-1, max(layer[INPUT_STEP], layer[UNIT_STEP]))
            weight = weight if layer[UNIT_STEP] == 1 else weight.T
            return weight[: layer[INPUTS], units], flat[layer[BIASES] :][units]

        trunk = "shared" if self.architecture.shared else "policy"
        for tower, layers in ((trunk, self.policy_layers), ("value", self.value_layers)):
            for depth, layer in enumerate(layers[:-1]):
                yield f"{tower}.hidden{depth}", *views(layer, slice(layer[UNITS]))
        head, outputs, learned = self.policy_layers[-1], self.actions.outputs, self.actions.outputs - self.free_units
        yield "policy.head", *views(head, slice(learned))
        if self.free_units:
            yield "policy.log_std", None, views(head, slice(learned, outputs))[1]
        if self.architecture.shared:
            yield "value.head", *views(head, slice(outputs, outputs + 1))
        else:
            yield "value.head", *views(self.value_layers[-1], slice(1))

    @property
    def free_units(self) -> int:
        return self.actions.continuous if self.architecture.free_log_std else 0

    def _views(self, flat: Floats) -> dict[str, Floats]:
        views: dict[str, Floats] = {}
        for name, weight, bias in self._parts(flat):
            views |= {name: bias} if weight is None else {f"{name}.weight": weight.T, f"{name}.bias": bias}
        return views

    def named(self, flat: Floats) -> dict[str, Floats]:
        """Copies without padding. Weights are (units, inputs), as in torch."""
        return {name: view.copy() for name, view in self._views(flat).items()}

    def flat(self, named: Mapping[str, Floats]) -> Floats:
        flat = aligned_zeros(self.size)
        views = self._views(flat)
        require_same_shapes(named, {name: view.shape for name, view in views.items()})
        for name, view in views.items():
            view[...] = named[name]
        return flat

    def initial(self, scheme: str, rng: np.random.Generator) -> Floats:
        """Fresh parameters: RLlib's normalised columns ("normc"), or "orthogonal" with the usual PPO gains."""
        flat = aligned_zeros(self.size)
        for name, weight, _ in self._parts(flat):
            if weight is None:
                continue
            drawn = rng.standard_normal(weight.shape)
            if scheme == "orthogonal":
                weight[...] = _orthogonalised(drawn) * {"policy.head": 0.01, "value.head": 1.0}.get(name, 2**0.5)
            else:
                weight[...] = drawn / np.sqrt((drawn**2).sum(axis=0)) * (0.01 if name.endswith("head") else 1.0)
        return flat


def require_same_shapes(named: Mapping[str, Floats], shapes: Mapping[str, tuple[int, ...]]) -> None:
    for name in sorted(shapes.keys() | named.keys()):
        wanted, given = shapes.get(name, "absent"), np.shape(named[name]) if name in named else "absent"
        if wanted != given:
            raise ConfigError(
                f"These weights are for another network: {name} is {given} in them and {wanted} here. "
                "Use the env and the `model` settings that they were trained with."
            )


def _orthogonalised(matrix: np.ndarray) -> np.ndarray:
    """Gram-Schmidt without LAPACK, whose bits depend on its thread count."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalised(matrix.T.copy()).T
    for index, row in enumerate(matrix):
        row /= np.sqrt((row * row).sum())
        later = matrix[index + 1 :]
        later -= (later * row).sum(axis=1, keepdims=True) * row
    return matrix
