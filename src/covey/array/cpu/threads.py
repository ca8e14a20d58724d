"""The threads that help a native learner, and how many of them it uses. The bits do not depend on that."""

import threading
from time import perf_counter

import numpy as np

from covey.array.cpu.layout import PARTS, TEAM_COLUMNS
from covey.common.arrays import Ints
from covey.common.thread_limits import users_limit

MOST_THREADS = 16
LEAST_FLOP = 2e6  # of an update. Less takes about as long as moving its arrays between cores
PATIENCE = 30_000  # a helper's looks for work before it sleeps: under a millisecond on most CPUs
IDLE_SECONDS = 5.0  # after which it ends
SLICE_SECONDS = 0.02  # of learning, to time one number of threads
LEAST_GAIN = 1.05  # for more threads to be kept
LONGEST_WAIT = 128  # slices between two tries


def new_team(threads: int) -> Ints:
    team = np.zeros((threads, TEAM_COLUMNS), np.int64)
    team[0, PARTS] = 1
    return team


class Helpers:
    """One trainer's. `cpus` counts the learner's own thread too, and may change at any time."""

    def __init__(self, cpus: int = 1) -> None:
        self.cpus, self.team = cpus, new_team(MOST_THREADS)
        self._threads: dict[int, threading.Thread] = {}
        self._limit = min(MOST_THREADS, users_limit())

    @property
    def most(self) -> int:
        """The threads that may work at once."""
        return min(self.cpus, self._limit)

    def wake(self, parts: int) -> None:
        self.team[0, PARTS] = parts
        if parts > 1:
            from covey.array.cpu import team

            team.wake(self.team)
            for part in range(1, parts):
                if part not in self._threads or not self._threads[part].is_alive():
                    arguments = self.team, part, PATIENCE, int(IDLE_SECONDS * 1e6)
                    self._threads[part] = threading.Thread(None, team.serve, "covey-learner", arguments, daemon=True)
                    self._threads[part].start()


class ThreadCount:
    """Keeps the count that was last measured fastest, and tries its neighbours, ever more rarely while they lose.

    No rule could know whether two CPUs share a core, or are busy with something else.
    """

    def __init__(self) -> None:
        self.now = self._kept = self._wait = self._slices_left = 1
        self._costs: dict[int, float] = {}
        self._seconds = self._work = 0.0
        self._tries_more = True

    def record(self, seconds: float, work: float, most: int) -> None:
        self._seconds += seconds
        self._work += work
        if self.now > most:
            self.now = self._kept = min(self._kept, most)
            self._slices_left = 1
        elif self._seconds < SLICE_SECONDS:
            return
        else:
            self._costs[self.now] = self._seconds / self._work
            self.now = self._after_kept(most) if self.now == self._kept else self._after_try()
        self._seconds = self._work = 0.0

    def _is_better(self, more: int, fewer: int) -> bool:
        return self._costs[more] * LEAST_GAIN < self._costs.get(fewer, np.inf)

    def _after_kept(self, most: int) -> int:
        kept = self._kept
        more, fewer = min(2 * kept, most), 1 << max(0, (kept - 1).bit_length() - 1)
        self._slices_left -= 1
        if fewer < kept and not self._is_better(kept, fewer):
            return fewer
        if more > kept and more not in self._costs:
            return more
        if self._slices_left > 0:
            return kept
        self._tries_more = more > kept and (fewer == kept or not self._tries_more)
        return more if self._tries_more else fewer

    def _after_try(self) -> int:
        fewer, more = sorted((self.now, self._kept))
        better = more if self._is_better(more, fewer) else fewer
        self._slices_left = self._wait = min(4 * self._wait, LONGEST_WAIT) if better == self._kept else 4
        self._kept = better
        return better


class Threads:
    """What one learner has of them. Its kernels take `team`, and it calls the long ones `with threads.timed(work)`."""

    def __init__(self, helpers: Helpers | None = None, update_flop: float = 0) -> None:
        self._helpers = helpers if update_flop >= LEAST_FLOP else None
        self.team = self._helpers.team if self._helpers else new_team(1)
        self._count, self._work, self._started = ThreadCount(), 0.0, 0.0

    @property
    def can_share(self) -> bool:
        """Whether its work is large enough for helpers, should there be CPUs for them."""
        return self._helpers is not None

    @property
    def count(self) -> int:
        return min(self._count.now, self._helpers.most) if self._helpers else 1

    def wake(self) -> None:
        if self._helpers:
            self._helpers.wake(self.count)

    def timed(self, work: float) -> "Threads":
        self._work = work
        return self

    def __enter__(self) -> None:
        self._started = perf_counter()
        self.wake()

    def __exit__(self, *error: object) -> None:
        if self._helpers:
            self._count.record(perf_counter() - self._started, self._work, self._helpers.most)
