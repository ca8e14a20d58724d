"""The envs and trainables that the stored experiments name. Their behaviour must never change.

They use plain arithmetic only, which gives the same bits on every CPU.
"""

from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from covey import tune


class Cart(gym.Env):
    """Push a cart to 1. Episodes of 11 steps leave one in progress at every checkpoint."""

    observation_space = spaces.Box(-50, 50, (2,), np.float32)
    action_space = spaces.Box(-3, 5, (1,), np.float32)

    def observe(self):
        return np.array([self.place, self.t / 11], np.float32)

    def push(self, action):
        return float(action[0])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.t = self.np_random.uniform(-1, 1), 0
        return self.observe(), {}

    def step(self, action):
        self.place, self.t = self.place + 0.1 * self.push(action), self.t + 1
        return self.observe(), -abs(self.place - 1), False, self.t == 11, {}


class MaskedCart(Cart):
    observation_space = spaces.Dict(action_mask=spaces.MultiBinary(4), cart=Cart.observation_space)
    action_space = spaces.Discrete(4, start=-1)

    def observe(self):
        return {"action_mask": (np.arange(4) != self.t % 4).astype(np.int8), "cart": super().observe()}

    def push(self, action):
        return float(action)


class PicturedCart(Cart):
    observation_space = spaces.Box(0, 255, (16, 16, 1), np.uint8)

    def observe(self):
        picture = np.zeros((16, 16, 1), np.uint8)
        picture[self.t, int(np.clip(4 * self.place + 6, 0, 15))] = 255
        return picture


class Climber(tune.Trainable):
    def setup(self, config):
        self.score = 0

    def step(self):
        self.score += self.config["rate"]
        return {"score": self.score}

    def save_checkpoint(self, folder):
        Path(folder, "score").write_text(str(self.score))

    def load_checkpoint(self, folder):
        self.score = int(Path(folder, "score").read_text())
