"""Which of a run's symptoms are told, and in what order."""

from collections.abc import Iterable

from covey.diagnosis.curve_symptoms import COLLAPSE, GREEDY_GAP, NO_PROGRESS, USELESS_CRITIC
from covey.diagnosis.learning_curve import LearningCurve
from covey.diagnosis.play_symptoms import AT_BOUNDS, ONE_ACTION, UNFAMILIAR_DATA
from covey.diagnosis.symptom import Symptom

HIDDEN_STATE, TIME_LIMIT, OUT_OF_SCALE = "hidden state", "time limit as termination", "field out of scale"
_NO_REWARD = "constant reward", "reward never seen"
IDLE_ACTIONS = "actions change nothing"
_NOTHING_TO_LEARN = IDLE_ACTIONS, *_NO_REWARD
_ORDER = (
    *(*_NOTHING_TO_LEARN, HIDDEN_STATE, TIME_LIMIT, OUT_OF_SCALE, "constant field"),
    *(UNFAMILIAR_DATA, COLLAPSE, AT_BOUNDS, ONE_ACTION, GREEDY_GAP, USELESS_CRITIC, NO_PROGRESS),
)
# By symptom: those that follow from it, and whose advice would then mislead.
_CONSEQUENCES = {
    **dict.fromkeys(_NOTHING_TO_LEARN, (AT_BOUNDS, ONE_ACTION, GREEDY_GAP, USELESS_CRITIC)),
    UNFAMILIAR_DATA: (AT_BOUNDS, ONE_ACTION, GREEDY_GAP),
    COLLAPSE: (GREEDY_GAP, USELESS_CRITIC),
}


def in_order(symptoms: Iterable[Symptom]) -> list[Symptom]:
    """Each once, the most basic cause first, without those that another explains."""
    found = list(dict.fromkeys(symptoms))
    names = {symptom.name for symptom in found}
    explained = {consequence for name in names for consequence in _CONSEQUENCES.get(name, ())}
    if names != {NO_PROGRESS}:
        explained.add(NO_PROGRESS)
    places = {name: place for place, name in enumerate(_ORDER)}
    kept = [symptom for symptom in found if symptom.name not in explained]
    return sorted(kept, key=lambda symptom: places.get(symptom.name, 0))


def joined(first: Iterable[Symptom], second: Iterable[Symptom]) -> list[Symptom]:
    """Of two examinations of one run. Where both found a symptom, the first one's figures stand for it."""
    found = list(first)
    names = {symptom.name for symptom in found}
    return in_order(found + [symptom for symptom in second if symptom.name not in names])


def that_apply(
    env_symptoms: Iterable[Symptom], has_memory: bool, normalizes_observations: bool, curve: LearningCurve
) -> list[Symptom]:
    """Of an env's symptoms, those that may have held this policy back."""
    found = list(env_symptoms)
    if curve.has_learned:  # only these two cap what can be learned, where the others would have prevented it
        found = [symptom for symptom in found if symptom.name in (HIDDEN_STATE, TIME_LIMIT)]
    if curve.returns and curve.usual_return_share < 0.5:  # training has had the rewards that random play missed
        found = [symptom for symptom in found if symptom.name not in _NO_REWARD]
    if has_memory:
        found = [symptom for symptom in found if symptom.name != HIDDEN_STATE]
    if has_memory and curve.has_learned:  # it can tell the time by itself
        found = [symptom for symptom in found if symptom.name != TIME_LIMIT]
    if normalizes_observations:
        found = [symptom for symptom in found if symptom.name != OUT_OF_SCALE]
    return found
