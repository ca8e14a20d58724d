"""One env step, as a function that reshapes rewards sees it."""

from typing import Any, NamedTuple


class Step(NamedTuple):
    """One step of an env, with its values as the env took and gave them.

    Attributes:
        observation: What the policy saw.
        action: What it did.
        reward: What the env paid for that.
        next_observation: What followed.
        terminated: Whether the episode has reached its true end. A time limit is not one.
        info: The `info` that came with `next_observation`.
    """

    observation: Any
    action: Any
    reward: float
    next_observation: Any
    terminated: bool
    info: Any
