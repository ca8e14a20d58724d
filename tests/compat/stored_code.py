"""The envs and trainables that the stored experiments name. Their behaviour must never change.

They use plain arithmetic only, which gives the same bits on every CPU.
"""

from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from covey import CompiledEnv, tune
from covey.rllib.env import MultiAgentEnv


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


class Chooser(Cart):
    action_space = spaces.Discrete(3, start=-1)

    def push(self, action):
        return 3.0 * action


def towards_goal(observation):
    return np.float32([3 * (1 - observation[0])])


class Race(MultiAgentEnv):
    """Two runners. After 5 steps, the one who is nearer to 1 wins."""

    observation_space, action_space = Cart.observation_space, spaces.Discrete(3)
    possible_agents = agents = ("left", "right")

    def __init__(self, config=None):
        super().__init__()

    def observe(self):
        return {agent: np.array([place, self.t / 5], np.float32) for agent, place in self.places.items()}

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.rng = np.random.default_rng(seed)
        self.places, self.t = {agent: self.rng.uniform(-1, 1) for agent in self.possible_agents}, 0
        return self.observe(), {}

    def step(self, actions):
        self.t += 1
        for agent, action in actions.items():
            self.places[agent] += 0.25 * (action - 1)
        lead = (self.t == 5) * float(np.sign(abs(self.places["right"] - 1) - abs(self.places["left"] - 1)))
        return self.observe(), {"left": lead, "right": -lead}, {"__all__": self.t == 5}, {"__all__": False}, {}


def reset_cart(state, parameters, rng, observation):
    state.place, state.t = rng.uniform(-1, 1), 0
    observation[0], observation[1] = state.place, 0


def step_cart(state, action, parameters, rng, observation):
    state.place += parameters.gain * action[0]
    state.t += 1
    observation[0], observation[1] = state.place, state.t / 11
    return -abs(state.place - 1), False, state.t == 11


class CompiledCart(CompiledEnv):
    def __init__(self):
        state = {"place": float, "t": int}
        super().__init__(reset_cart, step_cart, Cart.observation_space, Cart.action_space, state, {"gain": 0.1})


class Tally:
    def __init__(self):
        self.total = 0


class ObjectClimber(tune.Trainable):
    """Its checkpoint is a pickled dict that holds an object."""

    def setup(self, config):
        self.tally = Tally()

    def step(self):
        self.tally.total += self.config["rate"]
        return {"score": self.tally.total}

    def save_checkpoint(self, folder):
        return {"tally": self.tally}

    def load_checkpoint(self, checkpoint):
        self.tally = checkpoint["tally"]


def climb(config):
    """Its checkpoint is a pickled dict of arrays."""
    saved = tune.get_checkpoint()
    scores = saved.to_dict()["scores"] if saved else np.zeros(1)
    while True:
        scores = np.append(scores, scores[-1] + config["rate"])
        tune.report({"score": scores[-1]}, checkpoint=tune.Checkpoint.from_dict({"scores": scores}))
