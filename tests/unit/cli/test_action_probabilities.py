"""A recording holds the probability with which each of its actions was really chosen."""

import collections
import math
from pathlib import Path

import gymnasium
import numpy as np
import pyarrow.parquet
import pytest
from gymnasium import spaces
from in_process import invoke, working_in
from support import write

import covey
from covey import ConfigError, nn
from covey.algorithms import PPO
from covey.cli.record import record
from covey.rl.offline.choosing import PolicyChoices
from covey.rl.policy.heads import Exploration
from covey.rl.policy.policy import Policy

SEEN = {"x": np.ones(1, np.float32), "action_mask": np.array([1, 0, 1, 1, 1, 1], np.int8)}
ALLOWED = [(first, second) for first in (0, 2, 3) for second in (0, 1)]


class Still(gymnasium.Env):
    """It always shows the same, so an action's probability is also its share of the steps."""

    observation_space = spaces.Dict(x=spaces.Box(-9, 9, (1,)), action_mask=spaces.MultiBinary(6))
    action_space = spaces.MultiDiscrete([4, 2])

    def reset(self, *, seed=None, options=None):
        return SEEN, {}

    def step(self, action):
        return SEEN, float(action[0]), False, False, {}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    algorithm = PPO(network=nn.MLP(8), batch_steps=64, learning_rate=0.01)
    with working_in(tmp_path_factory.mktemp("run"), local_mode=True):
        return covey.fit(algorithm, Still, steps=64, seed=0, verbose=0)


def logged(policy, steps, explore=False, share=0.0, env=Still):
    record(env, {}, policy, 1, Path("logs"), 0, explore, steps, share)
    return pyarrow.parquet.read_table("logs").to_pydict()


def checked_against_shares(actions, probabilities):
    """Each action's probability, which its share of the steps must bear out."""
    actions = list(map(tuple, actions))
    by_action = dict(zip(actions, probabilities, strict=True))
    assert len(set(zip(actions, probabilities, strict=True))) == len(by_action)
    for action, count in collections.Counter(actions).items():
        chance = by_action[action]
        assert abs(count / len(actions) - chance) <= 4 * math.sqrt(chance * (1 - chance) / len(actions))
    return by_action


def test_random_play_goes_by_the_mask():
    log = logged("random", 300)
    assert checked_against_shares(log["action"], log["action_prob"]) == pytest.approx(dict.fromkeys(ALLOWED, 1 / 6))


@pytest.mark.parametrize("own", [(2, 1), (1, 1)], ids=["allowed", "masked"])
def test_a_rule_with_a_random_share(own):
    log = logged(lambda observation: own, 500, share=0.3)
    expected = dict.fromkeys(ALLOWED, 0.05)
    expected[own] = expected.get(own, 0) + 0.7
    assert checked_against_shares(log["action"], log["action_prob"]) == pytest.approx(expected)


def test_a_function_alone_claims_no_probability():
    assert "action_prob" not in logged(lambda observation: (0, np.random.randint(2)), 5)


def test_a_greedy_checkpoint_is_certain(run):
    assert logged(str(run.checkpoint), 5)["action_prob"] == [1.0] * 5


@pytest.mark.parametrize(
    ("exploration", "explore", "share"),
    [(Exploration(), True, 0.0), (Exploration(0.4, 0.0), True, 0.2), (Exploration(), False, 0.5)],
    ids=["sampled", "epsilon-greedy with a share", "greedy with a share"],
)
def test_a_policy_chooses_as_often_as_it_says(run, exploration, explore, share):
    policy = Policy(run.policy._trained, run.policy.weights, run.policy._filter_moments, exploration, seed=0)
    choices = PolicyChoices(policy, explore, share, np.random.default_rng(1))
    by_action = checked_against_shares(*zip(*(choices.choose(SEEN, 0.0, 0, {}) for _ in range(600)), strict=True))
    assert sorted(by_action) == ALLOWED
    assert sum(by_action.values()) == pytest.approx(1)


@pytest.mark.thorough
def test_a_memory_holds_the_random_action_that_was_taken(local_mode):
    config = covey.PPOConfig().environment(Still).env_runners(num_env_runners=0)
    config.training(model={"use_lstm": True, "lstm_use_prev_action": True, "lstm_cell_size": 4})
    policy = covey.load_policy(config.build().save("checkpoint").checkpoint.path)
    choices = PolicyChoices(policy, False, 1.0, np.random.default_rng(0))
    for _ in range(10):
        first, second = choices.choose(SEEN, 0.0, "one", {}).action
        remembered = policy._agents_memories["one"].rows[0, policy._trained.layout.action]
        assert np.flatnonzero(remembered).tolist() == [first, 4 + second]


@pytest.mark.thorough
def test_random_continuous_actions_span_the_bounds_and_have_no_probability():
    write("rules.py", "def idle(observation):\n    return [0.0]\n")
    arguments = "record", "Pendulum-v1", "--policy", "rules:idle", "--out", "logs", "--episodes", 1
    assert "a continuous action has none" in invoke(*arguments, "--random-share", 0.5)
    log = pyarrow.parquet.read_table("logs").to_pydict()
    actions = np.ravel(log["action"])
    assert "action_prob" not in log
    assert 0.35 < np.mean(actions == 0) < 0.65
    assert actions.min() < -1.8 < 1.8 < actions.max()


@pytest.mark.parametrize(("share", "words"), [(0.1, "leave it out"), (20, "from 0 to 1"), (math.nan, "from 0 to 1")])
def test_a_share_that_makes_no_sense_is_refused(share, words):
    with pytest.raises(ConfigError, match=words):
        logged("random", 5, share=share)
