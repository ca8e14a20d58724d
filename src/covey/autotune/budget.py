"""Dividing a time budget between the search and the confirmation. Pure arithmetic."""

import datetime
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from covey.autotune.space import ITERATIONS, SMALLEST_BATCH, whole_iterations
from covey.common.errors import ConfigError
from covey.common.wording import brief, duration

TOP, SEEDS = 3, 5
FEWEST_SEEDS, MOST_SEEDS = 3, 10
FULL_TRIALS = 40  # what the budget buys: 15 to confirm, and a search that is worth the other 25
FEWEST_WAVES = 7  # however many CPUs there are, this many trials fit one after another
SEARCH_FILL = 0.8  # of the search's time is planned; the rest goes to pauses, and to trials slowing each other
EVALUATION_SHARE = 0.1  # of a trial's steps at most, on top of them
_UNITS = {"h": 3600, "m": 60, "s": 1}


def as_seconds(budget: str | float | datetime.timedelta) -> float:
    """From seconds, a timedelta, or text such as "90s", "10m" or "1h30m"."""
    text = str(budget.total_seconds() if isinstance(budget, datetime.timedelta) else budget).lower().replace(" ", "")
    text = text.replace("min", "m") + ("s" if text[-1:].isdigit() and not re.search("[hm]", text) else "")
    parts = re.findall(r"(\d+(?:\.\d*)?)([hms])", text)
    seconds = sum(float(number) * _UNITS[unit] for number, unit in parts)
    if "".join(map("".join, parts)) != text or not seconds:
        raise ConfigError(f"The budget must be a time such as 90s, 10m or 1h30m; got {brief(budget)}.")
    return seconds


@dataclass(frozen=True)
class Division:
    trial_steps: int
    population: int
    search_seconds: float  # at most: it may run into the confirmation's time, should trials be slower than timed


def divide(seconds: float, seconds_per_step: float, at_once: int, spent: float = 0.0) -> Division:
    """`seconds` are left of the budget, after `spent` on starting up."""
    per_step, waves = seconds_per_step * (1 + EVALUATION_SHARE), max(FEWEST_WAVES, FULL_TRIALS / at_once)
    if not (steps := whole_iterations(max(seconds, 0) / waves / per_step)):
        shortest = ITERATIONS * SMALLEST_BATCH
        needed = 1.1 * waves * shortest * per_step + max(spent + 5, 15)
        raise ConfigError(
            f"The budget is too small: training takes {1000 * seconds_per_step:.3g} ms a step, so even trials of "
            f"{shortest:,} steps need about {duration(needed)}, starting up included. Allow that or more."
        )
    trial = steps * per_step
    search_waves = seconds / trial - math.ceil(TOP * SEEDS / at_once)
    return Division(
        steps, int(SEARCH_FILL * search_waves) * at_once, seconds - math.ceil(FEWEST_SEEDS / at_once) * trial
    )


def affordable(seconds: float, leader_seconds: Sequence[float], at_once: int) -> tuple[int, int]:
    """How many leaders and seeds fit. Seeds are given up first, then leaders."""

    def fits(top: int, seeds: int) -> bool:
        own = leader_seconds[:top]
        return seeds * sum(own) / at_once + max(own) * (1 - 1 / at_once) <= seconds

    for top in range(min(TOP, len(leader_seconds)), 0, -1):
        if seeds := next((seeds for seeds in range(MOST_SEEDS, FEWEST_SEEDS - 1, -1) if fits(top, seeds)), 0):
            return top, seeds
    return 1, 2
