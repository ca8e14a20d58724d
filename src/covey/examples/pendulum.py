"""A rod of 1 kg and 1 m, to be swung up and held there by a motor that is too weak to lift it."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from covey import CompiledEnv

MOST_TORQUE, MOST_SPIN, DT = 2.0, 8.0, 0.05


def observe(state: Any, observation: Any) -> None:
    observation[0], observation[1], observation[2] = math.cos(state.angle), math.sin(state.angle), state.spin


def reset(state: Any, parameters: Any, rng: np.random.Generator, observation: Any) -> None:
    state.angle, state.spin = rng.uniform(-math.pi, math.pi), rng.uniform(-1.0, 1.0)  # 0 is upright
    observe(state, observation)


def step(state: Any, action: Any, parameters: Any, rng: Any, observation: Any) -> tuple[float, bool, bool]:
    torque = np.float32(min(max(action[0], -MOST_TORQUE), MOST_TORQUE))  # to round as Gymnasium's Pendulum does
    tilt = (state.angle + math.pi) % (2 * math.pi) - math.pi
    cost = tilt**2 + 0.1 * state.spin**2 + np.float32(0.001) * (torque * torque)
    turning = 1.5 * parameters.g * math.sin(state.angle) + np.float64(np.float32(3) * torque)
    state.spin = min(max(state.spin + turning * DT, -MOST_SPIN), MOST_SPIN)
    state.angle += state.spin * DT
    observe(state, observation)
    return -cost, False, False


class Pendulum(CompiledEnv):
    def __init__(self, g: float = 10.0) -> None:
        high, torques = np.array([1, 1, MOST_SPIN], np.float32), spaces.Box(-MOST_TORQUE, MOST_TORQUE, (1,))
        super().__init__(reset, step, spaces.Box(-high, high), torques, {"angle": float, "spin": float}, {"g": g})
