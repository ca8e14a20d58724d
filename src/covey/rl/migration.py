"""What earlier format versions stored, in today's form. Nothing outside this file knows how they differed."""

import re

from covey.common.nested import Config, flatten, merged, unflatten
from covey.store.state import State

# By algorithm and slash path: the default up to format version 2, where today's is another.
_OF_ALL = {
    "allow_normalizing_wrappers": True,
    "crashed_episodes": "drop",
    "credit_late_rewards": False,
    "actions_in_input_normalized": False,
}
_OF_GRADIENT = {"normalize_values": False, "normalize_advantages": "none", "schedules_count_agent_steps": False}
_OF_VTRACE = _OF_GRADIENT | {"max_lag_kl": None, "vtrace_clip_pg_rho_threshold": 1.0}
_OF_DATA = {"normalize_values": False, "moving_average_sqd_adv_norm_start": 100.0, "advantage_weights": "exponential"}
_OF_REPLAY = {"replay_buffer_config/prioritized_replay_beta": 0.4}
_OF_DQN = _OF_REPLAY | {"td_error_loss_fn": "huber", "grad_clip": 40.0, "v_min": -10.0, "v_max": 10.0}
_DEFAULTS_OF_VERSION_2: dict[str, Config] = {
    "PPO": _OF_GRADIENT | {"vf_clip_param": 10.0, "normalize_advantages": "batch"},
    "APPO": _OF_VTRACE,
    "IMPALA": _OF_VTRACE | {"grad_clip": 40.0},
    **dict.fromkeys(("A2C", "A3C"), _OF_GRADIENT | {"grad_clip": 40.0}),
    "PG": _OF_GRADIENT,
    **dict.fromkeys(("BC", "MARWIL"), _OF_DATA),
    "DQN": _OF_DQN,
    "APEX": _OF_DQN | {"target_network_update_unit": "steps_sampled"},
    "SAC": _OF_REPLAY | {"use_huber": True, "huber_threshold": 1.0},
    "TD3": _OF_REPLAY,
    "DDPG": _OF_REPLAY,
}
_APEX_EPSILON_GREEDY = {"exploration_config/final_epsilon": 0.02, "exploration_config/epsilon_timesteps": 10_000}
_UPDATES = "dataset_num_iters_per_learner"
_OLDER_ATARI_ID = re.compile(r"[A-Z]\w+-v[04]\b")  # version 1 preprocessed only the ids under ALE/

_AROUND = (
    *("observation_space", "action_space", "filters_observations", "observation_clip", "action_mask_key"),
    *("normalize_actions", "clip_actions"),
)
# What version 1 did not store, since it was always the same.
_BODY: State = {
    "conv_activation": "relu",
    "post_hidden": (),
    "post_activation": "relu",
    "frames": 1,
    "lstm_cells": 0,
    "sees_action": False,
    "sees_reward": False,
    "images_first": False,
    "is_custom": False,
    "images": [],
    "convolutions": [],
    "custom": None,
    "custom_config": {},
}
_HEAD: State = {
    "kind": "stochastic",
    "hidden": (),
    "is_dueling": False,
    "atoms": 1,
    "value_range": None,
    "is_noisy": False,
}
_EXPLORATION = {"random_share": 0.0, "temperature": 1.0, "noise_decay": 0.0, "noise_step": 0.0, "noise_gain": 0.0}


def kept_defaults(algorithm: str, record: State, config: Config) -> Config:
    """By slash path, the options that a run left at a default which has changed since, with the value that it had.

    `record` is a checkpoint's state or an experiment's settings, and `config` is its config or search space.
    """
    if "kept_defaults" in record:
        return dict(record["kept_defaults"])
    stored = flatten(config)
    earlier = _OF_ALL | _DEFAULTS_OF_VERSION_2.get(algorithm, {})
    if algorithm == "APEX" and stored.get("exploration_config/type") == "EpsilonGreedy":
        earlier |= _APEX_EPSILON_GREEDY
    if stored.get("learner") == "native" and stored.get("model/conv_filters") is None:
        stored.pop("model/conv_filters", None)
        earlier |= {"model/conv_filters": []}  # that learner could not convolve, and flattened images
    if record.get("rules_version", 1) == 1:  # version 2 wrote 1 here when it went on with a run of version 1
        earlier |= _defaults_of_version_1(config)
    kept = {name: default for name, default in earlier.items() if _was_left_at(default, name, stored)}
    has_learner = any(stored.get(name) == 1 for name in ("num_learners", "num_learner_workers"))
    if algorithm in ("BC", "MARWIL") and has_learner and _was_left_at(None, _UPDATES, stored):
        kept[_UPDATES] = 1  # where today an iteration is an epoch
    return kept


def _was_left_at(default: object, name: str, stored: Config) -> bool:
    if f"{name}/grid_search" in stored:
        return False
    return name not in stored or repr(stored[name]) == repr(default)


def _defaults_of_version_1(config: Config) -> Config:
    """Those that matter to this config, which may be a search space."""
    defaults: Config = {"model/vf_share_layers": False}  # also under DefaultModelConfig, which now implies sharing
    model = config.get("model") or {}
    if not isinstance(model, dict) or "grid_search" in model or model.get("post_fcnet_hiddens"):
        defaults["model/post_fcnet_activation"] = "relu"
    env = str(config.get("env"))
    if _OLDER_ATARI_ID.search(env) and "ALE/" not in env:
        defaults["atari_preprocessing"] = False
    return defaults


def migrated(state: State) -> State:
    """An algorithm's state, whichever version wrote it."""
    if "kept_defaults" in state:
        return state
    kept = kept_defaults(state["algorithm"], state, state["config"])
    config = merged(state["config"], unflatten(kept))
    if "blueprint" in state:
        state = _from_version_1(state)
    if "callbacks" in state:
        state = state | {"callbacks": [_callback_from_version_2(changed) for changed in state["callbacks"]]}
    return state | {"config": config, "kept_defaults": kept}


def _callback_from_version_2(changed: State) -> State:
    """Version 2 held only plain attributes, each as a config's value is held."""
    return {"kind": "object", "items": {name: {"kind": "value", "value": value} for name, value in changed.items()}}


def _from_version_1(old: State) -> State:
    """Version 1 held PPO's one policy at the top level."""
    policy = {key: old[key] for key in ("learner", "filter", "reward_scale", "kl_coeff", "initial_kl_coeff")}
    policy |= {
        "description": _description_from_version_1(old["blueprint"]),
        "exploration": dict(_EXPLORATION),
        "rng": old["minibatch_rng"],
        "steps_trained": old["counters"]["env_steps"],
    }
    sampling = [
        {"generation": 0, "drifts": 0, "slots": worker["lanes"]} | worker
        for worker in old["workers"].get("sampling", [])
    ]
    return {key: old[key] for key in ("algorithm", "recent_episodes", "last_evaluation")} | {
        "counters": old["counters"] | {"agent_steps": old["counters"]["env_steps"]},
        "policies": {"default_policy": policy},
        "workers": old["workers"] | {"sampling": sampling},
    }


def _description_from_version_1(blueprint: State) -> State:
    architecture, clip = blueprint["architecture"], blueprint["log_std_clip"]
    body = _BODY | {"hidden": architecture["hidden"], "activation": architecture["activation"]}
    body |= blueprint.get("design") or {}
    body["convolutions"] = [
        [dict(zip(("channels", "kernel", "stride", "is_padded"), layer, strict=True)) for layer in layers]
        for layers in body["convolutions"]
    ]
    head = _HEAD | {
        "log_std_range": (-clip, clip),
        "free_log_std": architecture["free_log_std"],
        "shares_body": architecture["shared"],
    }
    around = {name: blueprint[name] for name in _AROUND}
    return around | {"body": body, "head": head, "critics": [], "state_size": 0, "mask_in_info": False}
