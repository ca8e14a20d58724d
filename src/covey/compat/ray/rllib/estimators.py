"""RLlib's `off_policy_estimation_methods`, as covey's estimates from a log under RLlib's names and result keys."""

import dataclasses
import math
from collections.abc import Iterator, Mapping
from typing import Any

from covey.common.errors import ConfigError, OptionError
from covey.common.nested import Config, Metrics, flatten, is_same
from covey.common.notices import notify
from covey.common.wording import brief, listed
from covey.compat.ray.rllib import data_options, options
from covey.experiment.result_keys import ResultKeys
from covey.rl.estimates.figures import DOUBLY_ROBUST, FITTED_Q, IMPORTANCE_SAMPLING, UNKNOWN, Estimates, Interval
from covey.trials.estimate_results import ESTIMATE

OPTION, RESULT = "off_policy_estimation_methods", "off_policy_estimator"
HALF_WIDTH = 1.96  # of a 95% interval, in standard errors
LEAST_BEHAVIOR = 1e-8  # that RLlib's v_gain divides by


class _OnlyAName:
    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        raise ConfigError(
            f"{type(self).__name__} only names a method in {OPTION}. To judge a checkpoint by a log, call "
            "covey.estimate(checkpoint, data)."
        )


class ImportanceSampling(_OnlyAName):
    """It stands for the weighted kind, since the plain kind's variance has no useful bound."""


class WeightedImportanceSampling(_OnlyAName):
    """Weighted importance sampling, per decision."""


class DirectMethod(_OnlyAName):
    """Fitted Q evaluation."""


class DoublyRobust(_OnlyAName):
    """Fitted Q evaluation, corrected by importance sampling."""


class FQETorchModel(_OnlyAName):
    """RLlib's model for the last two. covey chooses its own."""


_METHODS = {
    **dict.fromkeys(("ImportanceSampling", "is", "WeightedImportanceSampling", "wis"), IMPORTANCE_SAMPLING),
    **dict.fromkeys(("DirectMethod", "dm"), FITTED_Q),
    **dict.fromkeys(("DoublyRobust", "dr"), DOUBLY_ROBUST),
}
_OF_PLAYING = sorted(options.SUPPORTED["evaluation"].keys() - {"evaluation_config", "evaluation_interval"})


def with_names(value: Any) -> Any:
    """The option's value with these classes by their names, so that a stored config holds no code."""
    if isinstance(value, Mapping):
        return {key: with_names(item) for key, item in value.items()}
    return value.__name__ if isinstance(value, type) and issubclass(value, _OnlyAName) else value


def _type_of(own: Any) -> str:
    """Without the module that a class's path may begin with."""
    kind = own.get("type") if isinstance(own, Mapping) else None
    return kind.rpartition(".")[2] if isinstance(kind, str) else ""


def methods_in(config: Config) -> dict[str, str]:
    """covey's name for each method, by the user's."""
    given = with_names(config.get(OPTION)) or {}
    if not isinstance(given, Mapping) or not all(_type_of(own) in _METHODS for own in given.values()):
        raise OptionError(
            f"{OPTION} must name a type for each method, as in {{'dr': {{'type': DoublyRobust}}}}. The types are "
            f"{listed(name for name in _METHODS if not name.islower())}; got {brief(given)}.",
            OPTION,
        )
    return {name: _METHODS[_type_of(own)] for name, own in given.items()}


def plays_env(config: Config) -> bool:
    """Whether evaluation does. With estimators it reads a log, as in RLlib, unless its input is "sampler"."""
    overrides = config.get("evaluation_config")
    if not config.get(OPTION):
        return True
    return isinstance(overrides, Mapping) and is_same(overrides.get("input", overrides.get("input_")), "sampler")


def translate(given: Config, defaults: Config) -> Iterator[str]:
    """Ask for an estimate at each evaluation, from evaluation's own input or else from held-out episodes."""
    methods, is_played = methods_in(given), plays_env(given)
    written = given.pop(OPTION, None)
    if not methods:
        return
    if not data_options.names_data(given.get("input")):
        raise OptionError(
            f"{OPTION} needs a run that learns from a data set, under input_. To judge another run's checkpoint by a "
            "log, use `covey eval CHECKPOINT --data LOG`.",
            OPTION,
        )
    if given.get("custom_evaluation_function"):
        raise OptionError(f"custom_evaluation_function takes the place of {OPTION}. Give one of them.", OPTION)
    for name, own in written.items():
        yield from _remarks_on_method(name, own)
    interval = given.get("evaluation_interval")
    if not (interval or given.get("estimate_interval")):
        raise OptionError(f"{OPTION} needs evaluation_interval, the iterations between two estimates.", OPTION)
    given["estimate_interval"] = given.get("estimate_interval") or interval
    if is_played:
        return
    given["evaluation_interval"] = None
    if idle := [key for key in _OF_PLAYING if key in given and not is_same(given.pop(key), defaults[key])]:
        yield f"{listed(idle)} has no effect, since evaluation reads a log and plays no env."
    yield from _take_evaluations_input(given)


def _remarks_on_method(name: str, own: Config) -> Iterator[str]:
    if own.get("epsilon_greedy"):
        raise OptionError(f"{name!r} has epsilon_greedy, but covey estimates for the greedy policy only.", OPTION)
    if idle := [key for key in own if key not in ("type", "epsilon_greedy")]:
        yield f"In {OPTION}, {listed(idle)} has no effect: covey's estimators take no options."
    if _type_of(own) in ("ImportanceSampling", "is"):
        yield f"{name!r} reports weighted importance sampling, since the plain kind's variance has no useful bound."


def _take_evaluations_input(given: Config) -> Iterator[str]:
    overrides = dict(given.get("evaluation_config") or {})
    own = {"input": overrides.pop("input", None), "input_config": dict(overrides.pop("input_config", None) or {})}
    own["input"] = overrides.pop("input_", own["input"])
    given["evaluation_config"] = overrides
    is_trained_on = all(is_same(own[key] or None, given.get(key) or None) for key in own)
    if own["input"] is not None and not is_trained_on:
        yield from data_options.translate(own)
        given["estimate_data"] = own["input"]


def _spread(interval: Interval, episodes: int) -> float:
    """The standard deviation that episodes' returns would have, if their mean had this interval."""
    return (interval.high - interval.low) / (2 * HALF_WIDTH) * math.sqrt(episodes)


def _figures(found: Estimates, method: str) -> Metrics:
    target, behavior = found.methods[method].policy if method in found.methods else UNKNOWN, found.log
    return {
        "v_behavior": behavior.value,
        "v_behavior_std": _spread(behavior, found.episodes),
        "v_target": target.value,
        "v_target_std": _spread(target, found.episodes),
        "v_target_low": target.low,
        "v_target_high": target.high,
        "v_gain": target.value / max(behavior.value, LEAST_BEHAVIOR),
        "v_delta": target.value - behavior.value,
    }


def metrics(config: Config, found: Estimates) -> Metrics:
    """What an evaluation's results gain. A figure that the log cannot tell is NaN, and a notice says why."""
    methods = methods_in(config)
    for name, method in methods.items():
        if found.is_usable and method not in found.methods:
            why = found.obstacle or found.left_out[method]
            notify(f"The estimator {name!r} cannot tell the policy's return: {why}.", topic=f"estimator {name}")
    return {RESULT: {name: _figures(found, method) for name, method in methods.items()}}


def with_result_keys(keys: ResultKeys, config: Config) -> ResultKeys:
    if not (methods := methods_in(config)):
        return keys
    figures = _figures(Estimates.none(""), FITTED_Q)
    own = flatten({"evaluation": {RESULT: dict.fromkeys(methods, figures)}})
    if plays_env(config):
        return dataclasses.replace(keys, known=keys.known.union(own))
    known = frozenset(key for key in keys.known if not key.startswith("evaluation/")).union(own)
    absent = {prefix: why for prefix, why in keys.absent.items() if prefix != "evaluation/"}
    gates = {**keys.gates, "evaluation/": f"{ESTIMATE}/episodes"}
    return dataclasses.replace(keys, known=known, absent=absent, gates=gates)
