"""Classes that RLlib's experiment files name by their paths."""

import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from covey.common.errors import OptionError
from covey.common.installed_ray import ray_folder
from covey.compat.ray.ray_names import table
from covey.envs.scripted import find_callable
from covey.envs.source import split_path

_EXAMPLES = "ray.rllib.examples."


def example_env(env: Any) -> Any:
    """For the path of one of RLlib's example envs, the path at which it is found here. Anything else stays."""
    if not (isinstance(env, str) and env.startswith(_EXAMPLES)):
        return env
    module, name = split_path(env)
    entry = table.find(module.removeprefix("ray."), name)
    if entry and entry.home == "covey.rllib.examples":
        return f"{entry.home}.{name}"
    folder = ray_folder()
    for candidate in (module, module.replace(f"{_EXAMPLES}env.", f"{_EXAMPLES}envs.classes.")):  # Ray has moved them
        place = folder and Path(folder, *candidate.split(".")[1:])
        if place and (place.is_dir() or place.with_suffix(".py").is_file()):
            return f"{candidate}.{name}"
    raise OptionError(
        f"{env} is one of RLlib's examples, which are taken from an installed Ray. Install one that has it, or copy "
        "the file into your project.",
        "env",
    )


def names_class(mapping: Any) -> bool:
    """Whether a `policy_mapping_fn` is {"type": class, ...}, and not a dict of policies by agent."""
    kind = mapping.get("type") if isinstance(mapping, Mapping) else None
    return inspect.isclass(kind) or (isinstance(kind, str) and bool(split_path(kind)[0]))


def mapping_function(mapping: Any) -> Any:
    """For {"type": class, ...}, an instance that was given the other keys. Anything else stays."""
    if not names_class(mapping):
        return mapping
    arguments = dict(mapping)
    kind = arguments.pop("type")
    if isinstance(kind, str):
        kind = find_callable(kind, "policy_mapping_fn's type")
    try:
        made = kind(*arguments.pop("_args", ()), **arguments)
    except Exception as error:
        raise OptionError(
            f"Making policy_mapping_fn's type, {mapping['type']}, raised {type(error).__name__}: {error}",
            "policy_mapping_fn",
        ) from error
    if not callable(made):
        raise OptionError(f"policy_mapping_fn's type, {mapping['type']}, needs a __call__ method.", "policy_mapping_fn")
    return made
