"""The costs of steps in an env of several agents. A limit binds them together, so each is charged with all costs."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from covey.envs.agents.game import Game
from covey.envs.batch.episodes import Episode
from covey.rl.limits.limit import Limit
from covey.rl.limits.step_costs import CostMeter
from covey.rl.sampling.tracks import Track


class TeamCosts:
    """It watches a worker's games. As with its reward, an agent's row gets what comes until it next acts."""

    def __init__(self, limits: Sequence[Limit], game_of: Callable[[int], Game]) -> None:
        self._meter, self._game_of = CostMeter(limits), game_of

    def on_env_created(self, env: Any, env_index: int) -> None:
        pass

    def on_start(self, episode: Episode) -> None:
        self._meter.begin(episode)

    def on_step(self, episode: Episode) -> None:
        costs, have_acted = self._meter.costs_of_step(episode), episode.get_actions(-1)
        for agent, seat in self._game_of(episode.env_id).seats.items():
            track: Track = seat.player
            if agent in have_acted:
                track.open_costs = costs
            elif track.open_costs:
                track.open_costs = list(map(operator.add, track.open_costs, costs))

    def on_end(self, episode: Episode) -> None:
        self._meter.end(episode)
