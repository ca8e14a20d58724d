"""What of covey's an expression stands for: a class, a function or a constant, or an instance of a class."""

import ast
import contextlib
import dis
import functools
import inspect
import itertools
import typing
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import gymnasium

from covey.compat.ray import lacking, tune
from covey.compat.ray.ray_names import modules
from covey.compat.ray.ray_names.placeholder import Placeholder
from covey.compat.ray.rllib import local_worker, names
from covey.compat.ray.rllib.algorithm import Algorithm
from covey.compat.ray.rllib.callbacks.callbacks import HOOKS
from covey.compat.ray.rllib.callbacks.metrics_logger import MetricsLogger
from covey.compat.ray.rllib.config import AlgorithmConfig
from covey.compat.ray.rllib.env.base_env import BaseEnv
from covey.compat.ray.rllib.policy.policy import NetworkPolicy, Policy
from covey.compat.ray.rllib.worker_view import WorkerView
from covey.compat.ray.scan.memo import Memo
from covey.compat.ray.scan.origins import Definition, Origin, Origins
from covey.envs.agents.episode import AgentsEpisode
from covey.rl.sampling.worker import RolloutWorker

_HOOK_ARGUMENTS = {
    "algorithm": Algorithm,
    "trainer": Algorithm,
    "episode": AgentsEpisode,
    "metrics_logger": MetricsLogger,
    "base_env": BaseEnv,
    "worker": WorkerView,
    "env_runner": WorkerView,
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
    if lacking.is_defined(cls, name) or hasattr(cls, name) or name in _of_instances(cls):
        return True
    if issubclass(cls, WorkerView):
        return has_member(RolloutWorker, name)
    if issubclass(cls, local_worker.LocalEnvRunner):
        return has_member(local_worker.LocalWorker, name)
    return issubclass(cls, local_worker.LocalWorker) and name in local_worker.OF_ALGORITHM


@functools.cache
def _of_instances(cls: Any) -> set[str]:
    """The names that it declares, that its methods set, or that its `__getattr__` answers to."""
    found: set[str] = set()
    is_initialised = True  # by this base's __init__, which the one before may not call
    for base in cls.__mro__:
        found.update(vars(base).get("__annotations__", ()))
        for method in map(inspect.unwrap, filter(inspect.isfunction, vars(base).values())):
            if method.__name__ == "__init__":
                if not is_initialised:
                    continue
                is_initialised = "__init__" in method.__code__.co_names
            for load, store in itertools.pairwise(dis.get_instructions(method)):
                loaded = load.argval[-1] if isinstance(load.argval, tuple) and load.argval else load.argval
                if store.opname == "STORE_ATTR" and loaded == "self":
                    found.add(store.argval)
            if method.__name__ == "__getattr__":
                found.update(name for names in method.__code__.co_consts if isinstance(names, tuple) for name in names)
    return found


def lacks_member(cls: type, name: str) -> bool:
    """A class that passes names on to another object may have any, except for Ray's that it refuses."""
    if has_member(cls, name) or issubclass(cls, AlgorithmConfig):
        return False
    if issubclass(cls, BaseEnv) and name in (*dir(gymnasium.Env), "observation_space", "action_space"):
        return False
    return name in lacking.rays_members(cls) or not hasattr(cls, "__getattr__")


class Objects:
    def __init__(self, origins: Origins) -> None:
        self.origins = origins
        self._memo = Memo()
        self.uses_rllib = any(name.startswith("ray.rllib") for name in origins.imports.values())
        self.own_members: set[str] = set()  # what any of the project's classes defines or sets
        self.asked_for: set[str] = set()  # with hasattr, so the script is ready for their absence
        for node in origins.nodes:
            match node:
                case ast.FunctionDef(name) | ast.Attribute(attr=name, ctx=ast.Store()) | ast.Name(name, ast.Store()):
                    if isinstance(node, ast.Attribute) or self._is_in_class(node):
                        self.own_members.add(name)
                case ast.Call(ast.Name("hasattr"), [_, ast.Constant(str(name))]):
                    self.asked_for.add(name)

    def _is_in_class(self, node: ast.AST) -> bool:
        holders = (one for one in self.origins.project.ancestors(node) if isinstance(one, Definition))
        return isinstance(next(holders, None), ast.ClassDef)

    def bases_of_instance(self, node: ast.expr) -> Iterator[type]:
        """For `self`, `super()` or an object of one of the project's classes: covey's classes above that."""
        definitions: list[Origin] = []
        if ast.unparse(node) in ("self", "super()"):
            definitions += [one for one in self.origins.project.ancestors(node) if isinstance(one, ast.ClassDef)][:1]
        for origin in self.origins.of(node):
            definitions += self.origins.of(origin.func) if isinstance(origin, ast.Call) else []
        for definition in definitions:
            yield from self.bases(definition) if isinstance(definition, ast.ClassDef) else ()

    def of(self, node: ast.AST) -> list[Any]:
        return self._memo.get(node, lambda: self._follow(node))

    def _follow(self, node: ast.AST) -> list[Any]:
        found = [one for origin in self.origins.of(node) for one in self._from(origin)]
        return list({one if isinstance(one, Instance) else id(one): one for one in found}.values())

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
                    elif isinstance(member, functools.cached_property):
                        yield from _returned_by(member.func)
                    elif inspect.isroutine(member):
                        yield member
            case ast.Subscript(holder, ast.Constant(key)):
                for defaults in self.of(holder):
                    with contextlib.suppress(KeyError):
                        yield from [defaults[key]] if isinstance(defaults, dict) else ()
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
            elif method == "local_worker" and hasattr(owner, method):
                yield Instance(local_worker.LocalWorker)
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
