"""A batch of steps, as a custom algorithm gets it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from covey.common.arrays import Doubles, Floats
from covey.envs.batch.protocol import CONTINUES, CUT, TERMINATED, TRUNCATED
from covey.rl.policy_gradient.advantages import Experience


@dataclass(frozen=True)
class Rollout:
    """The steps that the workers have just taken, as NumPy arrays with a row for each.

    The steps of one env follow each other in order, and then come those of the next env.

    Attributes:
        observations: As the model takes them. They are normalised, and end with the action mask, if there is one.
        actions: A column for each choice, which holds its index, and then one for each continuous value.
        rewards: After `reshape_rewards`, if there is one.
        next_observations: What followed each step. After a terminated one it repeats the observation.
        terminated: Whether the episode has truly ended, so that nothing follows. A time limit is not such an end.
        is_last: Whether the next row does not continue this one, since the episode or the env's turn has ended.
        info: By each of the algorithm's `info_keys`, the number that the env gave after the action.
        durations: How long each step took, or 1 if the env does not say. Its discount is `gamma ** duration`.
    """

    observations: Floats
    actions: Floats
    rewards: Floats
    next_observations: Floats
    terminated: NDArray[np.bool_]
    is_last: NDArray[np.bool_]
    info: Mapping[str, Floats]
    durations: Doubles

    def __len__(self) -> int:
        return len(self.rewards)


def rollout_of(experience: Experience, info_keys: Sequence[str]) -> Rollout:
    endings, observations = experience.endings, np.hstack([experience.observations, experience.masks])
    terminated = endings == TERMINATED
    next_observations = np.roll(observations, -1, axis=0)
    next_observations[terminated] = observations[terminated]
    next_observations[(endings == TRUNCATED) | (endings == CUT)] = experience.final_observations
    next_masks = next_observations[:, experience.observations.shape[1] :]
    next_masks[~next_masks.any(axis=1)] = 1  # an env need not allow any action after its last step
    info = {key: experience.infos[:, column] for column, key in enumerate(info_keys)}
    rewards = experience.rewards.astype(np.float32)
    durations = np.ones(len(rewards)) if experience.durations is None else experience.durations
    rows = observations, experience.actions, rewards, next_observations
    return Rollout(*rows, terminated, endings != CONTINUES, info, durations)
