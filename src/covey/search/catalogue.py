"""Schedulers and searchers by name, for experiment files and for the journal."""

import dataclasses
import inspect
from collections.abc import Mapping
from typing import Any

from covey.common.arguments import without_effect
from covey.common.errors import ConfigError
from covey.common.wording import listed, suggestion
from covey.search.schedulers.asha import AsyncHyperBandScheduler
from covey.search.schedulers.base import FIFOScheduler, TrialScheduler
from covey.search.schedulers.hyperband import HyperBandScheduler
from covey.search.schedulers.median import MedianStoppingRule
from covey.search.schedulers.pb2 import PB2
from covey.search.schedulers.pbt import PopulationBasedTraining
from covey.search.schedulers.replay import Replay
from covey.search.schedulers.rounds import Rounds
from covey.search.searchers.base import BasicVariantGenerator, Searcher
from covey.search.searchers.bayesopt import BayesOptSearch
from covey.search.searchers.hyperopt import HyperOptSearch
from covey.search.searchers.optuna import OptunaSearch, TuneBOHB
from covey.search.searchers.stateless import StatelessSearcher

SCHEDULERS: dict[str, type[TrialScheduler]] = {
    "fifo": FIFOScheduler,
    "asha": AsyncHyperBandScheduler,
    "async_hyperband": AsyncHyperBandScheduler,
    "asynchyperband": AsyncHyperBandScheduler,
    "hyperband": HyperBandScheduler,
    "median": MedianStoppingRule,
    "median_stopping_rule": MedianStoppingRule,
    "medianstopping": MedianStoppingRule,
    "pbt": PopulationBasedTraining,
    "pb2": PB2,
    "hb_bohb": HyperBandScheduler,
    "replay": Replay,
    "rounds": Rounds,
}
SEARCHERS: dict[str, Any] = {
    "random": BasicVariantGenerator,
    "variant_generator": BasicVariantGenerator,
    "optuna": OptunaSearch,
    "hyperopt": HyperOptSearch,
    "bayesopt": BayesOptSearch,
    "bohb": TuneBOHB,
}


def _create(
    what: str, known: Mapping[str, type], offered: tuple[str, ...], name: Any, arguments: dict[str, Any]
) -> Any:
    if not (cls := known.get(str(name).lower())):
        raise ConfigError(f"There is no {what} {name!r}.{suggestion(name, offered)} There are {listed(offered)}.")
    accepted = inspect.signature(cls).parameters
    without_effect(cls.__name__, {key: value for key, value in arguments.items() if key not in accepted}, {}, accepted)
    return cls(**arguments)


def create_scheduler(scheduler: str, **kwargs: Any) -> Any:
    """By name: "asha", "hyperband", "median", "pbt", "pb2" or "fifo"."""
    return _create("scheduler", SCHEDULERS, ("asha", "hyperband", "median", "pbt", "pb2", "fifo"), scheduler, kwargs)


def create_searcher(search_alg: str, **kwargs: Any) -> Any:
    """By name: "optuna", "hyperopt", "bayesopt", "bohb" or "random"."""
    return searcher_among(SEARCHERS, search_alg, kwargs)


def searcher_among(known: Mapping[str, Any], name: str, arguments: dict[str, Any]) -> Any:
    return _create("searcher", known, ("optuna", "hyperopt", "bayesopt", "bohb", "random"), name, arguments)


def as_data(chooser: TrialScheduler | Searcher | None) -> dict[str, Any] | None:
    """Its type and arguments. For a class of the user's, the type is that class."""
    if isinstance(chooser, TrialScheduler):
        arguments = {field.name: getattr(chooser, field.name) for field in dataclasses.fields(chooser)}
        return {"type": chooser.name if type(chooser) in SCHEDULERS.values() else type(chooser), **arguments}
    is_built_in = "stored_as" in vars(type(chooser))
    if is_built_in and isinstance(chooser, StatelessSearcher):
        return {"type": chooser.stored_as, **chooser.arguments}
    if is_built_in and isinstance(chooser, OptunaSearch):
        return {"type": "optuna", "metric": chooser._metric, "mode": chooser._mode, **chooser.arguments()}
    return None if chooser is None else {"type": type(chooser)}


def own_goal(chooser: TrialScheduler | Searcher) -> tuple[str | None, str | None]:
    """The metric and mode that it was given, as against those that it took from an earlier run."""
    return (chooser._metric, chooser._mode) if isinstance(chooser, Searcher) else (chooser.metric, chooser.mode)
