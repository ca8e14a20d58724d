"""The players of an evaluation's episodes, and which of them are being judged."""

import collections
import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from covey.common.errors import ConfigError
from covey.common.nested import Config
from covey.common.wording import listed
from covey.envs.actions import action_shape
from covey.envs.agents.adapter import MOST_KNOWN_SPACES, ONLY_AGENT, AgentsEnv
from covey.envs.agents.episode import Seat
from covey.envs.agents.game import Game
from covey.envs.batch.protocol import EpisodeSummary
from covey.envs.scripted import RANDOM, CheckedPlayer, Script, Surroundings
from covey.envs.spaces import space_text, value_count
from covey.evaluation.casting import Casting
from covey.report.text import value_text
from covey.report.winner import winning_checkpoint
from covey.rl.checkpoint import Stored, read_checkpoint, stored_policy
from covey.rl.policy import resizing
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


class Players:
    """Those who are judged are the chosen policy, or else all that were trained. A `substitute` takes their seats.

    Without a checkpoint, the substitute plays everybody. `opponent` plays all seats but the chosen policy's, or is a
    dict that gives the checkpoint's scripts by name. `known` is the checkpoint's config with its code.
    """

    def __init__(
        self,
        env: AgentsEnv,
        stored: Stored | None,
        substitute: Player | None = None,
        policy_id: str | None = None,
        opponent: Any = None,
        explore: bool = False,
        known: Config | None = None,
    ) -> None:
        self.env, self._substitute, self._explore = env, substitute, explore
        self._known_rule = (known or {}).get("correct")
        self._agents, self._rng = list(env.cast.spaces), np.random.default_rng()
        if opponent and self._agents == [ONLY_AGENT]:
            raise ConfigError(f"--opponent needs an env of several agents, and {env.name} has one.")
        scripts = None
        if isinstance(opponent, Mapping):
            scripts, opponent = opponent, None
        self._casting = Casting(stored, known, scripts) if stored else None
        self._substitutes = Casting(substitute) if isinstance(substitute, Stored) else None
        self._opponent = opponent or (RANDOM if stored and "self_play" in stored.state else None)
        self._chosen: str | None = None
        self._turns: list[Any] = []  # the agents that the chosen policy plays in turn, if it has played them all
        if self._casting and (policy_id or self._opponent or self._casting.needs_a_chosen_policy()):
            self._choose(self._casting, policy_id)
        self._turn: Any = None
        self._judged: set[Seat] = set()
        self._seated: set[str] = set()
        self._judges_all = True
        self._made: dict[tuple[str, bool, Any], Policy | CheckedPlayer] = {}

    def _choose(self, casting: Casting, policy_id: str | None) -> None:
        self._chosen = casting.stored.policy_name(policy_id)
        played = [casting.has_played(self._chosen, agent) for agent in self._agents if casting.is_listed(agent)]
        has_rivals = self._opponent or len(casting.stored.seats) > 1
        if has_rivals and (all(played) or not casting.stored.seats.get(self._chosen)):
            self._turns = self._agents  # or there would be nobody to play against

    def begin(self, number: int, seed: int) -> None:
        if self._turns:
            self._turn = self._turns[number % len(self._turns)]
        self._rng.bit_generator.state = np.random.PCG64([seed, 1]).state  # players hold the generator
        if len(self._made) > MOST_KNOWN_SPACES:  # an env may make up new names without end
            self._made.clear()
        self._judged = set()

    def _is_chosen(self, casting: Casting, game: Game, agent: Any) -> bool:
        assert self._chosen is not None
        if self._turns:
            return bool(agent == self._turn)
        if casting.is_listed(agent):
            return casting.has_played(self._chosen, agent)
        return casting.policy_for(agent, game.episode, self._agents, self._chosen) == self._chosen

    def _cast(self, casting: Casting, game: Game, agent: Any) -> tuple[str, bool]:
        """The name of the policy that this agent gets, and whether it is judged."""
        if self._chosen is None:
            name = casting.policy_for(agent, game.episode, self._agents)
            return name, name in casting.trained
        if self._is_chosen(casting, game, agent):
            return self._chosen, True
        if self._opponent:
            return OPPONENT, False
        return casting.policy_for(agent, game.episode, self._agents, self._chosen), False

    def seat(self, game: Game, seat: Seat) -> None:
        seat.policy, is_judged = self._cast(self._casting, game, seat.agent) if self._casting else ("", True)
        self._seated.add(seat.policy)
        if is_judged:
            self._judged.add(seat)
        else:
            self._judges_all = False
        player, name = self._player_for(game, seat, is_judged)
        key = (f"{seat.policy}/{name}", is_judged, seat.agent)
        if key not in self._made:
            if isinstance(player, Stored):
                self._made[key] = self._new_policy(player, name, seat)
            else:
                self._made[key] = self._new_script(player, seat)
        seat.player = self._made[key]
        if isinstance(seat.player, Policy):
            seat.player.reset()
        else:
            seat.player.begin(self.env, seat.agent)

    def _player_for(self, game: Game, seat: Seat, is_judged: bool) -> tuple[Player, str]:
        """With the name that it has in its checkpoint."""
        name = seat.policy
        if is_judged and self._substitutes:
            if name not in self._substitutes.networks:
                name = self._substitutes.policy_for(seat.agent, game.episode, self._agents)
            if self._casting and name not in self._substitutes.networks:  # a baseline is not its training's script
                name = self._substitutes.stored.policy_name(None)
            return self._substitutes.player(name), name
        if is_judged and self._substitute:
            return self._substitute, name
        assert self._casting is not None
        if name == OPPONENT:
            if not (isinstance(self._opponent, str) and self._opponent in self._casting.names):
                return Script.of(self._opponent, "--opponent"), name
            name = self._opponent
        return self._casting.player(name), name

    def _new_policy(self, stored: Stored, name: str, seat: Seat) -> Policy:
        observed, acted = self.env.spaces(seat.agent, seat.observation)
        trained = stored.description(name)
        lengths = resizing.lengths_in_spaces(trained, observed, acted)
        if acted and action_shape(acted) != resizing.resized(trained, lengths).actions:
            raise ConfigError(
                f"The policy {name!r} acts in {space_text(trained.action_space)}, and agent {seat.agent!r} in "
                f"{space_text(acted)}."
            )
        is_plain = self._agents == [ONLY_AGENT] and not (trained.mask_in_info or trained.whole_space or trained.lists)
        if is_plain and observed and value_count(observed) != value_count(trained.observation_space):
            raise ConfigError(
                f"The policy observes {space_text(trained.observation_space)}, and {self.env.name} gives "
                f"{space_text(observed)}."
            )
        rule = self._known_rule if self._casting and stored is self._casting.stored else None
        return stored_policy(stored, name, self._rng, lengths=lengths, rule=rule)

    def _new_script(self, script: Script, seat: Seat) -> CheckedPlayer:
        observed, acted = self.env.spaces(seat.agent, seat.observation)
        mask_key, label = Settings.action_mask_key, "policy"
        if self._casting:
            first = self._casting.stored.description(self._casting.networks[0])
            acted, mask_key = acted or first.action_space, first.action_mask_key
            label = "baseline" if script is self._substitute else "opponent"
        if not acted:
            raise ConfigError(f"{self.env.name} gives agent {seat.agent!r} no action_space.")
        return CheckedPlayer(script, Surroundings(observed, acted, mask_key, self._rng), label)

    def action(self, seat: Seat) -> Any:
        if isinstance(seat.player, Policy):
            return seat.player.act(seat.observation, self._explore, seat.reward, agent_id=seat.agent, info=seat.info)
        return seat.player.action(seat.player.row(seat.observation, seat.reward, seat.info))

    def is_judged(self, seat: Seat) -> bool:
        return seat in self._judged

    @property
    def had_a_seat(self) -> bool:
        """Whether any of those who are judged took part in the last episode. In a game for two, both always do."""
        return bool(self._judged) or (len(self._agents) == 2 and self._chosen is not None)

    @property
    def judged_return(self) -> float:
        """In the last episode."""
        return math.fsum(seat.total_reward for seat in self._judged)

    def lines(self, episodes: Sequence[EpisodeSummary]) -> list[tuple[str, str]]:
        if self._agents == [ONLY_AGENT] or not self._casting:
            return []
        returns: dict[str, list[tuple[str, float]]] = collections.defaultdict(list)
        for episode in episodes:
            for agent, name, total in () if episode.crashed else episode.agents:
                returns[name].append((agent, total))
        lines = []
        for name, seats in returns.items():
            agents, totals = zip(*seats, strict=True)
            who = getattr(self._opponent, "__name__", self._opponent) if name == OPPONENT else name
            text = f"{who}, as {listed(dict.fromkeys(agents), most=3)}: "
            lines.append(("Policy", f"{text}mean return {value_text(statistics.fmean(totals))} for each agent"))
        if not self._judges_all:
            judged = [self._chosen] if self._chosen else self._casting.trained
            lines.append(("Note", f"The figures of return are those of {listed(judged, most=3)} alone."))
        if self._chosen and self._opponent:
            lines += self._games(episodes, self._chosen)
        elif idle := self._casting.idle_scripts(self._seated):
            lines.append(("Note", f"{listed(map(repr, idle))} played in training, but not here. --opponent names one."))
        return lines

    def _games(self, episodes: Sequence[EpisodeSummary], chosen: str) -> list[tuple[str, str]]:
        by_seats: dict[str, list[EpisodeSummary]] = collections.defaultdict(list)
        for episode in episodes:
            by_seats[listed((agent for agent, name, _ in episode.agents if name == chosen), most=3)].append(episode)
        lines = []
        for seats, games in by_seats.items():
            won, drawn, lost = tally(games, chosen)
            who = f"as {seats}" if seats else "without a turn"
            lines.append(("Games", f"{who}: {won:,} won, {drawn:,} drawn and {lost:,} lost"))
        return lines
