"""The symptoms in what a policy did and saw. Which of its habits are faults depends on how its training went."""

from covey.common.wording import counted
from covey.diagnosis.learning_curve import LearningCurve
from covey.diagnosis.play import Play
from covey.diagnosis.symptom import Symptom

ONE_ACTION, AT_BOUNDS, UNFAMILIAR_DATA = "one action", "at bounds", "unfamiliar data"
LEAST_STEPS = 20
LEAST_USUAL_SHARE, LEAST_BOUND_SHARE = 0.98, 0.9
MOST_NAMED_FIELDS = 2


def play_symptoms(play: Play, curve: LearningCurve) -> list[Symptom]:
    """`curve` is of the training up to these weights. It is empty if that is not known."""
    if play.steps < LEAST_STEPS:
        return []
    found = [_habit(play, curve), unfamiliar_data(play)]
    return [symptom for symptom in found if symptom]


def has_shortened_episodes(curve: LearningCurve) -> bool:
    """Whether episodes came to end sooner, as they do when one action is simply the way to a goal."""
    rise = curve.rise()
    if rise is None:
        return False
    start, end = rise
    return end.mean_length < 0.9 * start.mean_length


def _habit(play: Play, curve: LearningCurve) -> Symptom | None:
    who = f"The policy {play.policy!r}" if play.policy else "The policy"
    steps = counted(play.steps, "greedy step")
    if curve.has_failed_to_learn and play.bound_share >= LEAST_BOUND_SHARE:
        return Symptom(
            AT_BOUNDS,
            f"{who} sits at its bounds: {play.bound_share:.0%} of its continuous values lay at one, over {steps}.",
            "Lower the learning rate, and normalise the observations. If the best actions lie beyond the bounds, "
            "widen the action space.",
        )
    if curve.has_failed_to_learn and play.usual_share >= LEAST_USUAL_SHARE:
        return Symptom(
            ONE_ACTION,
            f"{who} always takes one action: it chose {play.usual_action} in {play.usual_share:.0%} of {steps}.",
            _advice_on_one_action(curve),
        )
    if play.never_varied and not has_shortened_episodes(curve):
        return Symptom(
            ONE_ACTION,
            f"{who} always takes one action: it chose {play.usual_action} in all of {steps}, whatever it observed.",
            "Unless a constant rule is best here, it has settled too early. Explore more, as PPO does with "
            "novelty=True, or lower what the other actions cost at first.",
        )
    return None


def _advice_on_one_action(curve: LearningCurve) -> str:
    if curve.usual_return_share == 1:
        return "Every episode of training earned the same, so it had nothing to learn from. Run covey check on the env."
    entropies = curve.statistics.get("entropy", {}).values()
    if entropies and all(abs(values[-1] - values[0]) < 0.05 * abs(values[0]) for values in entropies):
        return (
            "It explores as widely as at first, so it has hardly begun. Train for longer, or raise the learning rate."
        )
    return "Lower the learning rate or explore more, and check that the observation tells when another action pays."


def unfamiliar_data(play: Play) -> Symptom | None:
    if not play.unfamiliar or play.steps < LEAST_STEPS:
        return None
    fields = "; ".join(play.unfamiliar[:MOST_NAMED_FIELDS])
    if (others := len(play.unfamiliar) - MOST_NAMED_FIELDS) > 0:
        fields += f"; and likewise for {counted(others, 'other field')}"
    whose = f" for {play.policy!r}" if play.policy else ""
    return Symptom(
        UNFAMILIAR_DATA,
        f"The evaluation data is outside what training saw{whose}: {fields}.",
        "Train on data that covers such values, or show the policy ratios and differences that carry over.",
    )
