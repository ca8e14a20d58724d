"""The options that the policy-gradient algorithms share."""

from collections.abc import Mapping

from covey.compat.ray.rllib.options import Unsupported

Options = Mapping[str, tuple[str, ...]]
OPTIMISER: Options = dict.fromkeys(("lr", "lr_schedule", "adam_epsilon", "normalize_values"), ())
ON_POLICY: Options = {
    **OPTIMISER,
    "lambda": ("lambda_",),
    **dict.fromkeys(("use_gae", "use_critic", "vf_loss_coeff", "entropy_coeff", "entropy_coeff_schedule"), ()),
    **dict.fromkeys(("normalize_rewards", "normalize_advantages", "schedules_count_agent_steps"), ()),
}
EPOCHS: Options = {
    "sgd_minibatch_size": ("minibatch_size", "mini_batch_size_per_learner"),
    "num_sgd_iter": ("num_epochs",),
}
CLIPPING: Options = dict.fromkeys(("clip_param", "use_kl_loss", "kl_coeff", "kl_target"), ())
OTHER_EXPLORATION = Unsupported(
    {"exploration_config": {"type": "StochasticSampling"}},
    "it explores by sampling its policy; see entropy_coeff. Only PPO takes Curiosity",
)
QUEUES = Unsupported(
    {
        "broadcast_interval": 1,
        "learner_queue_size": 16,
        "learner_queue_timeout": 300,
        "simple_queue_size": 32,
        "use_circular_buffer": True,
        "minibatch_buffer_size": 1,
        "num_multi_gpu_tower_stacks": 1,
        "num_data_loader_buffers": 1,
        "num_gpu_loader_threads": 8,
        "num_aggregation_workers": 0,
        "max_sample_requests_in_flight_per_worker": 2,
        "max_requests_in_flight_per_aggregator_worker": 2,
        "max_requests_in_flight_per_replay_worker": float("inf"),
        "timeout_s_sampler_manager": 0.0,
        "timeout_s_aggregator_manager": 0.0,
        "timeout_s_replay_manager": 0.0,
    },
    "there are no queues: workers act exactly one version behind",
)
NEW_STATISTICS: Options = {
    "kl": ("mean_kl_loss",),
    "cur_kl_coeff": ("curr_kl_coeff",),
    "entropy_coeff": ("curr_entropy_coeff",),
}
