"""Training a search's leaders again, on seeds that it never saw. That is an experiment of its own, inside the first."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from covey.common import limits
from covey.common.arguments import whole_number
from covey.common.errors import ConfigError, TuneError
from covey.common.nested import Config
from covey.evaluation.evaluate import VERDICT_SEED, Conditions, evaluated
from covey.evaluation.players import find_player
from covey.experiment.events import Subscriber
from covey.experiment.launch import Launch, run_experiments
from covey.experiment.proposals import stored_suggestion
from covey.experiment.run import ExperimentRun
from covey.experiment.spec import ExperimentSpec
from covey.experiment.standings import Standing, last_value, standings
from covey.experiment.trial_source import restore_code
from covey.experiment.uploading import upload_additions
from covey.report.confirmation import FOLDER, Confirmation, stored_confirmations
from covey.report.console import TABLES, ConsoleReport
from covey.report.evaluation import save_evaluation
from covey.report.screen import open_screen
from covey.report.summary import why_none_meets, why_unranked
from covey.report.table import TableOptions
from covey.search.ranking import require_mode, worst_if_nan
from covey.search.schedulers.replay import Replay, Timetable
from covey.search.stoppers import Stopper
from covey.search.stopping import StopRules, stop_rules
from covey.store import values
from covey.store.experiment import StoredExperiment
from covey.store.records import TrialRecord


def leaders_of(stored: StoredExperiment, spec: ExperimentSpec) -> list[Standing]:
    """Best first, with each config once. A search over "seed" counts as seeds of one config."""
    if not spec.ranking:
        raise ConfigError("There are no leaders without a metric and a mode. Pass them to confirm, or to the run.")
    if stored.is_live:
        raise TuneError(f"{stored.folder} is still running, so its leaders are not known yet. Wait for it, or stop it.")
    suggested = (entry for entry in stored.entries() if entry["event"] == "suggested")
    restore_code(spec, stored, {entry["group"]: stored_suggestion(spec, entry) for entry in suggested})
    trials, (metric, mode) = list(stored.trials.values()), spec.ranking

    def config_of(trial: TrialRecord) -> str:
        return repr([_seedless(trial.parameters), [(step.at, step.after) for step in trial.lineage]])

    def group_of(trial: TrialRecord) -> object:
        return config_of(trial) if "seed" in trial.parameters and spec.num_seeds == 1 else trial.group

    found = standings(trials, last_value(metric), mode, group_of, spec.conditions, metric)
    if found and found[0].unmet:
        raise TuneError(f"There is nothing to confirm: {why_none_meets(found[0])}")
    order = [one for one in found if math.isfinite(one.score) and not one.unmet]
    if second := spec.kind.default_metric:
        # Where a task has a top score, many reach it in evaluation. Those that also do so in training are the safer.
        sign, tie_breaker = require_mode(mode), last_value(second)
        order.sort(key=lambda one: -worst_if_nan(tie_breaker(one.trials[0])))
        order.sort(key=lambda one: (one.is_crash_prone, -len(one.trials), -sign * one.score))
    if not order:
        raise TuneError(f"There is nothing to confirm: {why_unranked(trials, metric)}")
    distinct: dict[str, Standing] = {}
    for standing in order:
        distinct.setdefault(config_of(standing.trials[0]), standing)
    return list(distinct.values())


def _seedless(parameters: Config) -> Config:
    return {name: value for name, value in parameters.items() if name != "seed"}


def timetable(stored: StoredExperiment, trial: TrialRecord) -> tuple[Config, Timetable]:
    """The values that its weights were trained with: those at the start, and each change along its PBT lineage."""
    changes: Timetable = []
    iteration = trial.iteration
    while earlier := [step for step in trial.lineage if step.iteration < iteration]:
        step = earlier[-1]
        if not changes or step.at < changes[0][0]:
            changes.insert(0, (step.at, _seedless(step.after)))
        trial, iteration = (
            (trial, step.iteration) if step.donor is None else (stored.trials[step.donor], step.donor_iteration)
        )
    start = values.with_code_from(trial.lineage[0].before, trial.parameters) if trial.lineage else trial.parameters
    return _seedless(start), changes


def _per_trial_rules(stored: StoredExperiment, spec: ExperimentSpec, leaders: Sequence[Standing]) -> StopRules:
    """What ended the whole search does not apply. If nothing else is left, trials are as long as the leaders were."""
    stoppers = tuple(stopper for stopper in spec.stop.stoppers if type(stopper).stop_all is Stopper.stop_all)
    thresholds = dict(stored.settings.get("limits", spec.stop.thresholds))
    was_cut = any(leader.trials[0].stop_reason in stored.halt_reasons for leader in leaders)
    if not (thresholds or stoppers) and (was_cut or not spec.kind.ends_by_itself):
        thresholds = {"training_iteration": max(leader.trials[0].iteration for leader in leaders)}
    return StopRules(thresholds, stoppers)


def confirmation_launch(
    stored: StoredExperiment, spec: ExperimentSpec, leaders: Sequence[Standing], num_seeds: int, stop: Any = None
) -> Launch:
    """One that is stored for the same leaders goes on, so asking again adds seeds and never rolls the dice anew."""
    if spec.leaders:
        raise ConfigError(f"{stored.folder} is itself a confirmation. Confirm {stored.folder.parent} instead.")
    rules = _per_trial_rules(stored, spec, leaders) if stop is None else stop_rules(stop)
    about = [
        {"trial_id": one.trials[0].trial_id, "score": one.score, "parameters": values.encode(_seedless(one.parameters))}
        for one in leaders
    ]
    same = [
        s
        for s in stored_confirmations(stored.folder)
        if (s.settings["leaders"], s.settings["thresholds"]) == (about, rules.thresholds)
    ]
    num_seeds = max(
        whole_number("num_seeds", num_seeds, 2, limits.SEEDS), same[0].settings["total"] // len(leaders) if same else 0
    )
    seen = {trial.config.get("seed") for trial in stored.trials.values()}
    fresh = (seed for at in itertools.count() if (seed := spec.seed_for(at, 4)) not in seen)
    starts, timetables = zip(*(timetable(stored, one.trials[0]) for one in leaders), strict=True)
    points = [start | {"seed": seed} for seed in itertools.islice(fresh, num_seeds) for start in starts]
    replay = None
    if any(timetables):
        replay = Replay(stored.settings["scheduler"]["time_attr"], timetables=timetables)
    again = dataclasses.replace(
        spec,
        name=FOLDER,
        storage=stored.folder,
        points=points,
        num_samples=len(points),
        num_seeds=1,
        leaders=about,
        stop=rules,
        scheduler=replay,
        searcher=None,
        most_open=None,
        time_budget_seconds=None,
        notices=(),
        first_horizon=None,
    )
    return Launch(again, same[0].folder if same else None)


def require_comparable(spec: ExperimentSpec, baseline: Any) -> None:
    """Before anything is trained."""
    if baseline is not None:
        if not spec.kind.default_metric:
            raise ConfigError(f"A baseline is compared with a policy, and {spec.kind.name} is no RL algorithm.")
        find_player(baseline, "baseline")


def concluded(finished: ExperimentRun, baseline: Any) -> Confirmation:
    best = Confirmation(finished.store).best
    if baseline is not None and best.checkpoint and best.config:
        evaluation = evaluated(best.checkpoint, baseline, Conditions(seed=VERDICT_SEED, known=best.config))
        evaluation.judge_by(finished.spec.ranking, finished.spec.constraints)
        save_evaluation(evaluation, finished.store.folder)
        upload_additions(finished.store.folder, finished.spec.uploads)
    return Confirmation(finished.store)


def confirm(
    folder: Path, spec: ExperimentSpec, top: int, num_seeds: int, stop: Any, verbose: int | None, baseline: Any
) -> Confirmation:
    stored = StoredExperiment(folder)
    require_comparable(spec, baseline)
    leaders = leaders_of(stored, spec)[: whole_number("top", top, 1)]
    launch = confirmation_launch(stored, spec, leaders, num_seeds, stop)
    console = ConsoleReport(TableOptions(), TABLES if verbose is None else whole_number("verbose", int(verbose), 0))
    listening_rules = [rule for rule in launch.spec.stop.stoppers if isinstance(rule, Subscriber)]
    (finished,), _ = run_experiments([launch], [console, *listening_rules])
    confirmation = concluded(finished, baseline)
    if verbose != 0:
        open_screen().block("Confirmation", confirmation.lines())
    return confirmation
