"""Goal envs: those that show an `achieved_goal` and a `desired_goal`, and can give the reward for any pair of them."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np

from covey.common.arrays import Array, Doubles, Floats
from covey.common.errors import EnvError
from covey.common.wording import brief
from covey.envs.spaces import SpaceData, leaf_shape, leaves, space_text, without_bounds

ACHIEVED, DESIRED = ("achieved_goal",), ("desired_goal",)


def goal_space(observations: SpaceData) -> SpaceData:
    """The space that both goals have."""
    fields = dict(leaves(observations))
    if ACHIEVED not in fields or DESIRED not in fields:
        raise EnvError(
            "hindsight needs a goal env, whose observation is a Dict with an 'achieved_goal' and a 'desired_goal', "
            f"each one Box or other plain space. This one's is {space_text(observations)}."
        )
    if without_bounds(fields[ACHIEVED]) != without_bounds(fields[DESIRED]):
        raise EnvError(
            "hindsight puts an achieved_goal in the place of the desired_goal, so both need one shape. They are "
            f"{space_text(fields[ACHIEVED])} and {space_text(fields[DESIRED])}."
        )
    return fields[ACHIEVED]


def as_given(space: SpaceData, columns: Floats) -> Array:
    """Goals as the env gave them, from their columns in encoded rows."""
    if "n" in space:
        parts = np.split(columns, np.cumsum(np.ravel(space["n"]))[:-1], axis=1)
        columns = np.column_stack([part.argmax(axis=1) for part in parts]) + np.ravel(space["start"])
    return columns.reshape(len(columns), *leaf_shape(space)).astype(space.get("dtype", np.int64))


class GoalFunction:
    """An env's `compute_reward` or `compute_terminated`, for many pairs of goals at once.

    One that is written for a single pair is called for each.
    """

    def __init__(self, method: Callable[..., Any], name: str) -> None:
        self._method, self.name, self._takes_batches = method, name, True

    def __call__(self, achieved: Array, desired: Array) -> Doubles:
        infos: Array = np.full(len(achieved), {}, object)
        if self._takes_batches:
            with contextlib.suppress(Exception):  # a fault of its own comes again below
                results = np.asarray(self._method(achieved, desired, infos), np.float64)
                if results.shape == (len(achieved),):
                    return self._finite(results)
            self._takes_batches = False
        try:
            each = [self._method(*arguments) for arguments in zip(achieved, desired, infos, strict=True)]
        except Exception as error:
            raise EnvError(
                f"{self.name} raised {type(error).__name__}: {error}. For hindsight it must follow from the two goals "
                "alone: it is called on an env that has not been reset, and with an empty info."
            ) from error
        try:
            return self._finite(np.array(each, np.float64).reshape(len(achieved)))
        except (TypeError, ValueError):
            raise EnvError(f"{self.name} must give one number for a pair of goals; got {brief(each[0])}.") from None

    def _finite(self, results: Doubles) -> Doubles:
        if not np.isfinite(results).all():
            raise EnvError(f"{self.name} gave {results[~np.isfinite(results)][0]}, which is not a finite number.")
        return results


def goal_function(env: Any, env_name: str, method: str) -> GoalFunction | None:
    """That of the outermost wrapper that has one, or else the env's own. Of a vector env, the first one's."""
    while env is not None:
        if callable(getattr(type(env), method, None) or vars(env).get(method)):
            return GoalFunction(getattr(env, method), f"{env_name}'s {method}")
        env = vars(env)["envs"][0] if vars(env).get("envs") else vars(env).get("env", vars(env).get("aec_env"))
    return None
