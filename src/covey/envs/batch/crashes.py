"""What an episode is worth if its env raised, or took its process down, before the end."""

import math
from collections.abc import Sequence


def crash_return(lowest_return: float) -> float:
    """The return that a crashed episode is given, where `lowest_return` is the lowest known, including its own.

    It is 0 where rewards are gains, and twice the lowest return where they are costs, so a crash never pays.
    """
    return min(0.0, 2 * lowest_return)


def crash_reward(return_so_far: float, lowest_return: float) -> float:
    """The reward for the step that crashed, which brings the episode's return down to `crash_return`."""
    return crash_return(min(return_so_far, lowest_return)) - return_so_far


def counted_returns(returns: Sequence[float], crashed: Sequence[bool]) -> list[float]:
    """The returns as they enter a score. If every episode crashed, nothing shows what one is worth, and all are NaN."""
    if not any(crashed):
        return list(returns)
    if all(crashed):
        return [math.nan] * len(returns)
    penalty = crash_return(min(returns))
    return [penalty if has_crashed else value for value, has_crashed in zip(returns, crashed, strict=True)]
