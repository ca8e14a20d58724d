"""An iteration's result, under the keys of both generations of RLlib."""

import collections
import functools
import math
from collections.abc import Sequence

from covey.common.nested import Metrics, flatten
from covey.experiment.progress import ADDED_KEYS
from covey.experiment.result_keys import ResultKeys
from covey.rl.episodes import REDUCTIONS
from covey.rl.fragment import EpisodeSummary
from covey.rl.learner import Losses, UpdateSettings
from covey.rl.ppo import Counters, Iteration, Update
from covey.rl.settings import PPOSettings

POLICY_ID = "default_policy"
STEP_COUNTERS = (
    "timesteps_total",
    "agent_timesteps_total",
    "num_env_steps_sampled",
    "num_env_steps_trained",
    "num_agent_steps_sampled",
    "num_agent_steps_trained",
    "num_env_steps_sampled_lifetime",
    "num_env_steps_trained_lifetime",
)
_COUNTS = tuple(f"num_{unit}steps_{verb}" for unit in ("env_", "agent_", "") for verb in ("sampled", "trained"))
_STEP_KEYS = frozenset(
    {*STEP_COUNTERS, "env_runners/num_env_steps_sampled_lifetime"}
    | {f"info/{name}" for name in _COUNTS}
    | {f"counters/{name}" for name in _COUNTS[:4]}
)
_NEW_LEARNER_NAMES = {"kl": "mean_kl_loss", "cur_kl_coeff": "curr_kl_coeff", "entropy_coeff": "curr_entropy_coeff"}


def _spread(name: str, values: Sequence[float]) -> Metrics:
    mean, least, most = (sum(values) / len(values), min(values), max(values)) if values else (math.nan,) * 3
    return {f"{name}_mean": mean, f"{name}_min": least, f"{name}_max": most}


def episode_metrics(episodes: Sequence[EpisodeSummary], new_episodes: int, settings: PPOSettings) -> Metrics:
    rewards, lengths = [episode.total_reward for episode in episodes], [episode.length for episode in episodes]
    custom: dict[str, list[float]] = collections.defaultdict(list)
    histograms: dict[str, list[float]] = collections.defaultdict(list)
    logged: dict[tuple[str, str], list[float]] = collections.defaultdict(list)
    for position, extras in [(position, episode.extras) for position, episode in enumerate(episodes) if episode.extras]:
        for name, value in extras["custom_metrics"].items():
            custom[name] += [value] * (value == value)
        for name, values in extras["hist_data"].items():
            histograms[name] += values
        for name, (reduction, values) in extras["logged"].items():
            # A sum is over this iteration's episodes, or the window would count them again and again.
            logged[name, reduction] += values * (reduction != "sum" or position >= len(episodes) - new_episodes)
    custom_metrics: Metrics = dict(custom)
    if not settings.keep_per_episode_custom_metrics:
        custom_metrics = {key: value for name, values in custom.items() for key, value in _spread(name, values).items()}

    of_lengths = _spread("episode_len", lengths)
    old = _spread("episode_reward", rewards) | {"episode_len_mean": of_lengths["episode_len_mean"]}
    old |= {"episodes_this_iter": new_episodes, "custom_metrics": custom_metrics}
    new = _spread("episode_return", rewards) | of_lengths | old | {"num_episodes": new_episodes}
    new |= {name: REDUCTIONS[reduction](values) for (name, reduction), values in logged.items() if values}
    hist_stats = {"episode_reward": rewards, "episode_lengths": lengths, **histograms}
    return old | {"hist_stats": hist_stats, "sampler_results": dict(old), "env_runners": new}


def _learner_stats(update: Update) -> Metrics:
    losses, settings = update.losses, update.settings
    penalties = settings.kl_weight * losses.kl - settings.entropy_weight * losses.entropy
    return {
        "total_loss": losses.policy + settings.vf_weight * losses.value + penalties,
        "policy_loss": losses.policy,
        "vf_loss": losses.value,
        "vf_loss_unclipped": losses.value_unclipped,
        "vf_explained_var": update.explained_variance,
        "vf_clipped_share": losses.value_clipped_share,
        "clipped_share": losses.clipped_share,
        "kl": losses.kl,
        "entropy": losses.entropy,
        "entropy_coeff": settings.entropy_weight,
        "cur_kl_coeff": settings.kl_weight,
        "cur_lr": settings.learning_rate,
        "cur_clip_param": settings.clip,
        "grad_gnorm": losses.gradient_norm,
    }


def iteration_result(
    iteration: Iteration,
    counters: Counters,
    settings: PPOSettings,
    evaluation: list[EpisodeSummary] | None,
    processes: int,
) -> Metrics:
    result = episode_metrics(iteration.recent_episodes, len(iteration.episodes), settings)
    result["env_runners"] |= {
        "num_env_steps_sampled": iteration.env_steps,  # in the new API stack, a count without "lifetime" is not summed
        "num_env_steps_sampled_lifetime": counters.env_steps,
        "num_episodes_lifetime": counters.episodes,
    }
    stats, seconds = _learner_stats(iteration.updates[-1]), iteration.seconds
    health = {"num_healthy_workers": settings.num_workers, "num_remote_worker_restarts": counters.restarts}
    result |= dict.fromkeys(STEP_COUNTERS, counters.env_steps) | health
    result |= {
        "episodes_total": counters.episodes,
        "num_episodes_lifetime": counters.episodes,
        "num_env_steps_sampled_this_iter": iteration.env_steps,
        "num_env_steps_trained_this_iter": iteration.env_steps,
        "info": {"learner": {POLICY_ID: {"learner_stats": stats}}, **dict.fromkeys(_COUNTS, counters.env_steps)},
        "counters": dict.fromkeys(_COUNTS[:4], counters.env_steps),
        "learners": {POLICY_ID: {_NEW_LEARNER_NAMES.get(name, name): value for name, value in stats.items()}},
        "fault_tolerance": health,
        "num_faulty_episodes": iteration.restarts,
        "num_sampler_processes": processes,
        "time_share": {part: spent / sum(seconds.values()) for part, spent in seconds.items()},
        "timers": {
            "sample_time_ms": 1000 * (seconds["env"] + seconds["inference"]),
            "learn_time_ms": 1000 * seconds["learning"],
            "training_iteration_time_ms": 1000 * sum(seconds.values()),
        },
    }
    if evaluation is not None:
        result["evaluation"] = episode_metrics(evaluation, len(evaluation), settings)
    return result


@functools.cache
def result_keys(evaluates: bool, has_info_metrics: bool, has_user_code: bool) -> ResultKeys:
    """Read off a result that is built like any other, so that the list cannot go stale."""
    update = Update(UpdateSettings(*[1] * 9, False), Losses(*[0.0] * 8), 0.0)  # type: ignore[call-arg,arg-type]
    iteration = Iteration(updates=[update])
    iteration.seconds["env"] = 1.0
    known = frozenset(flatten(iteration_result(iteration, Counters(), PPOSettings(), [], 1))) | ADDED_KEYS
    parents = ("", "sampler_results/", "env_runners/")
    custom = tuple(f"{stage}{parent}custom_metrics/" for stage in ("", "evaluation/") for parent in parents)
    absent = {} if evaluates else {"evaluation/": "evaluation is off, so set evaluation(evaluation_interval=...)"}
    if not (has_info_metrics or has_user_code):
        absent |= dict.fromkeys(custom, "custom metrics come from reporting(info_metrics=...) or from callbacks")
    gates = dict.fromkeys((*custom, "env_runners/"), "episodes_total") | {
        "evaluation/": "evaluation/episodes_this_iter"
    }
    return ResultKeys(known, _STEP_KEYS, ("",) if has_user_code else custom, gates, absent)
