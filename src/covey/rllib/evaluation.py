"""Ray's path for these names."""

from covey.rl.episodes import Episode,Episode as MultiAgentEpisode
from covey.rllib.workers import RolloutWorker

__all__ = ['Episode', 'MultiAgentEpisode', 'RolloutWorker']
