"""The options that all algorithms share, in all their spellings. docs/from-ray.md is kept in step with these tables."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

# By builder method: each option's key in `to_dict()`, and its other spellings.
Supported = Mapping[str, Mapping[str, tuple[str, ...]]]
SUPPORTED: Supported = {
    "environment": {
        "env": (),
        "env_config": (),
        "horizon": (),
        "soft_horizon": (),
        "no_done_at_end": (),
        "atari_preprocessing": (),
        "allow_normalizing_wrappers": (),
        "normalize_actions": (),
        "clip_actions": (),
        "clip_rewards": (),
        "action_mask_key": (),
        "env_task_fn": (),
    },
    "rollouts": {
        "num_workers": ("num_rollout_workers", "num_env_runners"),
        "num_envs_per_worker": ("num_envs_per_env_runner",),
        "vectorize": (),
        "rollout_fragment_length": ("sample_batch_size",),
        "batch_mode": (),
        "observation_filter": (),
        "observation_clip": (),
        "isolate_workers": (),
        "max_replay_steps": (),
        "credit_late_rewards": (),
        "env_to_module_connector": (),
    },
    "fault_tolerance": {
        "sample_timeout_s": (),
        "recreate_failed_workers": (
            "restart_failed_env_runners",
            "recreate_failed_env_runners",
            "restart_failed_sub_environments",
        ),
        "max_num_worker_restarts": ("max_num_env_runner_restarts",),
        "crashed_episodes": (),
    },
    "training": {
        "train_batch_size": ("train_batch_size_per_learner",),
        "gamma": (),
        "grad_clip": (),
        "model": ("model_config", "model_config_dict"),
        "learner": (),
        "learner_connector": (),
        "extra_loss": (),
        "reshape_rewards": (),
        "info_keys": (),
        "constraints": (),
        "constraint_ramp_steps": (),
        "warm_start": (),
        "warm_start_steps": (),
        "warm_start_critic_steps": (),
        "correct": (),
        "correct_scale": (),
    },
    "offline_data": {"input_read_schema": (), "input_allow_pickle": (), "actions_in_input_normalized": ()},
    "evaluation": {
        "evaluation_interval": (),
        "evaluation_duration": ("evaluation_num_episodes",),
        "evaluation_duration_unit": (),
        "evaluation_num_workers": ("evaluation_num_env_runners",),
        "evaluation_parallel_to_training": (),
        "evaluation_config": (),
        "evaluation_max_episode_steps": (),
        "evaluation_same_episodes": (),
        "always_attach_evaluation_results": (),
        "custom_evaluation_function": ("custom_eval_function",),
    },
    "resources": {
        "num_gpus": ("num_gpus_per_learner", "num_gpus_per_learner_worker", "num_gpus_per_trainer_worker"),
        "_fake_gpus": (),
        "num_cpus_for_driver": ("num_cpus_for_local_worker", "num_cpus_for_main_process"),
        "num_cpus_per_worker": ("num_cpus_per_env_runner",),
        "num_gpus_per_worker": ("num_gpus_per_env_runner",),
        "custom_resources_per_worker": ("custom_resources_per_env_runner",),
    },
    "reporting": {
        "metrics_num_episodes_for_smoothing": ("metrics_smoothing_episodes",),
        "min_time_s_per_iteration": ("min_iter_time_s", "min_time_s_per_reporting"),
        "min_sample_timesteps_per_iteration": ("timesteps_per_iteration", "min_sample_timesteps_per_reporting"),
        "min_train_timesteps_per_iteration": ("min_train_timesteps_per_reporting",),
        "keep_per_episode_custom_metrics": (),
        "info_metrics": (),
    },
    "multi_agent": {"multiagent": ()},
    "exploration": {"explore": ()},
    "debugging": {"seed": (), "logger_creator": ()},
    "framework": {"framework": ("framework_str",)},
    "callbacks": {"callbacks": ("callbacks_class",)},
    "rl_module": {"rl_module_spec": ()},
}

# These are used up by the front door, and never become settings. Their default is None.
OF_MODELS = "rl_module_spec", "env_to_module_connector", "learner_connector"
OF_HARNESS = "custom_evaluation_function", "env_task_fn", "logger_creator"

# The options inside "multiagent", with their defaults. Each may also stand by itself.
OF_AGENTS: Mapping[str, Any] = {
    "policies": None,
    "policy_mapping_fn": None,
    "policies_to_train": None,
    "count_steps_by": "env_steps",
    "algorithm_config_overrides_per_module": None,
    "centralized_critic": False,
    "self_play": False,
}

FRAMEWORKS = ("torch", "tf", "tf2", "tfe")

MODEL_SPELLINGS = {"head_fcnet_hiddens": "post_fcnet_hiddens", "head_fcnet_activation": "post_fcnet_activation"}

# What `evaluation_config` may change.
EVALUATION_KEYS = ("explore", "env", "env_config", "horizon", "soft_horizon", "info_metrics")

# A policy's own config cannot change these.
SHARED_BY_POLICIES = frozenset(
    {
        *(
            "env",
            "env_config",
            "horizon",
            "soft_horizon",
            "no_done_at_end",
            "atari_preprocessing",
            "allow_normalizing_wrappers",
            "action_mask_key",
            "multiagent",
            "framework",
            "callbacks",
        ),
        *("reshape_rewards", "info_keys", "constraints", "warm_start", "warm_start_steps", "input"),
        *("prefill_from", "estimate_data", "correct", "correct_scale"),
        *SUPPORTED["offline_data"],
        *SUPPORTED["rollouts"].keys() - {"observation_filter", "observation_clip"},
        *(key for group in ("fault_tolerance", "evaluation", "resources", "reporting") for key in SUPPORTED[group]),
    }
)


@dataclass(frozen=True)
class Unsupported:
    """Options of Ray's that covey lacks. One that is left at its value in `defaults` passes without a word."""

    defaults: Mapping[str, Any]
    reason: str


# These cannot change results, so setting one gets a notice.
INERT = (
    Unsupported(
        {
            "log_level": "WARN",
            "log_sys_usage": True,
            "logger_config": None,
            "log_gradients": True,
            "sampler_perf_stats_ema_coef": None,
        },
        "covey keeps no log of its own, and verbose sets how much it prints",
    ),
    Unsupported(
        {
            "use_pytorch": False,
            "eager": False,
            "eager_tracing": False,
            "eager_max_retraces": 20,
            "tf_session_args": None,
            "local_tf_session_args": None,
            "simple_optimizer": None,
            "torch_compile_learner": False,
            "torch_compile_worker": False,
            "torch_compile_learner_dynamo_backend": "inductor",
            "torch_compile_learner_dynamo_mode": None,
            "torch_compile_worker_dynamo_backend": "onnxrt",
            "torch_compile_worker_dynamo_mode": None,
            "torch_compile_learner_what_to_compile": "forward_train",
            "torch_ddp_kwargs": None,
            "_tf_policy_handles_more_than_one_loss": False,
            "enable_tf1_exec_eagerly": False,
            "local_gpu_idx": 0,
            "_disable_initialize_loss_from_dummy_batch": False,
        },
        "covey runs no TensorFlow, compiles no torch module, and gives a learner one device",
    ),
    Unsupported(
        {
            "enable_rl_module_and_learner": True,
            "enable_env_runner_and_connector_v2": True,
            "_enable_new_api_stack": False,
            "_enable_rl_module_api": False,
            "_enable_learner_api": False,
            "_enable_rl_trainer_api": False,
            "enable_connectors": True,
            "_disable_preprocessor_api": False,
            "_disable_action_flattening": False,
            "_disable_execution_plan_api": True,
            "_validate_config": True,
            "episodes_to_numpy": True,
            "episode_lookback_horizon": 1,
        },
        "covey has one stack, which answers to the names of both of RLlib's",
    ),
    Unsupported(
        {
            "create_env_on_local_worker": False,
            "create_env_on_driver": False,
            "create_local_env_runner": True,
            "compress_observations": False,
            "remote_worker_envs": False,
            "remote_env_batch_wait_ms": 0,
            "sample_async": False,
            "gym_env_vectorize_mode": "SYNC",
            "placement_strategy": "PACK",
            "num_cpus_per_learner": "auto",
            "num_aggregator_actors_per_learner": 0,
            "num_cpus_per_learner_worker": 1,
            "num_cpus_per_trainer_worker": 1,
            "in_evaluation": False,
            "use_env_runner_state_server": False,
            "memory": 0,
            "memory_per_worker": 0,
            "object_store_memory": 0,
            "object_store_memory_per_worker": 0,
            "max_requests_in_flight_per_env_runner": 1,
            "max_requests_in_flight_per_sampler_worker": 2,
            "max_requests_in_flight_per_learner": 3,
            "max_requests_in_flight_per_aggregator_actor": 3,
        },
        "covey decides where envs and the learner run",
    ),
    Unsupported(
        {
            "ignore_worker_failures": False,
            "ignore_env_runner_failures": False,
            "num_consecutive_worker_failures_tolerance": 100,
            "num_consecutive_env_runner_failures_tolerance": 100,
            "delay_between_env_runner_restarts_s": 60,
            "env_runner_health_probe_timeout_s": 30,
            "env_runner_restore_timeout_s": 1800,
            "delay_between_worker_restarts_s": 60,
            "worker_health_probe_timeout_s": 60,
            "worker_restore_timeout_s": 1800,
            "validate_workers_after_construction": True,
            "validate_env_runners_after_construction": True,
        },
        "a worker that fails is restarted at once, up to max_num_worker_restarts times",
    ),
    Unsupported(
        {
            "evaluation_sample_timeout_s": 180,
            "evaluation_unhealthy_workers_timeout_s": 0,
            "metrics_episode_collection_timeout_s": 60,
            "collect_metrics_timeout": 180,
            "sync_filters_on_rollout_workers_timeout_s": 60,
        },
        "sample_timeout_s bounds each call into an env, and evaluation_max_episode_steps each evaluation episode",
    ),
    Unsupported(
        {
            "disable_env_checking": False,
            "auto_wrap_old_gym_envs": True,
            "observation_space": None,
            "action_space": None,
        },
        "envs are always checked and adapted, and their own spaces are used",
    ),
    Unsupported(
        {
            "policy_map_capacity": 100,
            "policy_map_cache": None,
            "policy_states_are_swappable": False,
            "replay_mode": "independent",
        },
        "all policies stay in memory, and each learns from its own steps",
    ),
    Unsupported(
        {
            "input_evaluation": ["is", "wis"],
            "postprocess_inputs": False,
            "shuffle_buffer_size": 0,
            "offline_sampling": False,
            "ope_split_batch_by_episode": True,
            "input_read_method": "read_parquet",
            "input_read_method_kwargs": None,
            "input_read_episodes": False,
            "input_read_sample_batches": False,
            "input_read_batch_size": None,
            "input_compress_columns": ["obs", "new_obs"],
            "input_spaces_jsonable": True,
            "materialize_data": False,
            "materialize_mapped_data": True,
            "map_batches_kwargs": None,
            "iter_batches_kwargs": None,
            "prelearner_buffer_kwargs": None,
            "prelearner_module_synch_period": 10,
            "output_config": None,
            "output_compress_columns": ["obs", "new_obs"],
            "output_max_file_size": 64 * 2**20,
        },
        "a data set's files say how they are read, and all its steps are drawn alike",
    ),
    Unsupported({"optimizer": None}, "RLlib does not choose an optimiser by it either, and covey trains with Adam"),
    Unsupported({"render_env": False, "monitor": False, "record_env": False}, "nothing is rendered during training"),
    Unsupported(
        {
            "export_native_model_files": False,
            "checkpoint_trainable_policies_only": False,
            "_use_msgpack_checkpoints": False,
        },
        "a checkpoint always holds every network, as safetensors",
    ),
)

# These would change results, so setting one is an error.
REFUSED = (
    Unsupported({"observation_fn": None}, "wrap the env, or set centralized_critic=True"),
    Unsupported(
        {"input": "sampler", "input_": "sampler", "input_config": None},
        "to learn from a data set, use BC, MARWIL, CQL, IQL, DQN, SAC or TD3, or give it as warm_start. A function "
        "may return a PolicyServerInput",
    ),
    Unsupported({"output": None}, "training writes no data set; `covey record` does"),
    Unsupported(
        {"off_policy_estimation_methods": None},
        "they need an algorithm that learns from a data set. `covey eval --data` judges any checkpoint by a log",
    ),
    Unsupported(
        {"offline_evaluation_interval": None, "num_offline_eval_runners": 0},
        "a policy is evaluated in its env, or by off_policy_estimation_methods",
    ),
    Unsupported(
        {
            "offline_data_class": None,
            "prelearner_class": None,
            "prelearner_buffer_class": None,
            "input_filesystem": None,
        },
        "covey reads local files itself",
    ),
    Unsupported(
        {
            "module_to_env_connector": None,
            "preprocessor_pref": "deepmind",
            "is_atari": False,
            "add_default_connectors_to_env_to_module_pipeline": True,
            "add_default_connectors_to_module_to_env_pipeline": True,
            "add_default_connectors_to_learner_pipeline": True,
        },
        "wrap the env, or use observation_filter or a callback",
    ),
    Unsupported(
        {
            "learner_class": None,
            "env_runner_cls": None,
            "worker_cls": None,
            "rl_trainer_class": None,
            "learner_config_dict": None,
            "sample_collector": None,
            "fake_sampler": False,
            "torch_skip_nan_gradients": False,
            "_torch_lr_scheduler_classes": None,
            "_torch_grad_scaler_class": None,
        },
        "covey has its own learners and sampler; docs/own-mathematics.md shows how to write a loss or an algorithm",
    ),
    Unsupported(
        {"evaluation_force_reset_envs_before_iteration": True, "enable_async_evaluation": False},
        "each evaluation starts new episodes; see evaluation_parallel_to_training",
    ),
    Unsupported(
        {"custom_resources_for_main_process": None, "custom_resources_per_learner": None},
        "ask for them in resources_per_trial",
    ),
    Unsupported(
        {"extra_python_environs_for_driver": None, "extra_python_environs_for_worker": None},
        "set them in os.environ, which workers inherit",
    ),
    Unsupported({"grad_clip_by": "global_norm"}, "gradients are clipped by their global norm"),
    Unsupported(
        {
            "synchronize_filters": True,
            "synchronize_filter": True,
            "use_worker_filter_stats": True,
            "update_worker_filter_stats": True,
            "merge_env_runner_states": "training_only",
            "broadcast_env_runner_states": True,
        },
        "workers' filters are merged after every round",
    ),
    Unsupported(
        {"num_learners": 1, "num_learner_workers": 1, "num_trainer_workers": 0},
        "there is one learner; raise train_batch_size instead",
    ),
)

MODEL_INERT = (
    Unsupported({"attention_memory_training": 50}, "training sees attention_memory_inference steps too"),
    Unsupported(
        {"attention_head_dim": 32, "attention_position_wise_mlp_dim": 32, "attention_init_gru_gate_bias": 2.0},
        "under use_attention, heads and layers are as wide as attention_dim, and have no gates",
    ),
    Unsupported(
        {
            "_time_major": False,
            "_disable_preprocessor_api": False,
            "_disable_action_flattening": False,
            "_use_default_native_models": False,
            "always_check_shapes": False,
        },
        "it is for RLlib's own models",
    ),
    Unsupported({"dim": 84, "grayscale": False, "zero_mean": True}, "images keep their size and colours; wrap the env"),
)

MODEL_REFUSED = (
    Unsupported(
        {
            "head_fcnet_use_layernorm": False,
            "encoder_latent_dim": None,
        },
        "the built-in networks lack it; write a custom_model",
    ),
    Unsupported({"lstm_use_prev_action_reward": -1}, "set lstm_use_prev_action and lstm_use_prev_reward"),
    Unsupported({"custom_preprocessor": None}, "a wrapper can change observations"),
    Unsupported(
        {
            f"{layers}_{part}_initializer{end}": None
            for layers in ("fcnet", "post_fcnet", "head_fcnet", "conv", "lstm")
            for part in ("weights", "kernel", "bias")
            for end in ("", "_config", "_kwargs")
        },
        "choose between normc and orthogonal with initializer",
    ),
)
