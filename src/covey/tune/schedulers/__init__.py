"""Schedulers, under Ray's names."""

from covey.common.errors import ConfigError
from covey.search.catalogue import create_scheduler
from covey.search.schedulers.asha import ASHAScheduler, AsyncHyperBandScheduler
from covey.search.schedulers.base import FIFOScheduler, TrialScheduler
from covey.search.schedulers.hyperband import HyperBandScheduler
from covey.search.schedulers.median import MedianStoppingRule
from covey.search.schedulers.pbt import PopulationBasedTraining

__all__ = [
    "ASHAScheduler",
    "AsyncHyperBandScheduler",
    "FIFOScheduler",
    "HyperBandScheduler",
    "MedianStoppingRule",
    "PopulationBasedTraining",
    "TrialScheduler",
    "create_scheduler",
]

_INSTEAD = {
    "PB2": "PopulationBasedTraining",
    "PopulationBasedTrainingReplay": "results.confirm(), which replays the winner's schedule",
    "HyperBandForBOHB": "ASHAScheduler with OptunaSearch",
    "ResourceChangingScheduler": "any scheduler: spare CPUs are dealt out whenever a trial starts or goes on",
}


def __getattr__(name: str) -> object:
    if name in _INSTEAD:
        raise ConfigError(f"covey has no {name}. Use {_INSTEAD[name]}.")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
