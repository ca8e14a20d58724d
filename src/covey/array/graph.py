"""What a back end is asked to do in one run, and what every back end offers."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from covey.array.core import Array, Variable, broadcast_to
from covey.array.errors import refused


@dataclass(frozen=True)
class AdamStep:
    """One step of Adam (Kingma and Ba 2015) on some weights. All arrays but the gradients and `units` are scalars."""

    weights: Sequence[Variable]
    gradients: Sequence[Array]
    first_moments: Sequence[Variable]
    second_moments: Sequence[Variable]
    step: Array  # its number, counted from 1
    learning_rate: Array
    epsilon: Array
    gradient_scale: Array
    betas: tuple[float, float]
    weight_decay: float  # apart from the gradient, as in AdamW
    units: Mapping[Variable, Array]  # powers of two that the steps of some weights are multiplied by

    @property
    def scalars(self) -> tuple[Array, ...]:
        return self.step, self.learning_rate, self.epsilon, self.gradient_scale


@dataclass
class Graph:
    """All arrays are computed from what a run finds at its start. Nothing changes unless all `checks` are finite."""

    outputs: list[tuple[NDArray[Any], Array]] = field(default_factory=list)  # each is written into its float32 array
    checks: list[Array] = field(default_factory=list)  # scalars
    assignments: dict[Variable, Array] = field(default_factory=dict)
    adam_steps: list[AdamStep] = field(default_factory=list)

    @property
    def roots(self) -> list[Array]:
        roots = [*(value for _, value in self.outputs), *self.checks, *self.assignments.values()]
        for adam in self.adam_steps:
            roots += [*adam.gradients, *adam.scalars, *adam.units.values()]
        return roots

    def validate(self) -> None:
        """Kernels trust the shapes that they are given, and would reach beyond an array of another."""
        placed = [(variable.shape, value) for variable, value in self.assignments.items()]
        for destination, value in self.outputs:
            if destination.dtype != np.float32 or not destination.flags.writeable:
                raise refused(f"An output needs a writable float32 array; got one of {destination.dtype}.")
            placed.append((destination.shape, value))
        scalars = [*self.checks]
        for adam in self.adam_steps:
            scalars += adam.scalars
            pairs = [*zip(adam.weights, adam.gradients, strict=True), *adam.units.items()]
            placed += [(weight.shape, value) for weight, value in pairs]
        for shape, value in placed:
            broadcast_to(value, shape)
        for value in scalars:
            if value.size != 1:
                raise refused(f"A check or a setting of Adam must be a scalar; got the shape {value.shape}.")

    def may_overwrite(self, source: NDArray[Any]) -> bool:
        """Whether an output may lie in the memory of an input's source."""
        return any(np.may_share_memory(source, destination) for destination, _ in self.outputs)


Program = Callable[[], int]  # returns 0, or else 1 plus the index of the first check that is not finite


class Backend(Protocol):
    """It holds the values of some variables, and runs graphs on them."""

    def read(self, variable: Variable) -> NDArray[Any]:
        """A copy of its values."""

    def write(self, variable: Variable, values: NDArray[Any]) -> None: ...

    def compile(self, graph: Graph) -> Program: ...


def in_order(roots: Iterable[Array], inputs_of: Callable[[Array], Sequence[Array]] | None = None) -> list[Array]:
    """`roots` and all that they are computed from, each after its inputs."""
    seen = set(roots)
    waiting = list(seen)
    while waiting:
        x = waiting.pop()
        for source in inputs_of(x) if inputs_of else x.inputs:
            if source not in seen:
                seen.add(source)
                waiting.append(source)
    return sorted(seen, key=lambda x: x.number)
