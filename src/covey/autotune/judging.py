"""After the last round of `covey.auto`: judge the best checkpoint on new episodes, and leave the results."""

import os
from typing import Any, NamedTuple

from covey.autotune import aiming, step_budget, winner
from covey.autotune.course import Course
from covey.autotune.leaders import Candidate, Ranking, origin_of, winner_of
from covey.autotune.pacing import steps_taken
from covey.autotune.winner import AutoResult
from covey.common.errors import TuneError
from covey.common.wording import listed
from covey.diagnosis.symptom import Symptom
from covey.evaluation.diagnosing import diagnose_winner
from covey.evaluation.evaluate import VERDICT_SEED, Conditions, evaluated
from covey.evaluation.playing import TimeLimit
from covey.experiment.spec import ExperimentSpec
from covey.report.confirmation import FOLDER, CheckpointConfirmation
from covey.report.evaluation import RETURN, Evaluation, label_of, save_evaluation
from covey.report.html.page import write_report
from covey.report.symptoms import symptom_lines
from covey.report.text import interval_text
from covey.search.ranking import require_mode
from covey.search.statistics import mean_estimate
from covey.store import values
from covey.store.experiment import StoredExperiment

FEWEST_RANDOM_EPISODES = 10


class Judged(NamedTuple):
    result: AutoResult
    lines: list[tuple[str, str]]


def _winner(stored: StoredExperiment, ranking: Ranking) -> Candidate:
    trials = list(stored.trials.values())
    newest = (Candidate(trial, trial.checkpoints[-1]) for trial in trials if trial.checkpoints and not trial.failure)
    if found := winner_of(trials, ranking) or next(newest, None):
        return found
    failure = next((trial.failure for trial in trials if trial.failure), None)
    raise TuneError(
        f"No trial got to a checkpoint. {f'The first that failed:{os.linesep}{failure}' if failure else ''}".strip()
    )


def _verdict(
    course: Course, policy: os.PathLike[str], config: Any, baseline: Any, held_out: Any, limit: TimeLimit
) -> Evaluation:
    how = Conditions(
        env_config=held_out,
        episodes=step_budget.verdict_episodes(course.steps) if course.steps else course.episodes,
        seed=VERDICT_SEED,
        max_steps=course.longest_episode,
        time_limit=limit,
        policy_share=course.episode_seconds / (course.episode_seconds + course.baseline_seconds),
        known=config,
    )
    return evaluated(policy, baseline, aiming.judged_by(how, course))


def _no_better_than_chance(course: Course, evaluation: Evaluation, held_out: Any) -> str:
    """A flat curve would else pass for one that has levelled off."""
    if len(course.random_returns) < FEWEST_RANDOM_EPISODES or held_out or course.goal.get("constraints"):
        return ""
    by_chance = mean_estimate(course.random_returns)
    if evaluation.metric != RETURN or evaluation.mode != "max" or evaluation.means[RETURN].value > by_chance.high:
        return ""
    return f"It is not clearly better than random play, whose mean return is {interval_text(by_chance)}."


def _about_training(stored: StoredExperiment, course: Course, recipe: str, steps: int) -> list[tuple[str, str]]:
    rivals = [name for name in course.recipes if name != recipe]
    training, selecting = steps_taken(stored.trials.values())
    text = f"{steps:,} steps went into this policy"
    if training > steps:
        text += f", of {training:,} in all trials"
    if course.steps:
        text += f". Choosing it took {selecting:,}, and all before training about {course.steps.before_training:,}"
    return [("Recipe", recipe + (f", chosen over {listed(rivals)}" if rivals else "")), ("Trained", text)]


def judge(
    spec: ExperimentSpec, stored: StoredExperiment, course: Course, baseline: Any, held_out: Any, limit: TimeLimit
) -> Judged:
    assert spec.ranking
    (metric, mode), folder = spec.ranking, stored.folder
    best = _winner(stored, spec.ranking)
    results, origin = winner.descent(stored, best), origin_of(stored, best)
    config, changes = winner.timetable(results, spec.variant(origin).config)
    policy = winner.keep_policy(best.saved.path, folder)
    settings_file = winner.write_settings(spec.kind.name, config, changes, folder)
    evaluation = _verdict(course, policy, config, baseline, held_out, limit)
    if not course.goal:
        evaluation.judge_by(spec.ranking, spec.constraints)
    symptoms = diagnose_winner(folder, results, evaluation, [Symptom(**symptom) for symptom in course.symptoms])
    outlook = winner.outlook(results, metric, require_mode(mode), label_of(metric), is_healthy=not symptoms)
    about = {
        "trial_id": best.trial.trial_id,
        "score": require_mode(mode) * best.score if best.saved.merit else None,
        "metric": metric,
        "config": values.encode(config),
        "outlook": _no_better_than_chance(course, evaluation, held_out) or outlook,
    }
    save_evaluation(evaluation, folder / FOLDER, winner=about)
    confirmation, recipes = CheckpointConfirmation(folder / FOLDER), course.recipes or [spec.kind.name]
    result = AutoResult(
        path=folder,
        confirmation=confirmation,
        config=config,
        changes=changes,
        checkpoint=policy,
        config_file=settings_file,
        report=write_report(stored),
        algorithm=spec.kind.name,
        evaluation=evaluation,
        recipe=recipes[origin if origin < len(recipes) else 0],
        steps=sum(row["num_env_steps_sampled_this_iter"] for row in results),
        symptoms=symptoms,
    )
    lines = [line for line in confirmation.lines() if line[0] != "Saved"]
    lines[1:1] = symptom_lines(symptoms)  # right below the verdict
    return Judged(result, lines + _about_training(stored, course, result.recipe, result.steps))
