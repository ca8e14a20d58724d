"""A short look at throw-away envs, to decide where the real ones should live."""

import contextlib
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter

import numpy as np

from covey.common import notices
from covey.common.errors import CoveyError, EnvError
from covey.common.global_random import GlobalRandom
from covey.common.watchdog import Watchdog
from covey.envs.adapter import BaseAdapter
from covey.envs.agents.adapter import AgentsEnv, Cast
from covey.envs.agents.random_play import Declare, RandomAgents
from covey.envs.random_play import NewEncoder, RandomPlayer
from covey.envs.source import EnvContext, EnvSource
from covey.envs.vector import VectorEnvAdapter

FEWEST_STEPS, MOST_STEPS, MOST_SECONDS = 3, 16, 0.05
Trace = list[bytes]
Player = RandomPlayer | RandomAgents

# An env that allows one instance per process may have spoilt this one for good.
_has_met_conflict = False


@dataclass(frozen=True)
class Findings:
    seconds_per_step: float
    conflict: str = ""  # why two of these envs cannot share a process
    trace: Trace | None = None  # what the env shows by itself, if it has shown that twice
    is_vector: bool = False


@dataclass(frozen=True)
class Probe:
    """Faults in stepping are left for the real workers, which can say more about them and recover."""

    source: EnvSource
    num_workers: int
    mask_key: str | None
    timeout_seconds: float | None
    declare: Callable[[Cast], Declare] | None = None  # for agents whose spaces the env does not give
    prepare: Callable[[BaseAdapter], None] = lambda env: None
    num_envs: int = 1  # if it is a vector
    new_encoder: NewEncoder | None = None  # the policy's, where that decides which values are read or actions allowed

    def run(self, check_sharing: bool) -> Findings:
        """Time the env. With `check_sharing`, also see whether a second instance fails or disturbs the first."""
        global _has_met_conflict
        with notices.collecting():
            try:
                with self.player(0) as first:
                    (alone,) = self._play([first], MOST_STEPS, MOST_SECONDS)
            except EnvError as error:
                if not (check_sharing and _has_met_conflict and error.__cause__):
                    raise
                return Findings(0.0, f"another instance failed ({error.__cause__})")
            seconds = statistics.median(first.step_seconds) if first.step_seconds else 0.0
            conflict, repeats = self._conflict(alone) if check_sharing else ("", False)
        _has_met_conflict |= bool(conflict)
        size = first.env.size if isinstance(first.env, VectorEnvAdapter) else 0
        return Findings(seconds / (size or 1), conflict, alone if repeats else None, bool(size))

    def _conflict(self, alone: Trace) -> tuple[str, bool]:
        """Also whether the env repeated itself."""
        try:
            with self.player(0) as first, self.player(1) as second:
                if self._play([first, second], len(alone))[0] == alone:
                    return "", True
            with self.player(0) as again:
                return "a second instance disturbed the first" if self._play([again], len(alone)) == [
                    alone
                ] else "", False
        except Exception as error:
            return f"a second instance failed ({error.__cause__ or error})", False

    def conflict_with(self, other: "Probe", own: Findings, others: Findings) -> str:
        """Why this env and another cannot share a process, although each can with its own kind."""
        traces = own.trace or [], others.trace or []
        try:
            with notices.collecting(), self.player(0) as first, other.player(0) as second:
                together = self._play([first, second], max(map(len, traces)))
        except Exception as error:
            return f"it failed beside the other ({error.__cause__ or error})"
        is_same = all(a == b for pair in zip(traces, together, strict=True) for a, b in zip(*pair, strict=False))
        return "" if is_same else "one disturbed the other"

    def player(self, position: int) -> "contextlib.closing[Player]":
        worker, vector = (position + 1, 0) if position < self.num_workers else (self.num_workers, position)
        global_random = GlobalRandom(np.random.SeedSequence(position))
        with global_random:
            env = self.source.make(
                EnvContext(self.source.config, worker, vector, self.num_workers, False, self.num_envs)
            )
        try:
            self.prepare(env)
            if isinstance(env, AgentsEnv):
                return contextlib.closing(
                    RandomAgents(env, global_random, position, self.mask_key, self.declare, self.new_encoder)
                )
            return contextlib.closing(RandomPlayer(env, global_random, position, self.mask_key, self.new_encoder))
        except CoveyError:
            env.close()
            raise

    def _play(self, players: list[Player], steps: int, seconds: float = float("inf")) -> list[Trace]:
        traces: list[Trace] = [[] for _ in players]
        started = perf_counter()
        with Watchdog(self.timeout_seconds) as watchdog, contextlib.suppress(Exception, SystemExit):
            while len(traces[0]) < steps and (len(traces[0]) < FEWEST_STEPS or perf_counter() - started < seconds):
                for player, trace in zip(players, traces, strict=True):
                    trace.append(player.step())
                    watchdog.feed()
        return traces
