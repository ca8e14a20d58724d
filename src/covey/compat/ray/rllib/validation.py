"""One trial's config as typed settings, or an error that names the option at fault."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from covey.common.errors import OptionError
from covey.common.nested import Config, is_same, merged
from covey.common.wording import brief, listed, suggestion
from covey.compat.ray.ray_names.placeholder import refuse_placeholders
from covey.compat.ray.rllib import estimators, options, other_libraries, stand_ins
from covey.compat.ray.rllib.class_paths import mapping_function
from covey.compat.ray.rllib.env.policy_server_input import apply_server_input
from covey.compat.ray.rllib.models import options as model_options
from covey.compat.ray.rllib.models.specs import checked_module_spec
from covey.compat.ray.rllib.multi_agent import multi_agent_settings
from covey.compat.ray.rllib.option_table import (
    MODEL_INERT,
    MODEL_KEYS,
    MODEL_REFUSED,
    OptionTable,
    disagreement,
    drop_unsupported,
    require_supported,
)
from covey.rl.policy.custom_model import is_adapter
from covey.rl.settings import Settings
from covey.trials.agents import as_mapping
from covey.trials.configs import add_atari_defaults, require_workable, typed_settings
from covey.trials.typed import typed


def settings_from(table: OptionTable, config: Mapping[str, Any]) -> tuple[Settings, list[str]]:
    """The settings, and a notice for each option that will have no effect."""
    given = table.with_covey_keys(config)
    refuse_placeholders(given)
    try:
        settings, notices = _settings_from(table, given)
    except OptionError as error:
        error.args = (table.as_written(str(error), config),)
        raise
    return settings, [table.as_written(notice, config) for notice in notices]


def _settings_from(table: OptionTable, given: Config) -> tuple[Settings, list[str]]:
    group = _as_dict("multiagent", given.pop("multiagent", None))
    spec = checked_module_spec(given.get("rl_module_spec"))
    if "modules" in spec:
        policies, shared = group.get("policies") or {}, {key: value for key, value in spec.items() if key != "modules"}
        with_modules = {
            name: model_options.policy_for(policies.get(name, {}), shared | one)
            for name, one in spec["modules"].items()
        }
        group["policies"], given["rl_module_spec"] = policies | with_modules, None
        if any(one.get("module_class") for one in spec["modules"].values()):
            group, given = _with_module_keys(group, given)
    has_agents = any(group.get(name) for name in options.OF_AGENTS)
    spaces = given.get("observation_space"), given.get("action_space")
    if has_agents and not table.supports("action_space"):  # an env of several agents need not have spaces of its own
        given = {key: value for key, value in given.items() if key not in ("observation_space", "action_space")}
    settings, notices = _shared_settings(table, dict(given))

    def overriding(name: str, own: Config) -> Config:
        overrides, remarks = _overrides(table, given, settings, name, own)
        notices.extend(f"For the policy {name!r}: {remark}" for remark in remarks if remark not in notices)
        return overrides

    agents, remarks = multi_agent_settings(table, group, spaces if has_agents else (None, None), overriding)
    settings = dataclasses.replace(settings, multiagent=agents)
    for own in (settings, *(settings.of_policy(name) for name, role in agents.roles.items() if role.overrides)):
        require_workable(own)
    return settings, notices + remarks


def _with_module_keys(group: Config, given: Config) -> tuple[Config, Config]:
    """The shared `model_config` may hold keys that only the user's modules know."""
    model = _as_dict("model", given.get("model"))
    foreign = {key: model.pop(key) for key in list(model) if key not in (*MODEL_KEYS, *options.MODEL_SPELLINGS)}
    for spec in group["policies"].values():
        if (own := spec.get("config", {}).get("rl_module_spec", {})).get("module_class"):
            own["model_config"] = foreign | own["model_config"]
    return group, given | {"model": model}


def _overrides(table: OptionTable, given: Config, base: Settings, name: str, own: Config) -> tuple[Config, list[str]]:
    """The settings in which a policy differs, and notices."""
    shared = options.SHARED_BY_POLICIES | (set() if base.keeps_raw_observations else {"train_batch_size"})
    try:
        own = table.with_covey_keys(own)
        idle = [
            key for key in own if key in shared and not is_same(own[key], given.get(key, table.default_config()[key]))
        ]
        own = {key: value for key, value in own.items() if key not in shared}
        joined = merged(given, own) | (
            {"exploration_config": own["exploration_config"]} if "type" in own.get("exploration_config", ()) else {}
        )
        settings, notices = _shared_settings(table, joined)
    except OptionError as error:
        error.args = (f"For the policy {name!r}: {error}",)
        raise
    notices += [f"{key} has no effect, since all policies share it." for key in idle if key != "multiagent"]
    return {
        key: value
        for key, value in vars(settings).items()
        if not is_same(value, getattr(base, key)) and key not in shared
    }, notices


def _shared_settings(table: OptionTable, given: Config) -> tuple[Settings, list[str]]:
    raw_observations, defaults = bool(given.get("_disable_preprocessor_api")), table.default_config()
    notices = [] if table.spec.defaults.learns_from_data else list(apply_server_input(given, defaults["num_workers"]))
    if table.supports(estimators.OPTION):
        given["evaluation_config"] = _as_dict("evaluation_config", given.get("evaluation_config"))
        notices += estimators.translate(given, defaults)
    spaces = {key: given.pop(key) for key in table.used_spaces(given)}
    notices += drop_unsupported(given, table.all_inert, table.all_refused)
    given |= spaces
    for key in options.OF_HARNESS:
        given.pop(key, None)
    if given.pop("_fake_gpus", False):  # RLlib then lets the CPU stand in for the learner's GPUs
        given["num_gpus"] = 0
    if str(framework := given.pop("framework", None) or "torch").lower() not in options.FRAMEWORKS:
        raise OptionError(
            f"framework must be one of {listed(options.FRAMEWORKS, 'or')}; got {framework!r}.", "framework"
        )
    given |= {key: _as_dict(key, given.get(key)) for key, default in defaults.items() if isinstance(default, dict)}
    model_options.apply_connectors(given)
    add_atari_defaults(given)
    model_options.apply_module_spec(table.spec.networks_like, given, defaults["model"])
    model_options.apply_model_v2(table.spec.networks_like, given, defaults, raw_observations)
    for key in [key for key in ("model", "policy_model_config", "q_model_config") if key in defaults]:
        notices += stand_ins.apply_attention(given[key])
        notices += drop_unsupported(given[key], MODEL_INERT, MODEL_REFUSED)
        given[key] = _model_options(key, given[key])
    if raw_observations and is_adapter(given["model"].get("custom_model")):
        notices = [notice for notice in notices if not notice.startswith("_disable_preprocessor_api")]
    notices += _keep_evaluation_overrides(table, given)
    notices += table.translate(given)
    settings = typed_settings(table.spec, given)
    require_workable(settings)
    return settings, notices + list(settings.notices())


def _model_options(key: str, given: Config) -> Config:
    for name in ("custom_action_dist", "no_final_linear"):  # had either been set, the model would be an adapter
        given.pop(name, None)
    has_head = bool(given.get("head_fcnet_hiddens"))
    for other, name in options.MODEL_SPELLINGS.items():
        if other in given:
            not_chosen: tuple[Any, ...] = [], "auto", "relu"
            if not any(is_same(given.get(name, given[other]), value) for value in (given[other], *not_chosen)):
                raise disagreement(name, given[name], other, given[other])
            given[name] = given.pop(other)
    if has_head and given.get("post_fcnet_activation", "auto") == "auto":
        given["post_fcnet_activation"] = "relu"  # a head is a network of its own in RLlib's new API stack
    for name in given.keys() - MODEL_KEYS:
        hint = other_libraries.answer_in_model(name) or suggestion(name, [*MODEL_KEYS, *MODEL_REFUSED])
        raise OptionError(f"{key} has no option {name!r}.{hint}", str(name))
    unset = dict.fromkeys(("fcnet_activation", "conv_activation", "post_fcnet_activation"), "linear")
    unset_too: Config = {"post_fcnet_hiddens": (), "custom_model_config": {}}
    return {name: (unset | unset_too).get(name) if value is None else value for name, value in given.items()}


def _as_dict(key: str, value: Any) -> Config:
    if hasattr(value, "algo_class"):
        return dict(value._table.chosen_options(value.to_dict()))
    if value is not None and not isinstance(value, Mapping):
        raise OptionError(f"{key} must be a dict; got {brief(value)}.", key)
    return dict(value or {})


def _keep_evaluation_overrides(table: OptionTable, given: Config) -> Iterator[str]:
    written = given["evaluation_config"]
    overrides = table.spec.defaults.evaluation_config | table.with_covey_keys(written)
    for name, value in written.items():
        key = table.key_of(name)
        require_supported(key, value, table.all_refused)
        if key == "num_workers":
            yield f"evaluation_config's {name} does nothing. evaluation_num_workers sets how many workers evaluate."
        elif key in ("observation_filter", "normalize_actions", "clip_actions", "model", "seed", "exploration_config"):
            if key != "exploration_config" or (key in table.keys and not is_same(value, stand_ins.SAMPLING)):
                raise OptionError(
                    f"evaluation_config cannot change {name}: evaluation runs the policy as trained.", name
                )
        elif key in options.OF_AGENTS or key == "multiagent" or (key == "input" and is_same(value, "sampler")):
            pass
        elif key not in options.EVALUATION_KEYS:
            yield f"evaluation_config's {name} does nothing. Only {listed(options.EVALUATION_KEYS)} apply there."
    kept = {key: overrides[key] for key in options.EVALUATION_KEYS if key in overrides}
    if kept:
        checked = typed(Settings, kept | {"env_config": _as_dict("env_config", kept.get("env_config"))})
        kept = {key: getattr(checked, key) for key in kept}
    of_agents = _as_dict("multiagent", overrides.get("multiagent"))
    for name in [name for name, value in of_agents.items() if value and name != "policy_mapping_fn"]:
        yield f"evaluation_config's {name} does nothing. Of the options for agents, only the mapping applies there."
    mapping = as_mapping(mapping_function(of_agents.get("policy_mapping_fn")))
    given["evaluation_config"] = kept | ({"policy_mapping_fn": mapping} if mapping else {})
