"""The work that covey and its peers are given. Each job is a process whose last line of output is JSON."""

import json
import os
import sys
import time
from pathlib import Path
from typing import NamedTuple

ENV, ENVS, LEARNING_RATE = "CartPole-v1", 8, 3e-4
MEASURED_SECONDS = float(os.environ.get("JOB_SECONDS", 4))


class Shape(NamedTuple):
    batch: int
    minibatch: int
    epochs: int
    hidden: int
    env: str = ENV
    envs: int = ENVS


SHAPES = {
    "small": Shape(2048, 64, 10, 64),
    "wide-batch": Shape(1024, 256, 4, 64),
    "rllib-default": Shape(4000, 128, 30, 256),
    "wide-batch-64": Shape(1024, 256, 4, 64, envs=64),
    "pendulum-ppo": Shape(4096, 256, 2, 64, "Pendulum-v1", 4),
    "networks": Shape(2048, 256, 4, 64),
}
PQN = Shape(2048, 128, 4, 64, envs=32)  # as examples/own_algorithm.py has it
FRAMES, SEQUENCE_STEPS = 4, 16
PIXELS, PIXEL_FILTERS = (16, 16, 4), [[16, 4, 2], [64, 8, 1]]


class ReplayShape(NamedTuple):
    """With one env, ReLU networks and uniform replay. DQN is neither dueling nor double."""

    algorithm: str
    env: str
    hidden: int
    batch: int
    steps_per_update: int


REPLAY_SHAPES = {
    "dqn-small": ReplayShape("DQN", ENV, 64, 32, 4),
    "dqn-wide": ReplayShape("DQN", ENV, 256, 128, 1),
    "sac-small": ReplayShape("SAC", "Pendulum-v1", 64, 100, 1),
    "sac-default": ReplayShape("SAC", "Pendulum-v1", 256, 256, 1),
    "td3-small": ReplayShape("TD3", "Pendulum-v1", 64, 100, 1),
}
LEARNING_STARTS, REPLAY_ITERATION = 100, 200  # in steps
SPREAD, SPREAD_SHAPE = "mpe2.simple_spread_v4", Shape(2000, 256, 10, 64)  # with one env, and one shared policy
PONG, PONG_SHAPE = "ALE/Pong-v5", Shape(1024, 256, 4, 512)  # with the network of Mnih et al. (2015)
GRID = {"lr": [5e-5, 2e-4], "train_batch_size": [128, 256]}
GRID_STEPS, GRID_CHECKPOINT_EVERY = 10_000, 10


def steps_per_second(train):
    """`train` runs an iteration and returns its env steps. The first, with any compiling, is not timed."""
    train()
    clock = time.perf_counter
    if meeting := os.environ.get("JOB_MEETING"):  # another job shares the CPU, so only this one's own time counts
        _wait_for_the_other_job(Path(meeting))
        clock = time.process_time
    steps, started = 0, clock()
    while clock() - started < MEASURED_SECONDS:
        steps += train()
    return steps / (clock() - started)


def _wait_for_the_other_job(folder):
    (folder / str(os.getpid())).touch()
    deadline = time.monotonic() + 300
    while len(list(folder.iterdir())) < 2:
        if time.monotonic() > deadline:
            raise SystemExit("The other job has not started.")
        time.sleep(0.01)


def pixel_env(config=None):
    """It shows frames that were drawn beforehand, so that its step costs next to nothing."""
    import gymnasium
    import numpy as np

    class Pixels(gymnasium.Env):
        observation_space = gymnasium.spaces.Box(0, 255, PIXELS, np.uint8)
        action_space = gymnasium.spaces.Discrete(2)
        frames = np.random.default_rng(0).integers(256, size=(101, *PIXELS), dtype=np.uint8)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.steps = 0
            return self.frames[0], {}

        def step(self, action):
            self.steps += 1
            return self.frames[self.steps], float(action == self.steps % 2), self.steps == 100, False, {}

    return Pixels()


def result_clock(base):
    """A callback of covey's or of Ray's. Its `rate` is the results a second, between the first and the last."""

    class Clock(base):
        count = 0

        def on_trial_result(self, *arguments, **info):
            self.count, now = self.count + 1, time.perf_counter()
            self.first = now if self.count == 1 else self.first
            self.rate = (self.count - 1) / (now - self.first or 1)

    return Clock()


def serve(jobs):
    """Run the job that the command line names."""
    result = jobs[sys.argv[1]](*sys.argv[2:])
    print("\n" + json.dumps(result or {}), flush=True)
