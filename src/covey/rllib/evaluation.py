"""Ray's path for these names."""

from covey.rl.episodes import Episode
from covey.rl.episodes import Episode as MultiAgentEpisode
from covey.rllib.workers import RolloutWorker

__all__ = ["Episode", "MultiAgentEpisode", "RolloutWorker"]
