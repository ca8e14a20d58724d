"""Searchers, under Ray's names."""

from covey.common.errors import ConfigError
from covey.search.catalogue import create_searcher
from covey.search.searchers.base import BasicVariantGenerator, ConcurrencyLimiter, Searcher
from covey.search.searchers.optuna import OptunaSearch

__all__ = ["BasicVariantGenerator", "ConcurrencyLimiter", "OptunaSearch", "Searcher", "create_searcher"]


def __getattr__(name: str) -> object:
    if name == "Repeater":
        raise ConfigError("covey has no Repeater. Pass num_seeds to TuneConfig or tune.run, with any searcher.")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
