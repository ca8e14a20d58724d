"""Wrappers with running statistics are refused, since no checkpoint holds those."""

import types

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers
from support import small

import covey
from covey.envs.normalizers import OBSERVATIONS, REWARDS, find_normalizers
from covey.envs.source import EnvContext, find_env
from covey.rllib.env.multi_agent_env import make_multi_agent


def pole():
    return gym.make("CartPole-v1")


def normalized(config=None):
    return wrappers.NormalizeObservation(pole())


def frozen(env):
    env.update_running_mean = False
    return env


class Holder(gym.Env):
    def __init__(self):
        self.plants = {"north": wrappers.NormalizeReward(pole())}


class Standardize(gym.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.moments = types.SimpleNamespace(count=0, mean=np.zeros(4), var=np.ones(4))


class NormalizeByConstants(gym.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.mean, self.std = np.zeros(4), np.ones(4)


def scaled(env):
    return {normalizer.scales for normalizer in find_normalizers(env)}


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: wrappers.ClipReward(wrappers.NormalizeReward(normalized()), -1, 1), {OBSERVATIONS, REWARDS}),
        (lambda: wrappers.vector.NormalizeObservation(gym.make_vec("CartPole-v1", 2)), {OBSERVATIONS}),
        (lambda: wrappers.vector.NormalizeReward(gym.make_vec("CartPole-v1", 2)), {REWARDS}),
        (lambda: gym.vector.SyncVectorEnv([normalized]), {OBSERVATIONS}),
        (Holder, {REWARDS}),
        (lambda: Standardize(pole()), {OBSERVATIONS}),
        (lambda: frozen(normalized()), set()),
        (lambda: NormalizeByConstants(pole()), set()),
        (lambda: wrappers.RecordEpisodeStatistics(wrappers.TransformReward(pole(), abs)), set()),
    ],
)
def test_running_statistics_are_found_at_any_depth_and_fixed_ones_pass(make, expected):
    assert scaled(make()) == expected


@pytest.mark.system
def test_they_are_found_in_a_vectors_subprocesses():
    for make, expected in ((normalized, {OBSERVATIONS}), (pole, set()), (lambda: frozen(normalized()), set())):
        vector = gym.vector.AsyncVectorEnv([make])
        assert scaled(vector) == expected
        vector.reset()
        vector.close()


@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, {OBSERVATIONS, REWARDS}), ({"norm_obs": False}, {REWARDS}), ({"training": False}, set())],
)
def test_vec_normalize_counts_for_what_it_has_switched_on(options, expected):
    vec_env = pytest.importorskip("stable_baselines3.common.vec_env")
    assert scaled(vec_env.VecNormalize(vec_env.DummyVecEnv([pole]), **options)) == expected


@pytest.mark.parametrize("env", [normalized, make_multi_agent(normalized)])
def test_the_refusal_names_the_wrapper_and_coveys_filter(env):
    with pytest.raises(covey.EnvError, match=r"Remove NormalizeObservation.*observation_filter='MeanStdFilter'"):
        find_env(env).make(EnvContext())


def test_the_option_lets_it_train_resume_and_be_evaluated_with_a_notice(local_mode, capsys):
    config = small("PPO", env=normalized, num_workers=0)
    with pytest.raises(covey.EnvError, match="allow_normalizing_wrappers=True"):
        config.build()
    algorithm = config.environment(allow_normalizing_wrappers=True).build()
    algorithm.train()
    algorithm.restore(checkpoint := algorithm.save())
    assert covey.evaluate(checkpoint, env=normalized, episodes=1).means["return"].value > 0
    assert "No checkpoint holds those" in capsys.readouterr().err
