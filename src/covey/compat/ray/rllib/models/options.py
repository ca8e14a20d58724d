"""From the options that name one of RLlib's models to a `custom_model` that is an adapter."""

import importlib
import inspect
from collections.abc import Mapping
from typing import Any

from covey.common import user_modules
from covey.common.errors import OptionError
from covey.common.nested import Config
from covey.common.wording import brief
from covey.compat.ray.ray_names.placeholder import refuse_placeholders
from covey.compat.ray.rllib.models.catalog import registered
from covey.compat.ray.rllib.models.filters import take_own_filter
from covey.compat.ray.rllib.models.specs import RandomRLModule, checked_module_spec
from covey.compat.ray.rllib.policy.policy import Policy
from covey.compat.ray.rllib.stand_ins import ATTENTION_DEFAULTS
from covey.rl.with_torch import require_torch

# What a TorchModelV2 finds in its `model_config`, besides covey's own options.
RAYS_DEFAULTS: Config = {
    "no_final_linear": False,
    "custom_action_dist": None,
    "custom_preprocessor": None,
    "use_attention": False,
    **ATTENTION_DEFAULTS,
    "dim": 84,
    "grayscale": False,
    "zero_mean": True,
    "_time_major": False,
    "_disable_preprocessor_api": False,
    "_disable_action_flattening": False,
}
REFUSED_METHODS = {
    "get_q_value_distributions": "Return the Q values from forward, with hiddens=[].",
    "get_state_value": "Return the Q values from forward, with hiddens=[].",
}
_OURS = "max_seq_len", "framestack"  # covey acts on these itself, whatever the model is
_OTHER_ACTIVATIONS = "elu", "gelu", "leaky_relu", "leakyrelu", "selu", "sigmoid", "silu", "swish", "mish", "softplus"
_NO_NOISE = 1000.0  # as a log_std_clip_param, so that what a model's own distribution has drawn is left as it is


def _derives_from(value: Any, name: str) -> bool:
    """Without importing torch."""
    bases = value.__mro__ if inspect.isclass(value) else ()
    return any(base.__name__ == name and base.__module__.startswith("covey.") for base in bases)


def _adapters() -> Any:
    require_torch("This model")
    return importlib.import_module("covey.rllib.models.adapters")


def _model_class(given: Any) -> Any:
    found = registered("custom_model", given)
    if isinstance(found, str) and "." in found:
        module, _, name = found.replace(":", ".").rpartition(".")
        user_modules.make_importable(module)
        try:
            return getattr(importlib.import_module(module), name)
        except (ImportError, AttributeError, ValueError, TypeError):
            return found  # which is reported as for any custom model
    return found


def apply_connectors(given: Config) -> None:
    chosen: Config = {}
    for option in ("learner_connector", "env_to_module_connector"):
        if not isinstance(own := given.pop(option, None) or {}, dict):
            raise OptionError(f"{option} must be a function that makes connectors; got {brief(own)}.", option)
        chosen |= own
    given |= {key: chosen.pop(key) for key in ("observation_filter", "observation_clip") if key in chosen}
    given["model"] = {**(given.get("model") or {}), **chosen}
    if any(chosen.get(f"lstm_use_prev_{name}") for name in ("action", "reward")) and not given["model"].get("use_lstm"):
        raise OptionError("PrevActionsPrevRewards needs use_lstm here. For other networks, wrap the env.")


def apply_module_spec(algorithm: str, given: Config, defaults: Config) -> None:
    spec, model = checked_module_spec(given.pop("rl_module_spec", None)), given["model"]
    flattens, module_class = model.pop("flattens", False), spec.get("module_class")
    refuse_placeholders(module_class)
    if module_class is None or is_scripted(module_class):
        model |= spec.get("model_config") or {}
        return
    if not _derives_from(module_class, "TorchRLModule"):
        raise OptionError(
            f"module_class must be a subclass of TorchRLModule; got {brief(module_class)}.", "rl_module_spec"
        )
    if algorithm != "PPO":
        raise OptionError(
            f"An RLModule of yours needs PPO or its like. For {algorithm}, give a TorchModelV2 or a plain torch module "
            "as the model's custom_model.",
            "rl_module_spec",
        )
    if flattens == "some":
        raise OptionError("With an RLModule of yours, FlattenObservations takes no agent_ids. Flatten in the module.")
    written = {
        key: value for key, value in model.items() if key in spec.get("written", ()) or value != defaults.get(key, ...)
    }
    own = {"vf_share_layers": False} | written | (spec.get("model_config") or {})
    kept = {key: (model | own)[key] for key in _OURS if key in model | own}
    arguments = {"model_class": module_class, "model_config": own, "flattens": flattens, "frames": _frames(kept)}
    given["model"] = kept | {"custom_model": _adapters().RLModuleAdapter, "custom_model_config": arguments}
    if _has_own_distribution(module_class):
        given["model"]["log_std_clip_param"] = _NO_NOISE


def _has_own_distribution(module_class: Any) -> bool:
    return "get_train_action_dist_cls" in _names_in(module_class) or "action_dist_cls" in _names_in(module_class)


def is_scripted(module_class: Any) -> bool:
    """An RLModule that is no torch module has nothing to train."""
    is_plain = _derives_from(module_class, "RLModule") and not _derives_from(module_class, "TorchRLModule")
    return module_class is RandomRLModule or is_plain


class ScriptedModule(Policy):
    def __init__(self, observation_space: Any, action_space: Any, config: Config) -> None:
        super().__init__(getattr(observation_space, "original_space", observation_space), action_space)
        self._module = _adapters().new_module(
            config["module_class"], self.observation_space, action_space, config["model_config"]
        )

    def compute_actions(self, obs_batch: Any, state_batches: Any = None, *args: Any, **kwargs: Any) -> Any:
        return self._module.forward_exploration({"obs": obs_batch})["actions"], [], {}


def policy_for(spec: Config, module_spec: Config) -> Config:
    """A policy's plain spec, with its module."""
    if (module_class := module_spec.get("module_class")) is RandomRLModule:
        return spec | {"policy_class": "random", "config": {}}
    if is_scripted(module_class):
        return spec | {"policy_class": ScriptedModule, "config": module_spec}
    return spec | {"config": spec.get("config", {}) | {"rl_module_spec": module_spec}}


def _frames(model: Mapping[str, Any]) -> int:
    return max(1, int(model.get("framestack") or 1))


def _members(model_class: Any) -> dict[str, Any]:
    """What the user's own classes define."""
    bases = [base for base in model_class.__mro__ if not base.__module__.startswith(("covey.", "torch."))]
    return {name: member for base in bases for name, member in vars(base).items()}


def _names_in(model_class: Any) -> set[Any]:
    """The names and the text that the user's own methods mention."""
    members = _members(model_class)
    codes = [member.__code__ for member in members.values() if inspect.isfunction(member)]
    return {*members, *(item for code in codes for item in (*code.co_names, *code.co_consts) if isinstance(item, str))}


def _viewed_columns(model_class: Any) -> set[str]:
    """Those of "prev_actions" and "prev_rewards" that the user's view requirements may be made from."""
    members = [member for base in model_class.__mro__ for member in vars(base).values() if inspect.isfunction(member)]
    codes = [member.__code__ for member in members if not member.__module__.startswith(("covey.", "torch."))]
    words = {item.lower() for code in codes for item in (*code.co_names, *code.co_consts) if isinstance(item, str)}
    if "viewrequirement" not in words:
        return set()
    return {f"prev_{name}" for name in ("actions", "rewards") if words & {name, f"prev_{name}"}}


def apply_model_v2(algorithm: str, given: Config, defaults: Config, raw_observations: bool) -> None:
    """`defaults` are the algorithm's."""
    has_two_models = "q_model_config" in defaults
    own_filter = take_own_filter(given)
    if own_filter:
        _require_place_for_filter(algorithm, given)
    if has_two_models and (own_filter or _is_rays(given["model"])):
        if given["model"].get("custom_model"):
            raise OptionError("For SAC, give a TorchModelV2 in policy_model_config or q_model_config.", "model")
        for key in ("policy_model_config", "q_model_config"):
            given[key] = given["model"] | given[key]
        given["model"] = {}
    for key in ("policy_model_config", "q_model_config") if has_two_models else ("model",):
        given[key] = {"custom_model_config" if name == "custom_options" else name: v for name, v in given[key].items()}
        if not (own_filter or _is_rays(given[key])):
            given[key] |= (
                {"custom_model": _model_class(given[key]["custom_model"])} if given[key].get("custom_model") else {}
            )
            continue
        config = RAYS_DEFAULTS | defaults["model"] | given["model"] | given[key]
        config["post_fcnet_activation"] = (
            "relu" if config["post_fcnet_activation"] == "auto" else config["post_fcnet_activation"]
        )
        config["_disable_preprocessor_api"] |= raw_observations
        model_class, config["custom_model"] = _model_class(config["custom_model"]), None
        _require_supported(algorithm, model_class, config)
        arguments = {"model_class": model_class, "model_config": config, "frames": _frames(config)}
        if own_filter:
            arguments["observation_filter"] = own_filter
        kept = {name: config[name] for name in _OURS}
        if key == "q_model_config":
            given[key] = kept | {"custom_model": _adapters().CriticAdapter, "custom_model_config": arguments}
            continue
        arguments |= _role(algorithm, defaults | given, config)
        if algorithm == "DQN" and arguments["role"] == "policy":
            given["dueling"] = False  # RLlib's streams have no layers then
        if algorithm == "PPO":
            kept |= _for_ppo(arguments)
        given[key] = kept | {"custom_model": _adapters().ModelV2Adapter, "custom_model_config": arguments}
        given |= {
            name: defaults[name] for name in ("hiddens", "actor_hiddens") if name in given
        }  # the adapter has them


def _require_place_for_filter(algorithm: str, given: Config) -> None:
    """An adapter applies a user's filter, so every network that sees observations must be able to run in one."""
    models = [given[key] for key in ("model", "policy_model_config", "q_model_config") if key in given]
    custom = [model for model in models if model.get("custom_model")]
    obstacles = {
        "the critics of TD3 and DDPG": algorithm not in ("PPO", "SAC", "DQN"),
        "an RLModule or a plain torch module": any(not _is_rays(model) for model in custom),
        "a data set, which RLlib writes already filtered": given.get("input") not in (None, "sampler"),
    }
    for name in ("network", "use_sets", "embed_grids", "keep_fields", "drop_fields", "fcnet_use_layernorm"):
        obstacles[f"a model with {name}"] = any(model.get(name) for model in models)
    for obstacle, applies in obstacles.items():
        if applies:
            raise OptionError(
                f"An observation_filter of your own cannot reach {obstacle}. Wrap the env.", "observation_filter"
            )


def _is_rays(model: Config) -> bool:
    """Whether it takes one of RLlib's classes. Those also have a few options that the built-in networks lack."""
    if found := _model_class(model.get("custom_model")):
        refuse_placeholders(found)
        return _derives_from(found, "TorchModelV2")
    activations = [model.get(f"{part}_activation") for part in ("fcnet", "conv", "post_fcnet")]
    is_other = any(isinstance(name, str) and name.lower() in _OTHER_ACTIVATIONS for name in activations)
    return bool(model.get("custom_action_dist") or model.get("no_final_linear") or is_other)


def _require_supported(algorithm: str, model_class: Any, config: Config) -> None:
    for name in ("use_attention", "custom_preprocessor", "_time_major"):
        if config[name]:
            raise OptionError(f"{name} is not supported. Do that in the model, or wrap the env.", name)
    for name in ("custom_action_dist", "use_lstm") if algorithm != "PPO" else ():
        if config[name]:
            raise OptionError(f"{name} needs PPO or its like, which has no replay buffer.", name)
    for name, instead in REFUSED_METHODS.items():
        if hasattr(model_class, name):
            raise OptionError(f"{model_class.__name__} defines {name}. {instead}", "custom_model")


def _role(algorithm: str, options: Config, config: Config) -> Config:
    if algorithm in ("PPO", "SAC"):
        return {"role": "policy_and_value" if algorithm == "PPO" else "policy"}
    if algorithm != "DQN":
        hidden, activation = options["actor_hiddens"], options["actor_hidden_activation"]
        return {"role": "features", "features": 256, "hidden": hidden, "activation": activation}
    if not options["hiddens"]:
        return {"role": "policy"}
    config["no_final_linear"], features = True, [256, *config["fcnet_hiddens"]][-1]
    return {
        "role": "features",
        "features": features,
        "hidden": options["hiddens"],
        "values": int(bool(options["dueling"])),
    }


def _for_ppo(arguments: Config) -> Config:
    """The previous action and reward are recorded only for a model that asks for them."""
    config, mentioned = arguments["model_config"], _names_in(arguments["model_class"] or object)
    mentioned |= _viewed_columns(arguments["model_class"] or object)
    wanted = {
        name: bool(mentioned & {f"prev_{name}s", f"PREV_{name.upper()}S"})
        or (config["use_lstm"] and config[f"lstm_use_prev_{name}"])
        for name in ("action", "reward")
    }
    arguments["sees"] = [f"prev_{name}s" for name, is_wanted in wanted.items() if is_wanted]
    options: Config = {f"lstm_use_prev_{name}": bool(is_wanted) for name, is_wanted in wanted.items()}
    if _members(arguments["model_class"] or object).keys() & {"custom_loss", "metrics"}:
        arguments["runs_losses"] = True
    if name := config["custom_action_dist"]:
        if not _derives_from(found := registered("custom_action_dist", name), "ActionDistribution"):
            raise OptionError(f"custom_action_dist {brief(name)} is not a registered ActionDistribution.", "model")
        arguments["distribution_class"], config["custom_action_dist"] = found, None
    return options | {"log_std_clip_param": _NO_NOISE if name else config["log_std_clip_param"]}
