"""One independent random stream for each purpose, all derived from the trial's seed."""

import enum
import secrets

import numpy as np


class Purpose(enum.IntEnum):
    WEIGHTS, MINIBATCHES, ACTING, ENV, GLOBALS, NOISE, WARM_START, NOVELTY = range(8)


def draw_seed() -> int:
    return secrets.randbelow(2**31)


def stream(seed: int | None, purpose: Purpose, *place: int) -> np.random.SeedSequence:
    assert seed is not None
    return np.random.SeedSequence(seed, spawn_key=(purpose, *place))


def policy_seed(seed: int, name: str) -> int:
    return int(np.random.SeedSequence(seed, spawn_key=tuple(name.encode(errors="replace"))).generate_state(1)[0] >> 1)
