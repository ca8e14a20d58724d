"""A policy that corrects a rule: the env gets the rule's action plus the network's output (Silver et al. 2018)."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from covey.common.arrays import Array, Doubles, Floats
from covey.common.errors import ConfigError, EnvError, OptionError
from covey.common.wording import brief
from covey.envs.actions import action_row, discrete_options
from covey.envs.adapter import AdaptedEnv, BaseAdapter, Step
from covey.envs.agents.adapter import AgentsEnv
from covey.envs.observations import BadValueError
from covey.envs.scripted import OFFERED, find_callable
from covey.envs.source import is_users_code
from covey.envs.spaces import SEQUENCE, SpaceData, box_bounds, parts_of, space_text
from covey.envs.turns import TurnEnv
from covey.envs.vector import VectorEnvAdapter

Rule = Callable[[Any], Any]
INSTEAD = "To start from a copy of the rule, give it as warm_start."


@dataclass(frozen=True)
class Correction:
    """A checkpoint holds the rule's name, and never its code."""

    rule_name: str  # as in "module:function"
    scale: tuple[float, ...]  # for each number of the action: what an output of 1 adds to it
    rule: Rule | None = field(default=None, compare=False)

    @classmethod
    def of(cls, given: Any, scale: tuple[float, ...], space: SpaceData) -> "Correction":
        require_box(space)
        if len(scale) != np.prod(space["shape"]):
            raise OptionError(f"correct_scale needs a number for each of {space_text(space)}.", "correct_scale")
        rule = find_rule(given)
        return cls(f"{rule.__module__}:{rule.__qualname__}", scale, rule)

    def __str__(self) -> str:
        return f"one of {self.rule_name}, on the scale {brief(list(self.scale))}"

    def amounts(self, rows: Floats, space: SpaceData) -> list[Array]:
        """What each action row adds to the rule's action."""
        return [row.reshape(space["shape"]) for row in np.multiply(rows, self.scale, dtype=space["dtype"])]


def find_rule(given: Any) -> Rule:
    """From a function or its path."""
    rule = find_callable(given, "correct") if isinstance(given, str) else given
    if not (inspect.isfunction(rule) and is_users_code(rule)):
        raise OptionError(f"correct must be a function of yours, or 'module:function'; got {brief(given)}.", "correct")
    signature = inspect.signature(rule)
    try:
        signature.bind(None)
        takes_only_observation = not set(list(signature.parameters)[1:]) & set(OFFERED)
    except TypeError:
        takes_only_observation = False
    if not takes_only_observation:
        raise OptionError(
            f"correct needs a rule that takes only the observation, since a loaded policy has no more to give it; got "
            f"{rule.__name__}{signature}. {INSTEAD}",
            "correct",
        )
    return rule


def require_box(space: SpaceData) -> None:
    if space["kind"] != "Box" or discrete_options(space) is not None:
        raise ConfigError(f"correct needs an action that is a Box of floats; got {space_text(space)}. {INSTEAD}")


def correctable(env: BaseAdapter) -> AdaptedEnv:
    """The env, if it is one whose actions can be corrected. Any other is closed and refused."""
    obstacles = {
        "has several agents": isinstance(env, AgentsEnv),
        "is a vector env": isinstance(env, VectorEnvAdapter),
        "is compiled": env.is_compiled,
        "is played by clients": isinstance(env.env, TurnEnv),
    }
    for obstacle, applies in obstacles.items():
        if applies:
            env.close()
            raise ConfigError(f"correct needs a plain env with one agent, and {env.name} {obstacle}. {INSTEAD}")
    assert isinstance(env, AdaptedEnv)
    return env


class Corrector:
    """Calls a rule, and adds to its action. Its errors name the rule, so that they are not taken for the env's."""

    def __init__(self, rule: Rule, space: SpaceData) -> None:
        require_box(space)
        self._rule, self._space = rule, space
        self.low, self.high = box_bounds(space)

    def rules_row(self, observation: Any) -> Doubles:
        """The rule's action, flat and within the bounds."""
        try:
            action = self._rule(observation)
        except Exception as error:
            raise EnvError(f"The rule {self._rule.__name__} raised {type(error).__name__}: {error}") from error
        try:
            row: Doubles = action_row(self._space, action).clip(self.low, self.high)
        except BadValueError as error:
            raise ConfigError(f"The rule {self._rule.__name__} returned {brief(action)}: {error}.") from None
        return row

    def as_action(self, row: Doubles) -> Array:
        return row.clip(self.low, self.high).astype(self._space["dtype"]).reshape(self._space["shape"])

    def action(self, observation: Any, amounts: Array) -> Array:
        return self.as_action(self.rules_row(observation) + amounts.ravel())


class CorrectedEnv(AdaptedEnv):
    """An env as a worker steps it: with the amounts to add to the rule's action."""

    def __init__(self, plain: AdaptedEnv, rule: Rule) -> None:
        super().__init__(plain.env, plain.name, plain.time_limit)
        self._plain, self._corrector = plain, Corrector(rule, plain.action_space)
        self._observation: Any = None
        self.step = self._corrected_step

    def reset(self, seed: int | None = None) -> tuple[Any, Any]:
        self._observation, info = self._plain.reset(seed)
        return self._observation, info

    def _corrected_step(self, action: Array) -> Step:
        # In place, since the caller goes on to show this array to callbacks as the action that the env got.
        action[...] = self._corrector.action(self._observation, action)
        returned = self._plain.step(action)
        self._observation = returned[0]
        return returned


def with_arrays(observation: Any, space: SpaceData) -> Any:
    """An observation as an env gives it to a rule, from one that may hold lists for its arrays, as JSON does."""
    parts = parts_of(space)
    if space["kind"] == "Dict" and isinstance(observation, Mapping):
        return {key: with_arrays(part, parts[key]) if key in parts else part for key, part in observation.items()}
    if not isinstance(observation, list | tuple):
        return observation
    if space["kind"] == "Tuple":
        return tuple(map(with_arrays, observation, parts.values()))
    if space["kind"] == SEQUENCE:
        if space["is_stacked"]:
            return with_arrays(observation, space["item"])
        return tuple(with_arrays(item, space["item"]) for item in observation)
    return np.array(observation, space.get("dtype"))
