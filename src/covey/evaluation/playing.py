"""Episodes that each have a seed of their own, so that any two players meet the same ones."""

import math
import time
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from covey.common import secrets
from covey.common.errors import CoveyError, EnvError
from covey.common.global_random import GlobalRandom
from covey.envs.agents.adapter import ONLY_AGENT, AgentsEnv
from covey.envs.agents.episode import Seat
from covey.envs.agents.game import Game
from covey.envs.agents.play import faults_located
from covey.envs.batch.episodes import InfoMetrics
from covey.envs.batch.protocol import EpisodeSummary
from covey.envs.info_tallies import InfoTallies, WantedInfo
from covey.envs.observations import BadValueError
from covey.envs.source import EnvContext, EnvSource
from covey.evaluation.behaviour import Watcher
from covey.evaluation.players import Players
from covey.rl.compiled_envs import compile_if_asked

FEWEST_EPISODES = 3
MOST_CRASHES_FIRST = 10  # before any whole episode: the env is then taken to be broken


@dataclass(frozen=True)
class TimeLimit:
    """In seconds from the first action. An episode begins if it is expected to end by `soft`, and stops at `hard`."""

    soft: float = math.inf
    hard: float = math.inf

    def part(self, share: float) -> "TimeLimit":
        """A share of `soft`, and the time beyond it in full."""
        if self.soft == math.inf:
            return self
        return TimeLimit(share * self.soft, self.hard - (1 - share) * self.soft)

    def after(self, seconds: float) -> "TimeLimit":
        """What is left after so many seconds. That is never less than half of the time beyond `soft`."""
        if self.hard == math.inf:
            return self
        return TimeLimit(max(0.0, self.soft - seconds), max(self.hard - seconds, (self.hard - self.soft) / 2))


class ReplaceableEnv:
    """Holds one env at a time."""

    def __init__(self, source: EnvSource, context: EnvContext) -> None:
        self._source, self._context = source, context
        self.env = self._make()

    def _make(self) -> AgentsEnv:
        with GlobalRandom(np.random.SeedSequence(0)):
            env = self._source.make_with_agents(self._context)
        compile_if_asked(env)
        return env

    def replace(self) -> AgentsEnv:
        self.env.close()
        self.env = self._make()
        return self.env

    def close(self) -> None:
        self.env.close()


@dataclass(frozen=True)
class PlayedEpisode:
    number: int
    seed: int
    score: float  # the return of those who are judged
    summary: EpisodeSummary
    info: InfoTallies
    beginning: int  # a checksum of its first observations
    is_cut: bool  # whether it was stopped before its end
    error: str = ""  # what the env raised, if it did
    duration_key: str | None = None  # of info, if the env says how long its steps take
    time: float = 0.0  # the sum of those durations


@dataclass
class Played:
    episodes: list[PlayedEpisode] = field(default_factory=list)
    absent: int = 0  # further episodes, in which none of those who are judged had a seat
    abandoned_steps: int = 0  # of a further one, which was in progress when the time ran out
    steps: int = 0
    seconds: float = 0.0  # from the first action, before which a player may have had much to load
    env_seconds: float = 0.0  # the part of those that went into the env's steps and resets
    watcher: Watcher | None = None


class _InfoObserver(InfoMetrics):
    """It keeps the tallies of every number, for the caller to reduce."""

    def __init__(self) -> None:
        super().__init__(True)
        self.latest = InfoTallies(WantedInfo(True))

    def on_step(self, episode: Any) -> None:
        infos = episode._latest_infos()
        self.latest.add((prefix.removeprefix(f"{ONLY_AGENT}/"), info) for prefix, info in infos)

    def on_end(self, episode: Any) -> None:
        pass


class _CrashError(Exception):
    """The env has raised, which is this error's cause."""


class Playing:
    """Plays episodes of at most `most_steps`. `show` is called before each step, and at each episode's end.

    `note_choice` is given each seat once its action is chosen.
    With `new_env`, an env that raises is replaced, and that episode is kept with its error. Without it, play ends.
    """

    def __init__(
        self,
        players: Players,
        most_steps: int,
        new_env: Callable[[], AgentsEnv] | None = None,
        show: Callable[[], None] = lambda: None,
        note_choice: Callable[[Seat], None] = lambda seat: None,
    ) -> None:
        self._note_choice = note_choice
        self._players, self._new_env, self._show = players, new_env, show
        self._most_steps = most_steps
        self._observer, self._seed, self._played = _InfoObserver(), 0, Played()
        self._began = math.nan
        self._game = Game(0, players.seat, [self._observer], identity=lambda: self._seed)
        self._game.attach(players.env, None)

    def play(
        self, seeds: Sequence[int], limit: TimeLimit, fewest: int = FEWEST_EPISODES, watcher: Watcher | None = None
    ) -> Played:
        """The `fewest` episodes may take until the hard limit. The first counts even if that cuts it short."""
        played, crash = self._played, None
        played.watcher = watcher
        for number, seed in enumerate(seeds):
            expected_end = played.seconds + played.seconds / max(1, number)
            has_a_figure = any(not episode.error for episode in played.episodes)
            if has_a_figure and expected_end > (limit.hard if number < fewest else limit.soft):
                break
            episode, crash = self._episode(number, seed, limit.hard)
            played.steps += episode.summary.length
            if episode.is_cut and episode.summary.length < self._most_steps and has_a_figure:
                played.abandoned_steps = episode.summary.length
                break
            if crash or self._players.had_a_seat:
                played.episodes.append(episode)
                if watcher:
                    watcher.after_episode(seed, self._game, self._players, episode.info)
            else:
                played.absent += 1
            if crash:
                self._go_on_after(crash)
        if crash and all(episode.error for episode in played.episodes):
            raise self._env_error(crash) from crash
        return played

    def _env_error(self, crash: BaseException) -> EnvError:
        return EnvError(f"{self._game.env.name} raised {type(crash).__name__}: {crash}")

    def _go_on_after(self, crash: BaseException) -> None:
        episodes = self._played.episodes
        is_broken = len(episodes) >= MOST_CRASHES_FIRST and all(episode.error for episode in episodes)
        if is_broken or self._new_env is None:
            raise self._env_error(crash) from crash
        self._players.env = self._new_env()
        self._game.attach(self._players.env, None)

    def _episode(self, number: int, seed: int, most_seconds: float) -> tuple[PlayedEpisode, BaseException | None]:
        game, players, beginning, crash = self._game, self._players, 0, None
        players.begin(number, seed)
        self._seed, game.episodes_begun = seed, 0  # its id, which a mapping may go by, follows from its seed alone
        self._observer.latest = InfoTallies(WantedInfo(True))
        with GlobalRandom(np.random.SeedSequence(seed)), faults_located(game):
            try:
                self._call_env(game.begin_episode, seed, None)
                beginning = _checksum([seat.observation for seat in game.due])
                self._step_to_end(most_seconds)
            except _CrashError as error:
                crash = error.__cause__
            summary = game.crash_summary() if crash else game.summary()
        error_text = secrets.masked(f"{type(crash).__name__}: {crash}") if crash else ""
        is_cut = not (game.is_over or crash)
        info, score = self._observer.latest, players.judged_return
        timing = game.env.duration_key, game.clock
        return PlayedEpisode(number, seed, score, summary, info, beginning, is_cut, error_text, *timing), crash

    def _step_to_end(self, most_seconds: float) -> None:
        game = self._game
        while not game.is_over and game.length < self._most_steps:
            self._show()
            for seat in game.due:
                seat.action = self._players.action(seat)
                self._note_choice(seat)
            if math.isnan(self._began):
                self._began = time.perf_counter()
            if self._played.watcher:
                self._played.watcher.before_step(self._seed, game, self._players, self._observer.latest)
            self._call_env(game.step)
            if self._played.seconds > most_seconds:
                break
        self._show()

    def _call_env(self, function: Callable[..., object], *arguments: object) -> None:
        before = time.perf_counter()
        try:
            function(*arguments)
        except (CoveyError, BadValueError):  # a new env would do the same
            raise
        except Exception as error:
            raise _CrashError from error
        finally:
            if not math.isnan(self._began):
                now = time.perf_counter()
                self._played.env_seconds += now - before
                self._played.seconds = now - self._began


def _checksum(observations: Any) -> int:
    with np.printoptions(threshold=10_000):
        return zlib.crc32(repr(observations).encode())
