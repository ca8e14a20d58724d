"""Envs that wait, or hold a licence. They note what they do in files, which tests in any process can read."""

import os
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
from toy_envs import Sign
from toy_goals import Walk


class Waits(Sign):
    """With `log`, it notes when each step began and ended."""

    def reward(self, action):
        began = time.time()
        time.sleep(self.config.get("seconds", 0.004))
        if self.config.get("log"):
            with Path(self.config["log"], f"steps-{os.getpid()}-{id(self)}").open("a") as file:
                file.write(f"{began} {time.time()}\n")
        return super().reward(action)

    def reset(self, *, seed=None, options=None):
        observation, info = super().reset(seed=seed)
        self.config = dict(self.config, length=np.random.randint(3, 8))
        return observation, info


def most_at_once(folder):
    """Of the steps that were logged there."""
    steps = [line.split() for path in Path(folder).glob("steps-*") for line in path.read_text().splitlines()]
    changes = sorted((float(when), change) for step in steps for when, change in zip(step, (1, -1), strict=True))
    return int(np.cumsum([change for _, change in changes]).max())


class WaitsAndCrashes(Waits):
    def __init__(self, config):
        super().__init__(config)
        self.crashes = (config.worker_index, config.vector_index, config.recreated_worker) == (2, 1, False)

    def reward(self, action):
        if self.crashes and self.resets == 3:
            raise RuntimeError("the simulator fell over")
        return super().reward(action)


class SharesALine(Waits):
    """All copies in a process ask through one connection, which is right only while they take turns."""

    line = None

    def reward(self, action):
        SharesALine.line = float(self.last[0])
        super().reward(action)
        return SharesALine.line


class KeepsToItsThread(Waits):
    def __init__(self, config=None):
        super().__init__(config)
        self.thread = threading.get_ident()

    def reward(self, action):
        if threading.get_ident() != self.thread:
            raise RuntimeError("made in another thread")
        return super().reward(action)


class DrawsInStep(Waits):
    def reward(self, action):
        draws = self.resets >= self.config.get("from_episode", 0)
        return super().reward(action) + (np.random.random() if draws else 0)


SERVER = """
import sys, time
for line in sys.stdin:
    until = time.process_time() + 0.004
    while sys.argv[1] == "computes" and time.process_time() < until:
        pass
    time.sleep(0.004 * (sys.argv[1] == "sleeps"))
    print(flush=True)
"""


class AsksASubprocess(Sign):
    def __init__(self, config):
        super().__init__(config)
        self.server = subprocess.Popen(
            [sys.executable, "-Sc", SERVER, config["it"]], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
        )

    def reward(self, action):
        self.server.stdin.write(b"\n")
        self.server.stdout.readline()
        return super().reward(action)

    def close(self):
        self.server.communicate()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class Licence:
    """A port on loopback, which one instance on the machine can hold. Without `port`, there is no limit."""

    held = None

    def take_licence(self, port, queues=False):
        while port and not self.held:
            try:
                self.held = socket.socket()
                self.held.bind(("127.0.0.1", port))
            except OSError:
                self.close()
                if not queues:
                    raise RuntimeError("no licence is free") from None
                time.sleep(0.01)

    def close(self):
        if self.held:
            self.held.close()
        self.held = None


class Licensed(Licence, Sign):
    def __init__(self, config):
        super().__init__({"length": 7} | config)
        if not config.get("lazily"):
            self.take_licence(config["port"], config.get("queues"))

    def reset(self, *, seed=None, options=None):
        self.take_licence(self.config["port"])
        return super().reset(seed=seed)

    def step(self, action):
        time.sleep(self.config.get("seconds", 0))
        *outcome, _ = super().step(action)
        return *outcome, {"cost": float(action)}


class LicensedScenarios(Licensed):
    def observe(self):
        return np.full(2, 1 / self.resets, np.float32)


class LicensedGoals(Licence, Walk):
    def __init__(self, port):
        super().__init__()
        self.take_licence(port)


class OneOutsideSimulator(Sign):
    """Every instance, in any process, drives the same simulator, and none of them fails."""

    def reset(self, *, seed=None, options=None):
        Path(self.config["state"]).write_text("")
        return super().reset(seed=seed)

    def reward(self, action):
        with Path(self.config["state"]).open("a") as file:
            file.write("x")
            return float(file.tell())
