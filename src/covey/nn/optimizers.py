"""Ways to change weights."""

from collections.abc import Mapping, Sequence

from covey import array as xp
from covey.array import Array, Operand, Variable
from covey.array.errors import refused
from covey.array.graph import AdamStep


class Adam:
    """Adam (Kingma and Ba 2015). `weight_decay` shrinks the weights apart from the gradient, as in AdamW."""

    def __init__(
        self, weights: Sequence[Variable], betas: tuple[float, float] = (0.9, 0.999), weight_decay: float = 0.0
    ) -> None:
        if not (all(0 <= beta < 1 for beta in betas) and weight_decay >= 0):
            raise refused(
                f"Adam's betas must be at least 0 and below 1, and its weight_decay at least 0; got {betas} and "
                f"{weight_decay}."
            )
        self._betas, self._weight_decay = betas, weight_decay
        self.first_moments = {weight: Variable(weight.shape, is_trained=False) for weight in weights}
        self.second_moments = {weight: Variable(weight.shape, is_trained=False) for weight in weights}

    def step(
        self,
        gradients: Mapping[Variable, Array],
        number: Operand,
        learning_rate: Operand,
        epsilon: Operand = 1e-8,
        gradient_scale: Operand = 1.0,
        units: Mapping[Variable, Array] | None = None,
    ) -> AdamStep:
        """Step `number`, counted from 1, for a graph to take. `units` multiply the steps of some weights."""
        return AdamStep(
            list(gradients),
            list(gradients.values()),
            [self.first_moments[weight] for weight in gradients],
            [self.second_moments[weight] for weight in gradients],
            xp.asarray(number),
            xp.asarray(learning_rate),
            xp.asarray(epsilon),
            xp.asarray(gradient_scale),
            self._betas,
            self._weight_decay,
            units or {},
        )


def clipping_scale(norm: Array, limit: Operand) -> Array:
    """What gradients of this norm are multiplied by, to be no longer than `limit`."""
    return xp.minimum(limit / (norm + 1e-6), 1)
