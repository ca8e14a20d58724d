"""Keeping the host processes of one back end on one node.

User code never runs in the supervisor's actor. So crashes, hangs and children are handled as on one machine, and the
actor's own death can only mean trouble with the node.
"""

import asyncio
import collections
import contextlib
import dataclasses
import json
import os
import sys
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from covey.backends import process_tree
from covey.backends.cluster import code_bundle
from covey.backends.cluster.token import TICKET, without_token
from covey.backends.process import HostProcess
from covey.backends.protocol import Slot
from covey.backends.reaper import Reaper
from covey.common.errors import NodeLostError
from covey.common.tracebacks import Failure, describe_failure

OUTPUT_SECONDS = 1.0  # how long printed text waits for a reply to travel with
MOST_LINES = 10_000  # in that time; older ones are dropped
PLACEMENT_SECONDS = 8.0  # the planner saw room, so a longer wait means that another job was quicker
PIPE_BYTES = 4000  # a shorter message fits into any pipe, so sending it cannot block

Exchange = tuple[bytes | Failure | None, list[str]]
DISMISSED = Failure("WorkerDied", "The process was dismissed.")


class _Supervised:
    """One host process, whose threads hand what they read to the event loop."""

    def __init__(self, slot: Slot) -> None:
        self._hand_over = asyncio.get_running_loop().call_soon_threadsafe
        self._news: collections.deque[bytes | Failure] = collections.deque()
        self._lines: collections.deque[str] = collections.deque(maxlen=MOST_LINES)
        self._has_news, self._output_ended = asyncio.Event(), asyncio.Event()
        self.process = HostProcess(slot, self._hear)

    def _hear(self, process: HostProcess, news: bytes | Failure) -> None:
        self._news.append(news)
        self._hand_over(self._has_news.set)

    def _print(self, text: str | None) -> None:
        if text is None:
            self._hand_over(self._output_ended.set)
        else:
            self._lines.append(without_token(text))

    async def send(self, message: bytes) -> None:
        if not self.process.sinks:
            self._output_ended.clear()
            self.process.sinks.append(self._print)
        if len(message) < PIPE_BYTES:
            self.process.send(message)
        else:
            await asyncio.to_thread(self.process.send, message)

    async def listen(self, is_last: bool) -> Exchange:
        while not self._news:
            self._has_news.clear()
            if not await _is_set_soon(self._has_news) and self._lines:
                break
        news = self._news.popleft() if self._news else None
        if is_last and isinstance(news, bytes):
            await _is_set_soon(self._output_ended)
        return news, [self._lines.popleft() for _ in range(len(self._lines))]


class NodeSupervisor:
    """Processes are known by the id of the placement group that holds their room."""

    def __init__(self) -> None:
        self._supervised: dict[str, _Supervised] = {}
        self._dismissed_early: set[str] = set()  # calls may overtake each other
        self._reaper = Reaper(detaches=True)
        self._is_settled = False

    async def start(self, group: Any, slot: Slot, code: bytes | None, message: bytes) -> Exchange:
        key = group.id.hex()
        try:
            if not await asyncio.to_thread(group.wait, PLACEMENT_SECONDS):
                return Failure(NodeLostError.__name__, "Another job was quicker to take the room on a node."), []
            if slot.devices is None:
                slot = dataclasses.replace(slot, devices=await _devices_of(group))
            if key in self._dismissed_early:
                return DISMISSED, []
            self._settle(code)
            supervised = self._supervised[key] = _Supervised(slot)
        except Exception as error:
            return describe_failure(error), []
        self._reaper.watch(supervised.process.pid, supervised.process.mark)
        return await self.exchange(key, message, is_last=False)

    def _settle(self, code: bytes | None) -> None:
        """Worker processes inherit the folder, the import path and the ticket."""
        if self._is_settled:
            return
        context = ray.get_runtime_context()
        ticket = {"address": context.gcs_address, "runtime_env": context.runtime_env.to_dict(), "code": None}
        if code:
            archive, paths = code_bundle.unpack(code, Path(context.get_temp_dir(), context.get_session_name(), "covey"))
            os.chdir(paths[0])
            sys.path[:0] = map(str, paths[1:])
            ticket["code"] = str(archive)
        os.environ[TICKET], self._is_settled = json.dumps(ticket), True

    async def exchange(self, key: str, message: bytes | None, is_last: bool) -> Exchange:
        """The process's reply or the cause of its death, and its output. If there is only output so far, ask again."""
        if not (supervised := self._supervised.get(key)):
            return DISMISSED, []
        if message:
            await supervised.send(message)
        return await supervised.listen(is_last)

    async def dismiss(self, key: str, is_busy: bool, patience_seconds: float) -> None:
        if not (supervised := self._supervised.pop(key, None)):
            self._dismissed_early.add(key)
            return
        supervised.process.dismiss(is_busy)
        await asyncio.to_thread(supervised.process.end, process_tree.HANGUP_SECONDS if is_busy else patience_seconds)
        self._reaper.forget(supervised.process.pid)


async def _is_set_soon(event: asyncio.Event) -> bool:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(OUTPUT_SECONDS):
            await event.wait()
    return event.is_set()


async def _devices_of(group: Any) -> tuple[str, ...]:
    """Ray names a group's GPUs only to what runs inside it."""
    inside, gpus = PlacementGroupSchedulingStrategy(group), group.bundle_specs[0].get("GPU", 0)
    task: Any = ray.remote(num_cpus=0, num_gpus=gpus, scheduling_strategy=inside)(lambda: ray.get_gpu_ids())
    return tuple(map(str, await task.remote()))
