"""Ray's path for these names."""

from covey.search.schedulers.pbt import PopulationBasedTraining

__all__ = ["PopulationBasedTraining"]
