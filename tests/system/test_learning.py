"""Seeded runs on probe tasks, each of which needs one more part of PPO to work, and on CartPole."""

import numpy as np
import pytest
from gymnasium import spaces
from support import tiny
from toy_envs import Aim, AnySpaces, Delayed, FarSign, Masked, Sign, Toy

import covey
from covey import PPOConfig


def learned(env, iterations=20, **options):
    algorithm = tiny(env, **{"lr": 0.01, "train_batch_size": 256, "num_sgd_iter": 4, "gamma": 0.5} | options).build()
    for _ in range(iterations):
        result = algorithm.train()
    return covey.load_policy(algorithm.save()), result


def test_the_critic_learns_the_discounted_return():
    policy, _ = learned(Toy, env_config={"length": 5, "truncates": True})
    assert policy.value([0, 0]) == pytest.approx(1 / (1 - 0.5), abs=0.05)


@pytest.mark.parametrize("model", [{}, {"vf_share_layers": True}, {"fcnet_activation": "relu"}, {"fcnet_hiddens": []}])
def test_the_policy_learns_to_use_its_observation(model):
    policy, _ = learned(Sign, model=model)
    assert policy.act_batch([[-0.5, 0.3], [0.5, 0.3]]) == [0, 1]


def test_a_delayed_reward_reaches_the_action_that_earned_it():
    policy, result = learned(Delayed, env_config={"length": 2}, gamma=0.99)
    assert policy.act([0, 0]) == 1
    assert result["episode_reward_mean"] > 0.9


@pytest.mark.parametrize("free_log_std", [False, True])
def test_a_loaded_policy_returns_actions_within_the_envs_bounds(free_log_std):
    policy, _ = learned(Aim, model={"free_log_std": free_log_std})
    action = policy.act([0, 0])
    assert (action.shape, action.dtype) == ((1,), np.float32)
    assert action[0] == pytest.approx(17, abs=0.5)


def test_a_loaded_policy_applies_the_observation_filter():
    policy, _ = learned(FarSign, observation_filter="MeanStdFilter")
    assert policy.act_batch([[999.5, 1000], [1000.5, 1000]]) == [0, 1]


def test_masked_actions_are_never_taken(tmp_path):
    evaluation = {"evaluation_interval": 5, "evaluation_config": {"explore": False}}
    policy, result = learned(Masked, observation_filter="MeanStdFilter", **evaluation)
    assert result["evaluation"]["episode_reward_mean"] > 4.5
    for allowed in range(5):
        observation = {"action_mask": np.eye(5)[allowed], "observations": [0, 0]}
        assert {policy.act(observation, explore) for explore in [False] + [True] * 20} == {10 + allowed}
    assert not (tmp_path / "masked-action").exists()


def test_every_part_of_a_composite_action_learns():
    acts = spaces.Dict(
        move=spaces.Box(0, 4, (1,)),
        gear=spaces.Discrete(3, start=-1),
        rest=spaces.Tuple([spaces.MultiBinary(2), spaces.MultiDiscrete([2, 3])]),
    )

    def pay(action):
        wanted = [action["gear"] == -1, *(action["rest"][0] == [1, 0]), *(action["rest"][1] == [0, 2])]
        return sum(wanted) - abs(action["move"][0] - 3)

    action = learned(AnySpaces, 30, env_config={"acts": acts, "pay": pay}, gamma=0)[0].act([0, 0])
    assert pay(action) > 4.6


@pytest.mark.thorough
def test_default_ppo_reaches_150_on_cartpole_within_100_000_steps():
    algorithm = PPOConfig().environment("CartPole-v0").debugging(seed=0).build()
    assert any(algorithm.train()["episode_reward_mean"] >= 150 for _ in range(100_000 // 4000))
