"""Inputs to try a user's module on, before any env has been stepped."""

import numpy as np

from covey.common.arrays import Floats
from covey.envs.spaces import gymnasium_space
from covey.rl.policy.description import PolicyDescription

LARGEST = 3.0  # many spaces have bounds near the largest float


def made_up_rows(description: PolicyDescription, count: int) -> Floats:
    """Always the same ones: observations drawn from their space, and small numbers for all that is remembered."""
    space, encoder, layout = (
        gymnasium_space(description.observation_space),
        description.new_encoder(),
        description.layout,
    )
    space.seed(count)
    rows = np.random.default_rng(count).uniform(-1, 1, (count, layout.width)).astype(np.float32)
    frames = np.array([encoder.encode(space.sample()) for _ in range(count * description.body.frames)], np.float32)
    frames[:, : encoder.size] = frames[:, : encoder.size].clip(-LARGEST, LARGEST)
    rows[:, layout.frames] = frames.reshape(count, -1)
    return rows
