"""An env played by a random policy that obeys action masks, with the checks that training applies."""

import math
from collections.abc import Callable
from time import perf_counter
from typing import Any

import numpy as np

from covey.common.errors import EnvError
from covey.common.global_random import GlobalRandom
from covey.common.wording import brief
from covey.envs.actions import action_decoder, action_shape
from covey.envs.adapter import AdaptedEnv
from covey.envs.observations import BadValueError, ObservationEncoder


def as_reward(reward: Any) -> float:
    """A finite float from a number, or from an array that holds exactly one."""
    try:
        value = float(reward.item() if getattr(reward, "shape", ()) else reward)
    except (TypeError, ValueError, RuntimeError):
        raise BadValueError(f"reward is {brief(reward)}, not a single number") from None
    if not math.isfinite(value):
        raise BadValueError(f"reward is {value}")
    return value


class RandomPlayer:
    """Owns one env and its own copy of the global random state."""

    def __init__(self, make: Callable[[], AdaptedEnv], seed: int, mask_key: str | None) -> None:
        self._globals = GlobalRandom(np.random.SeedSequence(seed))
        self._rng = np.random.default_rng(seed)
        self._seed: int | None = seed
        with self._globals:
            self.env = make()
        try:
            self._shape = action_shape(self.env.action_space)
            self._decode = action_decoder(self.env.action_space)
            self.encoder = ObservationEncoder(self.env.observation_space, mask_key, self._shape.choices)
        except EnvError:
            self.close()
            raise
        self._row = np.zeros(self.encoder.size, np.float32)
        self._length, self._return = 0, 0.0
        self.step_seconds: list[float] = []
        self.episodes: list[tuple[float, int]] = []

    def step(self) -> bytes:
        """Take one step, after a reset if one is due. Returns what was seen, for comparing runs."""
        try:
            with self._globals:
                return self._step()
        except BadValueError as error:
            raise EnvError(f"{self.env.name}, {self._where}: {error}.") from None

    @property
    def _where(self) -> str:
        return f"step {self._length} of episode {len(self.episodes) + 1}"

    def _step(self) -> bytes:
        if not self._length:
            self.encoder.write(self.env.reset(self._seed)[0], self._row)
            self._seed = None
        self.encoder.inspect(self._row, self._where)
        seen, action = self._row.tobytes(), self._draw_action()
        started = perf_counter()
        observation, reward, terminated, truncated, _ = self.env.step(action)
        self.step_seconds.append(perf_counter() - started)
        self._length += 1
        self._return += as_reward(reward)
        seen += repr(self._return).encode()
        if terminated or truncated or self._length == self.env.time_limit:
            self.episodes.append((self._return, self._length))
            self._length, self._return = 0, 0.0
        else:
            self.encoder.write(observation, self._row)
        return seen

    def _draw_action(self) -> Any:
        mask, start, picks = self._row[self.encoder.mask], 0, []
        for size in self._shape.choices:
            allowed = np.flatnonzero(mask[start : start + size]) if len(mask) else range(size)
            picks.append(allowed[int(self._rng.random() * len(allowed))])
            start += size
        row = np.array([[*picks, *self._rng.uniform(-1, 1, self._shape.continuous)]], np.float32)
        return next(iter(self._decode(row)))

    def close(self) -> None:
        self.env.close()
