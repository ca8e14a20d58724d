"""What Ray's class builders return, such as `build_trainer` and `with_updates`.

Projects call those as a module loads, also for classes that a run never uses. So only a use of the class is refused.
"""

from typing import Any, NoReturn

from covey.common.errors import ConfigError
from covey.compat.ray.lacking import LackingError
from covey.compat.ray.ray_names import table

UPDATER = "with_updates"


class BuiltClass(type):
    """The type of such a class."""

    _refusal: str

    def _refuse(cls, *arguments: Any, **named: Any) -> NoReturn:
        raise ConfigError(cls._refusal)

    __call__ = _refuse

    def __getattr__(cls, name: str) -> NoReturn:
        if name.startswith("__") or name == "_refusal":
            raise AttributeError(name)
        raise LackingError(cls._refusal)

    def with_updates(cls, **overrides: Any) -> "BuiltClass":
        return with_updates(cls, **overrides)


def built_class(builder: str, arguments: tuple[Any, ...], named: dict[str, Any]) -> BuiltClass:
    """`builder` is the function's name, and the rest is what it was called with."""
    name = named.get("name") or next((one for one in arguments if isinstance(one, str)), "The class")
    return BuiltClass(str(name), (), {"_refusal": f"{name} is made by {builder}. {advice(builder)}"})


def advice(builder: str) -> str:
    return table.advice(builder if table.is_tensorflow(builder) else "rllib.policy.policy_template")


def with_updates(cls: type, /, **overrides: Any) -> BuiltClass:
    """A class that cannot be used. In Ray 1.x, it would be this one with some of its functions replaced."""
    return built_class(f"{cls.__name__}.{UPDATER}", (), overrides)
