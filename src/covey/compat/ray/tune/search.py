"""Searchers, under Ray's names and with Ray's methods for saving them."""

from collections.abc import Mapping, Sequence
from typing import Any

from covey.common.nested import Config
from covey.common.notices import notify
from covey.compat.ray import ray_names
from covey.compat.ray.tune.config_space import from_config_space, is_config_space
from covey.compat.ray.tune.searcher_files import SavedResults, Searcher, Wrapping
from covey.search import catalogue
from covey.search.searchers import base, bayesopt, hyperopt, optuna
from covey.search.searchers.base import BasicVariantGenerator
from covey.search.searchers.bayesopt import INERT_ARGUMENTS as INERT_ARGUMENTS  # the scan looks for them here

__all__ = [
    "BasicVariantGenerator",
    "BayesOptSearch",
    "ConcurrencyLimiter",
    "HyperOptSearch",
    "OptunaSearch",
    "Repeater",
    "Searcher",
    "TuneBOHB",
    "create_searcher",
]


class OptunaSearch(SavedResults, optuna.OptunaSearch):
    __doc__ = optuna.OptunaSearch.__doc__
    stored_as = "optuna"


class HyperOptSearch(SavedResults, hyperopt.HyperOptSearch):
    __doc__ = hyperopt.HyperOptSearch.__doc__
    stored_as = "hyperopt"


class BayesOptSearch(SavedResults, bayesopt.BayesOptSearch):
    __doc__ = bayesopt.BayesOptSearch.__doc__
    stored_as = "bayesopt"


class ConcurrencyLimiter(Wrapping, base.ConcurrencyLimiter):
    __doc__ = base.ConcurrencyLimiter.__doc__


class Repeater(Wrapping, base.Repeater):
    __doc__ = base.Repeater.__doc__


def TuneBOHB(
    space: Any = None,
    bohb_config: Mapping[str, Any] | None = None,
    metric: str | None = None,
    mode: str | None = None,
    points_to_evaluate: Sequence[Config] | None = None,
    seed: int | None = None,
    max_concurrent: int = 0,
) -> OptunaSearch | ConcurrencyLimiter:
    """BOHB's model is a multivariate TPE, so this is Optuna's. `space` may be a ConfigurationSpace."""
    if bohb_config:
        notify("bohb_config has no effect: it sets up HpBandSter's model, and TuneBOHB's is Optuna's.")
    if is_config_space(space):
        space = from_config_space(space)
    searcher = OptunaSearch(space, metric, mode, points_to_evaluate, seed=seed)
    return ConcurrencyLimiter(searcher, max_concurrent) if max_concurrent else searcher


_BY_NAME = {"optuna": OptunaSearch, "hyperopt": HyperOptSearch, "bayesopt": BayesOptSearch, "bohb": TuneBOHB}


def create_searcher(search_alg: str, **kwargs: Any) -> Any:
    """By name: "optuna", "hyperopt", "bayesopt", "bohb" or "random"."""
    return catalogue.searcher_among(catalogue.SEARCHERS | _BY_NAME, search_alg, kwargs)


__getattr__ = ray_names.fallback(__name__)
