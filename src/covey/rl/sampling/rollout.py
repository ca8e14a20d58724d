"""What one worker has seen and done in the fragment that it is sampling."""

import math
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from covey.array.cpu.calls import Call, Calls
from covey.array.cpu.jit import bound
from covey.common.arrays import Array, Doubles, Floats, Ints
from covey.rl.kernels import acting
from covey.rl.kernels.acting import EARLIER_STEPS, EPISODE_START, FILLED, FIRST_STEP

_FLOAT32, _UINT8, _INT64 = map(np.dtype, ("float32", "uint8", "int64"))  # which NumPy takes faster than their types


class Slots(Protocol):
    """What is acted on, a row for each slot."""

    observations: Floats
    rewards: Doubles


class NotFiniteError(Exception):
    def __init__(self, slot: int) -> None:
        self.slot = slot


class Rollout:
    """The acting kernels fill its arrays. It also keeps the actions of episodes that outlast a fragment."""

    def __init__(self, envs: Slots, record_width: int, action_width: int, vector_size: int, most_played: int) -> None:
        self.first_stream = 0
        slots = len(envs.observations)
        self._envs, self._vector_size, self._most_played = envs, vector_size, most_played
        self.chosen = np.zeros((slots, action_width), np.float32)
        self.drifts = np.zeros((slots, action_width), np.float32)  # of noise that is carried from step to step
        self.cursors = np.zeros((slots, 5), np.int64)
        self.records = np.zeros((slots, 0, record_width), np.float32)
        self.outcomes = np.zeros((slots, 0, 2))
        self._played, self._longest_episode = np.zeros((slots, 0, action_width), np.float32), 0
        self._truncated: list[tuple[int, Floats]] = []
        # What the last fragment needed, since the next will most likely need the same.
        self._close: Callable[..., int] | None = None
        self._calls = Calls()
        self._safe_length = 0.0  # of an episode, for the next fragment of it to fit `_played`
        self._noise: tuple[tuple[int, ...], Floats, Floats] = (), self.chosen, self.chosen

    @property
    def arrays(self) -> tuple[Array, ...]:
        """As the kernels take them."""
        envs = self._envs
        return envs.observations, envs.rewards, self.chosen, self.drifts, self.cursors, self.records, self.outcomes

    def rows(self, slot: int) -> int:
        return int(self.cursors[slot, FILLED])

    def make_room(self, rows: int) -> bool:
        """For so many in each slot. Returns whether the arrays are new ones."""
        if (lacking := rows - self.records.shape[1]) <= 0:
            return False
        self.records, self.outcomes = (_longer(array, lacking) for array in (self.records, self.outcomes))
        self._close, self._noise = None, ((), self.chosen, self.chosen)
        return True

    def draw_noise(self, first: int, last: int, start: int, steps: int, rng: np.random.Generator) -> None:
        wanted, drawn, place = self._noise
        if wanted != (first, last, start, steps):
            place = self.records[first:last, start : start + steps, -self.chosen.shape[1] :]
            self._noise = (first, last, start, steps), (drawn := np.empty(place.shape, np.float32)), place
        place[...] = rng.standard_normal(None, _FLOAT32, drawn)

    def end_episode(self, slot: int, how: int, final_observation: Floats | None) -> None:
        cursors = self.cursors[slot]
        self.outcomes[slot, cursors[FILLED] - 1] = self._envs.rewards[slot], how
        cursors[EPISODE_START], cursors[EARLIER_STEPS] = cursors[FILLED], 0
        if final_observation is not None:
            self._truncated.append((slot, final_observation))

    def set_truncated(self, final_observations: Floats) -> None:
        """All of the fragment's, in order."""
        self._truncated = [(0, row) for row in final_observations]

    def has_open_row(self, slot: int) -> bool:
        """Whether its last row belongs to the episode in progress."""
        return bool(self.cursors[slot, FILLED] > self.cursors[slot, EPISODE_START])

    def drop_episode(self, slot: int) -> None:
        """Forget its rows in this fragment."""
        cursors = self.cursors[slot]
        cursors[FILLED], cursors[EARLIER_STEPS] = cursors[EPISODE_START], 0
        if not cursors[FILLED]:
            cursors[FIRST_STEP] = 0

    def clear(self) -> None:
        self.cursors[:] = 0
        self._truncated.clear()

    def close_fragment(self, rows: int) -> tuple[Floats, Doubles, Array, Ints, list[Floats]]:
        """Its records, rewards, endings, spans and truncated observations. `rows` is how many it has."""
        if not self._close or self._longest_episode > self._safe_length:
            self._close = self._prepare_closing()
        records, rewards = np.empty((rows, self.records.shape[2]), _FLOAT32), np.empty(rows)
        endings, spans = np.empty(rows, _UINT8), np.empty((len(self.cursors), 3), _INT64)
        self._longest_episode = self._close(records, rewards, endings, spans)
        if self._longest_episode < 0:
            raise NotFiniteError(-1 - self._longest_episode)
        truncated = []
        if self._truncated:
            truncated = [row for _, row in sorted(self._truncated, key=lambda pair: pair[0])]
            self._truncated.clear()
        return records, rewards, endings, spans, truncated

    def _prepare_closing(self) -> Callable[..., int]:
        return bound(acting.close_fragment, *self._of_closing(self.records.shape[1]))

    def _of_closing(self, steps: int) -> tuple[Any, ...]:
        needed = min(self._most_played, self._longest_episode + steps)
        if needed > self._played.shape[1]:
            self._played = _longer(self._played, needed - self._played.shape[1])
        room = self._played.shape[1]
        self._safe_length = room - self.records.shape[1] if room < self._most_played else math.inf
        ours = self._envs.observations, self._envs.rewards, self.cursors, self.records, self.outcomes, self._played
        return self.first_stream, self._vector_size, *ours

    def closing_call(self, steps: int, *out: Array) -> Call:
        """For fragments of `steps` in all, which compiled code closes into `out`. Call `note_closed` after them."""
        return self._calls.of(acting.close_fragment, *self._of_closing(steps), *out)

    def note_closed(self) -> None:
        self._longest_episode, self._close = int(self.cursors[:, EARLIER_STEPS].max()), None

    def played(self, slot: int) -> Floats | None:
        """The actions of its episode so far, unless they are too many. Call this between fragments."""
        steps = self.cursors[slot, EARLIER_STEPS]
        return None if steps > self._most_played else self._played[slot, :steps].copy()

    def set_played(self, slot: int, actions: Floats) -> None:
        if len(actions) > self._played.shape[1]:
            self._played = _longer(self._played, len(actions) - self._played.shape[1])
        self._played[slot, : len(actions)] = actions
        self.cursors[slot, [EARLIER_STEPS, FIRST_STEP]] = len(actions)
        self._longest_episode, self._close = max(self._longest_episode, len(actions)), None


def _longer(array: Array, lacking: int) -> Array:
    """At least doubled, so that growing costs little in all."""
    return np.pad(array, ((0, 0), (0, max(lacking, array.shape[1])), (0, 0)))
