"""The PPO search space of `covey.auto`. It depends on the length of a trial, and on nothing else."""

import math

from covey.common import limits
from covey.common.nested import Config
from covey.search.spaces import choice, loguniform

ITERATIONS = 16  # in every trial, whatever its batch, so that a scheduler compares like with like
SMALLEST_BATCH, LARGEST_BATCH = 256, 16_384

FIXED: Config = {
    "num_workers": 4,
    "observation_filter": "MeanStdFilter",
    "observation_clip": 10,
    "normalize_rewards": True,
    "normalize_advantages": "minibatch",
    "kl_coeff": 0,
    "vf_clip_param": None,
    "vf_loss_coeff": 0.5,
    "grad_clip": 0.5,
    "adam_epsilon": 1e-5,
    "metrics_num_episodes_for_smoothing": 20,
    "model": {"fcnet_hiddens": [64, 64], "initializer": "orthogonal", "free_log_std": True},
}
# Tried first. No config in the space costs more per step, so timing this one bounds them all.
USUAL: Config = {
    "lr": 3e-4,
    "gamma": 0.99,
    "lambda": 0.95,
    "entropy_coeff": 1e-3,
    "clip_param": 0.2,
    "num_sgd_iter": 10,
    "sgd_minibatch_size": 64,
}
MUTATED = ("lr", "entropy_coeff", "gamma", "lambda", "clip_param")


def batch_sizes(trial_steps: float) -> list[int]:
    """Up to three powers of two, the largest of which gives a trial 64 updates or more."""
    largest = 2 ** int(math.log2(min(max(trial_steps / 64, SMALLEST_BATCH), LARGEST_BATCH)))
    return [size for size in (largest // 4, largest // 2, largest) if size >= SMALLEST_BATCH]


def whole_iterations(trial_steps: float) -> int:
    """The longest trial within `trial_steps` that every batch size divides into ITERATIONS. 0 if there is none."""
    unit = ITERATIONS * batch_sizes(trial_steps)[-1]
    return int(min(trial_steps, ITERATIONS * limits.STEPS) // unit) * unit


def search_space(trial_steps: int) -> Config:
    return FIXED | {
        "min_sample_timesteps_per_iteration": trial_steps // ITERATIONS,
        "train_batch_size": choice(batch_sizes(trial_steps)),
        "lr": loguniform(1e-4, 3e-3),
        "gamma": choice([0.9, 0.95, 0.98, 0.99, 0.995, 0.999]),
        "lambda": choice([0.8, 0.9, 0.95, 0.98]),
        "entropy_coeff": loguniform(1e-4, 2e-2),
        "clip_param": choice([0.1, 0.2, 0.3]),
        "num_sgd_iter": choice([4, 10]),
        "sgd_minibatch_size": choice([64, 128, 256]),
    }


def first_point(trial_steps: int) -> Config:
    return USUAL | {"train_batch_size": batch_sizes(trial_steps)[-1]}
