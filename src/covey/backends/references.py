"""`put` and `get`, with no object store: a reference carries its value to whichever process it is sent."""

import pickle
from typing import Any

import cloudpickle

from covey.common.errors import ConfigError
from covey.common.wording import brief


class Reference:
    """As in Ray, it holds the value as it was at `put`, and arrays come back read-only and uncopied."""

    def __init__(self, value: Any) -> None:
        buffers: list[pickle.PickleBuffer] = []
        self._pickled = cloudpickle.dumps(value, protocol=5, buffer_callback=buffers.append)
        self._buffers = [bytes(buffer.raw()) for buffer in buffers]

    def value(self) -> Any:
        return pickle.loads(self._pickled, buffers=self._buffers)


def put(value: Any) -> Reference:
    return Reference(value)


def get(object_refs: Any, *, timeout: float | None = None) -> Any:
    """The value of a reference from `put` or from one of Ray's tasks, or the values of a list of them."""
    if not isinstance(object_refs, list):
        return get([object_refs], timeout=timeout)[0]
    values, of_ray = [], [given for given in object_refs if not isinstance(given, Reference)]
    if of_ray:
        if strangers := [given for given in of_ray if type(given).__module__.partition(".")[0] != "ray"]:
            raise ConfigError(f"get takes references from put or from .remote(); got {brief(strangers[0])}.")
        import ray

        values = ray.get(of_ray, timeout=timeout)[::-1]
    return [given.value() if isinstance(given, Reference) else values.pop() for given in object_refs]
