"""Ray's path for these names."""

from covey.envs.batch.episodes import Episode
from covey.envs.batch.episodes import Episode as MultiAgentEpisode
from covey.rllib.workers import RolloutWorker

__all__ = ["Episode", "MultiAgentEpisode", "RolloutWorker"]
