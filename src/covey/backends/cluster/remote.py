"""The driver's handle on one host process on a node: a placement group holds its room, and a supervisor keeps it."""

import collections
import concurrent.futures
import functools
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import ray

from covey.backends.cluster import resources
from covey.backends.cluster.supervisor import DISMISSED, Exchange
from covey.backends.local import EXIT_SECONDS, RELEASE
from covey.backends.protocol import OutputSink, Slot
from covey.common.errors import NodeLostError
from covey.common.tracebacks import Failure

Later = Callable[["RemoteProcess", Callable[[], bytes | Failure | None]], None]


class RemoteProcess:
    """Ray's callbacks only pass work on through `later`, since calling Ray from one of them can block it."""

    def __init__(self, slot: Slot, name: str, node_actor: Any, code: Any, later: Later) -> None:
        self.slot, self.name, self.node_actor, self._code, self._later = slot, name, node_actor, code, later
        self.known_factories: set[int] = set()
        self.sinks: collections.deque[OutputSink] = collections.deque()
        self.active_at, self.is_lost = time.monotonic(), False
        self._is_started = self._is_releasing = self._is_gone = False
        self._leaving: Future[None] | None = None
        self.bundle = resources.bundle(slot.reserved)
        self.group = ray.util.placement_group([self.bundle], bundle_label_selector=[{"ray.io/node-id": slot.node}])
        self.key: str = self.group.id.hex()

    def send(self, message: bytes) -> None:
        self._is_releasing = message is RELEASE
        if self._is_started:
            self._ask("exchange", self.key, message, self._is_releasing)
        else:
            self._is_started = True
            self._ask("start", self.group, self.slot, self._code, message)

    def _ask(self, *request: Any) -> None:
        answer = self.node_actor.supervisor.remote(*request).future()
        answer.add_done_callback(lambda done: self._later(self, functools.partial(self._read, done)))

    def _read(self, done: "Future[Exchange]") -> bytes | Failure | None:
        if self._is_gone:
            return None
        try:
            news, lines = done.result()
        except ray.exceptions.OutOfMemoryError:
            self.is_lost = True
            return Failure("WorkerDied", f"Ray ended the process, because node {self.name} ran out of memory.")
        except ray.exceptions.RayError:
            self.is_lost = True
            return Failure(NodeLostError.__name__, f"Node {self.name} was lost.")
        self.active_at = time.monotonic()
        for line in lines if self.sinks else ():
            self.sinks[0](line)
        if news is None:
            self._ask("exchange", self.key, None, self._is_releasing)
        elif self._is_releasing and self.sinks:
            self.sinks.popleft()(None)
        return news

    def dismiss(self, is_busy: bool) -> None:
        if not (self._leaving or self._is_gone):
            self._leaving = self.node_actor.supervisor.remote("dismiss", self.key, is_busy, EXIT_SECONDS).future()
            self._leaving.add_done_callback(lambda done: self._later(self, lambda: DISMISSED))

    def end(self, patience_seconds: float) -> None:
        if not self._is_gone:
            self._is_gone = True
            if self._leaving:
                concurrent.futures.wait([self._leaving], max(0.0, patience_seconds))
            while self.sinks:
                self.sinks.popleft()(None)
