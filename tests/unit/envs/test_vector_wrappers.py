"""Gymnasium's vector wrappers, in each autoreset mode."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import vector
from support import policy_trainer, small

from covey.envs.batch.protocol import TRUNCATED


class Clock(gym.Env):
    """It shows and pays the time, and is cut short after its `length`."""

    observation_space, action_space = spaces.Box(0, 10, (1,)), spaces.Box(-2, 2, (1,))

    def __init__(self, length):
        self.length = length

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.float32([0]), {"time": 0}

    def step(self, action):
        assert isinstance(action, np.ndarray) and action.shape == (1,)
        self.time += 1
        return np.float32([self.time]), float(self.time), False, self.time == self.length, {"time": self.time}


def to_torch(env):
    pytest.importorskip("torch")
    pytest.importorskip("array_api_compat")
    return vector.NumpyToTorch(env)


# Each with the factors by which it scales observations and rewards.
WRAPPERS = {
    "DictInfoToList": (vector.DictInfoToList, 1, 1),
    "RecordEpisodeStatistics": (vector.RecordEpisodeStatistics, 1, 1),
    "both": (lambda env: vector.DictInfoToList(vector.RecordEpisodeStatistics(env)), 1, 1),
    "TransformObservation": (lambda env: vector.TransformObservation(env, lambda seen: 2 * seen), 2, 1),
    "RescaleObservation": (lambda env: vector.RescaleObservation(env, np.float32(0), np.float32(20)), 2, 1),
    "FlattenObservation": (vector.FlattenObservation, 1, 1),
    "ReshapeObservation": (lambda env: vector.ReshapeObservation(env, (1, 1)), 1, 1),
    "DtypeObservation": (lambda env: vector.DtypeObservation(env, np.float64), 1, 1),
    "ClipAction": (vector.ClipAction, 1, 1),
    "RescaleAction": (lambda env: vector.RescaleAction(env, np.float32(-1), np.float32(1)), 1, 1),
    "TransformAction": (lambda env: vector.TransformAction(env, lambda action: -action), 1, 1),
    "TransformReward": (lambda env: vector.TransformReward(env, lambda reward: 3 * reward), 1, 3),
    "ClipReward": (lambda env: vector.ClipReward(env, 0, 9), 1, 1),
    "NumpyToTorch": (to_torch, 1, 1),
}


@pytest.mark.filterwarnings("ignore:overflow encountered in cast")  # in DtypeObservation
@pytest.mark.parametrize("mode", AutoresetMode, ids=lambda mode: mode.value)
@pytest.mark.parametrize("name", WRAPPERS)
def test_it_learns_from_and_reports_the_true_steps(name, mode, local_mode, monkeypatch):
    wrap, observed, paid = WRAPPERS[name]

    def make(config):
        makers = [lambda length=3 + at: Clock(length) for at in range(config["num_envs"])]
        return wrap(SyncVectorEnv(makers, autoreset_mode=mode))

    try:
        make({"num_envs": 1})
    except (ValueError, AssertionError):
        pytest.skip("Gymnasium itself refuses this wrapper in this mode")
    options = {"num_workers": 0, "num_envs_per_worker": 2, "evaluation_interval": 1, "evaluation_duration": 2}
    algorithm, fragments = small("PPO", env=make, info_metrics=["time"], **options).build(), []
    monkeypatch.setattr(policy_trainer(algorithm), "learn", lambda new, *steps: fragments.extend(new))
    result = algorithm.train()
    assert set(result["hist_stats"]["episode_reward"]) == {6 * paid, 10 * paid}
    assert (result["custom_metrics"]["time_min"], result["custom_metrics"]["time_max"]) == (3, 4)
    assert result["evaluation"]["episode_reward_mean"] == 6 * paid
    (fragment,) = fragments
    times = fragment.records[:, 0] / observed
    assert (fragment.rewards == paid * (times + 1)).all()
    assert (fragment.truncated_observations[:, 0] / observed == times[fragment.endings == TRUNCATED] + 1).all()
