"""Who plays which agent. For a checkpoint, that follows from the steps that it has counted."""

import collections
import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np

from covey.common.errors import ConfigError
from covey.common.wording import listed
from covey.envs.actions import action_shape
from covey.envs.agents.adapter import ONLY_AGENT, AgentsEnv
from covey.envs.agents.episode import Seat
from covey.envs.agents.game import Game
from covey.envs.batch.protocol import EpisodeSummary
from covey.envs.scripted import RANDOM, CheckedPlayer, Script, Surroundings
from covey.envs.spaces import space_text, value_count
from covey.report.text import value_text
from covey.report.winner import winning_checkpoint
from covey.rl.checkpoint import Stored, read_checkpoint, stored_policy
from covey.rl.iteration import OTHERS
from covey.rl.policy.policy import Policy
from covey.rl.self_play import tally
from covey.rl.settings import Settings
from covey.rl.warm_start.teacher import is_checkpoint

OPPONENT = "the opponent"
Player = Script | Stored


def find_player(given: Any, role: str) -> Player:
    """From "random", a function or its path, a checkpoint, or an experiment's folder."""
    is_path = isinstance(given, str) and ("/" in given or "\\" in given) and ".py:" not in given
    if is_path or is_checkpoint(given) or hasattr(given, "__fspath__"):
        return read_checkpoint(winning_checkpoint(given)[0])
    return Script.of(given, role)


def name_of(player: Player) -> str:
    if isinstance(player, Stored):
        return f"the checkpoint {player.folder.parent.name}/{player.folder.name}"
    return "random play" if player.is_random else str(player)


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


class Players:
    """A `substitute` takes the seats of the checkpoint's chosen policy, or of all its networks, or without one all."""

    def __init__(
        self,
        env: AgentsEnv,
        stored: Stored | None,
        substitute: Player | None = None,
        policy_id: str | None = None,
        opponent: Any = None,
        explore: bool = False,
    ) -> None:
        self._env, self._stored, self._substitute, self._explore = env, stored, substitute, explore
        self._agents, self._rng, self._stand_ins = list(env.cast.spaces), np.random.default_rng(), set[str]()
        if opponent and self._agents == [ONLY_AGENT]:
            raise ConfigError(f"--opponent needs an env of several agents, and {env.name} has one.")
        self._opponent = opponent or (RANDOM if stored and "self_play" in stored.state else None)
        self._chosen = stored.policy_name(policy_id) if stored and (policy_id or self._opponent) else None
        seats = stored.seats if stored else {}
        own = [agent for agent in self._agents if str(agent) in seats.get(self._chosen or "", ())] or self._agents
        # A policy that has played every seat takes them in turn, or there would be nobody to play against.
        self._turns = (
            [[agent] for agent in own] if own == self._agents and (self._opponent or len(seats) > 1) else [own]
        )
        self._turn: list[Any] = own
        self._made: dict[tuple[Any, ...], Policy | CheckedPlayer] = {}

    def begin(self, number: int, seed: int) -> None:
        self._turn = self._turns[number % len(self._turns)]
        self._rng.bit_generator.state = np.random.PCG64([seed, 1]).state  # players hold the generator

    def seat(self, game: Game, seat: Seat) -> None:
        player: Player | None
        name, is_chosen = "", self._chosen is not None and seat.agent in self._turn
        if not (stored := self._stored):
            player = self._substitute
        elif self._opponent and not is_chosen:
            name, is_known = (
                str(self._opponent),
                isinstance(self._opponent, str) and self._opponent in stored.state["policies"],
            )
            player = stored if is_known else Script.of(self._opponent, "--opponent")
        else:
            name = self._chosen if self._chosen and is_chosen else usual_policy(stored, seat.agent, self._chosen)
            player = stored if name in stored.state["policies"] else Script(RANDOM)
            self._stand_ins |= {name} - {RANDOM} if isinstance(player, Script) else set()
            if self._substitute and (is_chosen or (not self._chosen and player is stored)):
                player = self._substitute
        seat.policy = OPPONENT if self._opponent and not is_chosen else name
        if (key := (seat.policy, player is stored, seat.agent)) not in self._made:
            assert player
            self._made[key] = self._new_player(player, name, seat)
        own = seat.player = self._made[key]
        own.reset() if isinstance(own, Policy) else own.begin(self._env, seat.agent)

    def _new_player(self, player: Player, name: str, seat: Seat) -> Policy | CheckedPlayer:
        observed, acted = self._env.spaces(seat.agent, seat.observation)
        if isinstance(player, Stored):
            name = (
                name
                if name in player.state["policies"]
                else player.policy_name(usual_policy(player, seat.agent) if player.seats else None)
            )
            own = player.description(name)
            if acted and action_shape(acted) != action_shape(own.action_space):
                raise ConfigError(
                    f"The policy {name!r} acts in {space_text(own.action_space)}, and agent {seat.agent!r} in "
                    f"{space_text(acted)}."
                )
            if (
                self._agents == [ONLY_AGENT]
                and observed
                and not own.mask_in_info
                and value_count(observed) != value_count(own.observation_space)
            ):
                raise ConfigError(
                    f"The policy observes {space_text(own.observation_space)}, and {self._env.name} gives "
                    f"{space_text(observed)}."
                )
            return stored_policy(player, name, self._rng)
        first = self._stored.description(next(iter(self._stored.state["policies"]))) if self._stored else None
        if not (acted := acted or (first.action_space if first else None)):
            raise ConfigError(f"{self._env.name} gives agent {seat.agent!r} no action_space.")
        around = Surroundings(observed, acted, first.action_mask_key if first else Settings.action_mask_key, self._rng)
        label = "opponent" if player is not self._substitute else "baseline" if self._stored else "policy"
        return CheckedPlayer(player, around, label)

    def action(self, seat: Seat) -> Any:
        if isinstance(seat.player, Policy):
            return seat.player.act(seat.observation, self._explore, seat.reward, agent_id=seat.agent, info=seat.info)
        return seat.player.action(seat.player.row(seat.observation, seat.reward, seat.info))

    def own_return(self, episode: EpisodeSummary) -> float:
        """Of the chosen policy's seats in the last episode, or else of all agents."""
        names = set(map(str, self._turn))
        return (
            sum(total for agent, _, total in episode.agents if agent in names) if self._chosen else episode.total_reward
        )

    def lines(self, episodes: Sequence[EpisodeSummary]) -> list[tuple[str, str]]:
        returns: dict[str, list[tuple[str, float]]] = collections.defaultdict(list)
        for episode in episodes if self._agents != [ONLY_AGENT] else ():
            for agent, name, total in episode.agents:
                returns[name].append((agent, total))
        lines, opponent = [], getattr(self._opponent, "__name__", self._opponent)
        for name, own in returns.items():
            agents, totals = zip(*own, strict=True)
            who = f"{opponent if name == OPPONENT else name}, as {listed(dict.fromkeys(agents), most=3)}"
            lines.append(("Policy", f"{who}: mean return {value_text(statistics.fmean(totals))} for each agent"))
        for place, turn in enumerate(self._turns[: len(episodes)] if self._chosen and self._opponent else ()):
            won, drawn, lost = tally(episodes[place :: len(self._turns)], self._chosen or "")
            lines.append(("Games", f"as {listed(turn, most=3)}: {won:,} won, {drawn:,} drawn and {lost:,} lost"))
        if self._stand_ins:
            names = listed(map(repr, sorted(self._stand_ins)))
            lines.append(
                ("Note", f"Random play stood in for {names}, which is code. Give it with --opponent module:function.")
            )
        return lines
