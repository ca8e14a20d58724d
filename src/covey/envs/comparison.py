"""Two envs played side by side, from the same seeds and with the same random actions."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import numpy as np

from covey.common.arrays import Doubles
from covey.common.errors import CoveyError, EnvError
from covey.common.global_random import GlobalRandom
from covey.common.watchdog import Watchdog
from covey.envs.actions import action_decoder, action_shape, random_row
from covey.envs.adapter import AdaptedEnv
from covey.envs.checking_encoder import CheckingEncoder
from covey.envs.observations import BadValueError, ObservationEncoder
from covey.envs.random_play import as_reward
from covey.envs.spaces import space_text, without_bounds

TOLERANCE = 1e-4  # of the largest size that a value has had


@dataclass
class Agreement:
    steps: int = 0
    episodes: int = 0
    largest_difference: float = 0.0  # in the same measure
    difference: str = ""  # the first beyond the tolerance


class _Side:
    def __init__(self, env: AdaptedEnv, encoder: ObservationEncoder) -> None:
        self.env, self._encoder, self._globals = env, encoder, GlobalRandom(np.random.SeedSequence(0))
        self._decode, self.length, self.has_ended = action_decoder(env.action_space), 0, False

    @contextlib.contextmanager
    def _playing(self) -> Iterator[None]:
        try:
            with self._globals:
                yield
        except BadValueError as error:
            raise EnvError(f"{self.env.name}, step {self.length}: {error}.") from None
        except CoveyError:
            raise
        except Exception as error:
            raise EnvError(f"{self.env.name} raised {type(error).__name__}: {error} (step {self.length})") from error

    def _seen(self, observation: Any) -> dict[str, float]:
        self.row = self._encoder.encode(observation)
        return self._encoder.by_name(self.row)

    def reset(self, seed: int) -> dict[str, float]:
        self.length, self.has_ended = 0, False
        with self._playing():
            return self._seen(self.env.reset(seed)[0])

    def step(self, row: Doubles) -> dict[str, Any]:
        with self._playing():
            self.action = next(iter(self._decode(row[None].astype(np.float32))))
            observation, reward, terminated, truncated, info = self.env.step(self.action)
            self.length += 1
            truncated = bool(truncated or self.length == self.env.time_limit) and not terminated
            self.has_ended = bool(terminated or truncated)
            numbers = {
                f"info[{k!r}]": float(v) for k, v in (info or {}).items() if isinstance(v, int | float | np.number)
            }
            ending = {"reward": as_reward(reward), "terminated": bool(terminated), "truncated": truncated}
            return self._seen(observation) | ending | numbers


def compare(
    envs: list[AdaptedEnv], mask_key: str | None, seconds: float, episodes: int, watchdog: Watchdog
) -> Agreement:
    """Up to so many seconds and episodes. The numbers in `info` that both give are compared too."""
    first, second = envs
    for role in ("observation_space", "action_space"):
        spaces = [getattr(env, role) for env in envs]
        if (
            (spaces[0] != spaces[1])
            if role == "action_space"
            else without_bounds(spaces[0]) != without_bounds(spaces[1])
        ):
            return Agreement(difference=f"Its {role} is {space_text(spaces[0])}, against {space_text(spaces[1])}")
    if first.time_limit and second.time_limit and first.time_limit != second.time_limit:  # play may never show it
        return Agreement(difference=f"Its time limit is {first.time_limit:,} steps, against {second.time_limit:,}")
    shape, rng, found = action_shape(first.action_space), np.random.default_rng(0), Agreement()
    encoder, deadline = CheckingEncoder(first.observation_space, mask_key, shape.choices), perf_counter() + seconds
    sides, sizes = (_Side(first, encoder), _Side(second, encoder)), dict[str, float]()
    while not found.difference and (not found.steps or (perf_counter() < deadline and found.episodes < episodes)):
        watchdog.feed()
        if sides[0].has_ended or not (found.steps or sizes):
            ours, theirs = (side.reset(found.episodes) for side in sides)
            where = f"After reset(seed={found.episodes})"
        else:
            row: Any = random_row(shape, sides[0].row[encoder.mask], rng)
            ours, theirs = (side.step(row) for side in sides)
            where = f"At step {sides[0].length:,} after reset(seed={found.episodes}), with action {sides[0].action}"
            found.steps, found.episodes = found.steps + 1, found.episodes + sides[0].has_ended
        for name in (name for name in ours if name in theirs):
            sizes[name] = max(sizes.get(name, 0), abs(ours[name]), abs(theirs[name]))
            gap = 0.0 if ours[name] == theirs[name] else abs(ours[name] - theirs[name]) / (sizes[name] or 1)
            if not gap <= TOLERANCE:
                values = (
                    str(value) if isinstance(value, bool) else f"{value:.7g}" for value in (ours[name], theirs[name])
                )
                found.difference = f"{where}, {name} is {', against '.join(values)}"
                break
            found.largest_difference = max(found.largest_difference, gap)
    return found
