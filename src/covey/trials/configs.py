"""A trial's config, which is a dict with the names of the settings, and the way from it to typed settings."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from covey.common import limits
from covey.common.errors import OptionError
from covey.common.nested import Config
from covey.common.wording import suggestion
from covey.envs import atari
from covey.rl.algorithm import AlgorithmSpec
from covey.rl.settings import Settings
from covey.trials import agents
from covey.trials.typed import typed

# Settings in a group that may also stand by themselves, so that a search or PBT can name them.
_GROUP_OF = dict.fromkeys(agents.OPTIONS, "multiagent")
_SAC_RATES = {
    "actor_lr": "actor_learning_rate",
    "critic_lr": "critic_learning_rate",
    "alpha_lr": "entropy_learning_rate",
}


def default_config(spec: AlgorithmSpec) -> Config:
    config: Config = _with_lists(dataclasses.asdict(spec.defaults))
    config["multiagent"] = {}
    if "lambda_" in config:
        config["lambda"] = config.pop("lambda_")
    if "q_model_config" in config:  # which holds only what differs from `model`
        config["q_model_config"] = {}
    return config


def _with_lists(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_lists(item) for key, item in value.items()}
    if type(value) is tuple:
        return list(value)
    return value


def in_groups(spec: AlgorithmSpec, config: Mapping[str, Any]) -> Config:
    """`config`, with each setting that belongs to a group inside that group."""
    grouped = dict(config)
    for name in config.keys() & _GROUP_OF.keys():
        group = _GROUP_OF[name]
        grouped[group] = {**grouped.get(group, {}), name: grouped.pop(name)}
    if hasattr(spec.defaults, "optimization"):
        for name in config.keys() & _SAC_RATES.keys():
            grouped["optimization"] = {**grouped.get("optimization", {}), _SAC_RATES[name]: grouped.pop(name)}
    return grouped


def settings_from(spec: AlgorithmSpec, config: Mapping[str, Any]) -> Settings:
    """Raises an error that names the setting at fault."""
    given = in_groups(spec, config)
    group = given.pop("multiagent", {})
    given["model"], given["env_config"] = dict(given.get("model", {})), given.get("env_config") or {}
    add_atari_defaults(given)
    if hasattr(spec.defaults, "q_model_config"):
        given["q_model_config"] = shared_with_critics(given["model"]) | given.get("q_model_config", {})
    given["evaluation_config"] = spec.defaults.evaluation_config | given.get("evaluation_config", {})
    multiagent, _ = agents.multi_agent_settings(group)
    settings = dataclasses.replace(typed_settings(spec, given), multiagent=multiagent)
    require_workable(settings)
    return settings


def add_atari_defaults(given: Config) -> None:
    """Preprocessed Atari games clip their rewards and stack frames, unless the config says otherwise."""
    if not atari.is_atari(given.get("env"), given["env_config"]):
        return
    if typed(Settings, {"atari_preprocessing": given.get("atari_preprocessing", True)}).atari_preprocessing:
        if given.get("clip_rewards") is None:
            given["clip_rewards"] = True
        if given["model"].get("framestack", True) is True:
            given["model"]["framestack"] = atari.FRAMES


def shared_with_critics(model: Config) -> Config:
    """The part of `model` that holds for SAC's critics too. A custom model is only the policy."""
    return {name: value for name, value in model.items() if not name.startswith("custom_model")}


def typed_settings(spec: AlgorithmSpec, given: Config) -> Settings:
    """From a config without "multiagent". Its groups of settings may hold only some of theirs."""
    values = {"lambda_" if key == "lambda" else key: value for key, value in given.items()}
    for key, default in vars(spec.defaults).items():
        if dataclasses.is_dataclass(default) and not isinstance(default, type):
            group = values.get(key, {})
            for name in group.keys() - vars(default).keys():
                raise OptionError(f"{key} has no option {name!r}.{suggestion(name, vars(default))}", str(name))
            values[key] = vars(default) | group
    return typed(spec.settings_type, values)


def require_workable(settings: Settings) -> None:
    for option, amount, limit, phrase in settings.counts():
        if amount > limit:
            raise OptionError(limits.over_limit(phrase.format(option), amount, limit), option)
    for option, message in settings.conflicts():
        raise OptionError(message, option)
