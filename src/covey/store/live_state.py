"""The state of a user's object, such as a callback, as data that can be put into a new object of its class."""

import collections
import contextlib
import inspect
import random
import sys
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from covey.common.authorship import is_users_class
from covey.common.errors import ConfigError
from covey.common.notices import notify
from covey.store import values
from covey.store.state import State

DEEPEST = 20
_KEEP: State = {"kind": "keep"}  # stands for code or a handle, which the new object has already


class _NotData(Exception):
    pass


def has_own_state(thing: object) -> bool:
    return callable(getattr(thing, "get_state", None)) and callable(getattr(thing, "set_state", None))


def capture(thing: Any) -> State:
    """What its `get_state()` returns, if it has that and `set_state`. Else those of its attributes that are data."""
    if not has_own_state(thing):
        return _attributes(thing, [thing])
    try:
        return {"kind": "own", "state": _stored(thing.get_state(), [], is_strict=True)}
    except _NotData as error:
        raise ConfigError(
            f"{type(thing).__name__}.get_state() returned {error}, which a checkpoint cannot hold. Return numbers, "
            "text, arrays and tensors, or lists, sets and dicts of them."
        ) from None


def restore(thing: Any, state: State) -> None:
    _loaded(state, thing)


def capture_value(value: Any) -> Any:
    """One attribute's worth of `capture`."""
    return _stored(value, [])


def restore_value(stored: Any, current: Any) -> Any:
    """The value to put in the place of `current`, which may have been changed in place."""
    return _loaded(stored, current)


class Memory:
    """What an object has changed since now. The rest is not stored, so that the user may still edit it."""

    def __init__(self, thing: Any) -> None:
        self._thing = thing
        self._first = {} if has_own_state(thing) else capture(thing)["items"]
        self._set_up: State = {}  # the attributes that `setting_up` has set

    def save(self) -> State:
        state, first = capture(self._thing), self._first
        if state["kind"] == "object":
            items = state["items"].items()
            state["items"] = {name: item for name, item in items if not is_same(item, first.get(name, _KEEP))}
            state["set_up"] = [name for name, item in self._set_up.items() if is_same(item, state["items"].get(name))]
        return state

    def load(self, state: State) -> None:
        if state["kind"] == "object":
            state = state | {"items": self._first | state["items"]}
        restore(self._thing, state)

    @contextlib.contextmanager
    def setting_up(self, loaded: State | None) -> Iterator[None]:
        """Around a hook that gives attributes their first values, and that runs again after a state has been `loaded`.

        What had changed since the hook's first run is put back. The rest is as it now sets it, perhaps by a new config.
        """
        if has_own_state(self._thing):
            yield
            if loaded:
                restore(self._thing, loaded)
            return
        before, earlier = capture(self._thing)["items"], loaded.get("set_up", []) if loaded else []
        yield
        after = capture(self._thing)["items"].items()
        self._set_up = {name: item for name, item in after if name in earlier or not is_same(item, before.get(name))}
        if loaded and loaded["kind"] == "object":
            later = {name: item for name, item in loaded["items"].items() if name not in earlier}
            restore(self._thing, loaded | {"items": later})


def _attributes(thing: Any, holders: list[Any]) -> State:
    items = {name: _stored(item, holders) for name, item in vars(thing).items()}
    return {"kind": "object", "class": f"{type(thing).__module__}:{type(thing).__qualname__}", "items": items}


def _stored(value: Any, holders: list[Any], is_strict: bool = False) -> Any:
    """`holders` are the objects that `value` lies within. If it is not strict, what is not data is left out."""
    if type(value) in (bool, int, float, type(None)):
        return value
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return value.copy()
    within = [*holders, value]
    if len(holders) < DEEPEST and not any(value is holder for holder in holders):
        if isinstance(value, dict):  # another mapping may be a file, or the process's environment
            items = [[_stored(part, within, is_strict) for part in pair] for pair in value.items()]
            return {"kind": "dict", "items": items}
        if type(value) in (list, tuple, set, frozenset, collections.deque):
            items = [_stored(item, within, is_strict) for item in value]
            return {"kind": type(value).__name__, "items": items, "longest": getattr(value, "maxlen", None)}
        if stored := _of_a_library(value, within, is_strict):
            return stored
        encoded = values.encode(value)
        if not values.code_in(encoded):
            return {"kind": "value", "value": encoded}
        if not is_strict and hasattr(value, "__dict__") and _holds_fields(type(value)):
            return _attributes(value, within)
    if is_strict:
        raise _NotData(f"an instance of {type(value).__name__}")
    return _KEEP


def _of_a_library(value: Any, within: list[Any], is_strict: bool) -> State | None:
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor):
        tensor = value.float() if value.dtype == torch.bfloat16 else value  # NumPy has no such type
        return {"kind": "tensor", "array": tensor.detach().cpu().numpy().copy()}
    if isinstance(value, bytes):
        return {"kind": "bytes", "array": np.frombuffer(value, np.uint8)}
    if isinstance(value, np.random.Generator):
        return {"kind": "generator", "state": _stored(value.bit_generator.state, [])}
    if isinstance(value, np.random.RandomState):
        return {"kind": "random_state", "state": _stored(value.get_state(legacy=False), [])}
    if type(value) is random.Random:
        return {"kind": "random", "state": values.encode(value.getstate())}
    if not (is_strict or inspect.isclass(value)) and hasattr(value, "load_state_dict"):  # a module or an optimiser
        return {"kind": "state_dict", "state": _stored(value.state_dict(), within)}
    return None


def _holds_fields(cls: Any) -> bool:
    """Whether its objects are their attributes. A library's may be files or connections."""
    if not inspect.isclass(cls) or any(base.__module__.startswith(("covey.", "gymnasium.")) for base in cls.__mro__):
        return False  # an algorithm or an env has a state of its own
    return cls is types.SimpleNamespace or is_users_class(cls)


def _class_of(stored: State) -> Any:
    """The class of a stored object, if it is loaded. Else None."""
    found = values.among_loaded(*stored["class"].split(":"))
    return found if _holds_fields(found) else None


def is_same(first: Any, second: Any) -> bool:
    """Whether two captured values are equal."""
    if type(first) is not type(second):
        return False
    if isinstance(first, dict):
        return first.keys() == second.keys() and all(is_same(first[key], second[key]) for key in first)
    if isinstance(first, list):
        return len(first) == len(second) and all(map(is_same, first, second))
    return bool(np.array_equal(first, second))


def _loaded(stored: Any, current: Any) -> Any:
    """The stored value. Where `current` is an object that others may refer to, it is changed in place."""
    if not isinstance(stored, dict):
        return stored.copy() if isinstance(stored, np.ndarray) else stored
    match stored["kind"]:
        case "value":
            return values.decode(stored["value"], lambda code: current)
        case "bytes":
            return stored["array"].tobytes()
        case "dict":
            return _loaded_dict(stored, current)
        case "list" | "tuple" | "set" | "frozenset" | "deque":
            return _loaded_items(stored, current)
        case "tensor":
            return _loaded_tensor(stored["array"], current)
        case "generator" | "random_state" | "random":
            return _loaded_generator(stored, current)
        case "own" if has_own_state(current):
            current.set_state(_loaded(stored["state"], None))
        case "state_dict" if current is not None:
            current.load_state_dict(_loaded(stored["state"], None))
        case "object":
            return _loaded_object(stored, current)
    return current


def _loaded_object(stored: State, current: Any) -> Any:
    if not hasattr(current, "__dict__"):
        if not (cls := _class_of(stored)):
            return current
        current = cls.__new__(cls)
    for name, item in stored["items"].items():
        if vars(current).get(name) is not None or is_whole(item):
            vars(current)[name] = _loaded(item, vars(current).get(name))
        elif item["kind"] != "keep":
            notify(
                f"{type(current).__name__}.{name} is not restored, since only your code can make it. Make it in "
                "__init__, or give the class get_state() and set_state(state)."
            )
    return current


def is_whole(stored: Any) -> bool:
    """Whether it can be made from nothing, with no object of the user's to be put into."""
    if isinstance(stored, list):
        return all(map(is_whole, stored))
    if not isinstance(stored, dict):
        return True
    if stored["kind"] == "object":
        return bool(_class_of(stored)) and is_whole(list(stored["items"].values()))
    return stored["kind"] not in ("keep", "state_dict") and is_whole(stored.get("items"))


def _loaded_dict(stored: State, current: Any) -> Any:
    loaded = current if isinstance(current, dict) else {}  # so that a defaultdict stays one
    earlier = dict(loaded)
    loaded.clear()
    for stored_key, item in stored["items"]:
        key = _loaded(stored_key, None)
        if key in earlier or is_whole(item):
            loaded[key] = _loaded(item, earlier.get(key))
    return loaded


def _loaded_items(stored: State, current: Any) -> Any:
    earlier = list(current) if isinstance(current, list | tuple | collections.deque) else []
    if not is_whole(stored) and len(earlier) != len(stored["items"]):
        return current
    earlier += [None] * (len(stored["items"]) - len(earlier))
    items = [_loaded(item, old) for item, old in zip(stored["items"], earlier, strict=False)]
    if stored["kind"] == "deque":
        return collections.deque(items, stored["longest"])
    return {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}[stored["kind"]](items)


def _loaded_tensor(array: Any, current: Any) -> Any:
    import importlib

    torch = importlib.import_module("torch")
    tensor = torch.from_numpy(array.copy())
    if isinstance(current, torch.Tensor) and current.shape == tensor.shape:
        current.data.copy_(tensor)  # an optimiser may hold it
        return current
    return tensor


def _loaded_generator(stored: State, current: Any) -> Any:
    if stored["kind"] == "random":
        current = current or random.Random()
        current.setstate(values.decode(stored["state"]))
    elif stored["kind"] == "random_state":
        current = current or np.random.RandomState()
        current.set_state(_loaded(stored["state"], None))
    else:
        current = current or np.random.default_rng()
        current.bit_generator.state = _loaded(stored["state"], None)
    return current
