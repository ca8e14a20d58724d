"""What of covey's an expression stands for: a class, a function or a constant, or an instance of a class."""

import ast
import inspect
import typing
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from covey.compat.ray import tune
from covey.compat.ray.ray_names import modules
from covey.compat.ray.ray_names.placeholder import Placeholder
from covey.compat.ray.rllib import names
from covey.compat.ray.rllib.algorithm import Algorithm
from covey.compat.ray.rllib.callbacks.callbacks import HOOKS
from covey.compat.ray.rllib.callbacks.metrics_logger import MetricsLogger
from covey.compat.ray.rllib.config import AlgorithmConfig
from covey.compat.ray.rllib.env.base_env import BaseEnv
from covey.compat.ray.rllib.policy.policy import NetworkPolicy, Policy
from covey.compat.ray.scan.origins import Origin, Origins
from covey.envs.agents.episode import AgentsEpisode

_HOOK_ARGUMENTS = {
    "algorithm": Algorithm,
    "trainer": Algorithm,
    "episode": AgentsEpisode,
    "metrics_logger": MetricsLogger,
    "base_env": BaseEnv,
}
_BUILDERS = frozenset(
    ("environment", "env_runners", "rollouts", "multi_agent", "rl_module", "api_stack", "learners", "fault_tolerance")
)


@dataclass(frozen=True)
class Instance:
    cls: type


def ray_value(dotted: str) -> tuple[str, Any, list[str]]:
    """The first thing along a dotted name that covey has, or else a placeholder: its name, itself, and the rest."""
    name, *rest = dotted.split(".")
    value: Any = Placeholder(name)
    while rest and isinstance(value, Placeholder) and not name.rpartition(".")[2][0].isupper():
        value, name = modules.from_table(name, rest[0], value._instead), f"{name}.{rest.pop(0)}"
    return name, value, rest


def has_member(cls: type, name: str) -> bool:
    """Also one that only its instances have."""
    methods = [member for base in cls.__mro__ for member in vars(base).values() if inspect.isfunction(member)]
    is_declared = any(name in vars(base).get("__annotations__", ()) for base in cls.__mro__)
    return hasattr(cls, name) or is_declared or any(name in method.__code__.co_names for method in methods)


class Objects:
    def __init__(self, origins: Origins) -> None:
        self.origins = origins
        self._known: dict[ast.AST, list[Any]] = {}
        self.uses_rllib = any(name.startswith("ray.rllib") for name in origins.imports.values())

    def of(self, node: ast.AST) -> list[Any]:
        if node not in self._known:
            self._known[node] = []  # for `config = config.training(...)`
            found = [one for origin in self.origins.of(node) for one in self._from(origin)]
            self._known[node] = list({one if isinstance(one, Instance) else id(one): one for one in found}.values())
        return self._known[node]

    def instances(self, node: ast.AST, base: type = object) -> list[Any]:
        """The classes of which it may be one."""
        return [one.cls for one in self.of(node) if isinstance(one, Instance) and issubclass(one.cls, base)]

    def bases(self, definition: ast.ClassDef, depth: int = 8) -> Iterator[type]:
        """covey's classes from which one of the project's derives."""
        for base in definition.bases if depth else ():
            yield from filter(inspect.isclass, self.of(base))
            for origin in self.origins.of(base):
                yield from self.bases(origin, depth - 1) if isinstance(origin, ast.ClassDef) else ()

    def _from(self, origin: Origin) -> Iterator[Any]:
        match origin:
            case str():
                _, value, rest = ray_value(origin)
                for name in rest:
                    value = getattr(value, name, None)
                yield value
            case ast.arg(name) if name in _HOOK_ARGUMENTS:
                function = self.origins.project.parents[self.origins.project.parents[origin]]
                yield from [Instance(_HOOK_ARGUMENTS[name])] if getattr(function, "name", "") in HOOKS else ()
            case ast.Attribute(value, name):
                for cls in self.instances(value):
                    member = getattr(cls, name, None)
                    if issubclass(cls, AlgorithmConfig) and name == "algo_class":
                        yield _algorithm_of(cls)
                    elif issubclass(cls, Algorithm) and name == "config":
                        yield Instance(_config_of(cls))
                    elif isinstance(member, property):
                        yield from _returned_by(member.fget)
                    elif inspect.isroutine(member):
                        yield member
            case ast.Call():
                yield from self._made_by(origin)

    def _made_by(self, call: ast.Call) -> Iterator[Any]:
        method, owners = "", []
        if isinstance(call.func, ast.Attribute):
            method, owners = call.func.attr, [getattr(one, "cls", one) for one in self.of(call.func.value)]
        for owner in filter(inspect.isclass, owners):
            returns = getattr(getattr(owner, method, None), "__annotations__", {}).get("return")
            if issubclass(owner, AlgorithmConfig) and method in ("build", "build_algo"):
                yield Instance(_algorithm_of(owner))
            elif issubclass(owner, Algorithm) and method == "get_default_config":
                yield Instance(_config_of(owner))
            elif returns is typing.Self:
                yield Instance(owner)
        if not owners and method in _BUILDERS and self.uses_rllib and call.keywords:
            yield Instance(AlgorithmConfig)
        for called in self.of(call.func):
            if called in (tune.registry.get_trainable_cls, tune.registry.get_algorithm_class) and call.args:
                yield from map(names.algorithm_class, set(self.origins.texts(call.args[0])) & set(names.ALGORITHMS))
            else:
                yield from [Instance(called)] if inspect.isclass(called) else _returned_by(called)


def _algorithm_of(config: type[AlgorithmConfig]) -> Any:
    return Algorithm if config is AlgorithmConfig else names.algorithm_class(config._algorithm_name)


def _config_of(algorithm: type[Algorithm]) -> Any:
    return AlgorithmConfig if algorithm is Algorithm else names.config_class(algorithm._algorithm_name)


def _returned_by(function: Any) -> Iterator[Instance]:
    cls = function.__annotations__.get("return") if inspect.isfunction(function) or inspect.ismethod(function) else None
    if inspect.isclass(cls) and cls.__module__.startswith("covey."):
        yield Instance(NetworkPolicy if cls is Policy else cls)
