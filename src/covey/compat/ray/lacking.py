"""Refuses by name each public member that one of Ray's classes has and covey's counterpart lacks.

`members.toml` lists Ray's members, whether covey has them or not. A class gets a stand-in only for those that it does
not define, so a member that covey gains needs no change here.
"""

import functools
import re
import tomllib
from pathlib import Path
from types import ModuleType
from typing import Any

from covey.common.errors import ConfigError

# What to write instead, by a pattern for "Class.member". The first that matches holds.
_INSTEAD = {
    r"loss|gradient|learn_on|optimizer|learner|tower": "To change what is learned, see docs/own-mathematics.md.",
    r"^(Policy|Algorithm)\.(export|import)": "docs/commands.md describes `covey export`.",
    r"^(RolloutWorker|EnvRunner|WorkerSet)\.": "Use the algorithm's methods, or foreach_worker and foreach_env.",
    r"^Episode\.": "Keep what you need in the episode's user_data, from on_episode_step.",
    r"^SampleBatch\.": "It is a dict of arrays, which NumPy can slice and join.",
}
# Ray's names for the objects that covey hands out.
_SHOWN = {
    "AgentsEpisode": "Episode",
    "NetworkPolicy": "Policy",
    "LocalWorker": "RolloutWorker",
    "WorkerView": "RolloutWorker",
    "LocalEnvRunner": "EnvRunner",
    "_Context": "TrainContext",
    "_Sampled": "Episode",
}
_guarded: set[type] = set()
_members: dict[type, frozenset[str]] = {}


class LackingError(ConfigError, AttributeError):
    """It is an AttributeError too, so that `hasattr`, and `getattr` with a default, answer as usual."""


class LackingKeyError(ConfigError, KeyError):
    """It is a KeyError too, so that `except KeyError` catches it."""

    __str__ = ConfigError.__str__  # KeyError's would put the message in quotes


@functools.cache
def _listed() -> dict[str, str]:
    return tomllib.loads(Path(__file__).with_name("members.toml").read_text(encoding="utf-8"))


def path_of(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


def rays_members(cls: type) -> frozenset[str]:
    """The public members of Ray's classes for which this class, or one of its bases, stands."""
    if cls not in _members:
        _members[cls] = frozenset(name for base in cls.__mro__ for name in _listed().get(path_of(base), "").split())
    return _members[cls]


def shown_name(cls: type) -> str:
    return _SHOWN.get(cls.__name__, cls.__name__)


def advice(cls: type, name: str) -> str:
    subject = f"{shown_name(cls)}.{name}"
    for pattern, instead in _INSTEAD.items():
        if re.search(pattern, subject):
            return instead
    return "docs/from-ray.md says what there is."


def refusal(cls: type, name: str) -> LackingError:
    return LackingError(f"Ray's {shown_name(cls)} has {name!r}, but covey's does not. {advice(cls, name)}")


class _StandIn:
    """Raises when it is read: from an object, from its class, or through `super()`. It can be set and overridden."""

    def __init__(self, holder: type, name: str) -> None:
        self._holder, self._name = holder, name

    def __get__(self, instance: Any, owner: type) -> Any:
        # A user's class may have a later base that defines the name.
        for base in owner.__mro__[owner.__mro__.index(self._holder) + 1 :]:
            if self._name in vars(base):
                return getattr(super(self._holder, owner if instance is None else instance), self._name)
        raise refusal(self._holder, self._name)


def is_defined(cls: type, name: str) -> bool:
    """Whether the class or a base has it, other than as a stand-in."""
    return any(name in vars(base) and not isinstance(vars(base)[name], _StandIn) for base in cls.__mro__)


def guard_classes(module: ModuleType) -> None:
    """Put the stand-ins on the classes that a module defines or imports."""
    for value in list(vars(module).values()):
        if issubclass(type(value), type):
            guard(value)


def guard(cls: type) -> None:
    """Put the stand-ins on a class and its bases, once."""
    for base in reversed(cls.__mro__):
        if base not in _guarded and path_of(base) in _listed():
            _add_stand_ins(base)


def _add_stand_ins(cls: Any) -> None:
    _guarded.add(cls)
    present = {name for base in cls.__mro__ for name in vars(base)}
    for name in rays_members(cls) - present:
        setattr(cls, name, _StandIn(cls, name))
    if cls.__dir__ is object.__dir__:
        cls.__dir__ = _names_that_can_be_read
    # A user's model also derives from torch's Module, which has a __getattr__.
    if "__getattr__" in present or cls.__name__ == "TorchModelV2":
        _keep_refusals(cls)


def _names_that_can_be_read(self: Any) -> list[str]:
    """`dir` of an object, without the stand-ins."""
    cls: type = type(self)
    listed = rays_members(cls) - getattr(self, "__dict__", {}).keys()
    return [name for name in object.__dir__(self) if name not in listed or is_defined(type(self), name)]


def _keep_refusals(cls: Any) -> None:
    """Python drops a stand-in's error and calls `__getattr__`, so that must raise it again if it finds nothing."""
    own = vars(cls).get("__getattr__")

    def __getattr__(self: Any, name: str) -> Any:
        try:
            if own:
                return own(self, name)
            if inherited := getattr(super(cls, self), "__getattr__", None):
                return inherited(name)
            return object.__getattribute__(self, name)
        except AttributeError:
            if name in rays_members(cls) and not is_defined(type(self), name):
                raise refusal(cls, name) from None
            raise

    cls.__getattr__ = functools.wraps(own)(__getattr__) if own else __getattr__
