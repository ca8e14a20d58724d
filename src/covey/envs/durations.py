"""How an env says how long each step took: `metadata["duration_key"]` names a number in the step's `info`."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from covey.common.arrays import Doubles, Ints
from covey.common.errors import EnvError
from covey.common.wording import brief
from covey.envs.observations import BadValueError

DURATION_KEY = "duration_key"
STEP_DURATION = "step_duration"  # the key of `info` that a Simulation uses


def duration_key(name: str, *metadata: Any) -> str | None:
    """From the `metadata` of an env's layers, the outermost first. None if all its steps count alike."""
    for own in metadata:
        if isinstance(own, Mapping) and DURATION_KEY in own:
            key = own[DURATION_KEY]
            if not isinstance(key, str | None):
                raise EnvError(f"{name}.metadata[{DURATION_KEY!r}] must name a key of info; got {brief(key)}.")
            return key
    return None


def as_duration(value: Any, what: str = "the duration") -> float:
    try:
        duration = math.nan if isinstance(value, str | bytes) else float(value)
    except (TypeError, ValueError):
        duration = math.nan
    if not 0 <= duration < math.inf:
        raise BadValueError(f"{what} is {brief(value)}, not a finite number of at least 0")
    return duration


def duration_in(info: Any, key: str) -> float:
    """Of the step that gave this `info`."""
    if not (isinstance(info, Mapping) and key in info):
        raise BadValueError(
            f"its metadata says that info[{key!r}] is a step's duration, but this step's info lacks it. Give it at "
            "every step"
        )
    return as_duration(info[key], f"the duration info[{key!r}]")


def shared_duration(infos: Iterable[Any], key: str) -> float:
    """Of a step of several agents. Any of their `infos` may give it, and those that do must agree."""
    durations = {duration_in(info, key) for info in infos if isinstance(info, Mapping) and key in info}
    if len(durations) > 1:
        raise BadValueError(
            f"the agents' infos give {sorted(durations)} as {key!r}. Give the time of the env's step, which is the "
            "same for all. covey adds up the time between each agent's own decisions"
        )
    return durations.pop() if durations else duration_in({}, key)


class StepDurations:
    """It watches a worker's episodes. `rows_of` gives the number of rows that a slot has in the open fragment."""

    def __init__(self, key: str, rows_of: Callable[[int], int]) -> None:
        self._key, self._rows_of = key, rows_of
        self._durations: dict[tuple[int, int], float] = {}  # by slot and row

    def on_env_created(self, env: Any, env_index: int) -> None:
        pass

    def on_start(self, episode: Any) -> None:
        pass

    def on_step(self, episode: Any) -> None:
        slot = episode.env_id
        self._durations[slot, self._rows_of(slot) - 1] = duration_in(episode.last_info_for(), self._key)

    def on_end(self, episode: Any) -> None:
        pass

    def take(self, lengths: Ints) -> Doubles:
        """Of the fragment that has just been closed, with `lengths` rows from each slot. A step that raised has 1."""
        places = ((slot, row) for slot, length in enumerate(lengths.tolist()) for row in range(length))
        durations = np.array([self._durations.get(place, 1.0) for place in places], np.float64)
        self._durations.clear()
        return durations
