"""A module owns variables, and names them after its attributes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from covey.array import Variable


class Module:
    """A function of arrays with variables of its own. Subclasses set those, and other modules, as attributes."""

    def variables(self) -> dict[str, Variable]:
        """By dotted name, in the order in which they were set. The items of a list `hidden` are `hidden0` and so on.

        Attributes whose names begin with an underscore are left out.
        """
        found: dict[str, Variable] = {}
        for name, value in vars(self).items():
            if name.startswith("_"):
                continue
            parts = {name: value}
            if isinstance(value, list | tuple):
                parts = {f"{name}{at}": item for at, item in enumerate(value)}
            for prefix, part in parts.items():
                if isinstance(part, Variable):
                    found[prefix] = part
                elif isinstance(part, Module):
                    found |= {f"{prefix}.{inner}": variable for inner, variable in part.variables().items()}
        return found

    def initial_values(self, rng: np.random.Generator) -> dict[str, NDArray[Any]]:
        return {name: variable.initial(rng) for name, variable in self.variables().items()}
