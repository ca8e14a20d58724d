"""Ray's path for these names."""

from covey import ray_names
from covey.envs.batch.episodes import Episode
from covey.envs.batch.episodes import Episode as MultiAgentEpisode
from covey.rllib.workers import RolloutWorker, WorkerSet, collect_episodes, collect_metrics, summarize_episodes

__all__ = [
    "Episode",
    "MultiAgentEpisode",
    "RolloutWorker",
    "WorkerSet",
    "collect_episodes",
    "collect_metrics",
    "summarize_episodes",
]

__getattr__ = ray_names.fallback(__name__)
