"""What the learner is given, against values worked out by hand."""

import numpy as np
import pytest
from support import tiny
from toy_envs import OldGym, Sign, Toy

from covey.rl.algorithms.ppo import PPOSettings
from covey.rl.policy_gradient.learner import GradientLearner
from covey.rl.schedules import scheduled

GAMMA, VALUE = 0.9, 2.0


@pytest.fixture
def first_batch(monkeypatch):
    """The first batch of one env under a critic that always says VALUE."""

    def run(env, steps, **options):
        seen, update = [], GradientLearner.update
        monkeypatch.setattr(GradientLearner, "update", lambda self, *a: seen.append(a[1]) or update(self, *a))
        sizes = {"train_batch_size": steps, "sgd_minibatch_size": steps, "num_workers": 0}
        algorithm = tiny(env, **{"gamma": GAMMA, "normalize_advantages": "none", **sizes} | options).build()
        weights = algorithm.get_weights()["default_policy"]
        weights["value.head.weight"][:], weights["value.head.bias"][:] = 0, VALUE
        algorithm.set_weights(weights)
        algorithm.train()
        return seen[0]

    return run


def gae(steps, lambda_, value_after):
    """For rewards of 1, as the discounted sum of temporal differences."""
    deltas = [1 + GAMMA * VALUE - VALUE] * (steps - 1) + [1 + GAMMA * value_after - VALUE]
    return [sum((GAMMA * lambda_) ** k * delta for k, delta in enumerate(deltas[t:])) for t in range(steps)]


@pytest.mark.parametrize("lambda_", [0.0, 0.8, 1.0])
@pytest.mark.parametrize(
    ("env", "options", "value_after"),
    [
        (Toy, {"env_config": {"length": 4}}, 0),
        (Toy, {"env_config": {"length": 4, "truncates": True}}, VALUE),
        (Toy, {"env_config": {"length": 99}, "horizon": 4}, VALUE),
        (OldGym, {}, VALUE),
    ],
)
def test_time_limits_and_fragment_ends_bootstrap_but_terminal_states_do_not(
    first_batch, env, options, value_after, lambda_
):
    batch = first_batch(env, 10, lambda_=lambda_, **options)
    expected = 2 * gae(4, lambda_, value_after) + gae(2, lambda_, VALUE)
    np.testing.assert_allclose(batch.advantages, expected, atol=1e-6)
    np.testing.assert_allclose(batch.value_targets, np.add(expected, VALUE), atol=1e-6)


def test_the_bootstrap_uses_the_last_observation_of_the_episode_not_the_first_of_the_next(monkeypatch):
    class Clock(Toy):
        def observe(self):
            return np.array([self.t / 10, 0], np.float32)

    asked, values = [], GradientLearner.values
    monkeypatch.setattr(GradientLearner, "values", lambda self, rows: asked.append(rows) or values(self, rows))
    tiny(
        Clock, horizon=3, train_batch_size=16, sgd_minibatch_size=16, num_workers=0, num_envs_per_worker=2
    ).build().train()
    np.testing.assert_allclose(asked[0][:, 0], [0.3, 0.3, 0.2] * 2)


def test_fixed_fragments_are_cut_where_they_end(first_batch):
    batch = first_batch(Toy, 6, env_config={"length": 99}, rollout_fragment_length=3, lambda_=0.8)
    np.testing.assert_allclose(batch.advantages, 2 * gae(3, 0.8, VALUE), atol=1e-6)


def test_complete_episodes_are_never_cut(first_batch):
    batch = first_batch(Toy, 6, env_config={"length": 4}, batch_mode="complete_episodes", num_envs_per_worker=2)
    np.testing.assert_allclose(batch.advantages, 2 * gae(4, 1, 0), atol=1e-6)


def test_without_a_critic_the_advantage_is_the_return(first_batch):
    batch = first_batch(Toy, 3, env_config={"length": 3}, use_critic=False, use_gae=False)
    np.testing.assert_allclose(batch.advantages, [2.71, 1.9, 1], atol=1e-6)


def test_advantages_are_standardised_over_the_batch(first_batch):
    advantages = first_batch(Sign, 50, normalize_advantages="batch").advantages
    np.testing.assert_allclose([advantages.mean(), advantages.std()], [0, 1], atol=1e-5)


@pytest.mark.parametrize(("clip", "reward"), [(0.25, 0.25), (True, 1), (None, 3)])
def test_clip_rewards(first_batch, clip, reward):
    class Rich(Toy):
        def reward(self, action):
            return 3

    np.testing.assert_allclose(first_batch(Rich, 4, gamma=0, clip_rewards=clip).value_targets, reward)


def test_normalised_rewards_are_divided_by_the_spread_of_the_running_return(first_batch):
    batch = first_batch(Toy, 6, env_config={"length": 3}, normalize_rewards=True)
    np.testing.assert_allclose(batch.value_targets[2], 1 / np.std([1, 1.9, 2.71] * 2, ddof=1), rtol=1e-5)


def test_schedules_are_linear_between_points_and_flat_outside():
    schedule = [(100, 1.0), (200, 0.0), (400, 0.5)]
    assert [scheduled(schedule, steps) for steps in (0, 150, 200, 300, 999)] == [1, 0.5, 0, 0.25, 0.5]


@pytest.mark.parametrize(("batch", "lengths"), [(128, [4] * 20 + [3] * 16), (256, [8] * 4 + [7] * 32)])
def test_36_workers_share_a_batch_exactly(batch, lengths):
    settings = PPOSettings(num_workers=36, train_batch_size=batch)
    assert (settings.fragment_lengths, settings.batch_steps) == (lengths, batch)
