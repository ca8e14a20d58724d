"""With default settings, a critic estimates the mean return, however rare or large a part of it is."""

import numpy as np
import pytest
from gymnasium import spaces
from support import small, weights
from tiers import thorough
from toy_envs import Constant

import covey
from covey.common.notices import collecting
from covey.envs.batch.protocol import CONTINUES, CUT, TERMINATED, TRUNCATED
from covey.rl.off_policy.return_range import ReturnRange
from covey.rllib.algorithms import Algorithm

pytestmark = pytest.mark.usefixtures("local_mode")
FALLING = [[0, 0.02], [2500, 0.001]]
OF_ACTORS = {"actor_lr": 0.003, "critic_lr": FALLING}
QUICK = {
    "DQN": {"lr": FALLING, "epsilon": 1},
    "APEX": {"lr": FALLING, "epsilon": 1, "updates_per_step": 1},
    "SAC": OF_ACTORS | {"exploration_config": {"random_timesteps": 10**6}},
    "TD3": OF_ACTORS | {"exploration_config": {"random_timesteps": 10**6}},
    "DDPG": OF_ACTORS | {"exploration_config": {"random_timesteps": 10**6}},
}


class Bet(Constant):
    """Staying out pays 1. The bet pays 3, and -50 one time in ten, so its mean is -2.3. The action is the stake."""

    def __init__(self, config):
        super().__init__({"length": 1})
        self.scale = config["scale"]
        self.action_space = spaces.Box(0, 1, (1,)) if config.get("continuous") else spaces.Discrete(2)

    def reward(self, action):
        stake, won = float(np.ravel(action)[0]), -50 if self.np_random.random() < 0.1 else 3
        return self.scale * (stake * won + 1 - stake)


def after_betting(name, scale, continuous=False, steps=3000, **options):
    env_config = {"scale": scale, "continuous": continuous}
    config = small(name, env=Bet, env_config=env_config, train_batch_size=32, timesteps_per_iteration=steps)
    config.training(learning_starts=steps // 3)
    algorithm = config.update_from_dict(QUICK[name] | options).build()
    algorithm.train()
    return algorithm


def stake(algorithm):
    return float(np.ravel(algorithm.compute_single_action(np.ones(2, "f"), explore=False))[0])


@pytest.mark.parametrize("scale", [1, thorough(-1), thorough(1000)])
@pytest.mark.parametrize(
    ("name", "continuous"),
    [("DQN", False), thorough("APEX", False), ("SAC", False), ("SAC", True), thorough("TD3", True), ("DDPG", True)],
)
def test_the_stake_follows_the_mean_of_the_bet(name, continuous, scale):
    assert stake(after_betting(name, scale, continuous)) == pytest.approx(float(scale < 0), abs=0.3)


@pytest.mark.thorough
def test_the_huber_loss_takes_the_bet():
    assert stake(after_betting("DQN", 1, td_error_loss_fn="huber")) == 1


@pytest.mark.thorough
def test_prioritised_replay_leaves_the_mean_as_it_is_unless_beta_is_given():
    def value(**options):
        algorithm = after_betting("DQN", -1, **options)
        return covey.load_policy(algorithm.save()).value([1, 1])

    assert value() == pytest.approx(2.3, abs=1.2)
    assert value(prioritized_replay_beta=0.4) > 5


@pytest.mark.parametrize("scale", [1, pytest.param(1000, marks=pytest.mark.thorough)])
def test_atoms_widen_to_the_returns(scale):
    algorithm = after_betting("DQN", scale, steps=400, num_atoms=51)
    support = weights(algorithm)["support"]
    assert support[0] <= -50 * scale
    assert support[-1] >= 3 * scale
    assert stake(algorithm) == 0
    assert covey.load_policy(algorithm.save()).value([1, 1]) == pytest.approx(scale, rel=0.5)


def test_an_end_that_is_given_stays_and_its_clipping_is_pointed_out():
    with collecting() as notices:
        algorithm = after_betting("DQN", 10, steps=300, num_atoms=5, v_min=-20, learning_starts=1000)
    assert weights(algorithm)["support"][[0, -1]].tolist() == [-20, 45]
    assert [notice.topic for notice in notices] == ["clipped returns"]


def test_the_range_of_the_atoms_resumes_exactly():
    options = {"env": Constant, "env_config": {"truncates": True}, "num_atoms": 5, "timesteps_per_iteration": 12}
    algorithm = small("DQN", learning_starts=16, **options).build()
    algorithm.train()
    restored = Algorithm.from_checkpoint(algorithm.save())
    algorithm.train(), restored.train()
    assert weights(algorithm)["support"][-1] > 20
    np.testing.assert_equal(weights(restored), weights(algorithm))


def test_weights_with_the_usual_range_go_on_in_an_open_one():
    fixed, widening = (small("DQN", num_atoms=3, **ends).build() for ends in ({"v_min": -10, "v_max": 10}, {}))
    widening.restore(fixed.save())
    assert weights(widening)["support"].tolist() == [-10, 0, 10]


def test_the_range_of_returns_runs_across_fragments_and_time_limits_but_not_past_termination():
    returns = ReturnRange(0.5)
    returns.add(np.array([8.0, 8, -4]), np.array([CONTINUES, CUT, TERMINATED]), np.array([[2, 0, 0], [1, 0, 1]]))
    assert (returns.lowest, returns.highest) == (-4, 12)
    returns.add(np.array([-4.0, 8, 8]), np.array([CUT, TRUNCATED, CUT]), np.array([[1, 0, 1], [2, 2, 0]]))
    assert (returns.lowest, returns.highest) == (-4, 15)
