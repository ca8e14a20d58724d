"""Every name in Ray's modules: what covey has for it, or what to write instead. `names.toml` is the table."""

from collections.abc import Callable
from typing import Any


def fallback(module: str) -> Callable[[str], Any]:
    """A `__getattr__` for one of covey's modules that has the path of one of Ray's."""
    from covey.compat.ray.ray_names import modules  # which also lets the module's missing submodules be imported

    def __getattr__(name: str) -> Any:
        if name.startswith("__") and name != "__path__":
            raise AttributeError(name)
        return modules.attribute_of_own(module, name)

    return __getattr__
