"""Ray's path for these names."""

from covey.envs.batch.episodes import Episode as SingleAgentEpisode

__all__ = ["SingleAgentEpisode"]
