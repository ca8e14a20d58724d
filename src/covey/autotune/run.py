"""`auto`, top to bottom: time the env, search, confirm, and leave the results."""

import dataclasses
import datetime
import os
import time
from collections.abc import Mapping, Sequence
from typing import Any

from covey.air.config import RunConfig
from covey.autotune import budget as budgeting
from covey.autotune import space, timing, winner
from covey.autotune.winner import AutoResult
from covey.common.errors import TuneError
from covey.common.nested import Config
from covey.common.wording import counted, duration
from covey.envs.source import env_name, find_env
from covey.experiment.events import Subscriber
from covey.experiment.launch import Launch, run_experiments
from covey.experiment.run import ExperimentRun
from covey.experiment.spec import ExperimentSpec
from covey.placement.machine import current_machine, is_local_mode
from covey.report.confirmation import Confirmation
from covey.report.console import ConsoleReport
from covey.report.html.page import write_report
from covey.report.screen import open_screen
from covey.report.summary import quoted
from covey.report.table import TableOptions
from covey.rl.kernel_cache import ensure_compiled
from covey.search.schedulers.asha import ASHAScheduler
from covey.search.searchers.optuna import OptunaSearch
from covey.store.experiment import StoredExperiment, dated
from covey.store.files import safe_name
from covey.store.records import Status, TrialRecord
from covey.tune.confirming import confirmation_launch, leaders_of
from covey.tune.translate import experiment_spec
from covey.tune.tune_config import TuneConfig

TRAINING, GREEDY = "episode_reward_mean", "evaluation/episode_reward_mean"
CLOSING_SECONDS = 3.0  # kept for the report
LONGEST_EPISODE = 10_000  # in evaluation, where the env has no time limit
FEWEST_EPISODES, MOST_EPISODES = 5, 50


def auto(
    env: Any,
    budget: str | float | datetime.timedelta = "10m",
    *,
    env_config: Mapping[str, Any] | None = None,
    horizon: int | None = None,
    name: str | None = None,
    storage_path: str | os.PathLike[str] | None = None,
    verbose: int = 2,
) -> AutoResult:
    """Find PPO settings for `env` within `budget`, and confirm them on new seeds.

    `budget` is in seconds, a timedelta, or text such as "10m". `horizon` ends episodes after that many steps.
    """
    seconds = budgeting.as_seconds(budget)
    deadline, screen = time.monotonic() + seconds - CLOSING_SECONDS, open_screen()
    base = {"env": env} | {key: value for key, value in (("env_config", env_config), ("horizon", horizon)) if value}
    time_limit = horizon or getattr(find_env(env, env_config).spec, "max_episode_steps", None)
    ensure_compiled()
    cost = timing.seconds_per_step(base, min(max(0.02 * seconds, 1), 20))
    at_once = 1 if is_local_mode() else int(current_machine().cpus)
    division = budgeting.divide(deadline - time.monotonic(), cost, at_once)
    search_ends = time.monotonic() + division.search_seconds
    if verbose:
        lines = [
            ("Timed", f"{1 / cost:,.0f} steps a second on one CPU, learning included"),
            ("Search", f"for {duration(division.search_seconds)}, in trials of up to {division.trial_steps:,} steps"),
            ("Confirm", f"the best {budgeting.TOP} on about {budgeting.SEEDS} new seeds, in the time that is left"),
        ]
        screen.block(f"Auto-tuning PPO on {env_name(env)} in {duration(seconds)}", lines)

    config = base | space.search_space(division.trial_steps) | _evaluation(division.trial_steps, time_limit)
    stop = {"timesteps_total": division.trial_steps}
    run = RunConfig(name or dated(f"auto_{safe_name(env_name(env))}"), storage_path=storage_path, stop=stop)
    spec = experiment_spec("PPO", config, _method(division.trial_steps), run)
    search = _run(Launch(spec), search_ends, verbose)
    confirmation = _confirm(search, spec, deadline, at_once, verbose)

    best, folder = confirmation.best, search.store.folder
    if not (best.config and best.checkpoint):
        raise TuneError(
            f"No leader finished on a new seed within the budget. Go on with covey confirm {quoted(folder)}"
        )
    chosen = {key: value for key, value in best.config.items() if key != "seed"}
    policy, settings = (
        winner.keep_policy(best.checkpoint, folder),
        winner.write_settings(chosen, division.trial_steps, folder),
    )
    result = AutoResult(folder, confirmation, chosen, policy, settings, write_report(StoredExperiment(folder)))
    if verbose:
        lines = [line for line in confirmation.lines() if line[0] != "Saved"]
        lines += [("Load", f"covey.load_policy({str(policy)!r}).act(observation)"), ("Report", str(result.report))]
        took = seconds - CLOSING_SECONDS - deadline + time.monotonic()
        screen.block(f"Done in {duration(took)}", [*lines, ("Try", f"covey tune {quoted(settings)}")])
    return result


def _method(trial_steps: int) -> TuneConfig:
    """The one that did best in benchmarks/search.py. Training returns steer it, since every iteration has them."""
    return TuneConfig(
        metric=GREEDY,
        mode="max",
        num_samples=-1,
        search_alg=OptunaSearch(metric=TRAINING, points_to_evaluate=[space.first_point(trial_steps)]),
        scheduler=ASHAScheduler(metric=TRAINING, grace_period=space.ITERATIONS // 4, reduction_factor=2),
    )


def _evaluation(trial_steps: int, time_limit: int | None) -> Config:
    """Greedy episodes at a trial's end, since that is how the policy will be used."""
    steps = budgeting.EVALUATION_SHARE * trial_steps
    longest = time_limit or int(min(max(steps / FEWEST_EPISODES, 1000), LONGEST_EPISODE))
    return {
        "evaluation_interval": space.ITERATIONS,
        "evaluation_duration": int(min(max(steps / longest, FEWEST_EPISODES), MOST_EPISODES)),
        "evaluation_config": {"explore": False},
    } | ({} if time_limit else {"evaluation_max_episode_steps": longest})


def _run(launch: Launch, ends: float, verbose: int) -> ExperimentRun:
    budget = max(1.0, round(ends - time.monotonic(), 1))
    launch = dataclasses.replace(launch, spec=dataclasses.replace(launch.spec, time_budget_seconds=budget))
    report = ConsoleReport(TableOptions(most_rows=10), verbose, suggests_confirming=False)
    (run,), signal = run_experiments([launch], [report, _GiveUp()])
    if signal:
        raise KeyboardInterrupt
    return run


def _confirm(search: ExperimentRun, spec: ExperimentSpec, deadline: float, at_once: int, verbose: int) -> Confirmation:
    stored = StoredExperiment(search.store.folder)
    if not any(GREEDY in trial.latest for trial in stored.trials.values()):
        failure = next((trial.failure for trial in stored.trials.values() if trial.failure), None)
        why = f"The first that failed:\n{failure}" if failure else "The env slowed down after it was timed: allow more."
        raise TuneError(f"None of {counted(len(stored.trials), 'trial')} ran to its end in the budget. {why}")
    leaders = leaders_of(stored, spec)
    lengths = [1.1 * one.trials[0].latest["time_total_s"] + 0.1 for one in leaders]
    top, seeds = budgeting.affordable(deadline - time.monotonic() - 1, lengths, at_once)
    launch = confirmation_launch(stored, spec, leaders[:top], seeds)
    return Confirmation(_run(launch, deadline, verbose).store)


class _GiveUp(Subscriber):
    """An env that fails every trial should not use up the budget."""

    MOST_FAILURES = 8

    def on_start(self, runs: Sequence[ExperimentRun]) -> None:
        self._run, self._failures = runs[0], 0

    def on_trial_end(self, trial: TrialRecord) -> None:
        self._failures = self._failures + 1 if trial.failure else 0
        if self._failures == self.MOST_FAILURES:
            self._run.stop(f"{self.MOST_FAILURES} failures in a row", Status.TERMINATED)
