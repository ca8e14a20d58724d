"""A compiled env with every kind of space. Its faults are parameters, so that it is compiled only once."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

import covey

OBSERVED = {
    "action_mask": spaces.MultiBinary(5),
    "day": spaces.Discrete(9, start=-1),
    "size": spaces.Box(0, 50, (2,), np.int32),
    "taste": spaces.Box(-9, 9, (), np.float64),
}
ACTED = {"order": spaces.MultiDiscrete([3, 2], start=[0, 1]), "price": spaces.Box(0.5, 3, (2,))}


def show(state, parameters, rng, observation):
    observation.day, observation.taste = state.day - 1, rng.normal() * parameters.spread
    for item in range(2):
        observation.size[item] = state.stock[item]
    for option in range(5):
        observation.action_mask[option] = option != 2 or state.stock[0] < 4


def reset(state, parameters, rng, observation):
    state.day, state.is_out = 0, False
    state.episodes += 1
    for item in range(2):
        state.stock[item] = rng.integers(0, 5)
    show(state, parameters, rng, observation)


def step(state, action, parameters, rng, observation):
    state.takings = 0.0
    for item in range(2):
        wanted = rng.poisson(parameters.demand[item + (rng.random() < parameters.overrun)] / action.price[item])
        sold = min(wanted, state.stock[item])
        state.stock[item] += action.order[item] - sold
        state.takings += sold * action.price[item]
    state.day += 1
    state.is_out = state.stock[0] == 0
    show(state, parameters, rng, observation)
    if state.day == 3:
        observation.day += parameters.day_offset
    return state.takings * parameters.gain, state.is_out and state.day > 2, state.day == 7


class Shop(covey.CompiledEnv):
    def __init__(self, overrun=0.0, spread=1.0, gain=0.1, day_offset=0.0):
        state = {"day": int, "is_out": bool, "stock": (int, 2), "takings": float, "episodes": int}
        parameters = {
            "demand": [2.0, 3.0],
            "overrun": overrun,
            "spread": spread,
            "gain": gain,
            "day_offset": day_offset,
        }
        info = ["takings", "is_out", "day", "episodes"]
        super().__init__(reset, step, spaces.Dict(OBSERVED), spaces.Dict(ACTED), state, parameters, info)

    def set_task(self, task):
        self.set_parameters(gain=float(task))


class PythonShop(gym.Env):
    """Nothing shows that it holds a CompiledEnv, so that runs as Python."""

    def __init__(self, **options):
        own = Shop(**options)
        self.observation_space, self.action_space = own.observation_space, own.action_space
        self._reset, self._step = own.reset, own.step

    def reset(self, *, seed=None, options=None):
        return self._reset(seed=seed)

    def step(self, action):
        return self._step(action)


def reset_walk(state, parameters, rng, observation):
    observation[0] = state.place = rng.uniform(-1, 1)


def step_walk(state, action, parameters, rng, observation):
    if rng.random() < parameters.risk:
        raise ValueError("it fell at " + str(int(state.place * 0)))
    observation[0] = state.place = state.place + 0.5 * action[0]
    return -abs(state.place), abs(state.place) > 1.5, rng.random() < 0.1


class Walk(covey.CompiledEnv):
    """It strays outside its declared bounds."""

    def __init__(self, risk=0.0):
        line = spaces.Box(-1, 1, (1,))
        super().__init__(reset_walk, step_walk, line, line, {"place": float}, {"risk": risk})


def wrapped_walk(config):
    return gym.Wrapper(Walk(**config))
