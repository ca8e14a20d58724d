"""With default options, learning follows the mean reward, whatever its unit and however rare its losses."""

import math
from pathlib import Path

import numpy as np
import pytest
from gymnasium import Env
from gymnasium.spaces import Box, Discrete
from support import policy_trainer, same_bits, small, trained, weights
from tiers import thorough

import covey
from covey.rl.policy_gradient.advantages import Estimates
from covey.rl.policy_gradient.return_scale import ReturnScale

SEEN = np.ones(1, np.float32)
pytestmark = pytest.mark.usefixtures("local_mode")
ON_POLICY = ["PPO", "APPO", "IMPALA", "A2C"]


class Bet(Env):
    """Action 0 pays 1. Action 1 pays 3, but with the chance `ruin` loses so much that its mean is about -2."""

    observation_space, action_space = Box(0, 1, (1,)), Discrete(2)

    def __init__(self, config):
        self.unit, self.ruin = config.get("unit", 1), config.get("ruin", 0.1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return SEEN, {}

    def step(self, action):
        risky = -5 / self.ruin if self.np_random.random() < self.ruin else 3
        return SEEN, self.unit * (risky if action else 1), True, False, {}


class Ladder(Env):
    """It shows a height, and pays that, and half as much again for action 1."""

    observation_space, action_space = Box(0, 1, (1,)), Discrete(2)

    def __init__(self, config):
        self.unit = config["unit"]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.height = self.np_random.random()
        return np.float32([self.height]), {}

    def step(self, action):
        return SEEN, self.unit * (self.height + 0.5 * action), True, False, {}


def policy_after(config, steps):
    algorithm = config.build()
    while algorithm.train()["timesteps_total"] < steps:
        pass
    return covey.load_policy(algorithm.save(), seed=0)


def share_of_ones(policy):
    return np.mean(policy.act_batch([SEEN] * 500, explore=True))


def on_ladder(name, unit, **options):
    return small(name, env=Ladder, env_config={"unit": unit}, **{"lr": 0.01} | options)


@pytest.mark.parametrize("unit", [thorough(1e-6), 1e6])
@pytest.mark.parametrize("name", ON_POLICY)
def test_policy_and_critic_learn_on_shared_layers_in_any_unit(name, unit, capsys):
    policy = policy_after(on_ladder(name, unit, vf_share_layers=True), 3000)
    assert share_of_ones(policy) > 0.9
    assert [policy.value([height]) / unit for height in (0.2, 0.8)] == pytest.approx([0.7, 1.3], abs=0.15)
    assert not capsys.readouterr().err


@pytest.mark.parametrize("name", ON_POLICY)
def test_the_unit_changes_nothing_but_the_value_head(name):
    def learned(unit):
        algorithm = on_ladder(name, unit).build()
        start = weights(algorithm)
        start["value.head.weight"][:] = 0
        algorithm.set_weights(start)
        algorithm.train(), algorithm.train()
        return {key: weight / unit if "value.head" in key else weight for key, weight in weights(algorithm).items()}

    assert same_bits(learned(1024), learned(1 / 1024))


def test_both_learners_take_the_same_steps_and_report_the_loss_in_reward_units():
    (native, (result, _)), (torch, (other, _)) = (
        trained(on_ladder("PPO", 1000, learner=learner, lr=1e-3, grad_clip=0.5), 2) for learner in ("native", "torch")
    )
    for key, weight in native.items():
        np.testing.assert_allclose(weight, torch[key], atol=1e-3 * np.abs(weight).max(), err_msg=key)
    mean_square_reward = 1000**2 * (1 / 3 + 1 / 4 + 1 / 8)
    for found in (result, other):
        assert found["learners"]["default_policy"]["vf_loss"] == pytest.approx(mean_square_reward, rel=0.25)


def module_with(head):
    from torch import nn

    class Net(nn.Module):
        def __init__(self, observation_space, num_outputs):
            super().__init__()
            self.body, self.joint = nn.Linear(1, 16), nn.Linear(16, num_outputs + 1)
            self.gate, self.critic = nn.Linear(16, 1), nn.Linear(16, 1)

        def forward(self, observation):
            features = self.body(observation).tanh()
            joint, gate, value = self.joint(features), self.gate(features), self.critic(features)
            values = {"own": value, "joint": joint[:, 2], "sum": value + gate, "shared with the policy": gate}
            return joint[:, :2] * gate.sigmoid(), values[head]

    return Net


@pytest.mark.parametrize(("head", "unit"), [("own", 1e4), thorough("joint", 1e4), thorough("own", 1e-4)])
def test_the_value_head_of_a_custom_model_is_found(head, unit, capsys):
    algorithm = on_ladder("PPO", unit, model={"custom_model": module_with(head)}, num_sgd_iter=4).build()
    for _ in range(15):
        algorithm.train()
    _, _, extra = algorithm.get_policy().compute_single_action([0.5])
    assert extra["vf_preds"] / unit == pytest.approx(1, abs=0.2)
    assert "normalize_values" not in capsys.readouterr().err


@pytest.mark.parametrize("head", ["sum", "shared with the policy"])
def test_a_value_that_cannot_be_scaled_is_pointed_out(head, capsys):
    trained(on_ladder("PPO", 1e4, model={"custom_model": module_with(head)}), 1)
    assert "does not come straight from a trainable nn.Linear" in capsys.readouterr().err


def test_a_critic_that_is_about_right_is_kept_and_a_rate_of_zero_moves_nothing():
    teacher = weights(on_ladder("PPO", 1).build())
    teacher["value.head.bias"][:] = 0.75
    for unit, lr, is_kept in ((1, 1e-9, True), (1e-3, 1e-9, False), (1e-3, 0, True)):
        algorithm = on_ladder("PPO", unit, lr=lr).build()
        algorithm.set_weights(teacher)
        algorithm.train()
        assert weights(algorithm)["value.head.bias"] == pytest.approx(0.75 * is_kept, abs=1e-6)


def test_batches_without_a_reward_leave_the_scale_as_it_is():
    rewarded, unrewarded = on_ladder("A2C", 1).build(), on_ladder("A2C", 0).build()
    unrewarded.train()
    assert policy_trainer(unrewarded)._return_scale == ReturnScale()
    rewarded.train()
    unrewarded.restore(rewarded.save())
    unrewarded.train()
    assert policy_trainer(unrewarded)._return_scale == policy_trainer(rewarded)._return_scale


def test_the_scale_forgets_early_returns():
    scale, signs = ReturnScale(), np.resize([1.0, -1.0], 1000)
    for batch in range(1000):
        returns = signs * (1e6 if batch < 10 else 2)
        scale.observe(Estimates(returns / 2, returns, returns / 2))
    assert (scale.of_values, scale.of_advantages) == pytest.approx((2, 1), rel=0.01)


@pytest.mark.parametrize("unit", [1, thorough(1000)])
@pytest.mark.parametrize("name", ["PPO", "IMPALA", "A2C", thorough("APPO"), thorough("PG")])
def test_a_loss_that_most_batches_lack_still_outweighs_the_gains(name, unit):
    config = covey.rllib.names.config_class(name).from_dict({"model": {"fcnet_hiddens": [8]}, "seed": 0, "lr": 0.002})
    config.environment(Bet, env_config={"unit": unit, "ruin": 0.02})
    config.update_from_dict({"train_batch_size": 32, "rollout_fragment_length": "auto", "timesteps_per_iteration": 0})
    if name == "PPO":
        config.training(sgd_minibatch_size=32, num_sgd_iter=2)
    config.reporting(min_sample_timesteps_per_iteration=8000)
    assert share_of_ones(policy_after(config, 8000)) < 0.3


def marwil_on_bets(unit, **options):
    outcomes = [(0, 1)] * 10 + [(1, 3)] * 9 + [(1, -50)]
    rows = "".join(f"1,{action},{reward * unit},1\n" for action, reward in outcomes)
    Path("bets.csv").write_text("obs,action,reward,terminated\n" + rows)
    sizes = {"lr": 0.003, "train_batch_size": 200, "dataset_num_iters_per_learner": 300}
    return policy_after(small("MARWIL", env=Bet, input="bets.csv", **sizes | options), 1)


def likelihood_of_the_bet(weigh):
    """At the optimum, each action's probability is its share of the weights."""
    rewards = np.array([1] * 10 + [3] * 9 + [-50])
    weighed = weigh((rewards - rewards.mean()) / rewards.std())
    return weighed[10:].sum() / weighed.sum()


def probability_of_one(policy):
    logits = policy._inference(SEEN[None])[0][0]
    return 1 / (1 + math.exp(logits[0] - logits[1]))


@pytest.mark.parametrize("unit", [1e-3, 1e3])
def test_marwil_weighs_an_action_by_its_mean_advantage(unit):
    expected = likelihood_of_the_bet(lambda advantage: 1 + advantage)
    assert probability_of_one(marwil_on_bets(unit)) == pytest.approx(expected, abs=0.03)
    assert expected < 0.45


def test_marwil_keeps_rllibs_weights_where_their_options_are_set():
    expected = likelihood_of_the_bet(lambda advantage: np.exp(2 * advantage))
    assert probability_of_one(marwil_on_bets(1, beta=2)) == pytest.approx(expected, abs=0.03)
    assert expected > 0.55


def test_marwil_stops_pushing_down_an_action_that_is_already_unlikely():
    policy = marwil_on_bets(1, beta=20, advantage_weights="linear", lr=0.03)
    assert 0.002 < probability_of_one(policy) < 0.05
