"""A short look at throw-away envs, to decide where the real ones should live."""

import contextlib
import statistics
import threading
from collections.abc import Callable, Iterator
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
from covey.envs.cpu_share import cpu_share
from covey.envs.random_play import NewEncoder, RandomPlayer
from covey.envs.source import EnvContext, EnvSource
from covey.envs.step_threads import StepThreads
from covey.envs.turns import TurnEnv
from covey.envs.vector import VectorEnvAdapter

FEWEST_STEPS, MOST_STEPS, MOST_SECONDS = 3, 16, 0.05
LEAST_WAIT_SECONDS, MOST_CPU_SHARE = 2e-3, 0.5  # of a step, for an env to count as one that waits
THREADED_SECONDS, NOT_TRIED = 0.3, "that was not tried"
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
    is_compiled: bool = False
    cpu_share: float = 1.0  # of a step's time, with that of its subprocesses. Below 1 only for an env that waits
    # Only other processes can tell these two.
    only_one: str = ""  # why there can be no second instance on the machine
    not_in_threads: str = NOT_TRIED  # why copies cannot step in threads of one process

    @property
    def waits(self) -> bool:
        return self.cpu_share < 1

    @property
    def pace(self) -> str:
        """What a step does, in words."""
        return f"takes {self.seconds_per_step * 1000:,.1f} ms, and waits for {1 - self.cpu_share:.0%} of that"


def patience_after(seconds: float) -> float:
    """How long to wait for something like what has taken `seconds` before."""
    return 5 + 5 * seconds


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
            started = perf_counter()
            try:
                with self.player(0) as first:
                    (alone,) = self._play([first], MOST_STEPS, MOST_SECONDS)
                    patience = patience_after(perf_counter() - started)
                    seconds = statistics.median(first.step_seconds) if first.step_seconds else 0.0
                    share = self._cpu_share(first, seconds)
            except EnvError as error:
                if not (check_sharing and _has_met_conflict and error.__cause__):
                    raise
                return Findings(0.0, f"another instance failed ({error.__cause__})")
            conflict, repeats = self._conflict(alone, patience) if check_sharing else ("", False)
        _has_met_conflict |= bool(conflict)
        size = first.env.size if isinstance(first.env, VectorEnvAdapter) else 0
        trace = alone if repeats else None
        return Findings(seconds / (size or 1), conflict, trace, bool(size), first.env.is_compiled, share)

    def _cpu_share(self, player: Player, step_seconds: float) -> float:
        share = 1.0
        if step_seconds >= LEAST_WAIT_SECONDS:
            with Watchdog(self.timeout_seconds) as watchdog, contextlib.suppress(Exception, SystemExit):

                def step() -> None:
                    player.step()
                    watchdog.feed()

                share = cpu_share(step)
        return share if share <= MOST_CPU_SHARE else 1.0

    def _conflict(self, alone: Trace, patience: float) -> tuple[str, bool]:
        """Also whether the env repeated itself."""
        try:
            with self.player(0) as first, _closing_after(patience, first) as was_closed, self.player(1) as second:
                ours, theirs = self._play([first, second], len(alone))
            if was_closed.is_set():
                return "a second instance waited for the first to be closed", False
            if alone and not theirs:  # many simulators start only with the first reset
                with self.player(1) as second:
                    if self._play([second], 1) != [[]]:
                        return "a second instance failed to start beside the first", False
            if ours == alone:
                return "", True
            with self.player(0) as again:
                repeats = self._play([again], len(alone)) == [alone]
            return "a second instance disturbed the first" if repeats else "", False
        except Exception as error:
            return f"a second instance failed ({error.__cause__ or error})", False

    def one_step(self, player: Player) -> bytes:
        """Raises what the env raises."""
        return b"" if _may_be_real(player) else player.step()

    def why_no_second(self, patience: float) -> str:
        """Why two cannot be made in this process. It takes no step."""
        with notices.collecting():
            return self._conflict([], patience)[0]

    def why_not_in_threads(self) -> str:
        """Empty if two copies, stepped at once in threads, show just what they show in turn. It may hang or crash."""
        started = perf_counter()
        with self.player(0) as first, self.player(1) as second:
            in_turn = self._play([first, second], MOST_STEPS, THREADED_SECONDS)
        patience = patience_after(perf_counter() - started)
        with self.player(0) as first, self.player(1) as second, contextlib.closing(StepThreads(2)) as threads:
            if not (isinstance(first, RandomPlayer) and isinstance(second, RandomPlayer)):
                return "they have several agents"
            at_once: list[Trace] = [[], []]
            try:
                with Watchdog(patience):
                    for _ in in_turn[0]:
                        steps = threads.step([first.env, second.env], [first.choose(), second.choose()])
                        at_once[0].append(first.note(steps[0].result()))
                        at_once[1].append(second.note(steps[1].result()))
            except Exception as error:
                return f"they raised {type(error).__name__} there"
        if threads.has_drawn:
            return "step() draws from the global `random` or `np.random`"
        return "" if in_turn[0] and at_once == in_turn else "they did not repeat their steps there"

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
        return contextlib.closing(self.new_player(position))

    def new_player(self, position: int) -> Player:
        worker, vector = (position + 1, 0) if position < self.num_workers else (self.num_workers, position)
        global_random = GlobalRandom(np.random.SeedSequence(position))
        with global_random:
            env = self.source.make(
                EnvContext(self.source.config, worker, vector, self.num_workers, False, self.num_envs)
            )
        try:
            self.prepare(env)
            if isinstance(env, AgentsEnv):
                return RandomAgents(env, global_random, position, self.mask_key, self.declare, self.new_encoder)
            return RandomPlayer(env, global_random, position, self.mask_key, self.new_encoder)
        except CoveyError:
            env.close()
            raise

    def _play(self, players: list[Player], steps: int, seconds: float = float("inf")) -> list[Trace]:
        traces: list[Trace] = [[] for _ in players]
        if any(map(_may_be_real, players)):
            return traces
        started = perf_counter()
        with Watchdog(self.timeout_seconds) as watchdog, contextlib.suppress(Exception, SystemExit):
            while len(traces[0]) < steps and (len(traces[0]) < FEWEST_STEPS or perf_counter() - started < seconds):
                for player, trace in zip(players, traces, strict=True):
                    trace.append(player.step())
                    watchdog.feed()
        return traces


def _may_be_real(player: Player) -> bool:
    """Whether its episodes may be real ones, which are not to be played at random."""
    return isinstance(player.env.env, TurnEnv)


@contextlib.contextmanager
def _closing_after(seconds: float, player: Player) -> Iterator[threading.Event]:
    """A second instance may queue for the first one's licence for ever. The event says whether it was closed."""
    was_closed = threading.Event()

    def close() -> None:
        was_closed.set()
        player.close()

    timer = threading.Timer(seconds, close)
    timer.start()
    try:
        yield was_closed
    finally:
        timer.cancel()
        timer.join()
