"""An env played by a random policy that obeys action masks, with the checks that training applies."""

import math
from collections.abc import Callable, Mapping
from time import perf_counter
from typing import Any

import numpy as np

from covey.common.errors import EnvError
from covey.common.global_random import GlobalRandom
from covey.common.wording import brief
from covey.envs.actions import action_decoder, action_shape, random_row
from covey.envs.adapter import AdaptedEnv, Step
from covey.envs.checking_encoder import CheckingEncoder
from covey.envs.observations import BadValueError, ObservationEncoder
from covey.envs.spaces import SpaceData

NewEncoder = Callable[[SpaceData, SpaceData], ObservationEncoder]  # from the spaces of observations and of actions
SEVERAL_REWARDS = (
    "For several agents, subclass MultiAgentEnv or use PettingZoo, and give each agent one number, in a dict by agent "
    "(see docs/multi-agent.md). For several objectives, return their weighted sum, and put the parts in info"
)


def as_reward(reward: Any) -> float:
    """A finite float from a number, or from an array that holds exactly one."""
    try:
        value = float(reward.item() if getattr(reward, "shape", ()) else reward)
    except (TypeError, ValueError, RuntimeError):
        raise BadValueError(f"reward is {brief(reward)}, not a single number{_reward_advice(reward)}") from None
    if not math.isfinite(value):
        raise BadValueError(f"reward is {value}")
    return value


def _reward_advice(reward: object) -> str:
    if isinstance(reward, Mapping | tuple | list) or hasattr(reward, "shape"):
        return f". {SEVERAL_REWARDS}"
    return ""


class RandomPlayer:
    """Owns one env, and the copy of the global random state that it was made under."""

    def __init__(
        self,
        env: AdaptedEnv,
        global_random: GlobalRandom,
        seed: int,
        mask_key: str | None,
        new_encoder: NewEncoder | None = None,
    ) -> None:
        self.env, self._globals, self._rng = env, global_random, np.random.default_rng(seed)
        self._seed: int | None = seed
        self._shape, self._decode = action_shape(env.action_space), action_decoder(env.action_space)
        if new_encoder:
            self.encoder = new_encoder(env.observation_space, env.action_space)
        else:
            self.encoder = CheckingEncoder(env.observation_space, mask_key, self._shape.choices)
        self._row = np.zeros(self.encoder.width, np.float32)
        self._length, self._return = 0, 0.0
        self.step_seconds: list[float] = []
        self.episodes: list[tuple[float, int]] = []

    def step(self) -> bytes:
        """Take one step, after a reset if one is due. Returns what was seen, for comparing runs."""
        try:
            with self._globals:
                return self._step()
        except BadValueError as error:
            raise EnvError(f"{self.env.name}, {self.where}: {error}.") from None

    @property
    def where(self) -> str:
        return f"step {self._length} of episode {len(self.episodes) + 1}"

    def _step(self) -> bytes:
        action = self._next_action()
        started = perf_counter()
        outcome = self.env.step(action)
        seconds = perf_counter() - started
        self.step_seconds.append((self.env.is_compiled and self.env.unwrapped._core.step_seconds) or seconds)
        return self.note(outcome)

    def choose(self) -> Any:
        """The next action, for a caller that steps the env itself, and then calls `note`."""
        with self._globals:
            return self._next_action()

    def _next_action(self) -> Any:
        if not self._length:
            self.encoder.write(self.env.reset(self._seed)[0], self._row)
            self._seed = None
        self.encoder.inspect(self._row, self.where)
        return self._draw_action()

    def note(self, outcome: Step) -> bytes:
        observation, reward, terminated, truncated, _ = outcome
        seen = self._row.tobytes()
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
        return next(iter(self._decode(random_row(self._shape, self._row[self.encoder.mask], self._rng)[None])))

    def close(self) -> None:
        self.env.close()
