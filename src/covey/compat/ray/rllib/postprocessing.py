"""RLlib's functions that give a trajectory its advantages, for callbacks that have changed its rewards."""

from typing import Any

import numpy as np

from covey.common.errors import ConfigError
from covey.compat.ray import ray_names
from covey.compat.ray.rllib.policy.sample_batch import Columns
from covey.compat.ray.rllib.utils.arrays import convert_to_numpy, discount_cumsum


def compute_advantages(
    rollout: Any,
    last_r: Any,
    gamma: float = 0.9,
    lambda_: float = 1.0,
    use_gae: bool = True,
    use_critic: bool = True,
    rewards: Any = None,
    vf_preds: Any = None,
) -> Any:
    """Sets the advantages and the value targets of one trajectory. `last_r` is the value of what follows it."""
    if use_gae and not use_critic:
        raise ConfigError("use_gae needs use_critic.")
    rewards = np.asarray(rollout[Columns.REWARDS] if rewards is None else rewards, np.float64)
    values = np.zeros_like(rewards)
    if use_critic:
        values += convert_to_numpy(rollout[Columns.VF_PREDS] if vf_preds is None else vf_preds)
    errors = rewards + gamma * np.append(values[1:], convert_to_numpy(last_r)) - values
    advantages = discount_cumsum(errors, gamma * lambda_ if use_gae else gamma)
    targets = advantages + values if use_critic else values
    rollout[Columns.ADVANTAGES] = advantages.astype(np.float32)
    rollout[Columns.VALUE_TARGETS] = targets.astype(np.float32)
    return rollout


def compute_gae_for_sample_batch(
    policy: Any, sample_batch: Any, other_agent_batches: Any = None, episode: Any = None
) -> Any:
    """Likewise, with the options of a policy that `on_postprocess_trajectory` was given."""
    if not hasattr(policy, "with_advantages"):
        raise ConfigError("compute_gae_for_sample_batch takes a policy that on_postprocess_trajectory was given.")
    return policy.with_advantages(sample_batch)


__getattr__ = ray_names.fallback(__name__)
