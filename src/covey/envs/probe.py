"""A short look at throw-away envs, to decide where the real ones should live."""

import contextlib
import functools
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from time import perf_counter

from covey.common import notices
from covey.common.watchdog import Watchdog
from covey.envs.random_play import RandomPlayer
from covey.envs.source import EnvContext, EnvSource

FEWEST_STEPS, MOST_STEPS, MOST_SECONDS = 3, 16, 0.05


@dataclass(frozen=True)
class Findings:
    seconds_per_step: float
    conflict: str = ""  # why two of these envs cannot share a process


# An env that allows one instance per process may have spoilt this one for good, so it is not tried again.
_conflicts: dict[str, Findings] = {}


def probe(
    source: EnvSource, num_workers: int, mask_key: str | None, check_sharing: bool, timeout_seconds: float | None
) -> Findings:
    """Time the env. With `check_sharing`, also see whether a second instance fails or disturbs the first.

    Faults in stepping are left for the real workers, which can say more about them and recover.
    """
    if check_sharing and source.name in _conflicts:
        return _conflicts[source.name]
    watchdog = Watchdog(timeout_seconds)

    @contextlib.contextmanager
    def player(position: int) -> Iterator[RandomPlayer]:
        worker, vector = (position + 1, 0) if position < num_workers else (num_workers, position)
        make = functools.partial(source.make, EnvContext(source.config, worker, vector, num_workers))
        with contextlib.closing(RandomPlayer(make, position, mask_key)) as made:
            yield made

    def play(*players: RandomPlayer, steps: int = MOST_STEPS, seconds: float = float("inf")) -> list[bytes]:
        trace: list[bytes] = []
        started = perf_counter()
        with watchdog, contextlib.suppress(Exception, SystemExit):
            while len(trace) < steps and (len(trace) < FEWEST_STEPS or perf_counter() - started < seconds):
                trace.append(players[0].step())
                watchdog.feed()
                for other in players[1:]:
                    other.step()
                    watchdog.feed()
        return trace

    with notices.collecting():
        with player(0) as first:
            alone = play(first, seconds=MOST_SECONDS)
        seconds = statistics.median(first.step_seconds) if first.step_seconds else 0.0
        conflict = _conflict(player, functools.partial(play, steps=len(alone)), alone) if check_sharing else ""
    if conflict:
        _conflicts[source.name] = Findings(seconds, conflict)
    return Findings(seconds, conflict)


def _conflict(
    player: Callable[[int], contextlib.AbstractContextManager[RandomPlayer]],
    play: Callable[..., list[bytes]],
    alone: list[bytes],
) -> str:
    try:
        with player(0) as first, player(1) as second:
            if play(first, second) == alone:
                return ""
        with player(0) as again:
            return "a second instance disturbed the first" if play(again) == alone else ""
    except Exception as error:
        return f"a second instance failed ({error.__cause__ or error})"
