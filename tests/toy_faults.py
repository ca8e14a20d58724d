"""Envs with one planted fault each, and healthy ones that look as if they had it."""

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import TransformAction, TransformObservation, TransformReward


def box(size, bound=np.inf):
    return spaces.Box(-bound, bound, (size,), np.float32)


def seen_as(env_id, change, space):
    return TransformObservation(gymnasium.make(env_id), change, space)


def ignored_actions():
    env = gymnasium.make("Pendulum-v1")
    return TransformAction(env, lambda action: 0 * action, env.action_space)


def constant_reward():
    return TransformReward(gymnasium.make("Pendulum-v1"), lambda reward: 1.0)


def no_reward():
    return TransformReward(gymnasium.make("CartPole-v1"), lambda reward: 0.0)


def cartpole_without_velocities():
    return seen_as("CartPole-v1", lambda state: state[[0, 2]], box(2))


def pendulum_without_velocity():
    return seen_as("Pendulum-v1", lambda state: state[:2], box(2))


def stuck_sensor():
    fields = {"cart": box(4), "wind": box(1), "mode": spaces.Discrete(3), "alarms": spaces.MultiBinary(2)}
    rest = {"wind": np.full(1, 0.5, np.float32), "mode": 0, "alarms": np.zeros(2, np.int8)}
    return seen_as("CartPole-v1", lambda state: {"cart": state} | rest, spaces.Dict(fields))


def stuck_element():
    return seen_as("CartPole-v1", lambda state: np.append(state, np.float32(0)), box(5))


def in_millimetres():
    return seen_as("CartPole-v1", lambda state: state * np.float32([1000, 1, 1, 1]), box(4))


class Walk(gymnasium.Env):
    """Stay near 0 for 20 steps."""

    action_space = spaces.Discrete(2)

    def __init__(self, terminates=False, clock=None, pays_for_noise=False, raises_at=None):
        self.terminates, self.clock, self.pays_for_noise, self.raises_at = terminates, clock, pays_for_noise, raises_at
        self.observation_space = box(len(self.observe(0.0, 0)))

    def observe(self, place, time):
        angle = 2 * np.pi * time / 20
        clocks = {None: [], "count": [time / 20], "dial": [np.sin(angle), np.cos(angle)], "flag": [time == 19]}
        if self.clock == "rough":
            return np.array([place, time + self.np_random.normal()], np.float32)
        return np.array([place, *clocks[self.clock]], np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.time = self.np_random.normal(), 0
        return self.observe(self.place, 0), {}

    def step(self, action):
        self.time += 1
        if self.time == self.raises_at:
            raise RuntimeError("the simulator fell over")
        noise = self.np_random.normal()
        self.place += 0.4 * action - 0.2 + 0.1 * noise
        reward, is_over = noise if self.pays_for_noise else -abs(self.place), self.time == 20
        ending = is_over and self.terminates, is_over and not self.terminates
        return self.observe(self.place, self.time), reward, *ending, {}


class Cue(gymnasium.Env):
    """The first observation shows which action the last step pays for. `noise` adds inputs that mean nothing."""

    action_space = spaces.Discrete(2)

    def __init__(self, length=12, shows_end=True, noise=0):
        self.length, self.shows_end, self.noise = length, shows_end, noise
        self.observation_space = box(1 + shows_end + noise)

    def observe(self):
        end = [self.time == self.length - 1] * self.shows_end
        shown = (2 * self.cue - 1) * (self.time == 0)
        return np.array([shown, *end, *self.np_random.normal(size=self.noise)], np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.time = self.np_random.integers(2), 0
        return self.observe(), {}

    def step(self, action):
        self.time += 1
        is_over = self.time == self.length
        return self.observe(), float(is_over and action == self.cue), is_over, False, {}


class Inventory(gymnasium.Env):
    """Orders arrive after `lead_time` steps."""

    action_space = spaces.Discrete(9)

    def __init__(self, lead_time=4, shows_orders=False, first_stock=15):
        self.lead_time, self.shows_orders, self.first_stock = lead_time, shows_orders, first_stock
        self.observation_space = box(1 + lead_time * shows_orders)

    def observe(self):
        return np.array([self.stock, *self.orders * self.shows_orders], np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.stock, self.orders, self.time = self.first_stock, [0] * self.lead_time, 0
        return self.observe(), {}

    def step(self, action):
        self.time += 1
        self.orders.append(int(action))
        self.stock += self.orders.pop(0)
        sold = min(self.stock, self.np_random.poisson(4))
        self.stock -= sold
        return self.observe(), 2.0 * sold - action - 0.1 * self.stock, False, self.time == 50, {}


class Swell(gymnasium.ObservationWrapper):
    """CartPole beside a wave, which history forecasts well and which has no bearing on anything."""

    def __init__(self):
        super().__init__(gymnasium.make("CartPole-v1"))
        self.observation_space, self.phase = box(5), 0.0

    def observation(self, state):
        self.phase += 0.37
        return np.append(state, np.float32(np.sin(self.phase)))
