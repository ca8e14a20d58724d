"""Small goal envs."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Walk(gym.Env):
    """Walk over a square to a cell. Each step costs 1, unless it ends there. With `ends`, so does the episode."""

    action_space = spaces.Discrete(5)

    def __init__(self, size=12, ends=False, goal=None, as_categories=False):
        self.size, self.ends, self.fixed_goal = size, ends, goal
        cell = spaces.MultiDiscrete([size] * 2) if as_categories else spaces.Box(0, size - 1, (2,), np.int64)
        self.observation_space = spaces.Dict({"achieved_goal": cell, "desired_goal": cell})

    def observe(self):
        return {"achieved_goal": self.cell.copy(), "desired_goal": self.goal.copy()}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell, self.goal = self.np_random.integers(self.size, size=(2, 2))
        if self.fixed_goal:
            self.cell, self.goal = np.zeros(2, np.int64), np.array(self.fixed_goal)
        self.steps = 0
        return self.observe(), {}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -1.0 * (achieved_goal != desired_goal).any(axis=-1)

    def compute_terminated(self, achieved_goal, desired_goal, info):
        return self.ends and np.array_equal(achieved_goal, desired_goal)

    def step(self, action):
        self.cell = np.clip(self.cell + [(0, 0), (0, 1), (1, 0), (0, -1), (-1, 0)][action], 0, self.size - 1)
        self.steps += 1
        pair = self.cell, self.goal, {}
        return (
            self.observe(),
            self.compute_reward(*pair),
            self.compute_terminated(*pair),
            self.steps == 2 * self.size,
            {},
        )


class OneAtATime(Walk):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return 0.0 if np.linalg.norm(achieved_goal - desired_goal) < 0.5 else -1.0


class Reach(gym.Env):
    """Move a point to within 0.1 of a goal."""

    point = spaces.Box(-1, 1, (3,), np.float32)
    observation_space = spaces.Dict({"achieved_goal": point, "desired_goal": point})
    action_space = point

    def observe(self):
        return {"achieved_goal": self.place.copy(), "desired_goal": self.goal.copy()}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        (self.place, self.goal), self.steps = self.np_random.uniform(-0.8, 0.8, (2, 3)).astype(np.float32), 0
        return self.observe(), {}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return 1000.0 * (np.linalg.norm(achieved_goal - desired_goal, axis=-1) < 0.1)

    def step(self, action):
        self.place, self.steps = np.clip(self.place + np.float32(0.2) * action, -1, 1), self.steps + 1
        return self.observe(), self.compute_reward(self.place, self.goal, {}), False, self.steps == 20, {}
