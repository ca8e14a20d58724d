"""An iteration's result, under the keys of both generations of RLlib."""

import collections
import functools
import math
from collections.abc import Sequence

from covey.common.measures import parse_measure
from covey.common.nested import Metrics, flatten, merged, unflatten
from covey.envs.batch.crashes import counted_returns
from covey.envs.batch.episodes import REDUCTIONS
from covey.envs.batch.protocol import EpisodeSummary
from covey.experiment.progress import ADDED_KEYS
from covey.experiment.result_keys import ResultKeys
from covey.rl.estimates.figures import Estimates
from covey.rl.iteration import AgentsReport, Counters, Iteration, PolicyReport
from covey.rl.settings import Settings
from covey.search import crashes
from covey.trials import agent_results
from covey.trials.agent_results import ExpectedAgents
from covey.trials.dialect import Dialect
from covey.trials.estimate_results import ESTIMATE, estimate_metrics


def _step_keys(verb: str) -> tuple[str, ...]:
    counts = [f"num_{unit}steps_{verb}" for unit in ("env_", "agent_", "")]
    nested = *(f"info/{name}" for name in counts), *(f"counters/{name}" for name in counts[:2])
    return *counts[:2], f"num_env_steps_{verb}_lifetime", *nested


SAMPLED_KEYS = (
    "timesteps_total",
    "agent_timesteps_total",
    "env_runners/num_env_steps_sampled_lifetime",
    *_step_keys("sampled"),
)
TRAINED_KEYS = _step_keys("trained")
OF_MODEL = "model/"  # begins the names of what a model reports itself
LIKELIHOOD = "log_likelihood"  # of a data set's actions


def _spread(name: str, values: Sequence[float]) -> Metrics:
    mean = least = most = math.nan
    if values and not any(map(math.isnan, values)):
        mean, least, most = sum(values) / len(values), min(values), max(values)
    return {f"{name}_mean": mean, f"{name}_min": least, f"{name}_max": most}


def episode_metrics(
    episodes: Sequence[EpisodeSummary], new_episodes: int, settings: Settings, agents: AgentsReport | None
) -> Metrics:
    crashed = [episode.crashed for episode in episodes]
    rewards = counted_returns([episode.total_reward for episode in episodes], crashed)
    lengths = [episode.length for episode in episodes]
    custom: dict[str, list[float]] = collections.defaultdict(list)
    histograms: dict[str, list[float]] = collections.defaultdict(list)
    media: dict[str, list[object]] = collections.defaultdict(list)
    logged: dict[tuple[str, str], list[float]] = collections.defaultdict(list)
    for position, extras in [(position, episode.extras) for position, episode in enumerate(episodes) if episode.extras]:
        for name, value in extras["custom_metrics"].items():
            custom[name].append(value)
        for name in extras.get("undefined", ()):
            custom.setdefault(name, [])
        for name, values in extras["hist_data"].items():
            histograms[name] += values
        for name, value in extras.get("media", {}).items():
            media[name].append(value)
        for name, (reduction, values) in extras["logged"].items():
            if reduction not in REDUCTIONS:  # the algorithm's MetricsLogger keeps those
                continue
            # A sum is over this iteration's episodes, or the window would count them again and again.
            is_counted = reduction != "sum" or position >= len(episodes) - new_episodes
            logged[name, reduction] += values if is_counted else []
    custom_metrics: Metrics = dict(custom)
    if not settings.keep_per_episode_custom_metrics:
        custom_metrics = {key: value for name, values in custom.items() for key, value in _spread(name, values).items()}

    of_lengths = _spread("episode_len", lengths)
    old = _spread("episode_reward", rewards) | {"episode_len_mean": of_lengths["episode_len_mean"]}
    old |= {"episodes_this_iter": new_episodes, "custom_metrics": custom_metrics}
    for name, values in custom.items():
        if values and parse_measure(name):  # such as sum(cost), which is a result key of its own
            old[name] = sum(values) / len(values)
            histograms[name] = list(values)
    if agents:
        by_policy, of_new_stack, returns = agent_results.of_episodes(episodes, agents)
        old, of_lengths, histograms = old | by_policy, of_lengths | of_new_stack, returns | histograms
    new = _spread("episode_return", rewards) | of_lengths | old | {"num_episodes": new_episodes}
    reduced = {name: REDUCTIONS[reduction](values) for (name, reduction), values in logged.items() if values}
    new = merged(new | reduced, unflatten(reduced))  # a tuple of keys reads as a path, and nested
    hist_stats = {"episode_reward": rewards, "episode_lengths": lengths, **histograms}
    return old | {
        crashes.SCORED: len(episodes),
        crashes.CRASHED: sum(crashed),
        crashes.CUT: sum(episode.cut for episode in episodes),
        crashes.MISSING: {name: len(episodes) - len(values) for name, values in custom.items()},
        "hist_stats": hist_stats,
        "episode_media": dict(media),
        "sampler_results": dict(old),
        "env_runners": new,
    }


def under_both_names(metrics: Metrics) -> Metrics:
    """A custom evaluation's. The new API stack's function returns what belongs under "env_runners"."""
    return metrics if "env_runners" in metrics else metrics | {"env_runners": dict(metrics)}


def _old_form(report: PolicyReport) -> Metrics:
    error = report.statistics.get("mean_td_error", report.statistics.get("mean_absolute_td_error"))
    of_model = {name: value for name, value in report.statistics.items() if name.startswith(OF_MODEL)}
    built_in = {name: value for name, value in report.statistics.items() if name not in of_model}
    return {"learner_stats": built_in} | unflatten(of_model) | ({} if error is None else {"mean_td_error": error})


def _new_form(report: PolicyReport, dialect: Dialect) -> Metrics:
    renamed = {
        new: value for old, value in report.statistics.items() for new in dialect.statistic_names.get(old, (old,))
    }
    return renamed | report.counts


def iteration_result(
    dialect: Dialect,
    iteration: Iteration,
    counters: Counters,
    settings: Settings,
    evaluation: list[EpisodeSummary] | None,
    processes: int,
) -> Metrics:
    result = episode_metrics(iteration.recent_episodes, len(iteration.episodes), settings, iteration.agents)
    result["env_runners"] |= {
        "num_env_steps_sampled": iteration.env_steps,  # in the new API stack, a count without "lifetime" is not summed
        "num_env_steps_sampled_lifetime": counters.env_steps,
        "num_episodes_lifetime": counters.episodes,
    }
    reports, seconds = iteration.policies, iteration.seconds
    counts = max((report.counts for report in reports.values()), key=lambda own: list(own.values()), default={})
    rows, new_rows = (
        [getattr(one, name) for one in reports.values()] for name in ("steps_trained", "new_steps_trained")
    )
    trained, newly_trained = max(rows, default=0), max(new_rows, default=0)
    if iteration.agents and not (
        settings.keeps_raw_observations or settings.samples_while_learning
    ):  # each env step is learned from once
        trained, newly_trained = counters.env_steps, iteration.env_steps
    steps = unflatten(
        {key: counters.agent_steps if "agent" in key else counters.env_steps for key in SAMPLED_KEYS}
        | {key: sum(rows) if "agent" in key else trained for key in TRAINED_KEYS}
    )
    health = {"num_healthy_workers": settings.num_workers, "num_remote_worker_restarts": counters.restarts}
    result |= {key: value for key, value in steps.items() if key not in result} | health
    result |= {
        "episodes_total": counters.episodes,
        "num_episodes_lifetime": counters.episodes,
        "num_env_steps_sampled_this_iter": iteration.env_steps,
        "num_env_steps_trained_this_iter": newly_trained,
        "info": {"learner": {name: _old_form(report) for name, report in reports.items()}, **steps["info"], **counts},
        "counters": steps["counters"] | counts,
        "learners": {name: _new_form(report, dialect) for name, report in reports.items()},
        "fault_tolerance": health,
        "num_faulty_episodes": iteration.restarts,
        crashes.CRASHED_IN_ALL: iteration.crashes_in_all,
        "num_sampler_processes": processes,
        "time_share": {part: spent / sum(seconds.values()) for part, spent in seconds.items()},
        "timers": {
            "sample_time_ms": 1000 * (seconds["env"] + seconds["inference"]),
            "learn_time_ms": 1000 * seconds["learning"],
            "training_iteration_time_ms": 1000 * sum(seconds.values()),
        },
    }
    if fits := [report.statistics[LIKELIHOOD] for report in reports.values() if LIKELIHOOD in report.statistics]:
        result[LIKELIHOOD] = sum(fits) / len(fits)
    if iteration.estimates:
        result[ESTIMATE] = estimate_metrics(iteration.estimates, result.get(LIKELIHOOD, math.nan))
    if iteration.waiting_share:
        result["timers"]["env_waiting_share"] = iteration.waiting_share
    if iteration.env_kind != "plain":
        result["env_kind"] = iteration.env_kind
    if agents := iteration.agents:
        result["env_runners"] |= agent_results.step_counts(agents)
        result |= {"num_agent_steps_sampled_lifetime": dict(agents.steps_by_agent)}
        result |= {"self_play": agent_results.of_self_play(agents)} if agents.scores else {}
    if evaluation is not None:
        result["evaluation"] = episode_metrics(evaluation, len(evaluation), settings, iteration.agents)
    return result


@functools.cache
def result_keys(
    dialect: Dialect,
    trains_on_each_step: bool,
    evaluates: bool,
    estimates: bool,
    has_info_metrics: bool,
    has_user_code: bool,
    agents: ExpectedAgents,
) -> ResultKeys:
    """Read off a result that is built like any other, so that the list cannot go stale."""
    report = PolicyReport(dict.fromkeys(dialect.spec.statistics, 0.0), dict.fromkeys(dialect.spec.counts, 0))
    iteration = Iteration(policies=dict.fromkeys(agents.trained, report), agents=agents.report())
    iteration.seconds["env"], iteration.env_kind, iteration.estimates = 1.0, "compiled", Estimates.none("")
    known = (
        frozenset(flatten(iteration_result(dialect, iteration, Counters(), dialect.spec.defaults, [], 1))) | ADDED_KEYS
    )
    step_keys = frozenset(SAMPLED_KEYS + TRAINED_KEYS if trains_on_each_step else SAMPLED_KEYS)
    step_keys = frozenset(key for key in step_keys if not (agents.has_several and "agent" in key))
    parents = ("", "sampler_results/", "env_runners/")
    custom = tuple(f"{stage}{parent}custom_metrics/" for stage in ("", "evaluation/") for parent in parents)
    absent = {} if evaluates else {"evaluation/": "evaluation is off, so set evaluation(evaluation_interval=...)"}
    if not estimates:
        absent[f"{ESTIMATE}/"] = "estimates need a data set and an estimate_interval"
    if not (has_info_metrics or has_user_code):
        absent |= dict.fromkeys(custom, "custom metrics come from reporting(info_metrics=...) or from callbacks")
    gates = dict.fromkeys((*custom, "env_runners/"), "episodes_total") | {
        "evaluation/": "evaluation/episodes_this_iter",
        f"{ESTIMATE}/": f"{ESTIMATE}/episodes",
    }
    if not agents.opponents:
        absent["self_play/"] = "self-play is off, so set multi_agent(self_play=True)"
    gates |= dict.fromkeys(agents.open_prefixes, "episodes_total")
    return ResultKeys(
        known,
        step_keys,
        ("",) if has_user_code else custom + agents.open_prefixes,
        gates,
        absent,
        () if has_user_code else custom,
    )
