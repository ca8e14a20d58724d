"""The back end of local mode: everything runs in the caller's process, where a debugger can reach it."""

import queue
from collections.abc import Callable
from typing import Any

from covey.backends.hosted_object import HostedObject, attempt
from covey.backends.protocol import OutputSink, Reply, Slot


class InlineHost:
    def __init__(self, backend: "InlineBackend") -> None:
        self._backend = backend
        self.hosted = HostedObject()

    def call(self, method: str, *args: Any) -> None:
        self._backend.requests.put((self, lambda: self.hosted.call(method, args)))

    def release(self, reuse: bool) -> None:
        self._backend.requests.put((self, self.hosted.release))

    def kill(self) -> None:
        self._backend.hosts.discard(self)
        attempt(self.hosted.release)


class InlineBackend:
    """A request runs when its reply is waited for. Slots are not enforced, and output is not captured."""

    def __init__(self) -> None:
        self.requests: queue.SimpleQueue[tuple[InlineHost, Callable[[], Any]] | None] = queue.SimpleQueue()
        self.hosts: set[InlineHost] = set()

    def host(self, factory: Callable[..., Any], args: tuple[Any, ...], slot: Slot, output: OutputSink) -> InlineHost:
        host = InlineHost(self)
        self.hosts.add(host)
        self.requests.put((host, lambda: host.hosted.create(factory, args)))
        output(None)
        return host

    def wait(self, seconds: float | None) -> Reply | None:
        try:
            pending = self.requests.get(timeout=seconds)
        except queue.Empty:
            return None
        if pending is None or pending[0] not in self.hosts:
            return None
        host, request = pending
        value, failure, notices = attempt(request)
        if request == host.hosted.release:
            self.hosts.discard(host)
        return Reply(host, value, failure, notices=notices)

    def wake(self) -> None:
        self.requests.put(None)

    def close(self) -> None:
        for host in list(self.hosts):
            host.kill()
