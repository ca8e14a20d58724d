"""A pump keeps a town's water tower filled, and electricity costs more at some hours."""

import gymnasium as gym
import numpy as np

PRICES = [1] * 6 + [3] * 10 + [6] * 5 + [3] * 3  # of an hour's pumping, by the hour of the day
DEMANDS = [0.02] * 6 + [0.09] * 3 + [0.05] * 8 + [0.09] * 4 + [0.03] * 3  # as shares of the tank
PUMPED = 0.12  # in an hour
FINE = 20  # for an hour in which the tank runs dry


class WaterTower(gym.Env):
    """A step is an hour with the pump off (0) or on (1). It observes the level and the clock."""

    observation_space = gym.spaces.Box(-1, 1, (3,), np.float32)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, days=7, demand=1.0):
        self.days, self.demand = days, demand

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.hour, self.level = 0, self.np_random.uniform(0.2, 0.6)
        return self.observe(), {}

    def step(self, action):
        used = self.demand * DEMANDS[self.hour % 24] * self.np_random.uniform(0.5, 1.5)
        level = self.level + PUMPED * action - used
        cost, dry = float(PRICES[self.hour % 24] * action), float(level < 0)
        self.hour, self.level = self.hour + 1, min(max(level, 0.0), 1.0)
        reward, truncated = -cost - FINE * dry, self.hour == 24 * self.days
        return self.observe(), reward, False, truncated, {"cost": cost, "dry": dry}

    def observe(self):
        angle = 2 * np.pi * self.hour / 24
        return np.array([self.level, np.sin(angle), np.cos(angle)], np.float32)


def float_switch(observation):
    """The rule to beat: pump whenever the tank is less than half full."""
    return int(observation[0] < 0.5)
