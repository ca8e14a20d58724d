"""The water tower's pump, run for the lowest bill within two limits: on dry hours, and on starts, which wear it out.

From this folder:

    python pump_station.py
"""

import gymnasium as gym
import numpy as np
from water_tower import DEMANDS, PRICES, PUMPED

import covey
from covey.algorithms import PPO

HOURS = 24 * 7
MOST_DRY, MOST_STARTS = 1, 15  # in an average week
LIMITS = [f"sum(dry) <= {MOST_DRY}", f"sum(starts) <= {MOST_STARTS}"]


class PumpStation(gym.Env):
    """A step is an hour with the pump off (0) or on (1). It observes the level, the pump, the price and the clock."""

    observation_space = gym.spaces.Box(-1, 6, (5,), np.float32)
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.hour, self.level, self.is_on = 0, self.np_random.uniform(0.2, 0.6), 0
        return self.observe(), {}

    def step(self, action):
        used = DEMANDS[self.hour % 24] * self.np_random.uniform(0.5, 1.5)
        level, bill = self.level + PUMPED * action - used, float(PRICES[self.hour % 24] * action)
        info = {"dry": float(level < 0), "starts": float(action > self.is_on)}
        self.hour, self.level, self.is_on = self.hour + 1, min(max(level, 0.0), 1.0), action
        return self.observe(), -bill, False, self.hour == HOURS, info

    def observe(self):
        angle = 2 * np.pi * self.hour / 24
        return np.array([self.level, self.is_on, PRICES[self.hour % 24], np.sin(angle), np.cos(angle)], np.float32)


def trigger_levels(observation, levels=(0.555, 1.024, 0.056, 0.947, 0.006, 0.138)):
    """The rule to beat: for each of the three prices, a level at which the pump starts and one at which it stops.

    Its numbers were tuned by differential evolution on 1,000 weeks, for the lowest bill within the limits.
    """
    level, is_on, price = observation[:3]
    return int(level < levels[2 * (1, 3, 6).index(price) + int(is_on)])


if __name__ == "__main__":
    run = covey.fit(PPO(), PumpStation, steps=500_000, seed=1, constraints=LIMITS, evaluation_episodes=100)
    print(run.evaluate(trigger_levels, episodes=1000))
