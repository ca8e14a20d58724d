"""A checkpoint's config, joined with the options and the code that are passed again."""

from covey.common.nested import Config
from covey.common.notices import notify
from covey.rl.with_torch import has_torch
from covey.store import values
from covey.trials import stored_code
from covey.trials.dialect import ADJUSTABLE

_MODEL_KEYS = "rl_module_spec", "model", "policy_model_config", "q_model_config", "observation_filter", "correct"
_GROUPS = "replay_buffer_config", "exploration_config", "optimization"


def changes_to(stored: Config, given: Config) -> Config:
    """The options that take the place of stored ones: those that are `given`, and the learner if it cannot run here.

    A change to one option of a group, such as the buffer's capacity, leaves the others as they were.
    """
    changes = dict(given)
    for key, group in given.items():
        if key in _GROUPS and "type" not in group:
            changes[key] = values.decode(stored[key]) | group
    if stored.get("learner") == "torch" and "learner" not in given and not has_torch():
        notify("This checkpoint has learner='torch', but torch is not installed, so the native learner takes over.")
        changes["learner"] = "auto"
    return changes


def is_same(stored: Config, config: Config) -> bool:
    """Whether `config` is the stored one, apart from what a resume may change."""
    before = values.with_secrets_masked(stored)
    now = values.with_secrets_masked(values.encode(config))
    return all(now.get(key) == value for key, value in before.items() if key not in ADJUSTABLE)


def enough_to_act(stored: Config, changes: Config) -> Config:
    """Of all the code that a stored config names, acting needs only its models, and any rule that it corrects."""

    def with_models(own: Config, given: Config) -> Config:
        models = stored_code.restored_config({key: value for key, value in own.items() if key in _MODEL_KEYS}, given)
        stored_code.require_loaded(models, given)
        return models

    config: Config = stored_code.without_code(values.decode(stored))
    group = (config.get("multiagent") or {}) | (changes.get("multiagent") or {})
    for spec in () if "policies" in (changes.get("multiagent") or {}) else (group.get("policies") or {}).values():
        if "config" in spec and "policy_class" not in spec:
            spec["config"] |= with_models(values.encode(spec["config"]), {})
    return config | with_models(stored, changes) | {"multiagent": group}


def with_code(stored: Config, changes: Config) -> Config:
    """One option for agents that is passed again leaves the others as they were."""
    given = changes.get("multiagent") or {}
    kept = {key: value for key, value in (stored.get("multiagent") or {}).items() if key not in given}
    changes = {key: value for key, value in changes.items() if key != "multiagent"}
    if "warm_start" in stored:  # which is over, so its code is not needed
        changes = {"warm_start": values.decode(stored["warm_start"])} | changes
    if stored.get("input") in (None, "sampler"):
        changes = {"input_allow_pickle": False} | changes
    config = stored_code.restored_config(stored | {"multiagent": kept}, changes)
    stored_code.require_loaded(config, changes)
    return config | {"multiagent": config["multiagent"] | given}
