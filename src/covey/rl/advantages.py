"""From a batch of experience to what the learner learns from."""

import numpy as np

from covey.common.arrays import Doubles
from covey.common.errors import DivergenceError
from covey.rl import moments
from covey.rl.blueprint import Blueprint
from covey.rl.fragment import Fragment
from covey.rl.learner import Batch, Learner
from covey.rl.settings import PPOSettings
from covey.store.state import State

SCALED_REWARD_CLIP = 10.0


class RewardScale:
    """Divides rewards by the running standard deviation of their discounted sums."""

    def __init__(self) -> None:
        self._moments, self._carried = moments.empty(1), np.zeros(0)

    def scaled(self, rewards: Doubles, experience: Fragment, envs: int, gamma: float) -> Doubles:
        from covey.rl.kernels.returns import running_returns

        if len(self._carried) != envs:
            self._carried = np.zeros(envs)
        returns = np.empty_like(rewards)
        running_returns(rewards, experience.endings, experience.rows_per_env, gamma, self._carried, returns)
        self._moments = moments.merged(self._moments, moments.of(returns[:, None]))
        return (rewards / moments.divisor(self._moments)).clip(-SCALED_REWARD_CLIP, SCALED_REWARD_CLIP)

    def save(self) -> State:
        return {"moments": self._moments, "carried": self._carried}

    def load(self, state: State) -> None:
        self._moments, self._carried = state["moments"], state["carried"]


def learning_batch(
    experience: Fragment, settings: PPOSettings, blueprint: Blueprint, learner: Learner, scale: RewardScale
) -> tuple[Batch, float]:
    """The batch, and the share of its value targets' variance that the critic explains."""
    from covey.rl.kernels.returns import generalised_advantages

    rewards, clip = experience.rewards, settings.clip_rewards
    if clip:
        rewards = np.sign(rewards) if clip is True else rewards.clip(-clip, clip)
    if settings.normalize_rewards:
        envs = len(settings.worker_indices) * settings.num_envs_per_worker
        rewards = scale.scaled(rewards, experience, envs, settings.gamma)

    parts = np.split(experience.records, [blueprint.input_width, -blueprint.actions.width], axis=1)
    observations, masks, actions = map(np.ascontiguousarray, parts)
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
