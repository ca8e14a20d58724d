"""Episodes as a Parquet table with a row for each step, which also holds its spaces."""

import functools
import json
import operator
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any

import numpy as np

from covey.common.arrays import Array
from covey.common.errors import EnvError
from covey.common.notices import notify
from covey.envs.actions import action_decoder, action_row, within_bounds
from covey.envs.agents import masks
from covey.envs.agents.adapter import ONLY_AGENT, AgentsEnv
from covey.envs.agents.episode import Seat
from covey.envs.agents.game import Game
from covey.envs.agents.play import turns
from covey.envs.batch.protocol import TERMINATED, TRUNCATED, EpisodeSummary
from covey.envs.observations import ObservationEncoder
from covey.envs.spaces import SpaceData, leaves
from covey.rl.offline.data_set import RECORDED
from covey.rl.offline.files import CHUNK_BYTES
from covey.rl.offline.table import needed


def _flat(space: SpaceData, value: Any, dtype: Any) -> Array:
    parts = [np.ravel(functools.reduce(operator.getitem, path, value)) for path, _ in leaves(space)]
    return np.concatenate(parts, dtype=dtype, casting="unsafe")


class Recorder:
    """`choose` gives a seat's action, as the env takes it."""

    def __init__(self, env: AgentsEnv, choose: Callable[[Seat], Any], mask_key: str | None) -> None:
        self._env, self._choose, self._is_single = env, choose, list(env.cast.spaces) == [ONLY_AGENT]
        self._mask_key = mask_key if mask_key in env.cast.info_keys and not self._is_single else None
        spaces = [observed for observed, _ in env.cast.spaces.values() if observed]
        self._dtype = np.result_type(np.uint8, *(leaf.get("dtype", "int32") for s in spaces for _, leaf in leaves(s)))
        self._encoders: dict[Any, ObservationEncoder] = {}

    def _spaces(self, seat: Seat) -> tuple[SpaceData, SpaceData]:
        observed, acted = self._env.cast.spaces.get(seat.agent) or self._env.spaces(seat.agent, seat.observation)
        if not (observed and acted):
            raise EnvError(f"{self._env.name} gives agent {seat.agent!r} no spaces, which a recording needs.")
        return observed, acted

    def _observed(self, seat: Seat) -> Array:
        (space, acted), observation, key = self._spaces(seat), seat.observation, self._mask_key
        if key and masks.is_in_info(key, [key], space, acted):
            space = masks.with_mask_space(key, space, acted)
            observation = masks.with_mask(
                key, space["parts"][space["keys"].index(key)]["shape"][0], observation, seat.info
            )
        if not (encoder := self._encoders.get(seat.agent)):
            encoder = self._encoders[seat.agent] = ObservationEncoder(space)
        encoder.require_finite(encoder.encode(observation))
        return _flat(space, observation, self._dtype)

    def _act(self, seat: Seat) -> tuple[int, Array, Array]:
        observation, space = self._observed(seat), self._spaces(seat)[1]
        seat.action = self._choose(seat)
        row = action_row(space, seat.action)
        if ((clipped := within_bounds(space, row)) != row).any():
            notify("Some actions were outside the action_space. They were clipped to it.")
            seat.action = next(iter(action_decoder(space, rescale=False)(clipped[None].astype(np.float32))))
        return seat.steps, observation, _flat(space, seat.action, np.float64)

    def _schema(self) -> Any:
        arrow, cast = needed("pyarrow"), self._env.cast
        seen = arrow.list_(arrow.from_numpy_dtype(self._dtype))
        fields = {"episode": "int64", **({} if self._is_single else {"agent_id": "string"}), "t": "int64", "obs": seen}
        fields |= {"action": arrow.list_(arrow.float64()), "reward": "float64", "terminated": "bool"}
        spaces = [[agent if type(agent) is int else str(agent), *own] for agent, own in cast.spaces.items()]
        facts = {"env": cast.env_name, "spaces": spaces, "info_keys": [self._mask_key] if self._mask_key else []}
        return arrow.schema(fields | {"truncated": "bool", "next_obs": seen}, {RECORDED: json.dumps(facts)})

    def write(self, path: Path, game: Game, episodes: int, seed: int) -> Generator[EpisodeSummary, None, None]:
        """`path` holds whole rows wherever this is stopped."""
        schema, rows, size = self._schema(), [], 0
        with needed("pyarrow.parquet").ParquetWriter(path, schema, compression="zstd") as writer:
            try:
                for number in range(episodes):
                    for seat, (step, observation, action), reward, ending in turns(
                        game, None if number else seed, self._act
                    ):
                        following = self._observed(seat) if ending == TRUNCATED and game.has_observed(seat) else None
                        agent, ends = (
                            [] if self._is_single else [str(seat.agent)],
                            (ending == TERMINATED, ending == TRUNCATED),
                        )
                        rows.append((number, *agent, step, observation, action, reward, *ends, following))
                        if (size := size + observation.nbytes + 500) > 4 * CHUNK_BYTES:
                            _flush(writer, rows)
                            size = 0
                    yield game.summary()
            finally:
                _flush(writer, rows)


def _flush(writer: Any, rows: list[Any]) -> None:
    if rows:
        writer.write_table(needed("pyarrow").table(list(map(list, zip(*rows, strict=True))), schema=writer.schema))
        rows.clear()
