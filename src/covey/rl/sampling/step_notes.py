"""What learning needs of each step besides its record: its costs, numbers from `info`, and another reward."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from covey.common.arrays import Doubles, Floats, Ints
from covey.common.errors import ConfigError
from covey.common.nested import flatten
from covey.common.recipes import with_options
from covey.common.wording import brief, suggestion
from covey.envs.batch.episodes import Episode
from covey.rl.data.fragment import Fragment, Origin
from covey.rl.data.step import Step
from covey.rl.limits.step_costs import CostMeter
from covey.rl.settings import Settings


class StepNotes:
    """It watches a worker's episodes. `rows_of` gives the number of rows that a slot has in the open fragment."""

    def __init__(self, settings: Settings, rows_of: Callable[[int], int], notes_origins: bool = False) -> None:
        self._origins: dict[tuple[int, int], Origin] | None = {} if notes_origins else None
        self._keys, self._rows_of = settings.info_keys, rows_of
        self._reshape = settings.reshape_rewards and with_options(settings.reshape_rewards, "reshape_rewards")
        self._steps: dict[tuple[int, int], Step] = {}  # by slot and row
        self._limits = settings.steering_limits
        self._meter = CostMeter(self._limits) if self._limits else None
        self._costs: dict[tuple[int, int], list[float]] = {}

    def on_env_created(self, env: Any, env_index: int) -> None:
        pass

    def on_start(self, episode: Episode) -> None:
        if self._meter:
            self._meter.begin(episode)

    def on_step(self, episode: Episode) -> None:
        row = self._rows_of(episode.env_id) - 1
        costs = self._meter.costs_of_step(episode) if self._meter else None
        if row < 0:  # the episode is being replayed, after a resume
            return
        if self._origins is not None:
            self._origins[episode.env_id, row] = Origin(episode, None, len(episode) - 1)
        if costs:
            self._costs[episode.env_id, row] = costs
        if self._reshape or self._keys:
            observation, action, reward, next_observation, info = episode.last_step()
            self._steps[episode.env_id, row] = Step(observation, action, reward, next_observation, False, info)

    def on_end(self, episode: Episode) -> None:
        if self._meter:
            self._meter.end(episode)
        place = episode.env_id, self._rows_of(episode.env_id) - 1
        if episode.is_terminated and place in self._steps:
            self._steps[place] = self._steps[place]._replace(terminated=True)

    def applied_to(self, fragment: Fragment, lengths: Ints) -> Fragment:
        """The fragment that has just been closed, with `lengths` rows from each slot.

        A row whose step raised keeps its penalty, and has zeros for its numbers and its costs.
        """
        if self._origins is not None:
            fragment = fragment._replace(origins=list(map(self._origins.get, _places(lengths))))
            self._origins.clear()
        if self._meter:
            fragment = fragment._replace(costs=self._take_costs(lengths))
        if not (self._reshape or self._keys):
            return fragment
        infos = np.zeros((len(fragment.rewards), len(self._keys)), np.float32)
        position = 0
        for slot, length in enumerate(lengths.tolist()):
            for row in range(length):
                if step := self._steps.get((slot, row)):
                    if self._reshape:
                        fragment.rewards[position] = _finite(self._reshape(step), "The result of reshape_rewards")
                    if self._keys:
                        self._write_info(step.info, infos[position])
                position += 1
        self._steps.clear()
        return fragment._replace(infos=infos) if self._keys else fragment

    def _take_costs(self, lengths: Ints) -> Doubles:
        nothing = [0.0] * len(self._limits)
        costs = np.array([self._costs.get(place, nothing) for place in _places(lengths)]).reshape(-1, len(nothing))
        self._costs.clear()
        return costs

    def _write_info(self, info: Any, row: Floats) -> None:
        for column, key in enumerate(self._keys):
            if key not in info:
                info = flatten(info)
            if key not in info:
                raise ConfigError(
                    f"info_keys names {key!r}, but a step's info lacks it.{suggestion(key, info)} The env must give "
                    "it at every step."
                )
            row[column] = _finite(info[key], f"info[{key!r}]")


def _places(lengths: Ints) -> list[tuple[int, int]]:
    """The slot and the row within it, for each of a fragment's rows."""
    return [(slot, row) for slot, length in enumerate(lengths.tolist()) for row in range(length)]


def _finite(value: Any, what: str) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError):
        number = math.nan
    if not math.isfinite(number):
        raise ConfigError(f"{what} must be one finite number; got {brief(value)}.")
    return number
