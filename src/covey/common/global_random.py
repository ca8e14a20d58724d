"""Private copies of the process-wide generators in `random` and `numpy.random`, which much user code draws from."""

import ctypes
import math
import random
from typing import Any

import numpy as np

from covey.common.arrays import Doubles

_numpy_random: Any = np.random  # its stubs lack the two functions that swap the global generator
_WORDS = 624  # of a Mersenne Twister. Each also has a position, and may hold the second of a pair of normal draws.


class GlobalRandom:
    """Inside `with`, the global generators run on this object's state. The caller's is put back afterwards."""

    def __init__(self, seed: np.random.SeedSequence) -> None:
        self._twister: Any = np.random.MT19937(0)
        # Its words and position, in place: asking NumPy for them takes as long as several steps of an env.
        self._words = (ctypes.c_uint32 * (_WORDS + 1)).from_address(self._twister.ctypes.state_address)
        self._python: Any = None
        self._numpy: Any = None
        self._fingerprint: tuple[Any, ...] = ()
        self.load(np.column_stack([seed.generate_state(2 * _WORDS).reshape(2, -1), [_WORDS] * 2, [math.nan] * 2]))

    def __enter__(self) -> None:
        self._callers = _installed()
        self._install()

    def __exit__(self, *exception: object) -> None:
        self._read_back()
        _install(*self._callers)

    def _install(self) -> None:
        _install(self._python, self._twister, self._numpy)

    def _read_back(self) -> None:
        self._python, known = random.getstate(), self._numpy["state"]
        if self._numpy["has_gauss"] or self._words[_WORDS] != known["pos"] or self._words[0] != known["key"][0]:
            self._numpy = np.random.get_state(legacy=False)

    def was_used(self) -> bool:
        """Whether anything was drawn since the last call, or since `load`. Call this outside `with`."""
        twister = self._numpy["state"]
        now = twister["pos"], twister["key"][0], self._python[1][0], self._python[1][-1]
        before, self._fingerprint = self._fingerprint, now
        return before != now

    def save(self) -> Doubles:
        """Call this outside `with`."""
        return _as_array(self._python, self._numpy)

    def save_live(self) -> Doubles:
        """Call this inside `with`."""
        return _as_array(random.getstate(), np.random.get_state(legacy=False))

    def load(self, saved: Doubles) -> None:
        """Call this outside `with`."""
        (*python, python_normal), (*key, position, normal) = saved.tolist()
        self._python = 3, tuple(map(int, python)), None if math.isnan(python_normal) else python_normal
        self._numpy = {"bit_generator": "MT19937", "state": {"key": np.array(key, np.uint32), "pos": int(position)}}
        self._twister.state = self._numpy
        self._numpy |= {"has_gauss": int(not math.isnan(normal)), "gauss": normal}
        self.was_used()


class Turns:
    """Inside `with`, several take turns. One that goes again pays nothing, and the caller's waits to the end."""

    def __enter__(self) -> None:
        self._callers = _installed()
        self._holder: GlobalRandom | None = None

    def give_to(self, state: GlobalRandom) -> None:
        if state is not self._holder:
            if self._holder:
                self._holder._read_back()
            state._install()
            self._holder = state

    def __exit__(self, *exception: object) -> None:
        if self._holder:
            self._holder._read_back()
        _install(*self._callers)


def _installed() -> tuple[Any, Any, Any]:
    return random.getstate(), _numpy_random.get_bit_generator(), np.random.get_state(legacy=False)


def _install(python: Any, twister: Any, numpy: Any) -> None:
    random.setstate(python)
    _numpy_random.set_bit_generator(twister)  # many times faster than set_state, but it drops a held normal draw
    if numpy["has_gauss"]:
        np.random.set_state(numpy)


def _as_array(python: Any, numpy: Any) -> Doubles:
    saved = np.empty((2, _WORDS + 2))
    saved[0, :-1], saved[0, -1] = python[1], math.nan if python[2] is None else python[2]
    saved[1, :-2], saved[1, -2] = numpy["state"]["key"], numpy["state"]["pos"]
    saved[1, -1] = numpy["gauss"] if numpy["has_gauss"] else math.nan
    return saved
