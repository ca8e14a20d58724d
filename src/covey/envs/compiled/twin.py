"""Comparing each call of an env's compiled functions with the same call in Python."""

import copy
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from covey.common.arrays import Array
from covey.common.errors import EnvError
from covey.envs.compiled.env import Core

TOLERANCE = 1e-4  # of the largest size that a value has had
LEAST_SIZE = 1e-3  # so that what rounding leaves of a zero is no difference


class Twin:
    """It takes over a compiled core, whose `reset` and `step` then raise if Python gives something else.

    Python begins each call from the compiled state, so rounding cannot grow from step to step, even in a chaotic env.
    """

    def __init__(self, core: Core, name: str) -> None:
        self._core, self._name = core, name
        self._python = copy.deepcopy(core)
        self._python.compiler = None
        self._sizes: dict[str, Array] = {}
        self.largest_difference = 0.0
        self._compile = core.compiler
        core.set_compiler(self._compared_calls)

    def _compared_calls(self, core: Core) -> tuple[Any, Any]:
        assert self._compile is not None
        reset, step = self._compile(core)
        return functools.partial(self._compare_call, "reset", reset), functools.partial(
            self._compare_call, "step", step
        )

    def _compare_call(self, role: str, compiled_call: Callable[[], object]) -> None:
        core, python = self._core, self._python
        python.parameters = core.parameters
        python.state[...], python.action.array[...] = core.state, core.action.array
        python.rng.bit_generator.state = core.rng.bit_generator.state
        where = "In reset" if role == "reset" else f"At step {core.history.steps:,}, with action {core.action.argument}"
        compiled_call()
        try:
            if role == "reset":
                python.reset()
            else:
                python.outcome[:] = python.step()
        except Exception as error:
            raise self._error(f"{where}, only Python raises {type(error).__name__}: {error}") from error
        for (name, ours), (_, theirs) in zip(_results(core, role), _results(python, role), strict=True):
            self._compare(where, name, ours.astype(float), theirs.astype(float))
        if python.rng.bit_generator.state != core.rng.bit_generator.state:
            raise self._error(f"{where}, they draw different amounts of random numbers")

    def _compare(self, where: str, name: str, ours: Array, theirs: Array) -> None:
        with np.errstate(all="ignore"):
            sizes = np.nan_to_num(np.fmax(np.abs(ours), np.abs(theirs)), posinf=0)
            self._sizes[name] = np.maximum(sizes, self._sizes.get(name, LEAST_SIZE))
            is_same = (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))
            gaps = np.where(is_same, 0, np.abs(ours - theirs) / self._sizes[name])
        if (gaps <= TOLERANCE).all():
            self.largest_difference = max(self.largest_difference, float(gaps.max()))
            return
        index = tuple(np.argwhere(~(gaps <= TOLERANCE))[0].tolist())
        place = f"{name}{list(index)}" if index else name
        raise self._error(f"{where}, {place} is {ours[index]:.7g} when compiled, and {theirs[index]:.7g} in Python")

    def _error(self, difference: str) -> EnvError:
        return EnvError(
            f"{self._name}'s functions give other results when compiled, so training and evaluation would see "
            f"different envs. {difference}. Rewrite the lines that compute that with plain ints and floats."
        )


def _results(core: Core, role: str) -> Iterator[tuple[str, Array]]:
    """All that a call leaves behind, by name."""
    for name, array in (("state", core.state), ("observation", core.observation.array)):
        if array.dtype.names is None:
            yield name, array
        for field in array.dtype.names or ():
            yield f"{name}.{field}", np.asarray(array[field][0])
    if role == "step":
        yield "reward", np.asarray(core.outcome[0])
        yield "terminated", np.asarray(core.outcome[1] != 0)
        yield "truncated", np.asarray(core.outcome[2] != 0)
