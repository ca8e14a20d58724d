"""What layers share while one graph is traced: whether they train, their random numbers, and their running state."""

import contextlib
import math
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field

import numpy as np

from covey import array as xp
from covey.array import Array, Shape, Variable
from covey.array.errors import refused

SEEDS = 2**24  # float32 holds the whole numbers below it


@dataclass
class Trace:
    seed: Array | None = None  # a whole number below SEEDS. Without one, noisy layers add no noise
    is_training: bool = False
    updates: dict[Variable, Array] = field(default_factory=dict)  # for the graph to assign
    couples_rows: bool = False  # whether a row's result depends on the other rows, so that none may be padding
    draws: int = 0


_current: ContextVar[Trace | None] = ContextVar("trace", default=None)


def current_trace() -> Trace:
    """The trace that is being made, or an empty one outside `tracing`."""
    return _current.get() or Trace()


@contextlib.contextmanager
def tracing(seed: Array | None = None) -> Iterator[Trace]:
    """Trace one graph within it."""
    trace = Trace(seed)
    token = _current.set(trace)
    try:
        yield trace
    finally:
        _current.reset(token)


@contextlib.contextmanager
def training() -> Iterator[None]:
    """Within it, dropout drops, and batch normalisation uses the batch's statistics and keeps track of them."""
    trace = _current.get()
    if trace is None:
        raise refused("training() works only within tracing(), which collects the layers' running statistics.")
    before, trace.is_training = trace.is_training, True
    try:
        yield
    finally:
        trace.is_training = before


def latest(variable: Variable) -> Array:
    """Its value after the updates that have been traced so far."""
    return current_trace().updates.get(variable, variable)


def update(variable: Variable, value: Array) -> None:
    """Give a variable that is not trained, such as a running mean, a new value after the gradient step."""
    current_trace().updates[variable] = xp.stop_gradient(xp.broadcast_to(value, variable.shape))


def uniform(shape: Shape) -> Array:
    """Random numbers between 0 and 1. They follow from the trace's seed, and differ from call to call."""
    trace, count = current_trace(), math.prod(shape)
    if trace.seed is None:
        raise refused("Random numbers need a seed. Pass one to tracing().")
    indices = (trace.draws + np.arange(count)) % SEEDS
    trace.draws += count
    return xp.hashed_uniform(trace.seed, indices.reshape(shape))


def normal(shape: Shape) -> Array:
    """Standard normal numbers, by an inverse CDF that is accurate to 5e-4 (Abramowitz and Stegun, 26.2.23)."""
    shares = uniform(shape)
    t = xp.sqrt(-2 * xp.log(xp.minimum(shares, 1 - shares)))
    size = t - (2.515517 + t * (0.802853 + t * 0.010328)) / (1 + t * (1.432788 + t * (0.189269 + t * 0.001308)))
    return xp.where(shares < 0.5, -size, size)
