"""Ray's path for these names."""

from covey.rl.episodes import Episode as SingleAgentEpisode

__all__ = ["SingleAgentEpisode"]
