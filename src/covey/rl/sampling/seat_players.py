"""Who plays each seat in a worker: a network, or a script."""

import collections
from typing import Any

import numpy as np

from covey.common.errors import EnvError
from covey.envs.agents.adapter import MOST_KNOWN_SPACES, Cast
from covey.envs.agents.episode import Seat
from covey.envs.agents.game import Game
from covey.envs.batch.owner import Owner
from covey.envs.scripted import CheckedPlayer, Surroundings
from covey.rl.agents.lineup import Seating
from covey.rl.sampling.actor import Duty
from covey.rl.sampling.agents_actor import AgentsActor
from covey.rl.sampling.recipe import WorkerRecipe
from covey.rl.sampling.tracks import Track


class SeatPlayers:
    """Actors and scripts are made when first needed, since a league may have hundreds that seldom play."""

    def __init__(self, recipe: WorkerRecipe, cast: Cast, envs: int, owner: Owner, rng: np.random.Generator) -> None:
        self._recipe, self._owner, self._rng, self._at_once = recipe, owner, rng, envs * len(cast.spaces)
        self._lineup, self.seating = recipe.lineup, Seating(recipe.lineup, cast, recipe.settings.action_mask_key)
        self.spaces = self.seating.networks()
        self._actors: dict[tuple[str, bool | None], AgentsActor] = {}
        self._fitted: set[tuple[int, Any, str]] = set()
        self._idle: dict[str, list[CheckedPlayer]] = collections.defaultdict(list)

    def has(self, name: str) -> bool:
        return name in self.seating.roles or name in self._lineup.versions

    def is_recorded(self, name: str) -> bool:
        return name in self._lineup.trained and not self._recipe.is_evaluation

    def actor(self, name: str, explores: bool | None = None) -> AgentsActor:
        if not (actor := self._actors.get((name, explores))):
            recipe, original = self._recipe, self._lineup.versions.get(name, name)
            settings, overrides = recipe.settings.of_policy(original), self.seating.roles[original].overrides
            usually = recipe.explore and overrides.get("explore", True) if recipe.is_evaluation else settings.explore
            duty = Duty(settings, bool(usually if explores is None else explores), self.is_recorded(name))
            description = recipe.describe(settings, self.spaces[original])
            actor = self._actors[name, explores] = AgentsActor(description, duty, self._at_once, self._owner)
        return actor

    def seat(self, game: Game, seat: Seat, name: str) -> None:
        if not self.has(name):
            raise self.seating.unknown(name, seat.agent)
        seat.policy, seat.player, original = name, Track(), self._lineup.versions.get(name, name)
        if self.seating.roles[original].script:
            seat.player.script = self._script_for(game, seat)
            seat.player.script.begin(game.env, seat.agent)
        elif (game.index, seat.agent, original) not in self._fitted:
            self.seating.require_fit(original, self.spaces[original], seat.agent, self._own_spaces(game, seat))
            if len(self._fitted) > MOST_KNOWN_SPACES:
                self._fitted.clear()
            self._fitted.add((game.index, seat.agent, original))

    def _own_spaces(self, game: Game, seat: Seat) -> Any:
        if seat.observation is None and seat.agent in self.seating.cast.spaces:
            return self.seating.cast.spaces[seat.agent]
        return game.env.spaces(seat.agent, seat.observation)

    def _script_for(self, game: Game, seat: Seat) -> CheckedPlayer:
        observed, acted = self.seating.spaces_of(seat.policy, seat.agent, self._own_spaces(game, seat))
        if acted is None and len({repr(spaces.actions) for spaces in self.spaces.values()}) == 1:
            acted = next(iter(self.spaces.values())).actions
        if acted is None:
            raise EnvError(f"{game.env.name} has no action_space for agent {seat.agent!r}. Give one in its PolicySpec.")
        idle = self._idle[seat.policy]
        for at, player in enumerate(idle):
            if player.spaces == (observed, acted):
                return idle.pop(at)
        around = Surroundings(observed, acted, self._recipe.settings.action_mask_key, self._rng)
        return CheckedPlayer(self.seating.roles[seat.policy].script, around, f"policy {self.shown_as(seat.policy)!r}")

    def release(self, game: Game) -> None:
        """Its episode is over, so its scripts can play another."""
        for seat in game.seats.values():
            if seat.player.script:
                self._idle[seat.policy].append(seat.player.script)
                seat.player.script = None

    def shown_as(self, name: str) -> str:
        return self._lineup.shown_as(name)
