"""Ray's decorators that only label a class or a method, and its warnings."""

from collections.abc import Callable
from typing import Any

from covey.common.notices import notify
from covey.compat.ray import ray_names

_logged: set[object] = set()


def override(parent: Any) -> Callable[[Any], Any]:
    return lambda method: method


def label(*args: Any, **kwargs: Any) -> Any:
    """With arguments or without."""
    return args[0] if len(args) == 1 and not kwargs and not isinstance(args[0], str) else lambda labelled: labelled


def deprecation_warning(old: str, new: str | None = None, *, help: str | None = None, error: Any = None) -> None:
    text = f"{old} is deprecated." + (f" Use {new}." if new else f" {help}" if help else "")
    if error:
        raise ValueError(text)
    notify(text)


def log_once(key: object) -> bool:
    is_first = key not in _logged
    _logged.add(key)
    return is_first


__getattr__ = ray_names.fallback(__name__)
