"""An experiment in a file with the names of `covey.fit`: an `algorithm`, its `settings`, and that call's arguments."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from covey import algorithms, search
from covey.algorithms import Algorithm
from covey.cli.file_spaces import space_from
from covey.common.errors import ConfigError, OptionError
from covey.common.nested import Config
from covey.common.wording import brief, listed, suggestion
from covey.envs.http.env import HttpEnv
from covey.envs.scripted import find_callable
from covey.experiment.launch import Launch
from covey.fitting.options import Agents, Search
from covey.fitting.request import Request, launch_for
from covey.trials.http_runs import WHY_ALONE
from covey.trials.plain_settings import setting_names

_ARGUMENTS = [field.name for field in dataclasses.fields(Request) if field.name not in ("name", "resume")]
KEYS = *_ARGUMENTS, "settings", "confirm"
RANGES: dict[str, Callable[..., Any]] = {
    "uniform": search.uniform,
    "log_uniform": search.log_uniform,
    "integers": search.integers,
    "choice": search.choice,
    "grid": search.grid,
}
_BUILT_IN = {name: getattr(algorithms, name) for name in algorithms.__all__ if name.isupper()}
_CODE_SETTINGS = "network", "extra_loss", "reshape_rewards"


def is_plain(entry: Mapping[Any, Any]) -> bool:
    return any(str(key).lower() == "algorithm" for key in entry)


def as_range(mapping: Config) -> Any:
    """What `{log_uniform: [1e-4, 1e-2]}` and its like stand for. Any other mapping comes back as it is."""
    if len(mapping) != 1 or (name := str(next(iter(mapping))).lower()) not in RANGES:
        return mapping
    (arguments,) = mapping.values()
    if name in ("choice", "grid"):
        return RANGES[name](arguments)
    if not (isinstance(arguments, list) and len(arguments) == 2):
        raise ConfigError(f"{name} takes [low, high]; got {brief(arguments)}.")
    return RANGES[name](*arguments)


def known_keys(given: Any, known: list[str] | tuple[str, ...], owner: str) -> Config:
    """`given`, with its keys in lower case. It may have only the `known` ones."""
    if not isinstance(given, dict):
        raise OptionError(f"{owner} must be a mapping; got {brief(given)}.", owner)
    lowered: Config = {}
    for key, value in given.items():
        name = str(key).lower()
        if name not in known:
            hint = suggestion(key, known) or f" It has {listed(known, most=len(known))}."
            raise OptionError(f"{owner} has no key {key!r}.{hint}", key)
        if name in lowered:
            raise OptionError(f"{owner} has {name} twice, in different letter cases. Keep one.", key)
        lowered[name] = value
    return lowered


def plain_launch(name: str, entry: Config, resume: bool) -> Launch:
    """`entry` has only `KEYS`."""
    arguments = {key: value for key, value in entry.items() if key in _ARGUMENTS and value is not None}
    if "steps" not in arguments:
        raise ConfigError(f"{name} does not say how long to train. Add a line such as `steps: 100_000`.")
    arguments["algorithm"] = _algorithm(entry["algorithm"], entry.get("settings") or {})
    for key, group in (("search", Search), ("agents", Agents)):
        if key in arguments:
            arguments[key] = group(
                **known_keys(arguments[key], [field.name for field in dataclasses.fields(group)], key)
            )
    if isinstance(arguments.get("env"), dict):
        if entry.get("confirm"):
            raise OptionError(WHY_ALONE, "confirm")
        arguments["env"] = _http_env(known_keys(arguments["env"], ["http"], "env").get("http"))
    return launch_for(Request(**arguments, name=name, resume=resume))


def _http_env(given: Any) -> HttpEnv:
    arguments = known_keys(given, [field.name for field in dataclasses.fields(HttpEnv)], "http")
    for role in ("observation_space", "action_space"):
        arguments[role] = space_from(arguments.get(role), role)
    return HttpEnv(**arguments)


def _algorithm(name: Any, given: Any) -> Algorithm:
    algorithm_class = _BUILT_IN.get(str(name).upper())
    if algorithm_class is None and ":" in str(name):
        algorithm_class = find_callable(name, "algorithm")
    if not (inspect.isclass(algorithm_class) and issubclass(algorithm_class, Algorithm)):
        raise OptionError(
            f"algorithm must be {listed(_BUILT_IN, 'or', len(_BUILT_IN))}, or 'module:Class' for a CustomAlgorithm of "
            f"yours; got {brief(name)}.",
            "algorithm",
        )
    settings = with_code(known_keys(given, setting_names(algorithm_class), f"{algorithm_class.__name__}'s settings"))
    for field in dataclasses.fields(algorithm_class):
        has_default = field.default is not dataclasses.MISSING or field.default_factory is not dataclasses.MISSING
        if not has_default and field.name not in settings:
            raise OptionError(f"{algorithm_class.__name__} needs {field.name} among its settings.", "algorithm")
    algorithm: Algorithm = algorithm_class(**settings)
    return algorithm


def with_code(settings: Config) -> Config:
    """An algorithm's settings, with the code that they name."""
    return {key: _with_code(key, value) if key in _CODE_SETTINGS else value for key, value in settings.items()}


def _with_code(setting: str, given: Any) -> Any:
    """Code is written as "module:name", or as a mapping with that under `code` and its keywords under `options`."""
    if isinstance(given, str):
        return find_callable(given, setting)
    if isinstance(given, dict) and "code" in given:
        recipe = known_keys(given, ("code", "options"), setting)
        return {"code": find_callable(str(recipe["code"]), setting), "options": recipe.get("options") or {}}
    return given
