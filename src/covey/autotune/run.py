"""`auto`, top to bottom: time the env, search, confirm, and leave the results."""

import dataclasses
import datetime
import math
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
from covey.common.notices import notify
from covey.common.wording import counted, duration
from covey.envs.source import env_name, find_env
from covey.experiment.events import Subscriber
from covey.experiment.launch import Launch, run_experiments
from covey.experiment.run import ExperimentRun
from covey.experiment.signals import leave_for
from covey.experiment.spec import ExperimentSpec
from covey.placement.machine import is_local_mode
from covey.report.confirmation import Confirmation
from covey.report.console import ConsoleReport
from covey.report.html.page import write_report
from covey.report.screen import open_screen
from covey.report.summary import quoted
from covey.report.table import TableOptions
from covey.rl.algorithms.ppo.trainer import PPO
from covey.rl.kernel_cache import ensure_compiled
from covey.runtime import available_resources
from covey.search.schedulers.pbt import PopulationBasedTraining
from covey.search.searchers.base import BasicVariantGenerator
from covey.store.experiment import StoredExperiment, dated
from covey.store.files import safe_name
from covey.store.records import Status, TrialRecord
from covey.tune.confirming import confirmation_launch, leaders_of, timetable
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
    ensure_compiled(*PPO.kernels)
    cost = timing.seconds_per_step(base, min(max(0.02 * seconds, 1), 20))
    at_once = 1 if is_local_mode() else max(1, int(available_resources().get("CPU", 1)))
    left = deadline - time.monotonic()
    division = budgeting.divide(left, cost, at_once, spent=seconds - left)
    search_ends = time.monotonic() + division.search_seconds
    if verbose:
        lines = [
            ("Timed", f"{1 / cost:,.0f} steps a second on one CPU, learning included"),
            ("Search", f"a population of {division.population}, each for {division.trial_steps:,} steps"),
            ("Confirm", f"the best {budgeting.TOP} on about {budgeting.SEEDS} new seeds, in the time that is left"),
        ]
        screen.block(f"Auto-tuning PPO on {env_name(env)} in {duration(seconds)}", lines)

    config = base | space.search_space(division.trial_steps) | _evaluation(division.trial_steps, time_limit)
    stop = {"timesteps_total": division.trial_steps}
    run = RunConfig(name or dated(f"auto_{safe_name(env_name(env))}"), storage_path=storage_path, stop=stop)
    spec = experiment_spec("PPO", config, _method(division), run)
    search = _run(Launch(spec), search_ends, verbose)
    confirmation = _confirm(search, spec, deadline, at_once, verbose)

    best, folder = confirmation.best, search.store.folder
    if not (best.config and best.checkpoint):
        raise TuneError(
            f"No leader finished on a new seed within the budget. Go on with covey confirm {quoted(folder)}"
        )
    stored = StoredExperiment(folder)
    start, later = timetable(stored, next(trial for trial in stored.trials.values() if trial.trial_id == best.trial_id))
    chosen = best.config | start
    chosen.pop("seed", None)
    changes = [{"at": int(at)} | {name: new[name] for name in space.MUTATED} for at, new in later]
    policy = winner.keep_policy(best.checkpoint, folder)
    settings = winner.write_settings(chosen, changes, division.trial_steps, folder)
    result = AutoResult(folder, confirmation, chosen, changes, policy, settings, write_report(stored))
    if verbose:
        lines = [line for line in confirmation.lines() if line[0] != "Saved"]
        lines += [("Load", f"covey.load_policy({str(policy)!r}).act(observation)"), ("Report", str(result.report))]
        took = seconds - CLOSING_SECONDS - deadline + time.monotonic()
        screen.block(f"Done in {duration(took)}", [*lines, ("Try", f"covey tune {quoted(settings)}")])
    return result


def _method(division: budgeting.Division) -> TuneConfig:
    """The one that did best in benchmarks/search.py. Training returns steer it, since every iteration has them."""
    domains = space.search_space(division.trial_steps)
    return TuneConfig(
        metric=GREEDY,
        mode="max",
        num_samples=division.population,
        search_alg=BasicVariantGenerator(points_to_evaluate=[space.first_point(division.trial_steps)]),
        scheduler=PopulationBasedTraining(
            "training_iteration",
            TRAINING,
            perturbation_interval=space.ITERATIONS // 4,
            hyperparam_mutations={name: domains[name] for name in space.MUTATED},
            synch=True,
        ),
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
        leave_for(signal)
    return run


def _confirm(search: ExperimentRun, spec: ExperimentSpec, deadline: float, at_once: int, verbose: int) -> Confirmation:
    stored = StoredExperiment(search.store.folder)
    scored = (
        key for key in (GREEDY, TRAINING) for t in stored.trials.values() if math.isfinite(t.latest.get(key, math.nan))
    )
    if not (metric := next(scored, None)):
        failure = next((trial.failure for trial in stored.trials.values() if trial.failure), None)
        why = f"The first that failed:\n{failure}" if failure else "If the env's episodes never end, set a horizon."
        raise TuneError(f"None of {counted(len(stored.trials), 'trial')} ended an episode in the budget. {why}")
    if metric != GREEDY:
        notify("Trials ran slower than timed, so the search was cut short. Its leaders are those by training return.")
    leaders = leaders_of(stored, dataclasses.replace(spec, metric=metric))
    lengths = [
        1.1 * trial.latest["time_total_s"] * space.ITERATIONS / trial.iteration + 0.1 * (1 + len(trial.lineage))
        for trial in (leader.trials[0] for leader in leaders)
    ]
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
