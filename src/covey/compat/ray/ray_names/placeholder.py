"""What a script gets for one of Ray's modules, and for a name that covey lacks."""

import dataclasses
import types
from typing import Any, NoReturn

from covey.common.errors import ConfigError
from covey.compat.ray.ray_names import table
from covey.compat.ray.ray_names.built_classes import BuiltClass, built_class


class Placeholder(types.ModuleType):
    """It can be imported, imported from, named in a type hint and subclassed. Any real use raises."""

    def __init__(self, name: str, instead: str = "") -> None:
        super().__init__(name)
        self.__path__: list[str] = []
        self._instead = instead

    @property
    def _path(self) -> str:
        return self.__name__.partition(".")[2]

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise ConfigError(f"covey has no ray.{self._path}. {self._instead or table.advice(self._path)}")

    def __call__(self, *args: Any, **kwargs: Any) -> BuiltClass:
        if not table.builds_class(self._path):
            self._refuse()
        return built_class(f"ray.{self._path}", args, kwargs)

    __iter__ = __enter__ = __exit__ = __float__ = __index__ = __fspath__ = _refuse
    __add__ = __radd__ = __mul__ = __rmul__ = __sub__ = __rsub__ = __truediv__ = __rtruediv__ = __neg__ = _refuse

    def __instancecheck__(self, other: object) -> bool:
        """covey's objects may well be of this kind under another class, so it cannot say no. They are never TF's."""
        return False if table.is_tensorflow(self._path) else self._refuse()

    __subclasscheck__ = __instancecheck__

    def __mro_entries__(self, bases: tuple[Any, ...]) -> tuple[type]:
        """Projects define classes that a run never makes, such as a TensorFlow twin of a model."""
        members = {"__new__": staticmethod(self._refuse), "_lacking_base": self}
        return (type(self.__name__.rpartition(".")[2], (), members),)

    def __getitem__(self, parameters: Any) -> Any:
        return self

    def __or__(self, other: Any) -> Any:
        return Any

    __ror__ = __or__

    def __repr__(self) -> str:
        return f"<ray.{self._path}>"


class ConstantPlaceholder(Placeholder):
    """As a key or in a comparison, it would give a wrong answer without a word."""

    __hash__ = __eq__ = __bool__ = __str__ = __format__ = __getitem__ = __or__ = __ror__ = Placeholder._refuse


def refuse_placeholders(value: Any) -> None:
    """Raise for the first one in a config or an argument, or for a class that derives from one."""
    waiting, seen = [value], set()
    while waiting:
        item = waiting.pop()
        if id(item) in seen:  # a config may hold itself, which is refused later, by name
            continue
        seen.add(id(item))
        if isinstance(item, Placeholder | BuiltClass):
            item._refuse()
        if isinstance(item, type):
            if (base := getattr(item, "_lacking_base", None)) is not None:
                base._refuse()
        elif dataclasses.is_dataclass(item):
            waiting += reversed([getattr(item, field.name, None) for field in dataclasses.fields(item)])
        elif isinstance(item, dict):
            waiting += reversed(list(item.values()))
        elif type(item) in (list, tuple):
            waiting += reversed(item)
