"""How the score goes with each hyperparameter."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from covey.report.text import value_text
from covey.search.searchers.optuna import quiet_optuna
from covey.search.spaces import Normal, Range
from covey.store.records import TrialRecord

LEAST_FOR_IMPORTANCE = 12
MOST_LEVELS = 8  # a number with more distinct values than this gets a continuous axis


@dataclass
class Effect:
    name: str
    places: dict[TrialRecord, float]  # each trial's value, or that value's position among `levels`
    levels: list[str]
    is_log: bool = False
    importance: float | None = None


def effects_on(scores: Mapping[TrialRecord, float], mode: str, space: Mapping[str, Any]) -> list[Effect]:
    """Most important first."""
    names = dict.fromkeys(name for trial in scores for name in trial.parameters if name != "seed")
    found = [
        _effect(name, {t: t.parameters[name] for t in scores if name in t.parameters}, space.get(name))
        for name in names
    ]
    varied = [effect for effect in found if len(set(effect.places.values())) > 1]
    shared = [effect for effect in varied if len(effect.places) == len(scores)]
    if len(shared) > 1 and len(scores) >= LEAST_FOR_IMPORTANCE and len(set(scores.values())) > 1:
        _weigh(shared, scores, mode)
    return sorted(varied, key=lambda effect: -(effect.importance or 0))


def _effect(name: str, values: dict[TrialRecord, Any], domain: Any) -> Effect:
    are_numbers = all(type(value) in (int, float) and math.isfinite(value) for value in values.values())
    if are_numbers and isinstance(domain, Range | Normal):
        return Effect(name, values, [], isinstance(domain, Range) and domain.is_log and min(values.values()) > 0)
    if are_numbers and len(set(values.values())) > MOST_LEVELS:
        ordered = sorted(values.values())
        low, middle, high = ordered[0], ordered[len(ordered) // 2], ordered[-1]
        is_log = low > 0 and high > 8 * low and abs(math.log(middle**2 / low / high)) < math.log(high / low) / 2
        return Effect(name, values, [], is_log and middle < 0.35 * high)
    levels = list(dict.fromkeys(map(value_text, sorted(values.values(), key=None if are_numbers else value_text))))
    return Effect(name, {trial: levels.index(value_text(value)) for trial, value in values.items()}, levels)


def _weigh(effects: list[Effect], scores: Mapping[TrialRecord, float], mode: str) -> None:
    """PED-ANOVA: how much the best quarter's values differ from those of all trials."""
    import optuna
    from optuna.distributions import CategoricalDistribution, FloatDistribution

    distributions: dict[str, Any] = {
        effect.name: CategoricalDistribution(range(len(effect.levels)))
        if effect.levels
        else FloatDistribution(min(effect.places.values()), max(effect.places.values()), log=effect.is_log)
        for effect in effects
    }
    with quiet_optuna(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        study = optuna.create_study(direction="minimize")
        for trial, score in scores.items():
            values = {effect.name: effect.places[trial] for effect in effects}
            loss = -score if mode == "max" else score
            study.add_trial(optuna.trial.create_trial(params=values, distributions=distributions, value=loss))
        evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=0.25)
        importances = optuna.importance.get_param_importances(study, evaluator=evaluator)
    for effect in effects:
        effect.importance = float(importances[effect.name])
