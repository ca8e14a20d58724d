"""Policies that are plain code: a raw observation goes in, and an action that is ready for the env comes out."""

import copy
import inspect
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from covey.common.arrays import Doubles
from covey.common.errors import ConfigError, CoveyError
from covey.common.wording import brief, listed
from covey.envs.actions import action_decoder, action_row, action_shape, random_row
from covey.envs.agents.masks import mask_in
from covey.envs.observations import BadValueError
from covey.envs.source import import_for, is_users_code, split_path
from covey.envs.spaces import SpaceData

RANDOM = "random"
OFFERED = ("env", "agent_id", "info", "reward")  # to a function that has parameters of these names


@dataclass(frozen=True)
class Surroundings:
    observation_space: SpaceData | None
    action_space: SpaceData
    mask_key: str | None
    rng: np.random.Generator


class Player(Protocol):
    """A script at play, for one agent at a time."""

    has_memory: bool

    def begin(self, env: Any, agent: Any) -> None: ...

    def act(self, observation: Any, reward: float, info: Any) -> Any: ...


@dataclass(frozen=True)
class Script:
    """`code` is RANDOM, a function, or an object or a class that is called or has `act`. It may have `reset()`."""

    code: Any

    @classmethod
    def of(cls, given: Any, role: str) -> "Script":
        """Text other than RANDOM is a path, as in 'module:function'."""
        if isinstance(given, str) and given.lower() == RANDOM:
            return cls(RANDOM)
        code = find_callable(given, role) if isinstance(given, str) else given
        if not (callable(code) or hasattr(code, "act")):
            raise ConfigError(f"{role} must be {RANDOM!r}, a function or 'module:function'; got {brief(given)}.")
        if not inspect.isclass(code):
            _offered_to(_acting(code))
        return cls(code)

    def __str__(self) -> str:
        return RANDOM if self.is_random else getattr(self.code, "__name__", type(self.code).__name__)

    @property
    def is_random(self) -> bool:
        return type(self.code) is str and self.code == RANDOM

    def new_player(self, around: Surroundings) -> Player:
        return _Random(around) if self.is_random else _Calling(self.code, around.rng)


def find_callable(path: str, role: str) -> Any:
    """A path in a file must not be a way to call any installed function."""
    module_name, attribute = split_path(path)
    found = getattr(import_for(module_name, path, role), attribute, None) if module_name else None
    if found is None:
        raise ConfigError(f"{role} is {path!r}, which is not found. Write it as 'module:function'.")
    is_player = inspect.isclass(found) and (hasattr(found, "act") or hasattr(found, "compute_actions"))
    if not (is_player or is_users_code(found)):
        raise ConfigError(f"{role} is {path!r}, which is not your own code. Call it from a function of yours.")
    return found


def _acting(code: Any) -> Any:
    return code.act if hasattr(code, "act") else code


def _offered_to(function: Any) -> list[str]:
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        return []
    named = [name for name in list(signature.parameters)[1:] if name in OFFERED]
    try:
        signature.bind(None, **dict.fromkeys(named))
    except TypeError:
        raise ConfigError(
            f"{getattr(function, '__name__', type(function).__name__)}{signature} cannot be a policy. It takes an "
            f"observation, and may also name {listed(OFFERED)}."
        ) from None
    return named


def draw_from(space: Any, rng: np.random.Generator) -> None:
    """Make a space's `sample()` follow `rng`, so that it is seeded and saved."""
    parts = getattr(space, "spaces", ())
    for part in parts.values() if isinstance(parts, dict) else parts:
        draw_from(part, rng)
    if type(space).__module__.startswith("gymnasium."):
        space._np_random = rng


class _Calling:
    def __init__(self, code: Any, rng: np.random.Generator) -> None:
        self.has_memory, self._rng = hasattr(code, "reset"), rng
        self._code: Any = code() if inspect.isclass(code) else copy.deepcopy(code) if self.has_memory else code
        self._act, self._given = _acting(self._code), dict[str, Any]()
        self._names = _offered_to(self._act)

    def begin(self, env: Any, agent: Any) -> None:
        self._given = {"env": env.env, "agent_id": agent}
        if "env" in self._names:
            draw_from(env.space("action_space", agent), self._rng)
        if self.has_memory:
            self._code.reset()

    def act(self, observation: Any, reward: float, info: Any) -> Any:
        offered = self._given | {"info": info, "reward": reward}
        for name in set(self._names) - offered.keys():
            raise ConfigError(f"This script takes {name}, which only an episode has. Call it yourself.")
        return self._act(observation, **{name: offered[name] for name in self._names})


class _Random:
    has_memory = False

    def __init__(self, around: Surroundings) -> None:
        self._around, self._shape = around, action_shape(around.action_space)
        self._decode = action_decoder(around.action_space)

    def begin(self, env: Any, agent: Any) -> None:
        pass

    def act(self, observation: Any, reward: float, info: Any) -> Any:
        mask = mask_in(self._around.mask_key, observation)
        mask = mask_in(self._around.mask_key, info) if mask is None else mask
        row = random_row(self._shape, np.ravel(() if mask is None else mask), self._around.rng)
        return next(iter(self._decode(row[None])))


class CheckedPlayer:
    """Its errors name the script, and so are not taken for faults of the env."""

    def __init__(self, script: Script, around: Surroundings, label: str) -> None:
        self.script, self._space, self._label = script, around.action_space, f"{label} ({script})"
        self.spaces = around.observation_space, around.action_space
        self._decode = action_decoder(around.action_space, rescale=False)
        self._player: Player = self._call(script.new_player, around)

    def _call(self, function: Any, *arguments: Any) -> Any:
        try:
            return function(*arguments)
        except CoveyError:
            raise
        except Exception as error:
            raise CoveyError(f"The {self._label} raised {type(error).__name__}: {error}") from error

    @property
    def has_memory(self) -> bool:
        return self._player.has_memory

    def begin(self, env: Any, agent: Any) -> None:
        self._call(self._player.begin, env, agent)

    def row(self, observation: Any, reward: float, info: Any) -> Doubles:
        """Its action, in a form that can be stored."""
        action = self._call(self._player.act, observation, reward, info)
        try:
            return action_row(self._space, action)
        except BadValueError as error:
            raise ConfigError(f"The {self._label} returned {brief(action)}: {error}.") from None

    def action(self, row: Any) -> Any:
        return next(iter(self._decode(np.asarray(row)[None])))
