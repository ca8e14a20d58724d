"""Refusing settings that are too large, before anything of that size is made."""

import itertools

from covey.common import limits
from covey.rl.settings import PPOSettings

COPIES_OF_WEIGHTS = 4  # with the gradient and Adam's moments
COPIES_OF_ROWS = 3  # the worker's records, its fragment and the learner's batch
ROW_BYTES = 50  # its reward, value, advantage and so on


def over_a_limit(settings: PPOSettings) -> tuple[str, str] | None:
    """The option at fault, and the message."""
    model, envs = settings.model, max(1, settings.num_workers) * settings.num_envs_per_worker
    fragment = 1 if settings.rollout_fragment_length == "auto" else settings.rollout_fragment_length
    layers = {
        "fcnet_hiddens": model.fcnet_hiddens,
        "post_fcnet_hiddens": model.post_fcnet_hiddens,
        "conv_filters": [layer[0] for layer in model.conv_filters or ()],
    }
    duration = 1 if settings.evaluation_duration == "auto" else settings.evaluation_duration
    for name, phrase, count, limit in (
        ("num_workers", "{}", settings.num_workers, limits.WORKERS),
        ("evaluation_num_workers", "{}", settings.evaluation_num_workers, limits.WORKERS),
        ("num_envs_per_worker", "{} times the number of workers", envs, limits.ENVS),
        ("train_batch_size", "{}", settings.train_batch_size, limits.STEPS),
        ("rollout_fragment_length", "{} times the number of envs", fragment * envs, limits.STEPS),
        ("min_sample_timesteps_per_iteration", "{}", settings.min_sample_timesteps_per_iteration, limits.STEPS),
        ("min_train_timesteps_per_iteration", "{}", settings.min_train_timesteps_per_iteration, limits.STEPS),
        ("evaluation_duration", "{}", duration, limits.STEPS),
        ("metrics_num_episodes_for_smoothing", "{}", settings.metrics_num_episodes_for_smoothing, limits.STEPS),
        ("max_seq_len", "{}", model.max_seq_len, limits.STEPS),
        ("num_sgd_iter", "{}", settings.num_sgd_iter, limits.EPOCHS),
        ("lstm_cell_size", "{}", model.lstm_cell_size, limits.UNITS),
        ("framestack", "{}", model.frames, limits.FRAMES),
        *((name, "The length of {}", len(sizes), limits.LAYERS) for name, sizes in layers.items()),
        *((name, "The widest of {}", max(sizes, default=0), limits.UNITS) for name, sizes in layers.items()),
    ):
        if count > limit:
            return name, limits.over_limit(phrase.format(name), count, limit)
    return None


def least_memory(settings: PPOSettings, vector_size: int = 1, image_words: int = 0) -> dict[str, int]:
    """Bytes that a trial needs for certain, by what needs them. Convolutions and custom models are not counted."""
    model, rows = settings.model, settings.batch_steps
    row_words = model.frames * (vector_size + image_words) + (2 * model.lstm_cell_size if model.use_lstm else 0)
    widths = [model.frames * vector_size, *(model.fcnet_hiddens if vector_size else ()), *model.post_fcnet_hiddens]
    weights = 0 if model.custom_model else sum(inputs * units for inputs, units in itertools.pairwise(widths))
    if model.use_lstm:
        weights += 4 * model.lstm_cell_size * (widths[-1] + model.lstm_cell_size)
    elif not model.vf_share_layers:
        weights *= 2
    sized_by = "lstm_cell_size" if model.use_lstm and model.lstm_cell_size > max(widths) else "fcnet_hiddens"
    return {
        f"a batch of {rows:,} steps (train_batch_size)": rows * (4 * COPIES_OF_ROWS * row_words + ROW_BYTES),
        f"{settings.num_sgd_iter:,} passes over the batch (num_sgd_iter, train_batch_size)": 8
        * rows
        * settings.num_sgd_iter,
        f"a network of {weights:,} weights ({sized_by})": 4 * COPIES_OF_WEIGHTS * weights,
    }
