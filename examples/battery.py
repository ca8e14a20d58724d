"""A home battery that buys power when it is cheap, twice: as plain Python, and for covey to compile.

From this folder:

    covey check battery:Battery --against battery:PlainBattery
    covey tune battery.yaml
"""

import math

import gymnasium
import numpy as np
from gymnasium import spaces

import covey

HOURS, EFFICIENCY, EXPORT_SHARE = 24 * 7, 0.95, 0.5  # power that is sold earns that share of its price
OBSERVED = spaces.Box(np.float32([0, -1, -1, -9, -9]), np.float32([1, 1, 1, 9, 9]))
POWER = spaces.Box(-1, 1, (1,))  # as a share of the inverter's. Above 0 it charges


def look_ahead(state, parameters, rng, observation):
    """Draw the coming hour's price and the home's net load, in euros a kWh and kW."""
    day = 2 * math.pi * state.hour / 24
    state.surprise = 0.8 * state.surprise + rng.normal(0, 0.02)
    state.price = 0.25 - 0.08 * math.cos(2 * day - 1) + state.surprise
    state.load = 0.8 + rng.uniform(0, 0.6) - max(0.0, -3 * math.cos(day))
    observation[:] = (
        state.charge / parameters.capacity,
        math.sin(day),
        math.cos(day),
        10 * state.price - 2.5,
        state.load,
    )


def reset(state, parameters, rng, observation):
    state.hour, state.charge, state.surprise, state.bought = 0, parameters.capacity / 2, 0.0, 0.0
    look_ahead(state, parameters, rng, observation)


def step(state, action, parameters, rng, observation):
    room, stored = (parameters.capacity - state.charge) / EFFICIENCY, state.charge * EFFICIENCY
    power = min(max(action[0] * parameters.inverter, -stored), room)
    state.charge += power * EFFICIENCY if power > 0 else power / EFFICIENCY
    state.charge = min(max(state.charge, 0.0), parameters.capacity)
    grid = state.load + power
    cost = grid * state.price * (1.0 if grid > 0 else EXPORT_SHARE)
    state.bought += max(grid, 0.0)
    state.hour += 1
    look_ahead(state, parameters, rng, observation)
    return -cost, False, state.hour == HOURS


class Battery(covey.CompiledEnv):
    def __init__(self, capacity=10.0, inverter=3.0):
        state = {"hour": int, "charge": float, "surprise": float, "price": float, "load": float, "bought": float}
        parameters = {"capacity": float(capacity), "inverter": float(inverter)}
        super().__init__(reset, step, OBSERVED, POWER, state, parameters, info=["bought"])


class PlainBattery(gymnasium.Env):
    observation_space, action_space = OBSERVED, POWER

    def __init__(self, capacity=10.0, inverter=3.0):
        self.capacity, self.inverter = capacity, inverter

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.hour, self.charge, self.surprise, self.bought = 0, self.capacity / 2, 0.0, 0.0
        return self._look_ahead(), {}

    def _look_ahead(self):
        day = 2 * np.pi * self.hour / 24
        self.surprise = 0.8 * self.surprise + self.np_random.normal(0, 0.02)
        self.price = 0.25 - 0.08 * np.cos(2 * day - 1) + self.surprise
        self.load = 0.8 + self.np_random.uniform(0, 0.6) - max(0, -3 * np.cos(day))
        return np.float32([self.charge / self.capacity, np.sin(day), np.cos(day), 10 * self.price - 2.5, self.load])

    def step(self, action):
        lowest, highest = -self.charge * EFFICIENCY, (self.capacity - self.charge) / EFFICIENCY
        power = np.clip(float(action[0]) * self.inverter, lowest, highest)
        self.charge = np.clip(self.charge + power * EFFICIENCY ** np.sign(power), 0, self.capacity)
        bought, sold = max(self.load + power, 0), max(-self.load - power, 0)
        reward = self.price * (EXPORT_SHARE * sold - bought)
        self.bought += bought
        self.hour += 1
        return self._look_ahead(), reward, False, self.hour == HOURS, {"bought": self.bought}


def rule(observation):
    """Store the sun's surplus, buy up to 42% when power is cheap, and cover the load when it is dear.

    Its four numbers were tuned by differential evolution, on 40 weeks.
    """
    charge, price, load = observation[0], (observation[3] + 2.5) / 10, observation[4]
    if load < 0:
        power = -load if price <= 0.288 else 0
    elif price < 0.186:
        power = max(0, 10 * (0.42 - charge))
    else:
        power = -load if price > 0.194 else 0
    return np.float32([power / 3]).clip(-1, 1)
