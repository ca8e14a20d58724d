"""Semi-Markov problems whose values are known, in each kind of env."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete

import covey
from covey.rllib.env import MultiAgentEnv

GAMMA = 0.8
REWARDS, DURATIONS = (1.0, 2.0), (0.5, 4.0)  # of the quick job and of the slow one
# By steps, the slow job is worth twice the quick one. By time, it is worth 3.4 and the quick one 9.5.
BEST_VALUE = REWARDS[0] / (1 - GAMMA ** DURATIONS[0])
ONE = np.ones(1, np.float32)


class Jobs(gym.Env):
    """One state, in which the agent picks a quick job or a slow one. A continuous action blends the two."""

    metadata = {"duration_key": "hours"}  # noqa: RUF012
    observation_space = Box(0, 1, (1,))

    def __init__(self, is_continuous=False, is_timed=True, length=20):
        self.action_space = Box(0, 1, (1,)) if is_continuous else Discrete(2)
        self.length = length
        if not is_timed:
            self.metadata = {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return ONE, {}

    def step(self, action):
        self.steps += 1
        reward, hours = (float(np.interp(np.ravel(action)[0], (0, 1), own)) for own in (REWARDS, DURATIONS))
        return ONE, reward, False, self.steps == self.length, {"hours": hours}

    def get_state(self):
        return self.steps

    def set_state(self, state):
        self.steps = state


class Clocked(gym.Env):
    """Each step takes a random time, which is also its reward, so that a row shows which duration it must have."""

    metadata = {"duration_key": "hours"}  # noqa: RUF012
    observation_space, action_space = Box(0, 9, (1,)), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return ONE, {}

    def step(self, action):
        hours, luck = float(self.np_random.integers(0, 9)) / 4 + int(action), self.np_random.random()
        return np.float32([hours]), hours, luck < 0.1, 0.1 <= luck < 0.2, {"hours": hours}


def _begin(state, parameters, rng, observation):
    observation[0] = 1.0


def _take(state, action, parameters, rng, observation):
    state.hours = observation[0] = rng.integers(0, 9) / 4
    return state.hours, rng.random() < 0.1, False


class CompiledClocked(covey.CompiledEnv):
    metadata = {"duration_key": "hours"}  # noqa: RUF012

    def __init__(self):
        super().__init__(_begin, _take, Box(0, 9, (1,)), Discrete(2), {"hours": float}, info=["hours"])


class Rota(MultiAgentEnv):
    """A random agent acts at each step. Both are paid the step's duration, so a row's reward is its whole time."""

    metadata = {"duration_key": "hours"}  # noqa: RUF012
    observation_space, action_space = Box(0, 9, (1,)), Discrete(2)
    possible_agents = ("a", "b")

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return {"a": ONE, "b": ONE}, {}

    def step(self, actions):
        self.steps += 1
        hours, is_over = float(self.np_random.integers(0, 9)) / 4, self.steps == 15
        due = "ab" if is_over else self.np_random.choice(["a", "b"]).item()
        observations, infos = dict.fromkeys(due, np.float32([hours])), {agent: {"hours": hours} for agent in due}
        return observations, dict.fromkeys("ab", hours), {"__all__": False}, {"__all__": is_over}, infos


class InSeconds(Jobs):
    def step(self, action):
        return *super().step(action)[:4], {"hours": 300}
