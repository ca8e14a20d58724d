"""How PBT changes a value."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from covey.common.errors import ConfigError
from covey.common.wording import brief
from covey.search.spaces import Choice, Computed, Domain, Normal, Range, choice, multiple_of


def domains(mutations: Any, prefix: str = "") -> dict[str, Domain]:
    """`hyperparam_mutations` by slash path."""
    if not isinstance(mutations, Mapping):
        raise ConfigError(
            f"hyperparam_mutations must be a dict, such as {{'lr': [1e-4, 1e-3]}}; got {brief(mutations)}."
        )
    found: dict[str, Domain] = {}
    for key, given in mutations.items():
        if isinstance(given, Mapping) and "grid_search" not in given:
            found |= domains(given, f"{prefix}{key}/")
        elif isinstance(given, list | tuple):
            found[f"{prefix}{key}"] = choice(given)
        elif isinstance(given, Range | Normal | Choice):
            found[f"{prefix}{key}"] = given
        elif callable(given):
            found[f"{prefix}{key}"] = Computed(given)
        else:
            raise ConfigError(
                f"hyperparam_mutations[{key!r}] must be a list, a range such as tune.uniform(0, 1), a function without "
                f"arguments, or a dict of those; got {brief(given)}."
            )
    return found


def mutated(value: Any, domain: Domain, resample: float, factors: Sequence[float], rng: np.random.Generator) -> Any:
    """Drawn anew with probability `resample`. Else a list's neighbour, or a number scaled and kept in its range."""
    if rng.random() >= resample:
        if isinstance(domain, Choice):
            if value in domain.categories:
                at = domain.categories.index(value) + int(rng.choice([-1, 1]))
                return domain.categories[min(max(at, 0), len(domain.categories) - 1)]
        elif isinstance(value, int | float) and not isinstance(value, bool):
            return _scaled(value, factors[int(rng.integers(len(factors)))], domain)
    drawn = domain.function() if isinstance(domain, Computed) else domain.sample(rng)
    return drawn.item() if isinstance(drawn, np.generic) else drawn


def _scaled(value: float, factor: float, domain: Domain) -> float:
    """Where values come in steps, it moves by one at least, or rounding would hold a small value for ever."""
    step = getattr(domain, "step", None)
    if not isinstance(domain, Range) and step is None:
        step = 1 if isinstance(value, int) else None
    scaled = value * factor
    if step and factor != 1 and abs(scaled - value) < step:
        scaled = value + math.copysign(step, scaled - value or factor - 1)
    if isinstance(domain, Range):
        return domain.nearest(scaled)
    return type(value)(multiple_of(round(scaled / step), step)) if step else scaled
