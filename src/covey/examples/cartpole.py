"""A pole on a cart, from the equations of Barto, Sutton and Anderson (1983) without friction."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from covey import CompiledEnv

GRAVITY, CART, POLE, HALF_LENGTH, FORCE, DT = 9.8, 1.0, 0.1, 0.5, 10.0, 0.02  # in metres, kilograms and seconds
TRACK, TILT = 2.4, 12 * 2 * math.pi / 360  # beyond either, the episode is lost


def observe(state: Any, observation: Any) -> None:
    observation[0], observation[1], observation[2], observation[3] = state.x, state.speed, state.angle, state.spin


def reset(state: Any, parameters: Any, rng: np.random.Generator, observation: Any) -> None:
    state.x, state.speed = rng.uniform(-0.05, 0.05), rng.uniform(-0.05, 0.05)
    state.angle, state.spin = rng.uniform(-0.05, 0.05), rng.uniform(-0.05, 0.05)
    observe(state, observation)


def step(state: Any, action: int, parameters: Any, rng: Any, observation: Any) -> tuple[float, bool, bool]:
    sine, cosine, mass, moment = math.sin(state.angle), math.cos(state.angle), CART + POLE, POLE * HALF_LENGTH
    push = ((FORCE if action == 1 else -FORCE) + moment * state.spin**2 * sine) / mass
    turning = (GRAVITY * sine - cosine * push) / (HALF_LENGTH * (4 / 3 - POLE * cosine**2 / mass))
    state.x += DT * state.speed
    state.speed += DT * (push - moment * turning * cosine / mass)
    state.angle += DT * state.spin
    state.spin += DT * turning
    observe(state, observation)
    return 1.0, abs(state.x) > TRACK or abs(state.angle) > TILT, False


class CartPole(CompiledEnv):
    def __init__(self) -> None:
        high = np.array([2 * TRACK, np.inf, 2 * TILT, np.inf], np.float32)
        state = dict.fromkeys(("x", "speed", "angle", "spin"), float)
        super().__init__(reset, step, spaces.Box(-high, high), spaces.Discrete(2), state)
