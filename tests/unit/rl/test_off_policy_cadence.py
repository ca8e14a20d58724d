"""When updates and target copies happen, and how workers explore."""

import numpy as np
import pytest
from gymnasium import spaces
from support import saved_policy, small, trained, weights
from tiers import thorough
from toy_envs import Constant, Copy
from toy_models import Normalising

import covey
from covey import tune
from covey.rllib.algorithms import Algorithm


def counts(name="DQN", steps=280, **options):
    return trained(small(name, **{"learning_starts": 0, "timesteps_per_iteration": steps} | options), 1)[1][0]["info"]


@pytest.mark.parametrize(
    ("options", "updates", "said"),
    [
        ({}, 240, "1 for each env step"),
        ({"n_step": 3}, 80, "one for every 3 env steps"),
        ({"num_workers": 2, "num_envs_per_worker": 2}, 60, "one for every 4 env steps"),
        ({"updates_per_step": 0.25}, 60, "one for every 4 env steps"),
        ({"updates_per_step": 0.3, "num_envs_per_worker": 2}, 72, "one for every 3.333 env steps"),
        ({"updates_per_step": 2, "rollout_fragment_length": 8}, 480, "2 for each env step"),
        ({"training_intensity": 32}, 480, "2 for each env step"),
        ({"training_intensity": 4}, 60, "one for every 4 env steps"),
        ({"training_intensity": 16, "num_workers": 2}, 360, "1.5 for each env step"),  # RLlib counts an idle worker
        ({"learning_starts": 100}, 140, "after 100 steps"),
    ],
    ids=str,
)
def test_the_plan_states_the_updates_that_are_made(options, updates, said):
    info = counts(steps=240, **options)
    assert (info["num_steps_sampled"], info["num_updates"], info["num_steps_trained"]) == (240, updates, 16 * updates)
    assert said in str(tune.Tuner("DQN", param_space=small("DQN", **options)).plan())


@pytest.mark.parametrize(
    ("options", "copies"),
    [
        ({"rollout_fragment_length": 4, "target_network_update_freq": 7}, 40),
        ({"target_network_update_freq": 2.5}, 112),
        ({"updates_per_step": 2, "target_network_update_freq": 0}, 560),
        ({"updates_per_step": 2, "target_network_update_freq": 1}, 280),
        ({"num_envs_per_worker": 4, "target_network_update_freq": 40}, 7),
    ],
    ids=str,
)
def test_target_copies_are_counted_in_env_steps(options, copies):
    assert counts(**options)["num_target_updates"] == copies


def test_apex_counts_target_copies_in_rows_trained_unless_told_otherwise():
    options = {"updates_per_step": 2, "target_network_update_freq": 40, "isolate_workers": False}
    by_rows, by_steps = counts("APEX", **options), counts("APEX", target_network_update_unit="steps_sampled", **options)
    assert by_rows["num_steps_trained"] > 8000
    assert by_rows["num_target_updates"] == by_rows["num_steps_trained"] // 40
    assert by_steps["num_target_updates"] == by_steps["num_updates"] // 2 // 40


def test_schedules_and_the_temperature_go_on_after_a_restore():
    algorithm = small("DQN", epsilon=[[0, 1], [1000, 0]], timesteps_per_iteration=300, num_workers=2).build()
    for expected in (0.7, 0.4, 0.1):
        assert algorithm.train()["learners"]["default_policy"]["cur_epsilon"] == pytest.approx(expected)
        algorithm = Algorithm.from_checkpoint(algorithm.save())
    algorithm = small("SAC", initial_alpha=0.5, alpha_lr=0.01).build()
    assert weights(algorithm)["log_alpha"] == pytest.approx(np.log(0.5))
    algorithm.train()
    restored = Algorithm.from_checkpoint(algorithm.save())
    assert weights(restored)["log_alpha"] == weights(algorithm)["log_alpha"] != pytest.approx(np.log(0.5))
    restored.train()
    assert weights(restored)["log_alpha"] != weights(algorithm)["log_alpha"]


def test_a_target_update_copies_a_modules_running_statistics():
    config = small("DQN", env=Copy, model={"custom_model": Normalising}, dueling=False, target_network_update_freq=0)
    (algorithm := config.build()).train()
    learner = saved_policy(algorithm.save())["learner"]
    means = [learner[part]["policy.custom.layers.0.running_mean"] for part in ("weights", "target")]
    assert means[0].all()
    assert means[0].tolist() == means[1].tolist()


def explored(name, space, **options):
    """With weights that stay as they are: the workers' actions, a saved policy's, and its greedy one."""
    taken = []

    class Watched(Constant):
        def __init__(self, config):
            super().__init__(config)
            self.action_space = space

        def reward(self, action):
            taken.append(action)
            return 0.0

    config = small(name, env=Watched, learning_starts=10**9, timesteps_per_iteration=6000, isolate_workers=False)
    (algorithm := config.update_from_dict(options).build()).train()
    policy = covey.load_policy(algorithm.save(), seed=0)
    return np.array(taken), np.array([policy.act([1, 1], explore=True) for _ in range(6000)]), policy.act([1, 1])


def test_epsilon_is_the_share_of_uniform_actions():
    *both, greedy = explored("DQN", spaces.Discrete(4), epsilon=0.4)
    for actions in both:
        assert np.bincount(actions) / 6000 == pytest.approx(0.1 + 0.6 * (np.arange(4) == greedy), abs=0.02)


@pytest.mark.parametrize("name", ["TD3", "SAC"])
def test_the_first_actions_are_uniform_within_the_bounds(name):
    for actions in explored(name, spaces.Box(2, 12, (1,)), exploration_config={"random_timesteps": 10**6})[:2]:
        assert np.histogram(actions, 5, (2, 12))[0] / 6000 == pytest.approx([0.2] * 5, abs=0.02)


@pytest.mark.parametrize(
    ("name", "noise", "deviation", "correlation"),
    [
        ("TD3", {"stddev": 0.05}, 0.05, 0),
        thorough("DDPG", {"type": "GaussianNoise", "stddev": 0.1, "initial_scale": 0.5, "final_scale": 0.5}, 0.05, 0),
        ("DDPG", {"final_scale": 1}, 2 * 0.1 * 0.2 / (1 - 0.85**2) ** 0.5, 0.85),
    ],
)
def test_noise_has_its_stated_spread_and_memory(name, noise, deviation, correlation):
    options = {"exploration_config": {"random_timesteps": 0} | noise, "model": {"initializer": "orthogonal"}}
    *both, greedy = explored(name, spaces.Box(-10, 10, (1,)), **options)
    for actions in both:
        offsets = (actions - greedy)[:, 0] / 10
        assert offsets.std() == pytest.approx(deviation, rel=0.08)
        assert np.corrcoef(offsets[1:], offsets[:-1])[0, 1] == pytest.approx(correlation, abs=0.04)


def test_sacs_workers_and_its_saved_policy_draw_the_same_squashed_gaussian():
    expected = np.quantile(np.tanh(np.random.default_rng(0).normal(size=10**5)), [0.1, 0.3, 0.7, 0.9]) * 5
    for actions in explored("SAC", spaces.Box(-5, 5, (1,)))[:2]:
        assert np.quantile(actions, [0.1, 0.3, 0.7, 0.9]) == pytest.approx(expected, abs=0.25)
