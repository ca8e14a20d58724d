"""A config in any of Ray's spellings as one with covey's keys. Values may still be search spaces."""

import dataclasses
import functools
import re
from collections.abc import Iterable, Mapping
from typing import Any

from covey.common.errors import ConfigError
from covey.common.nested import Config, copy_containers
from covey.common.spelled import Spellings, spellings_of
from covey.common.wording import brief, suggestion
from covey.rl.settings import ModelSettings, PPOSettings
from covey.rllib import options
from covey.rllib.core.rl_module.default_model_config import without_implied
from covey.rllib.options import Unsupported
from covey.search.spaces import is_grid

MODEL_KEYS = frozenset(field.name for field in dataclasses.fields(ModelSettings))


class OptionError(ConfigError):
    """Names the option at fault, so that an experiment file can add the line."""

    def __init__(self, message: str, option: str = "") -> None:
        super().__init__(message)
        self.option = option


def _by_name(groups: Iterable[Unsupported]) -> dict[str, Unsupported]:
    return {name: group for group in groups for name in group.defaults}


INERT, REFUSED = _by_name(options.INERT), _by_name(options.REFUSED)
MODEL_INERT, MODEL_REFUSED = _by_name(options.MODEL_INERT), _by_name(options.MODEL_REFUSED)


@functools.cache
def _defaults() -> Config:
    config = {options.KEYS[name]: value for name, value in dataclasses.asdict(PPOSettings()).items()}
    config["model"] = {name: list(value) if type(value) is tuple else value for name, value in config["model"].items()}
    return config | {"framework": "torch"}


def default_config() -> Config:
    config: Config = copy_containers(_defaults())
    return config


def is_same(first: Any, second: Any) -> bool:
    try:
        return first is second or bool(first == second)
    except ValueError:  # arrays
        return False


def key_of(name: Any) -> str:
    if name in options.KEYS or name in INERT or name in REFUSED or name == "vf_share_layers":
        return str(options.KEYS.get(name, name))
    hint = suggestion(name, [*options.KEYS, *INERT, *REFUSED])
    if name in MODEL_KEYS or name in MODEL_REFUSED:
        hint = f" It belongs inside model: model={{{name!r}: ...}}."
    elif name in ("stop", "num_samples", "metric", "mode", "resources_per_trial", "checkpoint_freq", "local_dir"):
        hint = " It belongs beside the config, not inside it."
    raise OptionError(f"PPO has no option {name!r}.{hint or ' Settings of your env go in env_config.'}", str(name))


def disagreement(first: str, first_value: Any, second: str, second_value: Any) -> OptionError:
    return OptionError(
        f"{first}={brief(first_value)} and {second}={brief(second_value)} are two names of one option, and "
        "disagree. Use one of them.",
        second,
    )


def with_covey_keys(config: Mapping[Any, Any]) -> Config:
    """Raises for an unknown key, and for two spellings that disagree."""
    defaults = _defaults()
    # In the output of to_dict(), a key at its default was not chosen by anyone, and yields to another spelling.
    # One that was stored or filtered may lack some keys, but nobody writes half of them by hand.
    is_full = 2 * len(defaults.keys() & config.keys()) > len(defaults)
    result: Config = {}
    names: dict[str, str] = {}
    for name in sorted(config, key=lambda name: name not in defaults):
        key, value = key_of(name), config[name]
        if key in result and not is_same(result[key], value):
            if key == "model" and isinstance(value, Mapping) and isinstance(result[key], Mapping):
                value = _merged_models(result[key], value, is_full)
            elif not (is_full and names[key] == key and is_same(result[key], defaults[key])):
                raise disagreement(names[key], result[key], name, value)
        result[key], names[key] = value, name
    if "vf_share_layers" in result and not is_grid(result.get("model")):
        shared = {"vf_share_layers": result.pop("vf_share_layers")}
        if not isinstance(result.get("model") or {}, Mapping):
            raise OptionError(
                f"vf_share_layers belongs in model, which is {brief(result['model'])}. Put it there.", "model"
            )
        result["model"] = _merged_models(without_implied(result.get("model") or {}), shared, is_full)
    return result


def spellings_in(config: Mapping[Any, Any]) -> Spellings:
    """All of them, with the names that `config` was written in."""
    known = options.SPELLINGS.keys
    return Spellings(known, {**spellings_of(config).written, **{known[name]: name for name in config if name in known}})


def as_written(text: str, config: Mapping[Any, Any]) -> str:
    """A message about `config`, with its options under the user's names for them."""
    for key, name in spellings_in(config).written.items():
        if key not in ("model", "framework", "callbacks"):  # which are ordinary words too
            text = re.sub(rf"(?<!evaluation_config's )\b{key}\b", name, text)
    return text


def _merged_models(first: Mapping[str, Any], second: Mapping[str, Any], is_full: bool) -> Config:
    for name in first.keys() & second.keys():
        if not is_same(first[name], second[name]) and not (
            is_full and is_same(first[name], _defaults()["model"].get(name))
        ):
            raise disagreement(f"model's {name}", first[name], name, second[name])
    return {**first, **second}


def chosen_options(config: Config) -> Config:
    """Only what differs from the defaults, which is the same however a config was written."""
    chosen, defaults = with_covey_keys(config), _defaults()
    if isinstance(model := chosen.get("model"), dict):
        if not model.get("post_fcnet_hiddens") and model.get("post_fcnet_activation") == "relu":  # the same as "auto"
            model = {name: value for name, value in model.items() if name != "post_fcnet_activation"}
        chosen["model"] = {k: v for k, v in model.items() if not is_same(v, defaults["model"].get(k, ...))} or defaults[
            "model"
        ]
    return {
        key: value for key, value in chosen.items() if key not in INERT and not is_same(value, defaults.get(key, ...))
    }


def is_set(group: Unsupported, name: str, value: Any) -> bool:
    """Whether an option that covey lacks was given a value that asks for anything."""
    default = group.defaults[name]
    is_empty = value is None or (isinstance(value, dict | list | tuple | set) and not value)
    is_no_learner = name.startswith("num_learner") and is_same(value, 0)
    return not (is_empty or is_no_learner or is_same(value, default))


def require_supported(name: str, value: Any, refused: Mapping[str, Unsupported] = REFUSED) -> None:
    if name in refused and is_set(refused[name], name, value):
        raise OptionError(f"{name}={brief(value)} is not supported: {refused[name].reason}.", name)
