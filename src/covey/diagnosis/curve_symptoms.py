"""The symptoms that follow from a trial's results alone."""

import statistics

from covey.diagnosis.learning_curve import LearningCurve, Returns
from covey.diagnosis.symptom import Symptom

COLLAPSE, USELESS_CRITIC, GREEDY_GAP, NO_PROGRESS = "collapse", "useless critic", "greedy gap", "no progress"
LOST_SHARE = 0.5  # of what training had gained, for a fall to count as far
LEAST_EXPLAINED_VARIANCE = 0.05
LEAST_GREEDY_EPISODES = 3
LEAST_STEPS_WITHOUT_PROGRESS = 50_000  # healthy runs on harder envs often show none for this long


def curve_symptoms(curve: LearningCurve) -> list[Symptom]:
    found = [_collapse(curve), _useless_critic(curve), _evaluation_gap(curve)]
    return [symptom for symptom in found if symptom]


def rounded(number: float) -> str:
    return f"{number:,.0f}" if 999.5 <= abs(number) < 1e12 else f"{number:.3g}"


def _collapse(curve: LearningCurve) -> Symptom | None:
    stretches = curve.stretches()
    if not stretches or curve.may_have_rivals or curve.config.get("constraints"):  # a limit that tightens costs return
        return None
    peak, end = max(stretches, key=lambda stretch: stretch.mean), stretches[-1]
    if not peak.is_clearly_above(end):
        return None
    if start := curve.start_below(peak):
        is_far = peak.mean - end.mean > LOST_SHARE * (peak.mean - start.mean)
        is_far = is_far and (curve.began_untrained or _is_far_below(end, peak))
    else:
        is_far = not curve.began_untrained and _is_far_below(end, peak)
    if not is_far:
        return None
    advice = "Lower the learning rate or let it decay, or learn from larger batches."
    if not curve.evaluations:
        advice += " Evaluating during training keeps the best weights."
    return Symptom(
        COLLAPSE,
        f"Learning collapsed after a peak: the {peak.episodes:,} episodes before step {peak.steps:,} had a mean return "
        f"of {rounded(peak.mean)}, and the last {end.episodes:,} had {rounded(end.mean)}.",
        advice,
    )


def _is_far_below(low: Returns, high: Returns) -> bool:
    """For where no gain of training gives a scale."""
    return high.mean - low.mean > max(high.deviation, LOST_SHARE * min(abs(high.mean), abs(low.mean)))


def _useless_critic(curve: LearningCurve) -> Symptom | None:
    if not curve.has_failed_to_learn or not curve.stretches()[-1].deviation:  # equal returns leave nothing to explain
        return None
    for policy, values in curve.statistics.get("vf_explained_var", {}).items():
        explained = _late_median(values)
        if explained >= LEAST_EXPLAINED_VARIANCE or not any(values):  # it is always 0 without a critic
            continue
        advice = (
            "Check that the observation shows what the reward depends on, and that the learning rate lets the critic "
            "move. If the reward is mostly luck, lower gamma or learn from larger batches."
        )
        if _late_median(curve.statistics.get("vf_clipped_share", {}).get(policy, [0.0])) > 0.5:
            advice = "Leave vf_clip_param out, since it takes the critic's gradient away."
        return Symptom(
            USELESS_CRITIC,
            f"The critic explains nothing: its explained variance was {explained:.2f} in the last quarter of training, "
            "where 1 is a perfect forecast.",
            advice,
        )
    return None


def _late_median(values: list[float]) -> float:
    return statistics.median(values[len(values) * 3 // 4 :])


def _evaluation_gap(curve: LearningCurve) -> Symptom | None:
    """Whether even the best of the evaluations during training is far below training's own episodes."""
    if not curve.evaluations:
        return None
    best = max(curve.evaluations, key=lambda evaluation: evaluation.mean)
    changes = curve.config.get("evaluation_config") or {}
    is_same_env = not any(changes.get(key) for key in ("env", "env_config", "horizon"))
    if curve.has_cut_evaluations and may_be_cut_early(curve, best):
        return None
    return greedy_gap(curve, best, curve.evaluations[-1].steps, is_same_env)


def may_be_cut_early(curve: LearningCurve, greedy: Returns) -> bool:
    """Whether episodes that were cut had less time than training's, so that their returns cannot be compared."""
    return greedy.mean_length < max(curve.lengths, default=0)


def greedy_gap(curve: LearningCurve, greedy: Returns, steps: int, is_same_env: bool = True) -> Symptom | None:
    """Compares greedy episodes with those that training played just before it had taken `steps`."""
    stretches = curve.stretches(steps)
    if not stretches or curve.has_agents or greedy.episodes < LEAST_GREEDY_EPISODES:
        return None
    training = stretches[-1]
    if not training.is_clearly_above(greedy):
        return None
    start = curve.start_below(training) if curve.began_untrained else None
    if start and training.mean - greedy.mean <= LOST_SHARE * (training.mean - start.mean):
        return None
    if not start and not _is_far_below(greedy, training):
        return None
    advice = (
        "The policy relies on its random draws, perhaps to get out of loops. Act with explore=True, or train for "
        "longer with less exploration at the end. If different states look alike, give it memory."
    )
    if not is_same_env:
        advice = (
            "Evaluation has other env settings than training. Play the policy under training's, to tell whether "
            "those or the greedy actions are the cause."
        )
    return Symptom(
        GREEDY_GAP,
        f"Greedy play is far worse than training's: its mean return is {rounded(greedy.mean)} over "
        f"{greedy.episodes:,} episodes, against {rounded(training.mean)} with exploration.",
        advice,
    )


def no_progress(curve: LearningCurve) -> Symptom | None:
    """What is left to say of a run that did not learn, when no cause has shown."""
    if curve.steps < LEAST_STEPS_WITHOUT_PROGRESS or not curve.has_failed_to_learn:
        return None
    if curve.has_agents or curve.config.get("constraints"):  # a game's total, or a return under a limit, need not rise
        return None
    first, *_, last = curve.stretches()
    return Symptom(
        NO_PROGRESS,
        f"The return did not clearly rise in {curve.steps:,} steps: its mean was {rounded(first.mean)} at first, and "
        f"{rounded(last.mean)} at the end.",
        "No cause has shown. Train for longer, or let covey auto choose the settings.",
    )
