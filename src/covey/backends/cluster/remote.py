"""The driver's handle on one worker process on a node: a placement group for its room, and a steward in that."""

import collections
import concurrent.futures
import functools
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import ray
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from covey.backends.cluster import resources
from covey.backends.cluster.steward import Exchange, Steward
from covey.backends.local import EXIT_SECONDS, RELEASE
from covey.backends.protocol import OutputSink, Slot
from covey.common.errors import NodeLostError
from covey.common.tracebacks import Failure

PLACEMENT_SECONDS = 8.0  # the planner saw room, so a longer wait means that another job was quicker
_STEWARD: Any = ray.remote(Steward)

Later = Callable[["RemoteProcess", Callable[[], bytes | Failure | None]], None]


class RemoteProcess:
    """Ray's callbacks only pass work on through `later`, since calling Ray from one of them can block it."""

    def __init__(self, slot: Slot, name: str, code: Any, later: Later, remove: Callable[[Any], None]) -> None:
        self.slot, self.name, self._later, self._remove = slot, name, later, remove
        self.known_factories: set[int] = set()
        self.sinks: collections.deque[OutputSink] = collections.deque()
        self.active_at, self.is_placed, self.is_lost = time.monotonic(), False, False
        self._is_releasing = self._is_gone = False
        self._leaving: Future[None] | None = None
        self.bundle = resources.bundle(slot.reserved)
        self.group = ray.util.placement_group([self.bundle], bundle_label_selector=[{"ray.io/node-id": slot.node}])
        try:
            self._steward = _STEWARD.options(
                num_cpus=0,  # the group holds the room. Asking for the GPUs gets their names
                num_gpus=self.bundle.get("GPU", 0),
                max_concurrency=2,
                scheduling_strategy=PlacementGroupSchedulingStrategy(self.group),
            ).remote(slot, code)
        except BaseException:
            remove(self.group)
            raise

    def send(self, message: bytes) -> None:
        self._is_releasing = message is RELEASE
        self._exchange(message)

    def _exchange(self, message: bytes | None) -> None:
        answer = self._steward.exchange.remote(message, self._is_releasing).future()
        answer.add_done_callback(lambda done: self._later(self, functools.partial(self._read, done)))

    def _read(self, done: "Future[Exchange]") -> bytes | Failure | None:
        if self._is_gone:
            return None
        try:
            news, lines = done.result()
        except ray.exceptions.OutOfMemoryError:
            return Failure("WorkerDied", f"Ray ended the process, because node {self.name} ran out of memory.")
        except ray.exceptions.RayError:
            self.is_lost = not self._leaving
            return Failure(NodeLostError.__name__, f"Node {self.name} was lost.")
        self.active_at, self.is_placed = time.monotonic(), True
        for line in lines if self.sinks else ():
            self.sinks[0](line)
        if news is None:
            self._exchange(None)
        elif self._is_releasing and self.sinks:
            self.sinks.popleft()(None)
        return news

    def unplaced(self) -> Failure | None:
        if not self.is_placed and time.monotonic() - self.active_at > PLACEMENT_SECONDS:
            self.is_placed = self.group.wait(0.05)
            if not self.is_placed:
                return Failure(NodeLostError.__name__, f"Node {self.name} had no room after all, or is gone.")
        return None

    def dismiss(self, is_busy: bool) -> None:
        if not (self._leaving or self._is_gone):
            self._leaving = self._steward.leave.remote(is_busy, EXIT_SECONDS).future()
            gone = Failure("WorkerDied", "The process was dismissed.")
            self._leaving.add_done_callback(lambda done: self._later(self, lambda: gone))

    def end(self, patience_seconds: float) -> None:
        """Removing the group ends the steward, and its reaper ends whatever is left."""
        if not self._is_gone:
            self._is_gone = True
            if self._leaving and self.is_placed:
                concurrent.futures.wait([self._leaving], max(0.0, patience_seconds))
            self._remove(self.group)
            while self.sinks:
                self.sinks.popleft()(None)
