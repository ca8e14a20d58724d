"""Ray's path for these names."""

from covey.search.searchers.optuna import OptunaSearch

__all__ = ["OptunaSearch"]
