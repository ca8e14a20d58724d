"""An env of several agents played at random, with the checks that training applies."""

import collections
from collections.abc import Callable
from time import perf_counter
from typing import Any

import numpy as np

from covey.common.errors import EnvError
from covey.common.global_random import GlobalRandom
from covey.envs.actions import action_decoder, action_shape, random_row
from covey.envs.agents import masks
from covey.envs.agents.adapter import AgentsEnv, Cast, Declared
from covey.envs.agents.episode import Seat
from covey.envs.agents.game import Game
from covey.envs.agents.viewer import Viewer
from covey.envs.batch.protocol import TRUNCATED
from covey.envs.checking_encoder import CheckingEncoder
from covey.envs.observations import BadValueError
from covey.envs.random_play import NewEncoder
from covey.envs.spaces import SpaceData

Declare = Callable[[Any, Declared], Declared]  # an agent's spaces, from its name and those that the env gives it


class RandomSeat:
    def __init__(
        self,
        observed: SpaceData,
        acted: SpaceData,
        mask_key: str | None,
        mask_in_info: bool,
        new_encoder: NewEncoder | None,
    ) -> None:
        self.spaces, self.mask_in_info = (observed, acted), mask_in_info
        self.shape, self.decode = action_shape(acted), action_decoder(acted)
        seen = masks.with_mask_space(mask_key, observed, acted) if mask_key and mask_in_info else observed
        encoder = new_encoder(seen, acted) if new_encoder else CheckingEncoder(seen, mask_key, self.shape.choices)
        self.encoder = encoder
        self.viewer = Viewer(encoder, mask_key, mask_in_info, bool(self.shape.choices))
        self.row = np.zeros(encoder.width, np.float32)


class RandomAgents:
    """Owns one env, and the copy of the global random state that it was made under."""

    def __init__(
        self,
        env: AgentsEnv,
        global_random: GlobalRandom,
        seed: int,
        mask_key: str | None,
        declare: Callable[[Cast], Declare] | None,
        new_encoder: NewEncoder | None = None,
    ) -> None:
        self.env, self._globals, self._rng = env, global_random, np.random.default_rng(seed)
        self._seed: int | None = seed
        with global_random:
            self.cast = env.cast
        self._mask_key, self._declare = mask_key, declare and declare(self.cast)
        self._new_encoder = new_encoder
        self._game = Game(0, self._seat)
        self._game.attach(env, None)
        self._game.is_over = True
        self.players: dict[Any, RandomSeat] = {}
        self.step_seconds: list[float] = []
        self.episodes: list[tuple[float, int]] = []
        self.returns: dict[Any, list[float]] = collections.defaultdict(list)
        self.at_once: set[int] = set()  # how many agents have acted in one step
        self.has_leavers = False

    def player_for(self, agent: Any, observation: Any = None) -> RandomSeat:
        if agent not in self.players:
            own = self.cast.spaces.get(agent) or self.env.spaces(agent, observation)
            observed, acted = self._declare(agent, own) if self._declare else own
            if not (observed and acted):
                lacking = "action_space" if observed else "observation_space"
                raise EnvError(f"{self.env.name} has no {lacking} for agent {agent!r}. Set {lacking}s in __init__.")
            in_info = masks.is_in_info(self._mask_key, self.cast.info_keys, observed, acted)
            self.players[agent] = RandomSeat(observed, acted, self._mask_key, in_info, self._new_encoder)
        return self.players[agent]

    def _seat(self, game: Game, seat: Seat) -> None:
        seat.player = self.player_for(seat.agent, seat.observation)

    def step(self) -> bytes:
        """Take one step, after a reset if one is due. Returns what was seen, for comparing runs."""
        try:
            with self._globals:
                return self._step()
        except BadValueError as error:
            raise EnvError(f"{self.env.name}, {self.where}: {error}.") from None

    @property
    def where(self) -> str:
        return f"step {self._game.length} of episode {self._game.episodes_begun}"

    def _step(self) -> bytes:
        game, seen = self._game, b""
        if game.is_over:
            game.begin_episode(self._seed, None)
            self._seed = None
        for seat in game.due:
            player: RandomSeat = seat.player
            player.viewer.write(seat, player.row)
            player.viewer.inspect(seat, player.row, self.where)
            seen += player.row.tobytes()
            row = random_row(player.shape, player.row[player.viewer.encoder.mask], self._rng)
            seat.action = next(iter(player.decode(row[None])))
        self.at_once.add(len(game.due))
        started = perf_counter()
        ended = game.step()
        self.step_seconds.append(perf_counter() - started)
        for seat in ended:
            if seat.ending == TRUNCATED and game.has_observed(seat):
                seat.player.viewer.write_final(seat, seat.player.row)
        self.has_leavers |= bool(ended) and not game.is_over
        if game.is_over:
            self.episodes.append((game.total_reward, game.length))
            for agent, seat in game.seats.items():
                self.returns[agent].append(seat.total_reward)
        return seen + repr(game.reward_so_far).encode()

    def close(self) -> None:
        self.env.close()
