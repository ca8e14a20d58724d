"""The back end for one machine: a pool of host processes that stay warm until the run ends."""

import functools
import pickle
import queue
import time
from collections.abc import Callable
from typing import Any

from covey.backends import process_tree
from covey.backends.process import HostProcess, Process
from covey.backends.protocol import OutputSink, Reply, Slot
from covey.backends.reaper import Reaper
from covey.common import open_files, pickling
from covey.common.errors import ConfigError
from covey.common.tracebacks import Failure

EXIT_SECONDS = 5.0  # an idle process may take this long over its exit handlers
RELEASE = pickle.dumps(("release",))


def pack(value: Any) -> bytes:
    try:
        return pickling.pack(value)
    except Exception as error:
        raise ConfigError(
            f"Something that a worker process needs cannot be sent to it: {error}. Create open files, locks and "
            "connections inside the trainable or the env, or run in one process with covey.init(local_mode=True)."
        ) from None


class LocalHost:
    def __init__(self, backend: "LocalBackend", process: Process) -> None:
        self._backend, self.process = backend, process
        self.is_waited_for = True
        self.reuse: bool | None = None  # set once it is being released
        self.death: Failure | None = None  # if it died between requests

    def call(self, method: str, *args: Any) -> None:
        self._request(pack(("call", method, args)))

    def release(self, reuse: bool) -> None:
        self.reuse = reuse
        self._request(RELEASE)

    def _request(self, message: bytes) -> None:
        self.is_waited_for = True
        if self.death:
            self._backend.deliver(self.process, self.death)
        else:
            self.process.send(message)

    def kill(self) -> None:
        self._backend.evict(self)


class LocalBackend:
    """`preamble` runs once in each new process, before anything is hosted there."""

    def __init__(self, preamble: Callable[[], None] | None = None) -> None:
        open_files.raise_limit()
        self._preamble = pack(preamble) if preamble else None
        self._inbox: queue.SimpleQueue[Callable[[], Reply | None] | None] = queue.SimpleQueue()
        self._hosts: dict[Process, LocalHost] = {}
        self._idle: list[Process] = []
        self._living: set[Process] = set()
        self._factories: dict[int, tuple[Callable[..., Any], bytes]] = {}
        self._reaper: Reaper | None = None

    def host(self, factory: Callable[..., Any], args: tuple[Any, ...], slot: Slot, output: OutputSink) -> LocalHost:
        # A factory may carry much data, so it is packed once and goes to each process once.
        number = id(factory)
        if number not in self._factories:
            self._factories[number] = factory, pack(factory)
        packed_args = pack(args)
        process = self._process_for(slot)
        preamble = None if process.known_factories else self._preamble
        packed_factory = None if number in process.known_factories else self._factories[number][1]
        process.known_factories.add(number)
        process.sinks.append(output)
        self._hosts[process] = LocalHost(self, process)
        process.send(pickle.dumps(("create", preamble, number, packed_factory, packed_args)))
        return self._hosts[process]

    def _process_for(self, slot: Slot) -> Process:
        # Libraries read their thread count and devices once, so a process serves only the slot it started with.
        if warm := next((process for process in self._idle if process.slot == slot), None):
            self._idle.remove(warm)
            return warm
        process = self._start(slot)
        self._living.add(process)
        return process

    def _start(self, slot: Slot) -> Process:
        if self._idle:
            self._idle.pop(0).dismiss(is_busy=False)
        self._reaper = self._reaper or Reaper()
        process = HostProcess(slot, self.deliver, is_users=True)
        self._reaper.watch(process.pid, process.mark)
        return process

    def deliver(self, process: Process, news: bytes | Failure) -> None:
        self._inbox.put(functools.partial(self._read, process, news))

    def wake(self) -> None:
        self._inbox.put(None)

    def wait(self, seconds: float | None) -> Reply | None:
        try:
            read = self._inbox.get(timeout=seconds)
        except queue.Empty:
            return None
        return read() if read else None

    def _read(self, process: Process, news: bytes | Failure) -> Reply | None:
        if isinstance(news, Failure):
            return self._on_death(process, news)
        host = self._hosts.get(process)
        if host is None:
            return None
        host.is_waited_for = False
        try:
            value, failure, notices, is_reusable = pickle.loads(news)
        except Exception as error:
            value, notices, is_reusable = None, (), False
            failure = Failure("ConfigError", f"A worker's reply cannot be read: {error}")
        if host.reuse is not None:
            del self._hosts[process]
            if host.reuse and is_reusable and not failure:
                self._idle.append(process)
            else:
                process.dismiss(is_busy=False)
        return Reply(host, value, failure, notices=notices)

    def _on_death(self, process: Process, cause: Failure) -> Reply | None:
        self._forget(process)
        host = self._hosts.get(process)
        if host is None:
            return None
        host.death = cause
        if not host.is_waited_for:
            return None
        del self._hosts[process]
        return Reply(host, failure=cause, died=True)

    def _forget(self, process: Process) -> None:
        if process in self._idle:
            self._idle.remove(process)
        if process in self._living:
            self._living.remove(process)
            process.dismiss(is_busy=False)
            if self._reaper and isinstance(process, HostProcess):
                self._reaper.forget(process.pid)

    def evict(self, host: LocalHost) -> None:
        if self._hosts.get(host.process) is host:
            del self._hosts[host.process]
            host.process.dismiss(host.is_waited_for)
            host.process.end(process_tree.HANGUP_SECONDS)

    def close(self) -> None:
        busy = {process for process, host in self._hosts.items() if host.is_waited_for}
        self._hosts.clear()
        started = time.monotonic()
        try:
            for process in self._living:
                process.dismiss(process in busy)
            for process in list(self._living):
                process.end(started + (process_tree.HANGUP_SECONDS if busy else EXIT_SECONDS) - time.monotonic())
                self._forget(process)
        finally:
            reaper, self._reaper = self._reaper, None
            if reaper:
                reaper.close()
