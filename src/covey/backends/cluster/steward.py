"""The actor that keeps one worker process on a node.

User code never runs in the actor itself. So crashes, hangs and children are handled as on one machine, and the
actor's own death can only mean trouble with the node.
"""

import collections
import json
import os
import queue
import sys
import threading
from pathlib import Path

import ray

from covey.backends import family
from covey.backends.cluster import shipment
from covey.backends.cluster.connection import TICKET
from covey.backends.cluster.token import without_token
from covey.backends.process import WorkerProcess
from covey.backends.protocol import Slot
from covey.backends.reaper import Reaper
from covey.common.tracebacks import Failure, describe_failure

OUTPUT_SECONDS = 1.0  # how long printed text waits for a reply to travel with
MOST_LINES = 10_000  # in that time; older ones are dropped

Exchange = tuple[bytes | Failure | None, list[str]]


class Steward:
    def __init__(self, slot: Slot, code: bytes | None) -> None:
        self._news: queue.SimpleQueue[bytes | Failure] = queue.SimpleQueue()
        self._lines: collections.deque[str] = collections.deque(maxlen=MOST_LINES)
        self._output_ended = threading.Event()
        self._process: WorkerProcess | None = None
        try:
            self._start(slot, code)
        except Exception as error:
            self._news.put(describe_failure(error))

    def _start(self, slot: Slot, code: bytes | None) -> None:
        context = ray.get_runtime_context()
        ticket = {"address": context.gcs_address, "runtime_env": context.runtime_env.to_dict(), "code": None}
        if code:
            archive, paths = shipment.unpack(code, Path(context.get_temp_dir(), context.get_session_name(), "covey"))
            os.chdir(paths[0])
            sys.path[:0] = map(str, paths)
            ticket["code"] = str(archive)
        os.environ[TICKET] = json.dumps(ticket)
        self._reaper = Reaper(detaches=True)
        self._process = WorkerProcess(slot, lambda process, news: self._news.put(news))
        self._reaper.watch(self._process.pid, self._process.mark)

    def _print(self, text: str | None) -> None:
        if text is None:
            self._output_ended.set()
        else:
            self._lines.append(without_token(text))

    def exchange(self, message: bytes | None, is_last: bool) -> Exchange:
        """The process's reply or the cause of its death, and its output. If there is only output so far, ask again."""
        if self._process and message:
            if not self._process.sinks:
                self._output_ended.clear()
                self._process.sinks.append(self._print)
            self._process.send(message)
        news = None
        while news is None:
            try:
                news = self._news.get(timeout=OUTPUT_SECONDS)
            except queue.Empty:
                if self._lines:
                    break
        if is_last and isinstance(news, bytes):
            self._output_ended.wait(OUTPUT_SECONDS)
        return news, [self._lines.popleft() for _ in range(len(self._lines))]

    def leave(self, is_busy: bool, patience_seconds: float) -> None:
        if self._process:
            self._process.dismiss(is_busy)
            self._process.end(family.HANGUP_SECONDS if is_busy else patience_seconds)
            self._reaper.forget(self._process.pid)
