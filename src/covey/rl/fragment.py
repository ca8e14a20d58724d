"""What workers hand to the learner."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from covey.common.arrays import Array, Doubles, Floats, Ints

# How a row ends. After TRUNCATED (a time limit) and CUT (the fragment's end) the future still has value.
CONTINUES, TERMINATED, TRUNCATED, CUT = range(4)


@dataclass(frozen=True)
class EpisodeSummary:
    total_reward: float
    length: int
    extras: dict[str, Any] | None = None  # what observers recorded: custom metrics and the like


@dataclass
class Fragment:
    """Rows in time order within each env, one env after another."""

    records: Floats  # each row: the network's input, the action mask, the action
    rewards: Doubles
    endings: Array
    final_observations: Floats  # what followed each TRUNCATED or CUT row
    rows_per_env: Ints
    episodes: list[EpisodeSummary] = field(default_factory=list)
    moments: Doubles | None = None  # of the raw observations, if they are filtered
    env_seconds: float = 0.0
    inference_seconds: float = 0.0
    restarts: int = 0


def joined(fragments: Sequence[Fragment]) -> Fragment:
    arrays = ("records", "rewards", "endings", "final_observations", "rows_per_env")
    return Fragment(
        *(np.concatenate([getattr(fragment, name) for fragment in fragments]) for name in arrays),  # type: ignore[arg-type]
        episodes=[episode for fragment in fragments for episode in fragment.episodes],  # type: ignore[misc]
        env_seconds=sum(fragment.env_seconds for fragment in fragments),
        inference_seconds=sum(fragment.inference_seconds for fragment in fragments),
        restarts=sum(fragment.restarts for fragment in fragments),
    )
