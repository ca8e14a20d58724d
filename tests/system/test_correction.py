"""A policy that learns what to add to a rule's action."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import covey
from covey.algorithms import PPO, SAC
from covey.common.errors import ConfigError

pytestmark = pytest.mark.usefixtures("local_mode")


class Orders(gymnasium.Env):
    """The best orders are the two demands, and the bounds are far wider than those."""

    observation_space = spaces.Dict({"demand": spaces.Box(0, 20, (2,))})
    action_space = spaces.Box(0, 5000, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day = 0
        return self.observe(), {}

    def observe(self):
        self.demand = self.np_random.uniform(0, 20, 2).astype(np.float32)
        return {"demand": self.demand}

    def step(self, action):
        assert self.action_space.contains(action)
        miss = float(np.abs(action - self.demand).sum())
        self.day += 1
        return self.observe(), -miss, False, self.day == 7, {}


def biased(observation):
    return observation["demand"] * np.float32([1.2, 1]) - np.float32([0, 2])


def needs_env(observation, env):
    return env.demand


def fails_later(observation):
    return biased(observation) * (np.nan if observation["demand"][0] > 19.5 else 1)


def fit(tmp_path, steps=1000, algorithm=None, env=Orders, correct=biased, **options):
    algorithm = algorithm or PPO(gamma=0.0, batch_steps=512, decay=False)
    return covey.fit(algorithm, env, steps=steps, seed=1, correct=correct, storage_path=tmp_path, verbose=0, **options)


@pytest.mark.parametrize("memory", [None, pytest.param(8, marks=pytest.mark.thorough)])
def test_an_untrained_policy_is_the_rule_within_the_bounds(tmp_path, memory):
    run = fit(tmp_path, algorithm=PPO(learning_rate=0, memory=memory), evaluate_every=1000, evaluation_episodes=2)
    assert run.policy.action_space == Orders.action_space
    np.testing.assert_allclose(run.policy.act({"demand": [10, 1]}), [12, 0])
    np.testing.assert_allclose(run.policy.act({"demand": [5, 7]}, agent_id="a"), [6, 5])
    with pytest.raises(ConfigError, match="ONNX model cannot hold"):
        run.policy.export(tmp_path / "policy.onnx")


def test_it_learns_the_rules_bias_away(tmp_path):
    run = fit(tmp_path, 10_000)
    np.testing.assert_allclose(run.policy.act({"demand": np.float32([15, 10])}), [15, 10], atol=0.7)
    evaluation = run.evaluate(biased, episodes=10)
    assert np.mean([row["return"] for row in evaluation.episodes]) > -10  # the rule has -28


def test_a_resume_in_mid_episode_is_exact(tmp_path):
    whole = fit(tmp_path, 2048, name="whole")
    fit(tmp_path, 1024, name="parts")
    resumed = fit(tmp_path, 2048, name="parts", resume=True)
    for name, weight in whole.policy.weights.items():
        np.testing.assert_array_equal(resumed.policy.weights[name], weight)


def test_a_rule_that_is_not_loaded_is_asked_for(tmp_path, monkeypatch):
    run = fit(tmp_path)
    monkeypatch.delitem(globals(), "biased")
    with pytest.raises(ConfigError, match=r"corrects the rule .*:biased\. .* Import it first"):
        covey.load_policy(run.path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"correct": lambda observation: 0}, "could not find again"),
        ({"correct": needs_env}, "takes only the observation"),
        ({"correct": fails_later}, "The rule fails_later returned"),
        ({"correct": 3}, "must be a function of yours"),
        ({"env": "CartPole-v1"}, "Box of floats"),
        ({"env": "covey/Pendulum-v1"}, "is compiled"),
        ({"algorithm": SAC()}, "works with PPO"),
        ({"warm_start": biased}, "Keep one"),
    ],
)
def test_what_cannot_work_is_refused_before_training(tmp_path, options, message):
    with pytest.raises(ConfigError, match=message):
        fit(tmp_path, **options)
    assert not list(tmp_path.iterdir())
