"""`covey eval` in an env of several agents. Who plays whom follows from the steps that the checkpoint has counted."""

import collections
import statistics
from collections.abc import Callable
from typing import Any

import numpy as np

from covey.common.errors import ConfigError, CoveyError, EnvError
from covey.common.wording import listed
from covey.envs.actions import action_shape
from covey.envs.agents.adapter import AgentsEnv
from covey.envs.agents.episode import Seat
from covey.envs.agents.game import Game
from covey.envs.batch.protocol import EpisodeSummary
from covey.envs.observations import BadValueError
from covey.envs.scripted import RANDOM, CheckedPlayer, Script, Surroundings
from covey.envs.spaces import space_text
from covey.rl.checkpoint import Stored, stored_policy
from covey.rl.iteration import OTHERS
from covey.rl.policy.policy import Policy
from covey.rl.self_play import tally

OPPONENT = "the opponent"


def usual_policy(stored: Stored, agent: Any, chosen: str | None = None) -> str:
    """The one that has played it most, other than the chosen one if there is any other."""
    known: list[str] = [*stored.state["policies"], *stored.state.get("scripts", ())]
    seats = {name: own for name, own in stored.seats.items() if name in known}
    for key in (str(agent), OTHERS):
        if steps := {name: own[key] for name, own in seats.items() if key in own}:
            return max(steps, key=lambda name: (name != chosen, steps[name]))
    if len(known) > 1 and str(agent) not in known:
        raise ConfigError(f"No policy has played the agent {agent!r}. Name one with --policy and --opponent.")
    return str(agent) if len(known) > 1 else known[0]


class Seats:
    def __init__(self, stored: Stored, env: AgentsEnv, policy_id: str | None, opponent: str | None, seed: int) -> None:
        self._stored, self._env, self._seed, self._rng = stored, env, seed, np.random.default_rng(seed)
        self._opponent = opponent or (RANDOM if "self_play" in stored.state else None)
        self._chosen = stored.policy_name(policy_id) if policy_id or self._opponent else None
        self._policies: dict[str, Policy] = {}
        self._agents, self._stand_ins = list(env.cast.spaces), set[str]()
        own = [agent for agent in self._agents if self._has_played(self._chosen, agent)] or self._agents
        has_rivals = self._opponent or len(stored.seats) > 1
        # A policy that has played every seat takes them in turn, or there would be nobody to play against.
        self._turns = [[agent] for agent in own] if own == self._agents and has_rivals else [own]
        self._turn: list[Any] = []
        self._episodes: list[tuple[str, EpisodeSummary]] = []

    def _has_played(self, name: str | None, agent: Any) -> bool:
        return str(agent) in self._stored.seats.get(name or "", ())

    def _seat(self, game: Game, seat: Seat) -> None:
        is_chosen = self._chosen is not None and seat.agent in self._turn
        name = (
            self._chosen
            if self._chosen and is_chosen
            else self._opponent or usual_policy(self._stored, seat.agent, self._chosen)
        )
        seat.policy = OPPONENT if self._opponent and not is_chosen else name
        observed, acted = self._env.spaces(seat.agent, seat.observation)
        if name in self._stored.state["policies"]:
            if name not in self._policies:
                self._policies[name] = stored_policy(self._stored, name, self._rng)
            seat.player, own = self._policies[name], self._stored.description(name).action_space
            seat.player.reset(agent_id=seat.agent)
            if acted and action_shape(acted) != action_shape(own):
                raise ConfigError(
                    f"The policy {name!r} acts in {space_text(own)}, and agent {seat.agent!r} in {space_text(acted)}."
                )
            return
        if name != self._opponent and name != RANDOM:
            self._stand_ins.add(name)
        first = self._stored.description(next(iter(self._stored.state["policies"])))
        around = Surroundings(observed, acted or first.action_space, first.action_mask_key, self._rng)
        seat.player = CheckedPlayer(Script.of(self._opponent or RANDOM, "--opponent"), around, "opponent")
        seat.player.begin(self._env, seat.agent)

    def play(self, episodes: int, explore: bool, limit: int, show: Callable[[], None]) -> list[tuple[float, int]]:
        self._env.time_limit, own_limit = min(limit, self._env.time_limit or limit), self._env.time_limit
        game = Game(0, self._seat)
        game.attach(self._env, None)
        try:
            for number in range(episodes):
                self._turn = self._turns[number % len(self._turns)]
                game.begin_episode(None if number else self._seed, None)
                while not game.is_over:
                    show()
                    for seat in game.due:
                        seat.action = _action(seat, explore)
                    game.step()
                show()
                self._episodes.append((listed(self._turn, most=3), game.summary()))
        except BadValueError as error:
            raise EnvError(f"{self._env.name}, step {game.length}: {error}.") from None
        except CoveyError:
            raise
        except Exception as error:
            raise EnvError(f"{self._env.name} raised {type(error).__name__}: {error}") from error
        finally:
            self._env.time_limit = own_limit
        return [(episode.total_reward, episode.length) for _, episode in self._episodes]

    def lines(self) -> list[tuple[str, str]]:
        returns: dict[str, list[tuple[str, float]]] = collections.defaultdict(list)
        for _, episode in self._episodes:
            for agent, name, total in episode.agents:
                returns[name].append((agent, total))
        lines = []
        for name, own in returns.items():
            agents, totals = zip(*own, strict=True)
            who = f"{self._opponent if name == OPPONENT else name}, as {listed(dict.fromkeys(agents), most=3)}"
            lines.append(("Policy", f"{who}: mean return {statistics.fmean(totals):.6g} for each agent"))
        for seat in dict.fromkeys(seat for seat, _ in self._episodes) if self._chosen and self._opponent else ():
            won, drawn, lost = tally((episode for own, episode in self._episodes if own == seat), self._chosen or "")
            lines.append(("Games", f"as {seat}: {won:,} won, {drawn:,} drawn and {lost:,} lost"))
        if self._stand_ins:
            names = listed(map(repr, sorted(self._stand_ins)))
            lines.append(
                ("Note", f"Random play stood in for {names}, which is code. Give it with --opponent module:function.")
            )
        return lines


def _action(seat: Seat, explore: bool) -> Any:
    if isinstance(seat.player, Policy):
        return seat.player.act(seat.observation, explore, seat.reward, agent_id=seat.agent, info=seat.info)
    return seat.player.action(seat.player.row(seat.observation, seat.reward, seat.info))
