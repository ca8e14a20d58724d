"""Finding which attributes of an env some code has changed, also inside its wrappers and the objects that it holds."""

import collections
import inspect
import operator
import sys
import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np

Path = tuple[str | int, ...]  # attribute names, keys and indices, from the outermost wrapper on

MOST_VALUES = 5_000  # that are looked at in one env, the outermost first
MOST_WRAPPERS = 100
MOST_ITEMS = 500  # of a dict or list that is looked into. A longer one counts as a single value
SAMPLED_ITEMS = 100_000  # of a large array or list, evenly spaced ones stand for it
_SCALARS = (bool, int, float, complex, str, bytes, type(None), np.generic)
# Reading an object of these packages may change it, as when it fills a cache.
_OPAQUE_PACKAGES = {"matplotlib", "numba", "numpy", "pandas", "pygame", "scipy", "torch", *sys.stdlib_module_names}
_OPAQUE_PACKAGES -= {"argparse", "types"}  # for their Namespace classes
_OPAQUE_MODULES = ("gymnasium.spaces", "gym.spaces", "covey.envs.compiled.env")


class Fingerprint:
    """An env as it is now, with the objects that it holds."""

    def __init__(self, env: object) -> None:
        self._env = env
        # It holds each value, so that no later object can have the same id.
        self._found: dict[Path, tuple[object, object]] = {}
        waiting: collections.deque[tuple[Path, object]] = collections.deque([((), env)])
        visited = {id(env)}
        self._searched: set[Path] = set()
        while waiting and len(self._found) < MOST_VALUES:
            path, holder = waiting.popleft()
            self._searched.add(path)
            for key, value in _parts(holder):
                if isinstance(value, _SCALARS):
                    self._found[*path, key] = value, None
                    continue
                self._found[*path, key] = value, _content(value)
                if id(value) not in visited:
                    visited.add(id(value))
                    if key == "env":
                        waiting.appendleft(((*path, key), value))
                    else:
                        waiting.append(((*path, key), value))

    def changes(self) -> dict[Path, bool]:
        """The outermost values that differ by now, each with whether it was changed in place rather than replaced."""
        changes: dict[Path, bool] = {}
        for path, (value, content) in Fingerprint(self._env)._found.items():
            if path in self._found:
                old_value, old_content = self._found[path]
                is_in_place = value is old_value
                if (is_in_place and content == old_content) or _is_equal_scalar(value, old_value):
                    continue
            elif path[:-1] in self._searched:
                is_in_place = False
            else:
                continue
            if not any(path[:length] in changes for length in range(1, len(path))):
                changes[path] = is_in_place
        return changes


class ShallowFingerprint:
    """Quick enough for every step. It sees only whether the env's and its wrappers' own attributes are assigned."""

    def __init__(self, env: object) -> None:
        self._layers: list[tuple[dict[str, object], dict[str, object]]] = []  # each one's attributes, and their copy
        attributes = getattr(env, "__dict__", None)
        while attributes and len(self._layers) < MOST_WRAPPERS:
            self._layers.append((attributes, attributes.copy()))
            attributes = getattr(attributes.get("env"), "__dict__", None)

    def changes(self) -> dict[Path, bool]:
        """As `Fingerprint.changes`."""
        changes: dict[Path, bool] = {}
        for depth, (now, before) in enumerate(self._layers):
            if len(now) == len(before) and all(map(operator.is_, now.values(), before.values())):
                continue
            for name, value in now.items():
                if name not in before or not (value is before[name] or _is_equal_scalar(value, before[name])):
                    changes[*("env",) * depth, name] = False
        return changes


def _is_equal_scalar(first: object, second: object) -> bool:
    return isinstance(first, _SCALARS) and type(first) is type(second) and bool(first == second)


def _parts(holder: object) -> Iterable[tuple[Any, object]]:
    if isinstance(holder, dict):
        return list(holder.items()) if _has_parts(holder) else ()
    if isinstance(holder, list | tuple):
        return list(enumerate(holder)) if _has_parts(holder) else ()
    module = type(holder).__module__ or ""
    is_opaque = module.partition(".")[0] in _OPAQUE_PACKAGES or module.startswith(_OPAQUE_MODULES)
    if is_opaque or inspect.isclass(holder):
        return ()
    return list(getattr(holder, "__dict__", {}).items())


def _has_parts(container: dict[Any, Any] | list[Any] | tuple[Any, ...]) -> bool:
    """Whether its items have paths of their own. Those of a list of numbers do not."""
    if not 0 < len(container) <= MOST_ITEMS:
        return False
    if isinstance(container, dict):
        return all(type(key) in (str, int) for key in container)
    return not isinstance(container[0], _SCALARS)


class _Items:
    """Equal to another if it has the very same objects, which also works for arrays and NaN."""

    def __init__(self, items: Iterable[object]) -> None:
        self._items = list(items)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Items) and list(map(id, self._items)) == list(map(id, other._items))

    __hash__ = None  # type: ignore[assignment]


def _content(value: Any) -> object:
    """Something that differs once `value` has been changed in place, other than in the parts that have paths."""
    if isinstance(value, np.ndarray):
        stride = 1 + value.size // SAMPLED_ITEMS
        return value.shape, zlib.crc32(value.flat[::stride].tobytes())
    if isinstance(value, dict):
        if _has_parts(value):
            return list(value)
        return len(value), _Items(value.values() if len(value) <= SAMPLED_ITEMS else ())
    if isinstance(value, list):
        if _has_parts(value):
            return len(value)
        return len(value), _Items(value[:: 1 + len(value) // SAMPLED_ITEMS])
    if isinstance(value, set | collections.deque):
        return len(value), _Items(value if len(value) <= SAMPLED_ITEMS else ())
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.nn.Module):
        return [tensor._version for tensor in value.parameters()]
    if torch and isinstance(value, torch.Tensor):
        return value._version
    return None


def value_at(env: object, path: Path) -> Any:
    """Raises LookupError, TypeError or AttributeError if the env has no such value."""
    value: Any = env
    for key in path:
        value = value[key] if isinstance(value, dict | list | tuple) else vars(value)[key]  # type: ignore[index]
    return value


def put(env: object, path: Path, value: object, in_place: bool) -> None:
    """With `in_place`, an array or list that is there gets the new content, since others may refer to it."""
    holder, key = value_at(env, path[:-1]), path[-1]
    current = value_at(env, path) if in_place else None
    if isinstance(current, np.ndarray) and current.shape == np.shape(value):  # type: ignore[call-overload]
        current[...] = value
    elif isinstance(current, list) and isinstance(value, list):
        current[:] = value
    elif isinstance(holder, dict | list):
        holder[key] = value  # type: ignore[index]
    else:
        vars(holder)[str(key)] = value


def path_text(path: Path) -> str:
    """For messages, without the steps through wrappers."""
    return ".".join(str(key) for key in path if key != "env") or "env"
