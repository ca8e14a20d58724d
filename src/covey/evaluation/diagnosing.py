"""An evaluation's symptoms in the light of the training that led to it."""

from collections.abc import Iterable, Sequence
from itertools import takewhile
from pathlib import Path

from covey.common.errors import StorageError
from covey.common.nested import Metrics
from covey.diagnosis.causes import in_order, joined, that_apply
from covey.diagnosis.curve_symptoms import curve_symptoms, greedy_gap, may_be_cut_early, no_progress
from covey.diagnosis.learning_curve import LearningCurve, Returns
from covey.diagnosis.play_symptoms import UNFAMILIAR_DATA, play_symptoms
from covey.diagnosis.symptom import Symptom
from covey.report.evaluation import LENGTH, RETURN, Evaluation
from covey.report.symptoms import Diagnosis, save_diagnosis
from covey.rl.checkpoint import Stored, read_checkpoint
from covey.store.records import read_results


def curve_behind(stored: Stored) -> LearningCurve:
    """Of the training up to a checkpoint. It is empty unless that still lies in its trial's folder."""
    results = (result for result, _ in read_results(stored.folder.parent))
    iteration = stored.manifest["iteration"]
    try:
        curve = LearningCurve.of(takewhile(lambda result: result["training_iteration"] <= iteration, results))
    except (StorageError, OSError):  # the episodes are worth reporting without it
        return LearningCurve()
    return curve if curve.steps == stored.state["counters"]["env_steps"] else LearningCurve()


def evaluation_symptoms(evaluation: Evaluation, curve: LearningCurve) -> list[Symptom]:
    found = [symptom for play in evaluation.plays for symptom in play_symptoms(play, curve)]
    greedy = Returns.of([row[RETURN] for row in evaluation.episodes], [row[LENGTH] for row in evaluation.episodes])
    is_comparable = evaluation.is_like_training and not (evaluation.caveats and may_be_cut_early(curve, greedy))
    if is_comparable and (gap := greedy_gap(curve, greedy, curve.steps)):
        found.append(gap)
    elif evaluation.is_like_training and curve.has_learned:  # good play may go where exploring seldom did
        found = [symptom for symptom in found if symptom.name != UNFAMILIAR_DATA]
    return in_order(found)


def env_symptoms_for(stored: Stored, symptoms: Sequence[Symptom], curve: LearningCurve) -> list[Symptom]:
    """Those of an env's symptoms that may have held the checkpoint's policies back."""
    descriptions = [stored.description(name) for name in stored.state.get("trained") or stored.state["policies"]]
    has_memory = all(description.layout.has_memory for description in descriptions)
    normalizes = all(description.filters_observations for description in descriptions)
    return that_apply(symptoms, has_memory, normalizes, curve)


def diagnose_winner(
    folder: Path, results: Iterable[Metrics], evaluation: Evaluation, env_symptoms: Sequence[Symptom]
) -> list[Symptom]:
    """All symptoms of a run, the most basic cause first. They are stored in `folder`, and set on `evaluation`.

    It takes no env step. `results` are those that led to the evaluated weights, and `env_symptoms` are what random
    play has shown. Of those, it leaves out the ones that cannot have held this policy back.
    """
    curve = LearningCurve.of(results)
    found = joined(evaluation_symptoms(evaluation, curve), curve_symptoms(curve))
    found += env_symptoms_for(read_checkpoint(evaluation.checkpoint), env_symptoms, curve)
    if not found and (symptom := no_progress(curve)):
        found.append(symptom)
    evaluation.symptoms = in_order(found)
    save_diagnosis(Diagnosis(evaluation.symptoms), folder)
    return evaluation.symptoms
