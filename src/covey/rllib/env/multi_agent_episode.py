"""Ray's path for these names."""

from covey import ray_names
from covey.envs.agents.episode import AgentsEpisode as MultiAgentEpisode

__all__ = ["MultiAgentEpisode"]

__getattr__ = ray_names.fallback(__name__)
