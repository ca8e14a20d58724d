"""Answers for the option names of Stable-Baselines3, its Zoo and CleanRL.

A name that only looks like one of covey's may mean something else, so these never go to the spelling check.
"""

from collections.abc import Callable

# By their name: covey's options with the same meaning. The first that an algorithm has is the answer.
_SAME_MEANING = {
    "learning_rate": ("lr",),
    "policy_lr": ("actor_lr",),
    "q_lr": ("critic_lr",),
    "n_steps": ("n_step", "rollout_fragment_length"),  # with a replay buffer, it is the length of a return
    "num_steps": ("rollout_fragment_length",),
    "batch_size": ("train_batch_size",),
    "n_epochs": ("num_sgd_iter",),
    "update_epochs": ("num_sgd_iter",),
    "n_envs": ("num_envs_per_worker",),
    "num_envs": ("num_envs_per_worker",),
    "gae_lambda": ("lambda",),
    "clip_range": ("clip_param",),
    "clip_coef": ("clip_param",),
    "normalize_advantage": ("normalize_advantages",),
    "norm_adv": ("normalize_advantages",),
    "norm_reward": ("normalize_rewards",),
    "clip_obs": ("observation_clip",),
    "ent_coef": ("entropy_coeff",),
    "vf_coef": ("vf_loss_coeff", "vf_coeff"),
    "max_grad_norm": ("grad_clip",),
    "target_update_interval": ("target_network_update_freq",),
    "target_network_frequency": ("target_network_update_freq",),
    "policy_frequency": ("policy_delay",),
    "target_policy_noise": ("target_noise",),
    "policy_noise": ("target_noise",),
    "noise_clip": ("target_noise_clip",),
    "n_atoms": ("num_atoms",),
    "stats_window_size": ("metrics_num_episodes_for_smoothing",),
    "env_id": ("env",),
    "env_kwargs": ("env_config",),
}

_TEMPERATURE = "The temperature starts at initial_alpha, and is learned at the rate alpha_lr."
_TARGET_STEPS = "Use target_network_update_freq, which counts env steps here, and not updates."

# By their name: an option that marks the algorithms which have no exact match, and the answer for those.
_FOR_SOME_ALGORITHMS = {
    "learning_rate": ("actor_lr", "Use actor_lr and critic_lr, and in SAC alpha_lr too."),
    "batch_size": (
        "sgd_minibatch_size",
        "Stable-Baselines3's batch_size is sgd_minibatch_size here, and CleanRL's is train_batch_size.",
    ),
    "ent_coef": ("initial_alpha", _TEMPERATURE),
    "alpha": ("initial_alpha", _TEMPERATURE),
    "autotune": ("initial_alpha", _TEMPERATURE),
    "target_update_interval": ("initial_alpha", _TARGET_STEPS),
    "target_kl": (
        "kl_target",
        "No option ends an update early at a KL limit. kl_target is something else: the KL at which a penalty aims.",
    ),
    "num_minibatches": ("sgd_minibatch_size", "Set sgd_minibatch_size to train_batch_size divided by that number."),
    "anneal_lr": ("lr_schedule", "Use a schedule, as in lr_schedule=[[0, 3e-4], [1_000_000, 0]]."),
    "train_freq": ("updates_per_step", "Set updates_per_step to gradient_steps / train_freq."),
    "gradient_steps": ("updates_per_step", "Set updates_per_step to gradient_steps / train_freq."),
    "train_frequency": ("updates_per_step", "Set updates_per_step to 1 / train_frequency."),
    "exploration_fraction": ("epsilon", "Give the number of steps, as exploration_config's epsilon_timesteps."),
    "exploration_initial_eps": ("epsilon", "It is exploration_config's initial_epsilon."),
    "exploration_final_eps": ("epsilon", "It is exploration_config's final_epsilon."),
    "start_e": ("epsilon", "It is exploration_config's initial_epsilon."),
    "end_e": ("epsilon", "It is exploration_config's final_epsilon."),
    **dict.fromkeys(
        ("action_noise", "exploration_noise", "noise_type", "noise_std"),
        ("target_noise", "Use exploration_config, with the type GaussianNoise or OrnsteinUhlenbeckNoise."),
    ),
    **dict.fromkeys(
        ("replay_buffer_class", "replay_buffer_kwargs", "optimize_memory_usage"),
        ("replay_buffer_config", "The buffer is covey's own. replay_buffer_config sets its size and its priorities."),
    ),
    "target_entropy_scale": ("target_entropy", "Give the entropy itself, as target_entropy."),
    **dict.fromkeys(
        ("clip_range_vf", "clip_vloss"),
        ("vf_clip_param", "Nothing limits how far a value moves. vf_clip_param is something else: a cap on its loss."),
    ),
}

_FOR_ALL_ALGORITHMS = {
    **dict.fromkeys(
        ("use_sde", "sde_sample_freq", "use_sde_at_warmup"),
        "covey has no state-dependent exploration (gSDE). Leave it out.",
    ),
    **dict.fromkeys(("use_rms_prop", "rms_prop_eps"), "The optimiser is always Adam. Leave it out."),
    **dict.fromkeys(("rollout_buffer_class", "rollout_buffer_kwargs"), "The buffer is covey's own. Leave it out."),
    **dict.fromkeys(
        ("total_timesteps", "n_timesteps"), "It is a stop rule beside the config: stop={'timesteps_total': ...}."
    ),
    **dict.fromkeys(("device", "cuda"), "To learn on a GPU, set num_gpus=1."),
    **dict.fromkeys(("normalize", "norm_obs"), "To normalise observations, set observation_filter='MeanStdFilter'."),
    **dict.fromkeys(
        ("track", "wandb_project_name", "wandb_entity"), "Give a WandbLoggerCallback to the run's callbacks."
    ),
    "num_iterations": "It is a stop rule beside the config: stop={'training_iteration': ...}.",
    "policy": "The network follows from the observation space, and from the options in model.",
    "policy_kwargs": "The network's options go in model, as in model={'fcnet_hiddens': [64, 64]}.",
    "frame_stack": "It is model={'framestack': ...}.",
    "env_wrapper": "Give a function that returns the wrapped env as env.",
    "tensorboard_log": "Each trial writes TensorBoard's files into its folder, under storage_path.",
    "torch_deterministic": "A seed is all that a run needs to repeat itself. Leave it out.",
    "capture_video": "Record a trained policy with covey eval --video.",
    "save_model": "Checkpoints are set beside the config, with checkpoint_freq and checkpoint_at_end.",
    "exp_name": "It is the run's name, beside the config.",
    "verbose": "It belongs beside the config, not inside it.",
}

# The keys of Stable-Baselines3's policy_kwargs.
_IN_MODEL = {
    "net_arch": "The widths of the layers are fcnet_hiddens.",
    "activation_fn": "It is fcnet_activation, by name, as in 'relu'.",
    "ortho_init": "It is initializer='orthogonal'.",
    "lstm_hidden_size": "It is lstm_cell_size, with use_lstm=True.",
    **dict.fromkeys(
        ("features_extractor_class", "features_extractor_kwargs"),
        "A network of your own is a custom_model, with its arguments in custom_model_config.",
    ),
    **dict.fromkeys(("optimizer_class", "optimizer_kwargs"), "The optimiser is always Adam. Leave it out."),
    **dict.fromkeys(
        (
            *("log_std_init", "full_std", "use_expln", "squash_output", "clip_mean", "n_critics"),
            *("normalize_images", "share_features_extractor", "n_lstm_layers", "shared_lstm", "enable_critic_lstm"),
        ),
        "That is Stable-Baselines3's, and no option of model matches it. Leave it out.",
    ),
}


def answer_for(name: object, supports: Callable[[str], bool]) -> str:
    """What to do about another library's option, as sentences with a leading space. Empty for any other name.

    `supports` says whether the algorithm at hand has an option.
    """
    key = str(name).lower().replace("-", "_")
    if key in _FOR_ALL_ALGORITHMS:
        return f" {_FOR_ALL_ALGORITHMS[key]}"
    if key in _FOR_SOME_ALGORITHMS:
        marker, answer = _FOR_SOME_ALGORITHMS[key]
        if supports(marker):
            return f" {answer}"
    for option in _SAME_MEANING.get(key, ()):
        if supports(option):
            return f" You probably mean {option!r}."
    if key in _IN_MODEL:
        return f" The network's options go in model.{answer_in_model(key)}"
    if key in _SAME_MEANING or key in _FOR_SOME_ALGORITHMS:
        return " That name is from Stable-Baselines3 or CleanRL, and this algorithm has nothing like it. Leave it out."
    return ""


def answer_in_model(name: object) -> str:
    """Like `answer_for`, for a key of the option `model`."""
    key = str(name).lower()
    if key in _IN_MODEL:
        return f" {_IN_MODEL[key]}"
    return ""
