"""A step's discount is gamma to the power of its duration. How far ahead an agent looks follows from both."""

import contextlib
import math
from collections.abc import Sequence

import numpy as np

from covey.common.arrays import Doubles
from covey.common.errors import EnvError
from covey.common.notices import notify
from covey.rl.data.fragment import Fragment

FEWEST_DECISIONS, MOST_DECISIONS = 5, 10_000  # of a horizon that is likely to be meant
USUAL_DISCOUNT = 0.99  # of one decision
WATCHED_STEPS = 200


def discounts_of(gamma: float, durations: Doubles | None, rows: int) -> Doubles:
    """One for each row. Without durations, each step counts as 1."""
    if durations is None:
        return np.full(rows, gamma, np.float64)
    # NumPy's own power gives other bits on CPUs with AVX-512.
    return np.array([gamma**duration for duration in durations.tolist()], np.float64)


def joined_durations(fragments: Sequence[Fragment]) -> Doubles | None:
    """Those of all their rows, or None if no fragment has any."""
    if all(fragment.durations is None for fragment in fragments):
        return None
    return np.concatenate([np.ones(len(f.rewards)) if f.durations is None else f.durations for f in fragments])


def horizon(gamma: float, durations: Doubles) -> float:
    """The sum of the discounts of all decisions to come: about how many of them a reward is traced back over."""
    lost = 1 - float(discounts_of(gamma, durations, len(durations)).mean())
    return 1 / lost if lost > 0 else math.inf


def gamma_for(discount: float, mean_duration: float) -> float:
    """The gamma that gives a step of the mean duration this `discount`, rounded to be read."""
    if mean_duration == 1:
        return discount
    gamma = float(discount ** (1 / mean_duration))
    if not 0 < gamma < 1:
        raise EnvError(
            f"No gamma suits steps that take {mean_duration:.3g} units. Give the env's time in another unit."
        )
    return round(gamma, 2 - math.floor(math.log10(min(gamma, 1 - gamma))))


def horizon_problem(gamma: float, durations: Doubles) -> str:
    """A few sentences if the durations' unit has made the horizon very short or very long. Else nothing."""
    mean, decisions = float(durations.mean()), horizon(gamma, durations)
    if gamma in (0, 1):
        return ""
    if not mean:
        return f"All of {len(durations):,} steps had a duration of 0, so gamma has not discounted them at all."
    if decisions < FEWEST_DECISIONS and mean > 1:
        reach = f"only about {decisions:.1f}"
    elif decisions > MOST_DECISIONS and mean < 1:
        reach = f"about {decisions:,.0f}"
    else:
        return ""
    advice = "Give the durations in another unit"
    with contextlib.suppress(EnvError):
        advice = f"For about 100, set gamma={gamma_for(USUAL_DISCOUNT, mean)}, or give the durations in another unit"
    return (
        f"gamma={gamma} is the discount for one unit of the env's time, and a step takes {mean:.3g} units on average, "
        f"so the agent looks {reach} decisions ahead. {advice}."
    )


class HorizonWatch:
    """It looks at a policy's first steps, and says so if gamma does not suit their durations."""

    def __init__(self, gamma: float) -> None:
        self._gamma = gamma
        self._durations: list[float] = []

    def observe(self, durations: Doubles) -> None:
        if len(self._durations) >= WATCHED_STEPS:
            return
        self._durations += durations.tolist()
        if len(self._durations) < WATCHED_STEPS:
            return
        if problem := horizon_problem(self._gamma, np.array(self._durations)):
            notify(problem, topic="horizon")
