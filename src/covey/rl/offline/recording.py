"""Episodes as a Parquet table with a row for each step, which also holds its spaces. Text is not recorded."""

import functools
import json
import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from covey.common.arrays import Array
from covey.common.errors import EnvError
from covey.common.notices import notify
from covey.envs.actions import action_decoder, action_row, within_bounds
from covey.envs.agents import masks
from covey.envs.agents.adapter import ONLY_AGENT, AgentsEnv, Declared
from covey.envs.agents.episode import Seat
from covey.envs.agents.game import Game
from covey.envs.agents.play import turns
from covey.envs.batch.protocol import TERMINATED, TRUNCATED, EpisodeSummary
from covey.envs.fields import numeric_part
from covey.envs.observations import BadValueError, ObservationEncoder
from covey.envs.spaces import SpaceData, leaves
from covey.rl.offline.choosing import Choice
from covey.rl.offline.columns import needed
from covey.rl.offline.files import RECORDED
from covey.rl.offline.growing_file import GrowingFile
from covey.rl.offline.values import require_no_sequence
from covey.rl.policy.log_format import LogFormat


def stored_dtype(spaces: list[SpaceData]) -> np.dtype[Any]:
    """One that holds what training would see. An env may return fractions for a Box that it declares as integers."""
    dtypes: list[np.dtype[Any]] = [np.dtype(np.uint8)]
    for space in spaces:
        for _, leaf in leaves(space):
            dtypes.append(np.dtype(leaf.get("dtype", "int32")))
            is_image = leaf.get("dtype") == "uint8" and len(leaf.get("shape", ())) > 1
            if "n" not in leaf and not is_image:
                dtypes.append(np.dtype(np.float32))
    if not spaces:
        return np.dtype(np.float64)
    return np.result_type(*dtypes)


def flat(space: SpaceData, value: Any, dtype: Any) -> Array:
    parts = [np.ravel(functools.reduce(operator.getitem, path, value)) for path, _ in leaves(space)]
    return np.concatenate(parts, dtype=dtype, casting="unsafe")


def stored_observation(encoder: ObservationEncoder, space: SpaceData, observation: Any, dtype: np.dtype[Any]) -> Array:
    encoder.require_finite(encoder.encode(observation))
    stored = flat(space, observation, dtype)
    if dtype.kind != "f":
        exact = flat(space, observation, np.float64)
        for value in exact[exact != stored][:1]:
            raise BadValueError(f"the observation holds {value:g}, which is no {dtype}. Declare its Box as float32")
    return stored


def recording_schema(
    env_name: str,
    spaces: Mapping[Any, Declared],
    dtype: np.dtype[Any],
    *,
    episode_type: str = "int64",
    mask_key: str | None = None,
    log_format: LogFormat | None = None,
    has_durations: bool,
    has_probabilities: bool,
) -> Any:
    """`spaces` are by agent, and `dtype` is that of the observations."""
    arrow = needed("pyarrow")
    seen = arrow.list_(arrow.from_numpy_dtype(dtype))
    fields = {"episode": episode_type}
    if list(spaces) != [ONLY_AGENT]:
        fields["agent_id"] = "string"
    fields |= {"t": "int64", "obs": seen, "action": arrow.list_(arrow.float64()), "reward": "float64"}
    fields |= {"terminated": "bool", "truncated": "bool", "next_obs": seen}
    if has_durations:
        fields["step_duration"] = "float64"
    if has_probabilities:
        fields["action_prob"] = "float64"
    listed = [[agent if type(agent) is int else str(agent), *own] for agent, own in spaces.items()]
    facts: dict[str, Any] = {"env": env_name, "spaces": listed, "info_keys": [mask_key] if mask_key else []}
    if log_format:
        facts["log_format"] = log_format.stored()
    return arrow.schema(fields, {RECORDED: json.dumps(facts)})


class Recorder:
    def __init__(
        self, env: AgentsEnv, choose: Callable[[Seat], Choice], mask_key: str | None, has_probabilities: bool
    ) -> None:
        self._has_probabilities = has_probabilities
        self._env, self._choose, self._is_single = env, choose, list(env.cast.spaces) == [ONLY_AGENT]
        self._mask_key = mask_key if mask_key in env.cast.info_keys and not self._is_single else None
        spaces = [numeric_part(observed) for observed, _ in env.cast.spaces.values() if observed]
        for space in spaces:
            require_no_sequence(space)
        self._dtype = stored_dtype(spaces)
        self._encoders: dict[Any, ObservationEncoder] = {}

    def _spaces(self, seat: Seat) -> tuple[SpaceData, SpaceData]:
        observed, acted = self._env.cast.spaces.get(seat.agent) or self._env.spaces(seat.agent, seat.observation)
        if not (observed and acted):
            raise EnvError(f"{self._env.name} gives agent {seat.agent!r} no spaces, which a recording needs.")
        return numeric_part(observed), acted

    def _observed(self, seat: Seat) -> Array:
        (space, acted), observation, key = self._spaces(seat), seat.observation, self._mask_key
        if key and masks.is_in_info(key, [key], space, acted):
            space = masks.with_mask_space(key, space, acted)
            observation = masks.with_mask(
                key, space["parts"][space["keys"].index(key)]["shape"][0], observation, seat.info
            )
        if not (encoder := self._encoders.get(seat.agent)):
            encoder = self._encoders[seat.agent] = ObservationEncoder(space)
        return stored_observation(encoder, space, observation, self._dtype)

    def _act(self, seat: Seat) -> tuple[int, Array, Array, float | None]:
        observation, space = self._observed(seat), self._spaces(seat)[1]
        seat.action, probability = self._choose(seat)
        row = action_row(space, seat.action)
        if ((clipped := within_bounds(space, row)) != row).any():
            notify("Some actions were outside the action_space. They were clipped to it.")
            seat.action = next(iter(action_decoder(space, rescale=False)(clipped[None].astype(np.float32))))
        return seat.steps, observation, flat(space, seat.action, np.float64), probability

    def schema(self) -> Any:
        return recording_schema(
            self._env.cast.env_name,
            self._env.cast.spaces,
            self._dtype,
            mask_key=self._mask_key,
            has_durations=self._env.duration_key is not None,
            has_probabilities=self._has_probabilities,
        )

    def play_episode(self, file: GrowingFile, game: Game, number: int, seed: int | None) -> EpisodeSummary:
        """Its steps are on disk when this returns."""
        for seat, (step, observation, action, probability), reward, ending in turns(game, seed, self._act):
            following = None
            if ending == TRUNCATED and game.has_observed(seat):
                following = self._observed(seat)
            agent = [] if self._is_single else [str(seat.agent)]
            ends = ending == TERMINATED, ending == TRUNCATED
            row = [number, *agent, step, observation, action, reward, *ends, following]
            if (duration := game.time_since_action(seat)) is not None:
                row.append(duration)
            if self._has_probabilities:
                row.append(probability)
            file.add(tuple(row), observation.nbytes)
        file.save()
        return game.summary()
