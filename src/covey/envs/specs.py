"""Making the env of a Gymnasium id."""

import dataclasses
import inspect
import warnings
from collections.abc import Callable, Mapping
from typing import Any

from covey.common.arguments import whole_number
from covey.common.errors import ConfigError, EnvError
from covey.common.nested import copy_containers
from covey.envs import atari, registry
from covey.envs.adapter import takes_seed
from covey.envs.constructor import construct, takes_config

_FOR_MAKE = ("max_episode_steps", "disable_env_checker")
NO_TIME_LIMIT = 2**31 - 1


def time_limit_of(spec: Any, config: Mapping[str, Any]) -> int | None:
    """As in `gymnasium.make`, None keeps the registered limit, and -1 removes it."""
    limit = spec.max_episode_steps if config.get("max_episode_steps") is None else config["max_episode_steps"]
    return None if limit in (None, -1) else whole_number("max_episode_steps, unless it is -1,", limit, 1)


def creator_of(spec: Any) -> Callable[..., Any]:
    from gymnasium.envs.registration import load_env_creator

    entry = spec.entry_point
    return registry.unpacked(entry) if callable(entry) else load_env_creator(entry)


def make(spec: Any, context: dict[str, Any]) -> tuple[Any, int | None]:
    """What `gymnasium.make` builds, and the time limit that is left to whoever steps it.

    The checker and the time limit are no wrappers here. The sampler does their work at less cost, and what a
    callback sets on an env reaches the env itself.
    """
    import gymnasium

    creator, time_limit = creator_of(spec), time_limit_of(spec, context)
    is_unchecked = context.get("disable_env_checker", True)
    keywords = {key: value for key, value in context.items() if key not in _FOR_MAKE}
    context.pop("max_episode_steps", None)
    context.update(copy_containers(spec.kwargs) | context)
    if inspect.isclass(creator) and not (issubclass(creator, gymnasium.Env) and takes_seed(creator)):
        if spec.additional_wrappers:
            raise EnvError(
                f"{spec.id} follows the old Gym API, so Gymnasium cannot apply the wrappers that it was registered "
                "with. Register it without them, or make it a gymnasium.Env whose reset() takes a seed."
            )
        return construct(creator, context, False), time_limit
    entry = creator
    if takes_config(creator, spec.kwargs | keywords, False):
        if not (spec.additional_wrappers or inspect.isclass(creator)):  # a function may well return an old env
            return construct(creator, context, False), time_limit
        entry, keywords = lambda **_: construct(creator, context, False), {}
    inner_limit = time_limit if spec.additional_wrappers else None  # those wrappers expect it inside them
    bare = dataclasses.replace(spec, entry_point=entry, max_episode_steps=inner_limit, order_enforce=False)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*is out of date")
        env = gymnasium.make(bare, disable_env_checker=is_unchecked, **keywords)
    made: Any
    for made in filter(None, (env.spec, env.unwrapped.spec)):
        made.entry_point = spec.entry_point if isinstance(spec.entry_point, str) else creator
    if env.spec:
        env.spec.max_episode_steps = time_limit or env.spec.max_episode_steps
    return env, time_limit


def vector_keywords(spec: Any, config: Mapping[str, Any], is_atari: bool) -> dict[str, Any]:
    """The arguments of an id's vector env, such that `config` means what it does for a single env."""
    if not spec.vector_entry_point:
        raise ConfigError(
            f"vectorize=True needs an id that was registered with a vector_entry_point, and {spec.id} has none. Leave "
            "it out: covey then steps the envs itself, which is faster than Gymnasium's SyncVectorEnv."
        )
    given = {key: value for key, value in config.items() if key not in ("num_envs", "disable_env_checker")}
    if str(spec.vector_entry_point).startswith("ale_py"):
        return atari.vector_keywords(spec.kwargs, given, is_atari)
    keywords = {**spec.kwargs, **given}
    if "max_episode_steps" in given:  # the vector would take None and -1 as numbers of steps
        del keywords["max_episode_steps"]
        time_limit = time_limit_of(spec, config)
        if time_limit or spec.max_episode_steps:
            keywords["max_episode_steps"] = time_limit or NO_TIME_LIMIT
    return keywords


def make_vector(spec: Any, context: Any, is_atari: bool) -> Any:
    import gymnasium

    keywords = vector_keywords(spec, context, is_atari)
    return gymnasium.make_vec(
        dataclasses.replace(spec, kwargs={}), context["num_envs"], "vector_entry_point", **keywords
    )
