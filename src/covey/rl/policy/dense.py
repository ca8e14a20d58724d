"""Towers of dense layers as data: where each weight lies in one flat float32 vector."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from covey.common.arrays import Floats, Ints
from covey.common.errors import ConfigError
from covey.rl.kernels.layout import (
    ACTIVATIONS,
    BIASES,
    CHUNK_ROWS,
    INPUT_STEP,
    INPUTS,
    LANES,
    NORM_LANES,
    OUTPUT,
    STRIDE,
    UNIT_STEP,
    UNITS,
    WEIGHTS,
    aligned_zeros,
)

FEW_UNITS = 4  # A head this narrow would be mostly padding, so its weights are stored unit by unit instead.


class Block(NamedTuple):
    """Some of a layer's units, with weights of one name. Those from inputs outside `inputs` are held at zero."""

    name: str
    units: int
    inputs: slice | None = slice(None)  # None for units that are only a bias
    initializer: str | None = None  # where the model's does not apply


class Layer(NamedTuple):
    blocks: tuple[Block, ...]
    activation: str = "linear"


class Tower(NamedTuple):
    inputs: int
    layers: Sequence[Layer]


class DenseNetwork:
    """Layer tables for the kernels, and the mapping between flat parameters and named weights. "policy" comes first."""

    def __init__(self, towers: Mapping[str, Tower], scalars: Sequence[str] = (), take_turns: bool = False) -> None:
        """Towers that `take_turns` run one after the other, and so keep their hidden activations in one place."""
        self.towers, self._scalars = towers, scalars
        self.size = self.activations_size = 0
        self.tables: dict[str, Ints] = {}
        self.spans: dict[str, slice] = {}  # of each tower and each scalar
        for name, tower in towers.items():
            start, reuse = self.size, self.tables["policy"].tolist() if take_turns and self.tables else []
            self.tables[name] = self._add_tower(tower, reuse)
            self.spans[name] = slice(start, self.size)
        for name in scalars:
            self.spans[name], self.size = slice(self.size, self.size + LANES), self.size + LANES
        self.widest = max(int(table[:, STRIDE].max()) for table in self.tables.values())
        pairs = (table[:-1, STRIDE] * table[1:, STRIDE] for table in self.tables.values())
        self.scratch_size = max(int(sizes.max(initial=0)) for sizes in pairs) + NORM_LANES

    def _add_tower(self, tower: Tower, reuse: list[list[int]]) -> Ints:
        table: list[tuple[int, ...]] = []
        inputs = weight_rows = tower.inputs
        for depth, layer in enumerate(tower.layers):
            units = sum(block.units for block in layer.blocks)
            width = -(-units // LANES) * LANES
            # Rows that lie a large power of two apart compete for the same few cache sets.
            stride = width if width % 128 else width + LANES
            steps, biases = (stride, 1), self.size + weight_rows * stride
            if 0 < depth == len(tower.layers) - 1 and units <= FEW_UNITS:
                steps, biases = (1, table[-1][STRIDE]), self.size + units * table[-1][STRIDE]
            if depth < len(reuse) - 1:
                output = reuse[depth][OUTPUT]
            else:
                output, self.activations_size = self.activations_size, self.activations_size + CHUNK_ROWS * stride
            table.append(
                (inputs, units, width, stride, self.size, *steps, biases, output, ACTIVATIONS[layer.activation])
            )
            self.size = biases + stride
            inputs, weight_rows = units, width
        return np.array(table, np.int64)

    def layers(self, tower: str, flat: Floats) -> Iterator[tuple[Floats, Floats, Layer]]:
        """Each layer's weights, as (inputs, units), and its biases. Both are views into `flat`."""
        for row, layer in zip(self.tables[tower], self.towers[tower].layers, strict=True):
            weight = flat[row[WEIGHTS] : row[BIASES]].reshape(-1, max(row[INPUT_STEP], row[UNIT_STEP]))
            weight = weight if row[UNIT_STEP] == 1 else weight.T
            yield weight[: row[INPUTS], : row[UNITS]], flat[row[BIASES] : row[BIASES] + row[UNITS]], layer

    def _blocks(self, flat: Floats) -> Iterator[tuple[Block, Floats | None, Floats]]:
        """All hidden layers come before the heads, which is the order in which fresh weights are drawn."""
        by_tower = [list(self.layers(tower, flat)) for tower in self.towers]
        for weight, bias, layer in [*(one for own in by_tower for one in own[:-1]), *(own[-1] for own in by_tower)]:
            start = 0
            for block in layer.blocks:
                units = slice(start, start := start + block.units)
                yield block, None if block.inputs is None else weight[block.inputs, units], bias[units]

    def views(self, flat: Floats) -> dict[str, Floats]:
        """Weights are (units, inputs), as in torch."""
        views: dict[str, Floats] = {}
        for block, weight, bias in self._blocks(flat):
            name = block.name
            views |= {name: bias} if weight is None else {f"{name}.weight": weight.T, f"{name}.bias": bias}
        return views | {name: flat[self.spans[name]][:1] for name in self._scalars}

    def named(self, flat: Floats) -> dict[str, Floats]:
        """Copies without padding."""
        return {name: view.copy() for name, view in self.views(flat).items()}

    def flat(self, named: Mapping[str, Floats]) -> Floats:
        flat = aligned_zeros(self.size)
        views = self.views(flat)
        require_same_shapes(named, {name: view.shape for name, view in views.items()})
        for name, view in views.items():
            view[...] = named[name]
        return flat

    def held_at_zero(self) -> Ints:
        """Where the weights lie that belong to no block. A learner must clear their gradient."""
        marks = np.zeros(self.size, np.float32)
        for tower in self.towers:
            for weight, _, _ in self.layers(tower, marks):
                weight[...] = 1
        for view in self.views(marks).values():
            view[...] = 0
        return np.flatnonzero(marks)

    def constants(self) -> Floats:
        """A row of zeros followed by a one, as the backward pass needs them."""
        constants = aligned_zeros(self.widest + 1)
        constants[-1] = 1
        return constants

    def initial(self, scheme: str, rng: np.random.Generator) -> Floats:
        """Fresh parameters: RLlib's normalised columns ("normc"), or "orthogonal" with the usual PPO gains."""
        flat = aligned_zeros(self.size)
        for block, weight, _ in self._blocks(flat):
            if weight is None:
                continue
            if scheme == "orthogonal":
                weight[...] = _orthogonalised(rng.standard_normal(weight.shape)) * orthogonal_gain(block.name)
            elif block.initializer == "xavier":
                weight[...] = rng.uniform(-1, 1, weight.shape) * (6 / sum(weight.shape)) ** 0.5
            else:
                drawn = rng.standard_normal(weight.shape)
                weight[...] = drawn / np.sqrt((drawn**2).sum(axis=0)) * (0.01 if block.name.endswith("head") else 1.0)
        return flat


def orthogonal_gain(name: str) -> float:
    return 0.01 if name == "policy.head" else 1.0 if name.endswith("head") else float(2**0.5)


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
