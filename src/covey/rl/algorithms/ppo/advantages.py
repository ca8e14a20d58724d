"""From a batch of experience to what the learner learns from."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from covey.common.arrays import Array, Doubles, Floats, Ints
from covey.common.errors import DivergenceError
from covey.envs.batch.protocol import CUT, TRUNCATED
from covey.rl.algorithms.ppo.learner import Batch, Learner
from covey.rl.algorithms.ppo.settings import PPOSettings
from covey.rl.data import moments
from covey.rl.data.fragment import Fragment
from covey.rl.kernels.layout import MEAN
from covey.rl.policy.description import PolicyDescription
from covey.store.state import State

SCALED_REWARD_CLIP = 10.0


class _Experience(NamedTuple):
    records: Floats
    rewards: Doubles
    endings: Array
    spans: Ints
    final_observations: Floats  # what followed each TRUNCATED or CUT row


def _joined(fragments: Sequence[Fragment]) -> _Experience:
    parts = [(f.records, f.rewards, f.endings, f.spans, _final_observations(f)) for f in fragments]
    return _Experience(*map(np.concatenate, zip(*parts, strict=True)))


def _final_observations(fragment: Fragment) -> Floats:
    endings = fragment.endings
    is_cut = endings[(endings == TRUNCATED) | (endings == CUT)] == CUT
    finals = np.empty((len(is_cut), fragment.last_observations.shape[1]), np.float32)
    finals[~is_cut] = fragment.truncated_observations
    finals[is_cut] = fragment.last_observations[endings[np.cumsum(fragment.spans[:, 0]) - 1] == CUT]
    return finals


class RewardScale:
    """Divides rewards by the running standard deviation of their discounted sums."""

    def __init__(self) -> None:
        self._moments, self._carried = moments.empty(1), np.zeros(0)

    def scaled(self, rewards: Doubles, experience: _Experience, gamma: float) -> Doubles:
        from covey.rl.algorithms.ppo.kernels.returns import running_returns

        self._carried = np.pad(self._carried, (0, max(0, experience.spans[:, 2].max() + 1 - len(self._carried))))
        returns = np.empty_like(rewards)
        running_returns(rewards, experience.endings, experience.spans, gamma, self._carried, returns)
        self._moments = moments.merged(self._moments, moments.of(returns[:, None]))
        return (rewards / moments.divisor(self._moments)).clip(-SCALED_REWARD_CLIP, SCALED_REWARD_CLIP)

    def save(self) -> State:
        return {"moments": self._moments, "carried": self._carried}

    def load(self, state: State) -> None:
        self._moments, self._carried = state["moments"], state["carried"]


def learning_batch(
    fragments: Sequence[Fragment],
    settings: PPOSettings,
    description: PolicyDescription,
    learner: Learner,
    scale: RewardScale,
    state_moments: Doubles | None,
) -> tuple[Batch, float]:
    """The batch, and the share of its value targets' variance that the critic explains.

    A centralised critic's states are filtered by `state_moments`, if there are any, which first take them in.
    """
    from covey.rl.algorithms.ppo.kernels.returns import generalised_advantages

    experience = _joined(fragments)
    rewards, clip = experience.rewards, settings.clip_rewards
    if clip:
        rewards = np.sign(rewards) if clip is True else rewards.clip(-clip, clip)
    if settings.normalize_rewards:
        rewards = scale.scaled(rewards, experience, settings.gamma)

    width = description.input_width
    parts = np.split(experience.records, [width + description.state_size, -description.actions.width], axis=1)
    observations, masks, actions = map(np.ascontiguousarray, parts)
    if state_moments is not None:
        state_moments[:] = moments.merged(state_moments, moments.of(observations[:, width:].astype(np.float64)))
        for rows in (observations, experience.final_observations):
            filtered = (rows[:, width:] - state_moments[MEAN]) / moments.divisor(state_moments)
            rows[:, width:] = filtered.clip(-description.observation_clip, description.observation_clip)
    final_values, values = (  # the batch comes last, so that a learner can keep it on its device
        learner.values(rows) if settings.use_critic else np.zeros(len(rows), np.float32)
        for rows in (experience.final_observations, observations)
    )
    advantages, lambda_ = np.empty_like(rewards), settings.lambda_ if settings.use_gae else 1.0
    generalised_advantages(rewards, values, experience.endings, final_values, settings.gamma, lambda_, advantages)
    targets = advantages + values
    if not np.abs(targets).max() < np.finfo(np.float32).max:
        culprit = "the returns" if np.isfinite(values).all() else "the critic's values"
        raise DivergenceError(f"{culprit} stopped being finite")
    spread = targets.var()
    explained = max(-1.0, float(1 - advantages.var() / spread)) if spread else 0.0
    if settings.normalize_advantages == "batch":
        advantages = (advantages - advantages.mean()) / max(1e-4, advantages.std())
    columns = advantages.astype(np.float32), targets.astype(np.float32)
    return Batch(observations, masks, actions, *columns, experience.endings), explained
