"""Private copies of the process-wide generators in `random` and `numpy.random`, which much user code draws from."""

import random
from typing import Any

import numpy as np

from covey.common.arrays import Array

_numpy_random: Any = np.random  # its stubs lack the two functions that swap the global generator


class GlobalRandom:
    """Inside `with`, the global generators run on this object's state. The caller's is put back afterwards."""

    def __init__(self, seed: np.random.SeedSequence) -> None:
        words = seed.generate_state(2 * 624)
        self._numpy: Any = np.random.MT19937(0)
        self._python: Any = None
        self._fingerprint: tuple[Any, ...] = ()
        self.load(np.concatenate([words[:624], [624], words[624:], [624]]))

    def __enter__(self) -> None:
        self._callers = random.getstate(), _numpy_random.get_bit_generator()
        random.setstate(self._python)
        _numpy_random.set_bit_generator(self._numpy)

    def __exit__(self, *exception: object) -> None:
        self._python = random.getstate()
        random.setstate(self._callers[0])
        _numpy_random.set_bit_generator(self._callers[1])

    def was_used(self) -> bool:
        """Whether anything was drawn since the last call, or since `load`. Call this outside `with`."""
        before, self._fingerprint = self._fingerprint, self._take_fingerprint()
        return bool(before != self._fingerprint)

    def _take_fingerprint(self) -> tuple[Any, ...]:
        twister = self._numpy.state["state"]
        return twister["pos"], twister["key"][0], self._python[1][0], self._python[1][-1]

    def save(self) -> Array:
        """Call this outside `with`."""
        return self._as_words(self._python)

    def save_live(self) -> Array:
        """Call this inside `with`."""
        return self._as_words(random.getstate())

    def _as_words(self, python: Any) -> Array:
        twister = self._numpy.state["state"]
        return np.concatenate([twister["key"], [twister["pos"]], python[1]]).astype(np.uint32)

    def load(self, words: Array) -> None:
        """Call this outside `with`."""
        twister = {"key": words[:624].astype(np.uint32), "pos": int(words[624])}
        self._numpy.state = {"bit_generator": "MT19937", "state": twister}
        self._python = (3, tuple(words[625:].tolist()), None)
        self._fingerprint = self._take_fingerprint()
