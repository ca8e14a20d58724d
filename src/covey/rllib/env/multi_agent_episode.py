"""Ray's path for these names."""

from covey.envs.agents.episode import AgentsEpisode as MultiAgentEpisode

__all__ = ["MultiAgentEpisode"]
