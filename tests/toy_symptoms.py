"""Small envs on which training shows one symptom each."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Market(gym.Env):
    """It pays to buy below the usual price of 10. With a `fee` above every gain, it is best never to buy."""

    observation_space = spaces.Dict(
        {"price": spaces.Box(-np.inf, np.inf, (1,)), "season": spaces.Discrete(3), "noise": spaces.Box(-1, 1, (2,))}
    )
    action_space = spaces.Discrete(2)

    def __init__(self, level=10.0, fee=0.0, luck=0.0, season=None):
        self.level, self.fee, self.luck, self.season = level, fee, luck, season

    def observe(self):
        self.price = self.level + self.np_random.uniform(-1, 1)
        season = int(self.np_random.random() < 0.5) if self.season is None else self.season
        noise = self.np_random.uniform(-1, 1, 2).astype(np.float32)
        return {"price": np.array([self.price], np.float32), "season": season, "noise": noise}

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.observe(), {}

    def step(self, action):
        self.steps += 1
        reward = action * (10 - self.price - self.fee) + self.luck * self.np_random.normal()
        return self.observe(), float(reward), False, self.steps == 20, {}


class Follow(gym.Env):
    """The action is to match the observation. With `is_bang_bang`, the furthest action on its side is best."""

    observation_space = action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, is_bang_bang=False, is_deaf=False, luck=0.0):
        self.is_bang_bang, self.is_deaf, self.luck = is_bang_bang, is_deaf, luck

    def observe(self):
        self.target = self.np_random.uniform(-1, 1)
        return np.array([self.target], np.float32)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.observe(), {}

    def step(self, action):
        self.steps += 1
        amount = 0.0 if self.is_deaf else float(action[0])
        reward = amount * np.sign(self.target) if self.is_bang_bang else -abs(amount - self.target)
        if self.luck:
            reward += self.luck * self.np_random.normal()
        return self.observe(), float(reward), False, self.steps == 20, {}


class Corridor(gym.Env):
    """Each step costs 1 until the far end. If it `is_twisted`, the cells look alike and one swaps left with right.

    Then no greedy policy arrives (Sutton and Barto, example 13.1).
    """

    observation_space, action_space = spaces.Box(0, 3, (1,)), spaces.Discrete(2)

    def __init__(self, is_twisted=False):
        self.is_twisted = is_twisted

    def observe(self):
        return np.array([0 if self.is_twisted else self.place], np.float32)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.steps = 0
        return self.observe(), {}

    def step(self, action):
        goes_right = bool(action) != (self.is_twisted and self.place == 1)
        self.place, self.steps = max(0, self.place + (1 if goes_right else -1)), self.steps + 1
        return self.observe(), -1.0, self.place == 3, self.steps == 60, {}
