"""The envs that the checkpoints in `imported/` were trained on. They import under old Gymnasium too."""

from collections import OrderedDict

import gymnasium as gym
import numpy as np
from gymnasium import spaces


def box(low, high):
    return spaces.Box(np.float32(low), np.float32(high))


def fields():
    return [("speed", box([-1, 0], [3, 5])), ("gear", spaces.Discrete(3)), ("lamps", spaces.MultiDiscrete([2, 3]))]


OBSERVATIONS = {
    "vector": lambda: box([-1, 0, 10], [1, 4, 50]),
    "index": lambda: spaces.Discrete(7),
    "fields": lambda: spaces.Dict(dict(fields())),
    "unsorted": lambda: spaces.Dict(OrderedDict(fields())),
    "table": lambda: spaces.Box(-2, 2, (2, 3)),
    "picture": lambda: spaces.Box(0, 255, (36, 40, 3), np.uint8),
    "shades": lambda: spaces.Box(0, 255, (36, 40, 3), np.float32),
}
ACTIONS = {
    "choice": lambda: spaces.Discrete(3),
    "choices": lambda: spaces.MultiDiscrete([3, 2]),
    "switches": lambda: spaces.MultiBinary(3),
    "amounts": lambda: box([-0.5, 0], [0.5, 3]),
    "unit": lambda: box([-1, -1], [1, 1]),
    "mixed": lambda: spaces.Dict({"aim": box([-2], [1]), "fire": spaces.Discrete(3), "move": box([0, 0], [1, 2])}),
}


class Noise(gym.Env):
    """Its observations and rewards are random."""

    def __init__(self, config):
        self.observation_space, self.action_space = OBSERVATIONS[config["sees"]](), ACTIONS[config["does"]]()
        self.observation_space.seed(1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        self.steps += 1
        return self.observation_space.sample(), 5 * float(self.np_random.random()), self.steps == 8, False, {}


def plain(value):
    """For JSON."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    return np.asarray(value).tolist()


def observations(space, count=24):
    """Pictures are made again from their seed, and not stored."""
    if len(space.shape or ()) == 3:
        return list(np.random.RandomState(2).randint(0, 256, (count, *space.shape)).astype(space.dtype))
    space.seed(2)
    return [space.sample() for _ in range(count)]
