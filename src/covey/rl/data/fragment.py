"""What workers hand to the learner."""

from typing import NamedTuple

from covey.common.arrays import Array, Doubles, Floats, Ints
from covey.envs.batch.protocol import EpisodeSummary

DEFAULT_POLICY = "default_policy"


class Fragment(NamedTuple):
    """One policy's rows from one worker, in time order within each slot, one slot after another.

    Observations are the network's inputs, or for a replay buffer single raw frames.
    """

    records: Floats  # each row: the observation, the action mask, the action
    rewards: Doubles
    endings: Array
    spans: Ints  # for each slot: its rows, and how many steps into its episode the first is
    truncated_observations: Floats  # what followed each TRUNCATED row
    last_observations: Floats  # for each slot: what followed its last row, if that is CUT
    moments: Doubles | None  # of the raw observations, if they are filtered


class Sample(NamedTuple):
    """One worker's part of a round."""

    fragments: dict[str, Fragment]  # by policy
    env_steps: int
    episodes: list[EpisodeSummary]
    restarts: int
    seconds: float
    inference_seconds: float
