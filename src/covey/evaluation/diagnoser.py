"""The subscriber that looks for symptoms in an algorithm's best trial when its run ends, and stores them."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from covey.common import notices
from covey.common.nested import as_number
from covey.diagnosis.causes import in_order, joined
from covey.diagnosis.curve_symptoms import GREEDY_GAP, curve_symptoms, no_progress
from covey.diagnosis.learning_curve import LEAST_STEPS, LearningCurve
from covey.diagnosis.play_symptoms import has_shortened_episodes
from covey.diagnosis.symptom import Symptom
from covey.experiment.events import Subscriber
from covey.experiment.run import ExperimentRun
from covey.experiment.standings import checkpoint_to_show, last_value, standings
from covey.report.symptoms import FILE, Diagnosis, save_diagnosis
from covey.report.text import shortened
from covey.store import files
from covey.store.records import Status, TrialRecord
from covey.store.values import with_code_from

LONGEST_STEP_SECONDS = 0.02  # of an env. A second's play would show too little of a slower one
SPENT_ENTROPY = 0.1  # as a share of the first policy's
LONGEST_REASON = 300


class Diagnoser(Subscriber):
    """It goes before the subscriber that prints the summary. Nothing that goes wrong in it fails the run."""

    def __init__(self) -> None:
        self._runs: Sequence[ExperimentRun] = ()

    def on_start(self, runs: Sequence[ExperimentRun]) -> None:
        self._runs = runs

    def on_end(self) -> None:
        for run in self._runs:
            is_interrupted = run.halt is not None and run.halt.status is Status.INTERRUPTED
            if run.spec.kind.default_metric and not (run.spec.leaders or is_interrupted):
                with notices.collecting():
                    _store(_diagnosis(run), run.store.folder)


def _store(diagnosis: Diagnosis, folder: Path) -> None:
    with contextlib.suppress(OSError):
        if diagnosis.symptoms or diagnosis.unchecked:
            save_diagnosis(diagnosis, folder)
        elif (folder / FILE).exists():
            files.remove(folder / FILE)


def _diagnosis(run: ExperimentRun) -> Diagnosis:
    trials = list(run.store.trials.values())
    found: list[Symptom] = []
    unchecked = trial_id = ""
    try:
        if not run.spec.ranking or not any(map(_is_long_enough, trials)):
            return Diagnosis([])
        metric, mode = run.spec.ranking
        order = standings(trials, last_value(metric), mode, constraints=run.spec.conditions, metric=metric)
        if not order or order[0].trials[0].failure:
            return Diagnosis([])
        trial = order[0].trials[0]
        trial_id = trial.trial_id if len(trials) > 1 else ""
        curve = LearningCurve.of(trial.history())
        found += curve_symptoms(curve)
        if _can_be_played(trial, curve) and (_went_badly(curve, found) or _may_have_settled(curve)):
            played, unchecked = _examined(run, trial, curve, _went_badly(curve, found))
            found = joined(found, played)
        if not (found or unchecked) and (symptom := no_progress(curve)):
            found.append(symptom)
    except Exception as error:
        unchecked = f"The run could not be examined for symptoms: {type(error).__name__}: {error}"
    return Diagnosis(in_order(found), trial_id, shortened(unchecked, LONGEST_REASON))


def _is_long_enough(trial: TrialRecord) -> bool:
    return as_number(trial.latest.get("timesteps_total")) >= LEAST_STEPS


def _can_be_played(trial: TrialRecord, curve: LearningCurve) -> bool:
    """Not where the episodes come from clients, whose simulators may be real, or where a step is slow."""
    latest = trial.latest
    if not (curve.stretches() and trial.checkpoints) or latest.get("env_kind") == "clients":
        return False
    env_seconds = as_number(latest.get("time_share/env")) * as_number(latest.get("time_total_s"))
    return not env_seconds > LONGEST_STEP_SECONDS * curve.steps


def _went_badly(curve: LearningCurve, found: Sequence[Symptom]) -> bool:
    return curve.has_failed_to_learn or any(symptom.name == GREEDY_GAP for symptom in found)


def _may_have_settled(curve: LearningCurve) -> bool:
    """Whether it has stopped exploring. A return also rises when a policy learns to do nothing, as that costs least."""
    entropies = curve.statistics.get("entropy", {}).values()
    has_stopped = any(0 <= values[-1] < SPENT_ENTROPY * values[0] for values in entropies)
    return has_stopped and not (curve.may_have_rivals or has_shortened_episodes(curve))


def _examined(
    run: ExperimentRun, trial: TrialRecord, curve: LearningCurve, went_badly: bool
) -> tuple[list[Symptom], str]:
    from covey.evaluation import examining  # here, since most runs have no need of an env or a policy

    assert run.spec.ranking
    shown = checkpoint_to_show(trial, *run.spec.ranking, run.spec.conditions)
    if not shown or not (went_badly or examining.ignores_observations(shown.saved.path)):
        return [], ""
    config = with_code_from(dict(trial.config), run.spec.variant(trial.origin).config)
    return examining.examined(shown.saved.path, config, curve)
