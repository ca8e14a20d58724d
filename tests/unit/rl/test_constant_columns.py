"""A column that MeanStdFilter has never seen vary must not upset a policy when it moves."""

from pathlib import Path

import numpy as np
import pytest
from gymnasium import Env
from gymnasium.spaces import Box, Discrete
from support import policy_trainer, small

import covey
from covey.rl.data import moments
from covey.rl.kernels.acting import normalise_rows

pytestmark = pytest.mark.usefixtures("local_mode")
TEMPERATURES = np.linspace(15, 25, 40)


class Room(Env):
    """It shows a temperature, and a setpoint that is `setpoint`."""

    observation_space, action_space = Box(0, 2000, (2,)), Discrete(2)

    def __init__(self, config):
        self.setpoint = config["setpoint"]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(0)[0], {}

    def step(self, action):
        return np.float32([self.np_random.uniform(15, 25), self.setpoint]), 0.0, True, False, {}


def logged(setpoints):
    rows = [f"{t},{s},{int(t < 20)}\n" for t, s in zip(TEMPERATURES, np.resize(setpoints, 40), strict=True)]
    Path("log.csv").write_text("obs_0,obs_1,action\n" + "".join(rows * 5))
    return "log.csv"


def in_room(name, setpoint=21.1, **options):
    return small(name, env=Room, env_config={"setpoint": setpoint}, observation_filter="MeanStdFilter", **options)


def share_right(policy, setpoint):
    return np.mean(policy.act_batch([[t, setpoint] for t in TEMPERATURES]) == (TEMPERATURES < 20))


def test_the_kernel_and_numpy_standardise_what_varied_and_silence_the_rest():
    seen = np.array([[1e-6, 21.1, 0], [2e-6, 21.1, 0], [6e-6, 21.1, 0]], np.float32).astype(np.float64)
    rows = np.float32([[4e-6, 21.1001, 1000]])
    expected = [[1e-6 / (seen[:, 0].std(ddof=1) + 1e-8), 0, 0]]
    found = moments.of(seen)
    np.testing.assert_allclose((rows - found[1]) / moments.divisor(found), expected, rtol=1e-5)
    normalise_rows(found, np.inf, rows)
    np.testing.assert_allclose(rows, expected, rtol=1e-5)


def test_only_rounding_errors_count_as_constant():
    columns = [[21.1, 21.100002], [0, 1e-16], [1e6, 1e6 + 1], [0, 1e-9]]
    found = moments.without_rounding(moments.of(np.transpose(columns)))
    assert moments.constant_columns(found).tolist() == [True, True, False, False]


@pytest.mark.parametrize("setpoints", [[21.1], [21.1, 21.100002, 21.099998]])
def test_a_copy_of_a_log_ignores_it_and_so_does_its_export(setpoints):
    import onnxruntime

    algorithm = in_room("BC", input=logged(setpoints), lr=0.03, dataset_num_iters_per_learner=100).build()
    algorithm.train()
    policy = covey.load_policy(algorithm.save())
    assert min(share_right(policy, setpoint) for setpoint in (21.1, 21.1001, 1000)) > 0.9
    policy.export("policy.onnx")
    moved = np.float32([[t, 21.1001] for t in TEMPERATURES])
    (exported,) = onnxruntime.InferenceSession("policy.onnx").run(None, {"observation": moved})
    assert exported.tolist() == policy.act_batch(moved)


@pytest.mark.parametrize("teacher", ["log", "checkpoint"])
@pytest.mark.parametrize("setpoint", [21.1001, 1000])
def test_a_warm_start_survives_an_env_in_which_it_has_another_value(teacher, setpoint):
    given = logged([21.1])
    if teacher == "checkpoint":
        copy = in_room("BC", input=given, lr=0.03, dataset_num_iters_per_learner=100).build()
        copy.train()
        given = copy.save()
    algorithm = in_room("PPO", setpoint, warm_start=given, warm_start_critic_steps=0).build()
    assert algorithm.train()["learners"]["default_policy"]["mean_kl_loss"] < 0.01
    assert share_right(covey.load_policy(algorithm.save()), setpoint) > 0.9


def test_a_column_that_comes_to_vary_after_a_warm_start_is_standardised_in_the_end():
    algorithm = in_room("PPO", warm_start=logged([21.1])).build()
    later = np.random.default_rng(0).normal(30, 5, (100_000, 2))
    found = moments.merged(policy_trainer(algorithm).filter_moments, moments.of(later))
    assert moments.divisor(found) == pytest.approx([TEMPERATURES.std(), 5], rel=0.02)


@pytest.mark.parametrize("name", ["PPO", "DQN"])
def test_a_policy_that_trained_behind_the_filter_ignores_it(name):
    algorithm = in_room(name).build()
    algorithm.train()
    policy = covey.load_policy(algorithm.save())
    assert policy.value([18, 21.1001]) == policy.value([18, 21.1])
