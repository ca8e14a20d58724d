"""Plays one env at random, whatever its kind, and writes down what each agent saw, did and earned."""

import copy
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from covey.common.arrays import Floats
from covey.common.global_random import GlobalRandom
from covey.common.watchdog import Watchdog
from covey.diagnosis.columns import Field, Layout
from covey.envs.actions import random_row
from covey.envs.adapter import BaseAdapter
from covey.envs.agents.adapter import AgentsEnv, with_agents
from covey.envs.agents.episode import Seat
from covey.envs.agents.game import Game
from covey.envs.agents.random_play import RandomAgents, RandomSeat
from covey.envs.batch.protocol import CONTINUES
from covey.envs.checking_encoder import CheckingEncoder
from covey.envs.source import EnvContext, EnvSource
from covey.envs.turns import TurnEnv
from covey.envs.vector import VectorEnvAdapter

SEED = 2**30 + 2**20  # far from those of training and evaluation
MOST_ERRORS = 20  # in a row

Watch = Callable[[Any, Floats, float, Any], None]  # an observation, the action's row, the reward, the next observation


class Outcome(NamedTuple):
    """Of one step of the env, for comparing two runs."""

    seen: int  # a checksum of the observations before it
    rewards: tuple[float, ...]
    endings: tuple[int, ...]
    is_last: bool

    def pays_and_ends_like(self, other: "Outcome") -> bool:
        return self[1:] == other[1:]


@dataclass
class Track:
    """One agent's episode. Its last action lacks a reward until the agent is next due, or done."""

    observations: list[Floats] = field(default_factory=list)
    actions: list[Floats] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    ending: int = CONTINUES


class Recording(NamedTuple):
    agents: tuple[str, ...]
    fields: tuple[Field, ...]
    choices: tuple[int, ...]
    tracks: list[Track]


class _AgentKind:
    """All the agents that have the same spaces."""

    def __init__(self, player: RandomSeat) -> None:
        assert isinstance(player.encoder, CheckingEncoder)
        self.player, self.layout = player, Layout(player.encoder, player.mask_in_info)
        self.agents: dict[str, None] = {}
        self.tracks: list[Track] = []
        self.lowest = np.full(player.encoder.width, np.inf, np.float32)
        self.highest = -self.lowest

    def observe(self, seat: Seat) -> Floats:
        """The columns to keep. `player.row` holds them all."""
        row = self.player.row
        self.player.viewer.write(seat, row)
        np.minimum(self.lowest, row, out=self.lowest)
        np.maximum(self.highest, row, out=self.highest)
        if self.layout.is_sampled:
            return row.take(self.layout.kept)
        return row.copy()


class Recorder:
    """With `holds`, it draws other actions than without, and keeps each for that many steps, by episode."""

    def __init__(
        self,
        source: EnvSource,
        prepare: Callable[[BaseAdapter], None] | None,
        timeout_seconds: float | None,
        mask_key: str | None,
        holds: Sequence[int] = (1,),
    ) -> None:
        self.steps, self.error, self.has_several_agents = 0, "", False
        self.outcomes: list[Outcome] = []
        self._timeout_seconds, self._holds = timeout_seconds, holds
        self._rng = np.random.default_rng(list(holds))
        self._globals = GlobalRandom(np.random.SeedSequence(SEED))
        self._kinds: dict[str, _AgentKind] = {}
        self._kind_of_agent: dict[Any, _AgentKind] = {}
        self._open: dict[Seat, Track] = {}
        self._done: dict[Seat, Track] = {}  # in the episode in progress
        self._env: BaseAdapter | None = None
        self._game: Game | None = None
        self._copies = 1  # that each step moves. Only the first is recorded
        self._is_watched = False
        self._watched_step: tuple[Any, Floats, float, Any] | None = None
        try:
            self._start(source, prepare, mask_key)
        except (Exception, SystemExit) as error:
            self._note(error)

    def _start(self, source: EnvSource, prepare: Callable[[BaseAdapter], None] | None, mask_key: str | None) -> None:
        with self._globals:
            self._env = env = source.make(EnvContext(source.config, 1, 0, 1))
        if isinstance(env.env, TurnEnv):  # its episodes may be real ones
            return
        if prepare:
            prepare(env)
        if isinstance(env, VectorEnvAdapter):
            self._copies = env.size
        # As in training, a mask in `info` counts only where the env is one of agents.
        if not isinstance(env, AgentsEnv) and mask_key not in env.observation_space.get("keys", ()):
            mask_key = None
        self._agents = RandomAgents(with_agents(env), self._globals, 0, mask_key, None)
        self.has_several_agents = len(self._agents.cast.spaces) > 1
        self._game = Game(0, self._seat)
        self._game.attach(self._agents.env, None)
        self._game.is_over = True

    def _seat(self, game: Game, seat: Seat) -> None:
        if seat.agent not in self._kind_of_agent:
            player = self._agents.player_for(seat.agent, seat.observation)
            key = repr(player.spaces)
            if key not in self._kinds:
                self._kinds[key] = _AgentKind(player)
            self._kind_of_agent[seat.agent] = self._kinds[key]
            self._kinds[key].agents[str(seat.agent)] = None
            self.has_several_agents |= len(self._kind_of_agent) > 1
        seat.player = self._kind_of_agent[seat.agent]

    def _note(self, error: BaseException) -> None:
        self.error = self.error or f"{type(error).__name__}: {error}"

    def play(
        self, steps: int, seconds: float, original: Sequence[Outcome] | None = None, watch: Watch | None = None
    ) -> None:
        """With an `original`, it stops at the first reward or end that differs from that one's."""
        if self._game is None:
            return
        if original is not None:
            steps = min(steps, len(original) * self._copies)
        self._is_watched = watch is not None and not self.has_several_agents
        deadline, errors = perf_counter() + seconds, 0
        with self._globals, Watchdog(self._timeout_seconds) as watchdog:
            while self.steps + self._copies <= steps and errors < MOST_ERRORS and perf_counter() < deadline:
                try:
                    outcome = self._step(self._game)
                except (Exception, SystemExit) as error:
                    self._note(error)
                    if original is not None:
                        return
                    self._game.is_over, errors = True, errors + 1
                    continue
                finally:
                    watchdog.feed()
                errors = 0
                self.outcomes.append(outcome)
                if watch and self._watched_step:
                    watch(*self._watched_step)
                if original is not None and not outcome.pays_and_ends_like(original[len(self.outcomes) - 1]):
                    return

    def _step(self, game: Game) -> Outcome:
        if game.is_over:
            self._open, self._done = {}, {}
            game.begin_episode(None if game.episodes_begun else SEED, None)
        seen, hold = 0, self._holds[(game.episodes_begun - 1) % len(self._holds)]
        for seat in game.due:
            self._act(seat, hold)
            seen = zlib.crc32(seat.player.player.row, seen)
        # An env may write each observation into the same array.
        watched = [(seat, copy.deepcopy(seat.observation)) for seat in game.due if self._is_watched]
        self.steps += self._copies
        ended = game.step()
        self._watched_step = None
        for seat, before in watched:
            self._watched_step = before, self._open[seat].actions[-1], seat.reward, copy.deepcopy(seat.observation)
        paid = [seat for seat in (*game.due, *ended) if seat in self._open]
        for seat in paid:
            track = self._open[seat]
            track.rewards.append(seat.reward)
            track.ending = seat.ending
            if seat.ending:
                self._done[seat] = self._open.pop(seat)
        for seat in game.paid_late:
            if seat in self._done:  # its `reward` is all that has come since its last action
                self._done[seat].rewards[-1] = seat.reward
        return Outcome(seen, tuple(seat.reward for seat in paid), tuple(seat.ending for seat in paid), game.is_over)

    def _act(self, seat: Seat, hold: int) -> None:
        kind: _AgentKind = seat.player
        if seat not in self._open:
            self._open[seat] = Track()
            kind.tracks.append(self._open[seat])
        track, player = self._open[seat], kind.player
        observation, mask = kind.observe(seat), player.row[player.encoder.mask]
        if len(track.actions) % hold and not len(mask):
            action = track.actions[-1]
        else:
            action = random_row(player.shape, mask, self._rng)
        track.observations.append(observation)
        track.actions.append(action)
        seat.action = next(iter(player.decode(action[None])))

    def note_changes_in(self, other: "Recorder") -> None:
        """Values that changed only in the other's play are not constant either."""
        for key in self._kinds.keys() & other._kinds.keys():
            kind, others = self._kinds[key], other._kinds[key]
            kind.lowest, kind.highest = np.fmin(kind.lowest, others.lowest), np.fmax(kind.highest, others.highest)

    def recordings(self) -> list[Recording]:
        """One for each kind of agent that has acted. Episodes with a NaN or an infinity are left out."""
        found = []
        for kind in self._kinds.values():
            tracks = [track for track in kind.tracks if track.rewards and np.isfinite(track.observations).all()]
            if tracks:
                fields = kind.layout.fields(kind.lowest != kind.highest)
                found.append(Recording(tuple(kind.agents), fields, kind.player.shape.choices, tracks))
        return found

    def close(self) -> None:
        if self._env:
            self._env.close()
