"""Having an algorithm report the measures, such as `sum(cost)`, that an experiment's goal names."""

from collections.abc import Iterable
from typing import Any

from covey.common.measures import Measure, parse_measure
from covey.common.nested import Config
from covey.envs.info_tallies import EVERYTHING, WantedInfo
from covey.search.constraints import EVALUATION, Constraint

OPTION = "info_metrics"


def with_measures(config: Config, keys: Iterable[str], constraints: Iterable[Constraint]) -> Config:
    """One trial's config, with what these result keys and constraints need added to its `info_metrics`."""
    for key in keys:
        if parse_measure(key.removeprefix(EVALUATION)):
            config = _measuring(config, key)
    for constraint in constraints:
        config = _measuring(config, constraint.stage + constraint.name.removeprefix(constraint.stage))
    return config


def _measuring(config: Config, key: str) -> Config:
    name = key.removeprefix(EVALUATION)
    evaluation = config.get("evaluation_config") or {}
    if name == key or not isinstance(evaluation, dict):
        return config | _extended(config.get(OPTION), name)
    change = _extended(evaluation.get(OPTION, config.get(OPTION)), name)
    if not change:
        return config
    return config | {"evaluation_config": evaluation | change}  # training need not pay for it


def _extended(option: Any, name: str) -> Config:
    """The change to a config's `info_metrics` that `name` needs, if any."""
    option = option or []
    if option is True:
        option = [EVERYTHING]
    if not isinstance(option, list | tuple | dict) or not all(isinstance(one, str) for one in option):
        return {}  # validation says what is wrong with it
    measures = _needed(WantedInfo(option), name)
    if not measures:
        return {}
    if isinstance(option, dict):
        return {OPTION: option | {text: measure.reduction for text, measure in measures.items()}}
    return {OPTION: list(dict.fromkeys([*option, *measures]))}


def _needed(wanted: WantedInfo, name: str) -> dict[str, Measure]:
    """Results hold a measure's value in each episode, which a constraint's interval is made from."""
    measure = parse_measure(name)
    if measure:
        # A sum is 0 even where info lacks the key, so only the last value shows that the key exists.
        last = Measure("last", measure.key)
        return {name: measure, str(last): last} if measure.reduction == "sum" else {name: measure}
    if name in wanted.stated:
        reductions = [wanted.stated[name]]
    elif wanted.reduction_of(name) == "last" and not name.endswith(("_mean", "_min", "_max")):
        reductions = ["last", "sum", "min", "max"]  # these show whether the last value is the total
    else:
        reductions = []
    return {str(Measure(reduction, name)): Measure(reduction, name) for reduction in reductions}
