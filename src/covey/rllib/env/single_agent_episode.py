"""Ray's path for these names."""

from covey import ray_names
from covey.envs.batch.episodes import Episode as SingleAgentEpisode

__all__ = ["SingleAgentEpisode"]

__getattr__ = ray_names.fallback(__name__)
