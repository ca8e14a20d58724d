"""The local pool of host processes, with those whose slot names a node living there."""

import contextlib
import dataclasses
import functools
import queue
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from covey.backends.cluster import connection
from covey.backends.cluster.code_bundle import LeftBehind, missed_files
from covey.backends.cluster.token import without_token
from covey.backends.local import LocalBackend, LocalHost
from covey.backends.process import Process
from covey.backends.protocol import Reply, Slot
from covey.common.tracebacks import Failure

if TYPE_CHECKING:
    from covey.backends.cluster.remote import RemoteProcess

IDLE_SECONDS = 2.0  # a warm process holds its room, which other jobs may want
CHORE_SECONDS = 0.5
CLEANUP_SECONDS = 10.0  # after which groups are left for Ray to remove with the job


class RayBackend(LocalBackend):
    """In a driver, `code` is a code bundle's archive. In a trial, the cluster is joined when it is first needed."""

    def __init__(
        self,
        preamble: Callable[[], None] | None = None,
        code: bytes | None = None,
        left_behind: Sequence[LeftBehind] = (),
    ) -> None:
        super().__init__(preamble)
        self._left_behind = left_behind
        self._code, self._monitor = code, connection.current and connection.current.monitor
        self._remote: set[RemoteProcess] = set()
        self._node_actors: dict[str, Any] = {}  # by node
        self._unwanted: queue.SimpleQueue[Any] = queue.SimpleQueue()  # node actors and placement groups
        self._remover: threading.Thread | None = None
        self._chores_at = 0.0

    @functools.cached_property
    def _stored_code(self) -> Any:
        import ray

        if not self._monitor and (archive := connection.join_from_trial()["code"]):
            self._code = Path(archive).read_bytes()
        self._remover = threading.Thread(target=self._remove_unwanted, daemon=True)
        self._remover.start()
        return self._code and ray.put(self._code)

    def _remove_unwanted(self) -> None:
        """In a thread, since each call waits for the head, which may be gone."""
        import ray

        while (thing := self._unwanted.get()) is not None:
            with contextlib.suppress(Exception):
                (ray.kill if isinstance(thing, ray.actor.ActorHandle) else ray.util.remove_placement_group)(thing)

    def _start(self, slot: Slot) -> Process:
        if not slot.node:
            return super()._start(slot)
        from covey.backends.cluster.node_actor import open_node_actor
        from covey.backends.cluster.remote import RemoteProcess

        node, code = slot.node, self._stored_code
        self._dismiss_idle(lambda process: process.slot.node == node)
        if node not in self._node_actors:
            self._node_actors[node] = (self._monitor and self._monitor.take_node_actor(node)) or open_node_actor(node)
        name = self._monitor.names[node] if self._monitor else node[:6]
        process = RemoteProcess(slot, name, self._node_actors[node], code, self._later)
        self._remote.add(process)
        if self._monitor:
            self._monitor.groups[process.key] = process.bundle
        return process

    def _dismiss_idle(self, is_due: Callable[[Any], bool]) -> None:
        for process in [process for process in self._idle if process in self._remote and is_due(process)]:
            self._idle.remove(process)
            process.dismiss(is_busy=False)

    def _later(self, process: "RemoteProcess", read: Callable[[], bytes | Failure | None]) -> None:
        self._inbox.put(functools.partial(self._hear, process, read))

    def _hear(self, process: "RemoteProcess", read: Callable[[], bytes | Failure | None]) -> Reply | None:
        if (news := read()) is None:
            return None
        if process.is_lost:
            self._give_up_node_actor(process)
        elif self._monitor and isinstance(news, bytes):
            self._monitor.trust(process.slot.node)
        reply = self._read(process, news)
        if reply and reply.failure:
            return dataclasses.replace(reply, failure=_for_the_log(reply.failure, process.name, self._left_behind))
        return reply

    def _give_up_node_actor(self, lost: "RemoteProcess") -> None:
        """Once for all the processes that were lost with it."""
        if self._node_actors.get(node := lost.slot.node) is lost.node_actor:
            self._dismiss_idle(lambda process: process.node_actor is lost.node_actor)
            self._unwanted.put(self._node_actors.pop(node))
            if self._monitor:
                self._monitor.doubt(node)

    def _close_unused_node_actors(self) -> None:
        """An autoscaler keeps a node that has an actor. The node's reaper ends whatever is left of its processes."""
        for node in self._node_actors.keys() - {process.slot.node for process in self._remote}:
            self._unwanted.put(self._node_actors.pop(node))

    def _forget(self, process: Process) -> None:
        super()._forget(process)
        if process in self._remote:
            self._remote.remove(process)
            process.end(0)
            self._unwanted.put(process.group)

    def evict(self, host: LocalHost) -> None:
        super().evict(host)
        self._forget(host.process)

    def wait(self, seconds: float | None) -> Reply | None:
        if (now := time.monotonic()) > self._chores_at:
            self._chores_at = now + CHORE_SECONDS
            self._dismiss_idle(lambda process: now - process.active_at > IDLE_SECONDS)
            self._close_unused_node_actors()
        return super().wait(seconds)

    def close(self) -> None:
        try:
            super().close()
        finally:
            for process in list(self._remote):
                self._forget(process)
            self._close_unused_node_actors()
            if self._remover:
                self._unwanted.put(None)
                self._remover.join(0 if self._monitor and self._monitor.is_lost else CLEANUP_SECONDS)


def _for_the_log(failure: Failure, node_name: str, left_behind: Sequence[LeftBehind]) -> Failure:
    """A file or a package that is missing on a node may well be on the driver, so the error says why."""
    message, details = without_token(failure.message), without_token(failure.details)
    advice = " ".join(missed_files(left_behind, failure.headline)[:3])
    if not advice and any(words in str(failure) for words in ("No module named", "not installed")):
        advice = f"That was on node {node_name}. Install it on every node, or put it beside your script."
    if advice:
        message, details = f"{message.rstrip('.')}. {advice}", details and f"{details}\n{advice}"
    return dataclasses.replace(failure, message=message, details=details)
