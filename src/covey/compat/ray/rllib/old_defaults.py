"""What the dicts of defaults in Ray 1.x held beyond covey's options, for scripts that read it or write into it."""

from collections.abc import Iterable, Mapping

from covey.common.nested import Config
from covey.common.notices import notify
from covey.common.spelled import Spellings
from covey.compat.ray.rllib import options

_THREADS = {"intra_op_parallelism_threads": 2, "inter_op_parallelism_threads": 2}
# covey's tables have None for these.
_DICTS: Config = {
    "tf_session_args": _THREADS
    | {
        "gpu_options": {"allow_growth": True},
        "device_count": {"CPU": 1},
        "log_device_placement": False,
        "allow_soft_placement": True,
    },
    "local_tf_session_args": _THREADS,
    "optimizer": {},
    "input_config": {},
    "output_config": {},
    "extra_python_environs_for_driver": {},
    "extra_python_environs_for_worker": {},
    "replay_buffer_config": {},
    "exploration_config": {},
}


def _defaults_of(groups: Iterable[options.Unsupported]) -> Config:
    return {name: value for group in groups for name, value in group.defaults.items()}


_OF_MODEL = _defaults_of(options.MODEL_INERT + options.MODEL_REFUSED)
_OF_MODEL |= {"no_final_linear": False, "custom_action_dist": None}
_OF_AGENTS: Config = {
    **options.OF_AGENTS,
    "policies": {},
    "observation_fn": None,
    "policy_map_capacity": 100,
    "policy_map_cache": None,
    "replay_mode": "independent",
}


def _of_buffer(defaults: Config) -> Config:
    return {
        "prioritized_replay": "Prioritized" in str(defaults["replay_buffer_config"].get("type")),
        "learning_starts": defaults.get("num_steps_sampled_before_learning_starts"),
        "replay_batch_size": defaults.get("train_batch_size"),
        "replay_sequence_length": 1,
    }


def old_action_scale(algorithm: str, given: Config) -> Config:
    """A model with `custom_options` is older than Ray 1.5, before which only SAC's actions were scaled to the space."""
    model = given.get("model")
    is_old = isinstance(model, Mapping) and model.get("custom_model") and "custom_options" in set(model)
    if not is_old or algorithm == "SAC" or "normalize_actions" in given:
        return {}
    notify(
        "custom_options is a name from before Ray 1.5, so continuous actions are clipped and not scaled, as they were "
        "then. Set normalize_actions to choose."
    )
    return {"normalize_actions": False, "clip_actions": given.get("clip_actions", True)}


def with_old_keys(
    defaults: Config, model: Config, spellings: Mapping[str, str], lacking: Mapping[str, options.Unsupported]
) -> Config:
    """`model` has the model's defaults, and `lacking` the options that have no effect or are refused."""
    of_model = Spellings({"custom_options": "custom_model_config"}, implied=_OF_MODEL | model)
    inside = dict.fromkeys(("model", "policy_model_config", "q_model_config"), of_model)
    inside["multiagent"] = Spellings(implied=_OF_AGENTS)
    if "replay_buffer_config" in defaults:
        inside["replay_buffer_config"] = Spellings(implied=_of_buffer(defaults))
    config = dict(defaults)
    for key in config.keys() & inside.keys():
        config[key] = inside[key].applied_to(config[key])
    implied = {name: group.defaults[name] for name, group in lacking.items()}
    implied |= {name: value for name, value in _DICTS.items() if name in implied and implied[name] is None}
    return Spellings(spellings, implied=implied).applied_to(config)
