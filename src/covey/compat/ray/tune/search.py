"""Searchers, under Ray's names."""

from covey.compat.ray import ray_names
from covey.search.catalogue import create_searcher
from covey.search.searchers.base import BasicVariantGenerator, ConcurrencyLimiter, Repeater, Searcher
from covey.search.searchers.bayesopt import BayesOptSearch
from covey.search.searchers.hyperopt import HyperOptSearch
from covey.search.searchers.optuna import OptunaSearch, TuneBOHB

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

__getattr__ = ray_names.fallback(__name__)
