"""Schedulers, under Ray's names."""

from covey.compat.ray import ray_names
from covey.search.catalogue import create_scheduler
from covey.search.schedulers.asha import ASHAScheduler, AsyncHyperBandScheduler
from covey.search.schedulers.base import FIFOScheduler, TrialScheduler
from covey.search.schedulers.hyperband import HyperBandScheduler
from covey.search.schedulers.median import MedianStoppingRule
from covey.search.schedulers.pb2 import PB2
from covey.search.schedulers.pbt import PopulationBasedTraining

__all__ = [
    "PB2",
    "ASHAScheduler",
    "AsyncHyperBandScheduler",
    "FIFOScheduler",
    "HyperBandForBOHB",
    "HyperBandScheduler",
    "MedianStoppingRule",
    "PopulationBasedTraining",
    "TrialScheduler",
    "create_scheduler",
]

HyperBandForBOHB = HyperBandScheduler

__getattr__ = ray_names.fallback(__name__)
