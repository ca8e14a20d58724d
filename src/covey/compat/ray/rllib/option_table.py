"""An algorithm's options: from a config in any of Ray's spellings to one with covey's keys.

Values may still be search spaces.
"""

import dataclasses
import functools
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from covey.common.errors import OptionError
from covey.common.nested import Config, copy_containers, is_same
from covey.common.spelled import Spellings, spellings_of
from covey.common.wording import brief, listed, suggestion
from covey.compat.ray.ray_names.placeholder import Placeholder
from covey.compat.ray.rllib import data_options, estimators, names, options, other_libraries
from covey.compat.ray.rllib.class_paths import example_env
from covey.compat.ray.rllib.connectors import plain_connectors
from covey.compat.ray.rllib.core.rl_module.default_model_config import without_implied
from covey.compat.ray.rllib.env.policy_server_input import is_input_maker
from covey.compat.ray.rllib.models.filters import plain_filter
from covey.compat.ray.rllib.models.specs import plain_module_spec
from covey.compat.ray.rllib.old_defaults import with_old_keys
from covey.compat.ray.rllib.options import Supported, Unsupported
from covey.compat.ray.rllib.policy_forms import in_plain_form, plain_space
from covey.compat.ray.rllib.utils.containers import NotProvided
from covey.rl.algorithm import AlgorithmSpec
from covey.rl.model_settings import ModelSettings
from covey.search.spaces import is_grid
from covey.trials.configs import default_config

MODEL_KEYS = frozenset(field.name for field in dataclasses.fields(ModelSettings))


def by_name(groups: Iterable[Unsupported]) -> dict[str, Unsupported]:
    return {name: group for group in groups for name in group.defaults}


MODEL_INERT, MODEL_REFUSED = by_name(options.MODEL_INERT), by_name(options.MODEL_REFUSED)


@dataclass(frozen=True, eq=False)
class OptionTable:
    """Each field holds what the algorithm adds to the tables in `options.py`."""

    spec: AlgorithmSpec
    supported: Supported
    nested: Mapping[str, str] = field(default_factory=dict)  # by name: the slash path that it stands for
    inert: tuple[Unsupported, ...] = ()
    refused: tuple[Unsupported, ...] = ()
    shown_defaults: Config = field(default_factory=dict)  # where a config holds another form than the settings do
    translate: Callable[[Config], Iterable[str]] = lambda given: ()  # changes it into that of the settings; notices
    shape_keys: tuple[str, ...] = ()  # those that trained weights depend on
    new_statistics: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # their names in the new API stack

    @functools.cached_property
    def keys(self) -> dict[str, str]:
        """By every spelling."""
        groups = *options.SUPPORTED.values(), *self.supported.values()
        return {name: key for group in groups for key, others in group.items() for name in (key, *others)}

    @functools.cached_property
    def paths(self) -> dict[str, str]:
        return {"vf_share_layers": "model/vf_share_layers", **self.nested} | {
            name: f"multiagent/{name}" for name in options.OF_AGENTS
        }

    @functools.cached_property
    def spellings(self) -> Spellings:
        return Spellings({name: key for name, key in self.keys.items() if name != key} | self.paths)

    @functools.cached_property
    def all_inert(self) -> dict[str, Unsupported]:
        return {name: group for name, group in by_name(options.INERT + self.inert).items() if name not in self.keys}

    @functools.cached_property
    def all_refused(self) -> dict[str, Unsupported]:
        refused, own = by_name(options.REFUSED + self.refused), self.keys.keys() | by_name(self.inert).keys()
        return {name: group for name, group in refused.items() if name not in own}

    @functools.cached_property
    def _defaults(self) -> Config:
        return (
            default_config(self.spec)
            | {"framework": "torch", "_fake_gpus": False}
            | dict.fromkeys(options.OF_MODELS + options.OF_HARNESS)
            | self.shown_defaults
        )

    def default_config(self) -> Config:
        config: Config = copy_containers(self._defaults)
        return config

    def old_defaults(self) -> Config:
        """As `default_config`, and it also answers to the other keys that RLlib's DEFAULT_CONFIG had."""
        model = self.default_config()["model"]
        return with_old_keys(self.default_config(), model, self.spellings.keys, self.all_inert | self.all_refused)

    def merges(self, key: str) -> bool:
        """Whether a dict that is given for it is merged into the one that it has."""
        return isinstance(self._defaults.get(key), dict) and key not in (
            "custom_resources_per_worker",
            "input_read_schema",
        )

    def supports(self, name: Any) -> bool:
        return name in self.keys or name in self.paths

    def knows(self, name: Any) -> bool:
        return self.supports(name) or name in self.all_inert or name in self.all_refused

    def key_of(self, name: Any) -> str:
        if self.knows(name):
            return str(self.keys.get(name, name))
        raise OptionError(self.no_such_option(name), str(name))

    def no_such_option(self, name: Any) -> str:
        return f"{self.spec.name} has no option {name!r}.{self._hint_for(name)}"

    def _hint_for(self, name: Any) -> str:
        """Where an unknown option belongs, or what it is called here. A look-alike is the last resort."""
        holders = [key for key, inner in self._defaults.items() if isinstance(inner, dict) and name in inner]
        if name in MODEL_REFUSED:
            holders = ["model"]
        if holders:
            return f" It belongs inside {holders[0]}: {holders[0]}={{{name!r}: ...}}."
        if name in ("stop", "num_samples", "metric", "mode", "resources_per_trial", "checkpoint_freq", "local_dir"):
            return " It belongs beside the config, not inside it."
        owners = [other for other in names.ALGORITHMS if names.options_of(other).supports(name)]
        if owners:
            return f" It is an option of {listed(owners)}."
        return (
            other_libraries.answer_for(name, self.supports)
            or suggestion(name, [*self.keys, *self.paths, *self.all_inert, *self.all_refused])
            or " Settings of your env go in env_config."
        )

    def with_covey_keys(self, config: Mapping[Any, Any]) -> Config:
        """Raises for an unknown key, and for two spellings that disagree."""
        defaults = self._defaults
        # In the output of to_dict(), a key at its default was not chosen by anyone, and yields to another spelling.
        # One that was stored or filtered may lack some keys, but nobody writes half of them by hand.
        is_full = 2 * len(defaults.keys() & config.keys()) > len(defaults)
        result: Config = {}
        written: dict[str, str] = {}
        for name in sorted(config, key=lambda name: name not in defaults):
            key, value = self.key_of(name), config[name]
            if value is NotProvided:
                continue
            if key in result and not is_same(result[key], value):
                if key == "model" and isinstance(value, Mapping) and isinstance(result[key], Mapping):
                    value = self._joined(key, result[key], value, is_full)
                elif not (is_full and written[key] == key and is_same(result[key], defaults[key])):
                    raise disagreement(written[key], result[key], name, value)
            result[key], written[key] = value, name
        for name in [name for name in result if name in self.paths]:
            parent, _, leaf = self.paths[name].partition("/")
            if not leaf or is_grid(holder := result.get(parent) or {}):
                continue
            if not isinstance(holder, Mapping):
                raise OptionError(f"{name} belongs in {parent}, which is {brief(holder)}. Put it there.", parent)
            result[parent] = self._joined(parent, without_implied(holder), {leaf: result.pop(name)}, is_full, name)
        if is_grid(result.get("env")):
            result["env"] = {"grid_search": list(map(example_env, result["env"]["grid_search"]))}
        elif "env" in result:
            result["env"] = example_env(result["env"])
        if "multiagent" in result:
            result["multiagent"] = in_plain_form(result["multiagent"])
        for key in ("replay_buffer_config", "exploration_config"):
            if isinstance(group := result.get(key), Mapping) and isinstance(group.get("type"), Placeholder):
                result[key] = {**group, "type": group["type"].__name__.rpartition(".")[2]}
        if estimators.OPTION in result:
            result[estimators.OPTION] = estimators.with_names(result[estimators.OPTION])
        for key in self.used_spaces(result):
            result[key] = plain_space(result[key], key)
        if "observation_filter" in result:
            result["observation_filter"] = plain_filter(result["observation_filter"])
        if "rl_module_spec" in result:
            result["rl_module_spec"] = plain_module_spec(result["rl_module_spec"])
        return result | {key: plain_connectors(key, result[key]) for key in options.OF_MODELS[1:] if key in result}

    def used_spaces(self, config: Config) -> list[str]:
        """The keys of the spaces in a translated config, if they stand in for an env's because nothing is sampled."""
        has_data = self.supports("input") and data_options.names_data(config.get("input"))
        return [key for key in data_options.SPACES if key in config and (has_data or key in self.keys)]

    def _joined(
        self, key: str, first: Mapping[str, Any], second: Mapping[str, Any], is_full: bool, written: str = ""
    ) -> Config:
        for name in first.keys() & second.keys():
            is_left_alone = is_full and is_same(first[name], self._defaults[key].get(name))
            if not (is_same(first[name], second[name]) or is_left_alone):
                raise disagreement(f"{key}'s {name}", first[name], written or name, second[name])
        return {**first, **second}

    def spellings_in(self, config: Mapping[Any, Any]) -> Spellings:
        """All of them, with the names that `config` was written in."""
        known = self.spellings.keys
        return Spellings(
            known, {**spellings_of(config).written, **{known[name]: name for name in config if name in known}}
        )

    def as_written(self, text: str, config: Mapping[Any, Any]) -> str:
        """A message about `config`, with its options under the user's names for them."""
        for path, name in self.spellings_in(config).written.items():
            if (key := path.rpartition("/")[2]) not in ("model", "framework", "callbacks"):  # ordinary words too
                text = re.sub(rf"(?<!evaluation_config's )\b{key}\b", name, text)
        return text

    def chosen_options(self, config: Config) -> Config:
        """Only what differs from the defaults, which is the same however a config was written."""
        chosen, defaults = self.with_covey_keys(config), self._defaults
        model = chosen.get("model")
        if (
            isinstance(model, dict)
            and not model.get("post_fcnet_hiddens")
            and model.get("post_fcnet_activation") == "relu"
        ):
            chosen["model"] = model | {"post_fcnet_activation": "auto"}  # which is the same
        for key, inner in chosen.items():
            if isinstance(inner, dict) and self.merges(key) and inner.get("type") in (None, defaults[key].get("type")):
                chosen[key] = {k: v for k, v in inner.items() if not is_same(v, defaults[key].get(k, ...))} or defaults[
                    key
                ]
        return {
            key: value
            for key, value in chosen.items()
            if key not in self.all_inert and not is_same(value, defaults.get(key, ...))
        }


def disagreement(first: str, first_value: Any, second: str, second_value: Any) -> OptionError:
    return OptionError(
        f"{first}={brief(first_value)} and {second}={brief(second_value)} are two names of one option, and "
        "disagree. Use one of them.",
        second,
    )


def is_set(group: Unsupported, name: str, value: Any) -> bool:
    """Whether an option that covey lacks was given a value that asks for anything."""
    default = group.defaults[name]
    is_empty = value is None or (isinstance(value, dict | list | tuple | set) and not value)
    is_off = name.startswith(("num_learner", "lstm_use_prev")) and is_same(value, 0)
    return not (is_empty or is_off or is_same(value, default))


def require_supported(name: str, value: Any, refused: Mapping[str, Unsupported]) -> None:
    if name in refused and is_set(refused[name], name, value) and not is_input_maker(name, value):
        raise OptionError(f"{name}={brief(value)} is not supported: {refused[name].reason}.", name)


def drop_unsupported(given: Config, inert: Mapping[str, Unsupported], refused: Mapping[str, Unsupported]) -> list[str]:
    """Returns the notices."""
    notices = []
    for name in list(given):
        require_supported(name, given[name], refused)
        if name in inert and is_set(inert[name], name, given[name]):
            notices.append(f"{name} has no effect: {inert[name].reason}.")
        if name in inert or name in refused:
            del given[name]
    return notices
