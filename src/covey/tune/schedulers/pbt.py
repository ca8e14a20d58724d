"""Ray's path for these names."""

from covey import ray_names
from covey.search.schedulers.pbt import PopulationBasedTraining

__all__ = ["PopulationBasedTraining"]

__getattr__ = ray_names.fallback(__name__)
