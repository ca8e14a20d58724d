"""Actions that a user's model forbids itself, and discrete SAC's entropy under any mask."""

import math

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from support import small
from tiers import thorough
from torch import nn

import covey
from covey.common.notices import collecting
from covey.rllib.models.torch.torch_modelv2 import TorchModelV2

pytestmark = pytest.mark.usefixtures("local_mode")
FLOAT_MIN = -3.4e38


class Shelf(gymnasium.Env):
    """Action k pays k + 1, and one of the three is forbidden. The last observation allows none."""

    action_space = spaces.Discrete(3)

    def __init__(self, config):
        self.key = config.get("key", "legal")
        self.observation_space = spaces.Dict({self.key: spaces.Box(0, 1, (3,))})

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.mask = 1 - np.eye(3, dtype="f")[self.np_random.integers(3)]
        return {self.key: self.mask}, {}

    def step(self, action):
        assert self.mask[action]
        return {self.key: np.zeros(3, "f")}, action + 1.0, False, True, {}


class Masking(nn.Module):
    def __init__(self, observation_space, num_outputs, penalty=FLOAT_MIN):
        super().__init__()
        self.layer, self.penalty = nn.Linear(3, num_outputs + 1), penalty

    def forward(self, observation):
        legal = observation["legal"]
        out = self.layer(legal)
        penalties = torch.where(legal > 0, 0, self.penalty).repeat_interleave((out.shape[1] - 1) // 3, 1)
        return out[:, :-1] + penalties, out[:, -1]


class MaskingV2(TorchModelV2, nn.Module):
    def __init__(self, *arguments):
        TorchModelV2.__init__(self, *arguments)
        nn.Module.__init__(self)
        self.inner = Masking(None, 3)

    def forward(self, input_dict, state, seq_lens):
        return self.inner(input_dict["obs"])[0], state


def own(penalty):
    return {"custom_model": Masking, "custom_model_config": {"penalty": penalty}}


def trained(name, **options):
    config = small(name, env=Shelf, timesteps_per_iteration=300, recreate_failed_workers=False, **options)
    algorithm = config.build()
    return algorithm, algorithm.train()["learners"]["default_policy"]


@pytest.mark.parametrize(
    "options",
    [
        {"model": own(FLOAT_MIN)},
        thorough({"model": own(-math.inf), "dueling": False, "double_q": False}),
        thorough({"model": own(-1e9), "gamma": 0}),
        thorough({"model": own(FLOAT_MIN), "num_atoms": 9, "v_min": -4, "v_max": 4, "lr": 0.1, "gamma": 0}),
        {"model": {"custom_model": MaskingV2}, "hiddens": []},
    ],
    ids=["dueling", "infinite", "a large constant", "atoms", "TorchModelV2"],
)
def test_dqn_explores_and_learns_within_its_models_mask(options):
    algorithm, _ = trained("DQN", **{"lr": 0.03, "epsilon": 1} | options)
    policy = covey.load_policy(algorithm.save(), seed=0)
    for forbidden, best in enumerate([2, 2, 1]):
        observation = {"legal": 1 - np.eye(3, dtype="f")[forbidden]}
        assert policy.act(observation) == best
        assert policy.value(observation) == pytest.approx(best + 1, abs=0.3)
        assert {policy.act(observation, explore=True) for _ in range(30)} == {0, 1, 2} - {forbidden}


def test_a_masking_model_that_further_layers_follow_is_told_so():
    with pytest.raises(covey.ConfigError, match=r"set hiddens=\[\]"):
        trained("DQN", model={"custom_model": MaskingV2})


@pytest.mark.parametrize(
    "options",
    [
        {"env_config": {"key": "action_mask"}},
        {"env_config": {"key": "action_mask"}, "learner": "torch"},
        {"policy_model_config": own(-math.inf)},
        {"policy_model_config": own(-1e9)},
    ],
    ids=["native", "torch", "own mask", "own large constant"],
)
def test_sacs_entropy_target_is_of_the_allowed_actions(options):
    _, statistics = trained("SAC", exploration_config={"random_timesteps": 100}, learning_starts=280, **options)
    assert statistics["target_entropy"] == pytest.approx(0.98 * math.log(2))
    assert np.isfinite([statistics["critic_loss"], statistics["actor_loss"]]).all()


def test_a_target_that_is_given_stays_and_one_out_of_reach_is_pointed_out():
    with collecting() as notices:
        _, statistics = trained("SAC", env_config={"key": "action_mask"}, target_entropy=1.5)
    assert statistics["target_entropy"] == 1.5
    assert "even random actions have only 1.1" in notices[0].text
