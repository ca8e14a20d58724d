"""Where a user's module runs, and torch's views of a policy."""

import copy

import numpy as np
import pytest
import torch
from networks import config_for
from support import policy_trainer, same_bits, saved_weights, tiny, weights
from toy_envs import Copy, Sign
from toy_models import Gated, Small

import covey
from covey import ConfigError, tune
from covey.rllib.algorithms import Algorithm
from covey.rllib.core.rl_module.rl_module import RLModule

pytestmark = pytest.mark.usefixtures("local_mode")


class Sorting(Small):
    def forward(self, observation):
        return super().forward(observation.sort(dim=1).values)


def test_the_plan_names_the_op_that_stopped_a_reading_and_the_native_learner_refuses_the_module():
    config = tiny(Sign, model={"custom_model": Sorting})
    plan = tune.Tuner("PPO", param_space=config, run_config=tune.RunConfig(stop={"training_iteration": 1})).plan()
    assert dict(plan.lines)["Learner"].startswith("torch, on the CPU: the custom_model cannot be read")
    assert "sort" in dict(plan.lines)["Learner"]
    assert policy_trainer(config.build()).learner.device
    with pytest.raises(ConfigError, match=r"learner='native' cannot read the custom_model, since .*sort"):
        config.training(learner="native").build()


def test_a_python_value_that_changes_after_the_reading_is_noticed():
    class Annealed(Small):
        temperature = 1.0

        def forward(self, observation):
            logits, values = super().forward(observation)
            return logits / self.temperature, values

    read, as_it_is = (tiny(Sign, model={"custom_model": Annealed}, learner=way).build() for way in ("auto", "torch"))
    read.train()
    Annealed.temperature = 1e6
    with pytest.raises(ConfigError, match=r"uses a Python value that has changed.*learner='torch'"):
        read.train()
    assert as_it_is.train()["learners"]["default_policy"]["entropy"] == pytest.approx(np.log(2), abs=1e-6)


class Counting(Small):
    """It replaces its buffer, where most modules change theirs in place."""

    def __init__(self, observation_space, num_outputs):
        super().__init__(observation_space, num_outputs)
        self.register_buffer("rows", torch.zeros(()))

    def forward(self, observation):
        if self.training:
            self.rows = self.rows + len(observation)
        return super().forward(observation + self.rows / 1000)


@pytest.mark.parametrize("learner", ["torch", "auto"])
def test_a_buffer_that_the_module_replaces_is_saved_and_acted_with(learner):
    algorithm = tiny(Sign, model={"custom_model": Counting}, learner=learner, isolate_workers=False).build()
    algorithm.train()
    saved = algorithm.save()
    assert saved_weights(saved)["custom.rows"] == 2 * 128
    resumed = Algorithm.from_checkpoint(saved)
    algorithm.train(), resumed.train()
    assert weights(resumed)["custom.rows"] == 4 * 128
    assert same_bits(weights(resumed), weights(algorithm))


def test_dropout_is_on_in_an_update_and_off_in_acting():
    algorithm = config_for("dropout", lr=0).build()
    algorithm.set_weights({name: w * (9 if "policy" in name else 1) for name, w in weights(algorithm).items()})
    assert algorithm.train()["info"]["learner"]["default_policy"]["learner_stats"]["kl"] > 0.01
    policy = covey.load_policy(algorithm.save())
    assert policy.value([0.5, 1]) == policy.value([0.5, 1])


LSTM_NAMES = [f"lstm.{kind}_{side}_l0" for kind in ("weight", "bias") for side in ("ih", "hh")]


@pytest.mark.parametrize(
    ("model", "names"),
    [
        (
            {"use_lstm": True, "lstm_cell_size": 8},
            [f"shared.{name}" for name in ("hidden0.weight", "hidden0.bias", *LSTM_NAMES)]
            + [f"{tower}.head.{kind}" for tower in ("policy", "value") for kind in ("weight", "bias")],
        ),
        ({"custom_model": Gated}, [f"custom.{name}" for name in Gated(Copy.observation_space, 2).state_dict()]),
    ],
    ids=["lstm", "gru"],
)
def test_rllibs_views_of_a_policy_with_a_state_give_its_steps(model, names):
    algorithm = tiny(Copy, model=model).build()
    algorithm.train()
    observations = torch.tensor(np.random.default_rng(0).normal(size=(3, 4, 2)), dtype=torch.float32)
    expected, last = np.zeros((3, 4)), []
    for sequence, steps in enumerate(observations.numpy()):
        state = algorithm.get_policy().get_initial_state()
        for step, observation in enumerate(steps):
            _, state, extras = algorithm.compute_single_action(observation, state)
            expected[sequence, step] = extras["vf_preds"]
        last.append(state[0])

    view = algorithm.get_policy().model
    first = [part.expand(3, -1) for part in view.get_initial_state()]
    logits, after = view({"obs": observations.flatten(0, 1)}, first, torch.full((3,), 4))
    np.testing.assert_allclose(view.value_function().detach().reshape(3, 4), expected, atol=1e-6)
    np.testing.assert_allclose(after[0].detach(), last, atol=1e-6)
    for module in (algorithm.get_module(), RLModule.from_checkpoint(algorithm.save())["default_policy"]):
        assert sorted(module.state_dict()) == sorted(view.state_dict()) == sorted(f"network.{name}" for name in names)
        batch = {"obs": observations, "state_in": dict(zip(module.get_initial_state(), first, strict=True))}
        returned = module.forward_inference(batch)
        np.testing.assert_allclose(returned["action_dist_inputs"].flatten(0, 1), logits.detach(), atol=1e-6)
        np.testing.assert_allclose(returned["state_out"]["h"], last, atol=1e-6)
        np.testing.assert_allclose(module.compute_values(batch).detach(), expected, atol=1e-6)


@pytest.mark.parametrize("model", [{}, {"custom_model": Small}], ids=["built in", "custom"])
def test_a_copy_of_a_view_runs_on_its_own_parameters(model):
    module, batch = tiny(Sign, model=model).build().get_module(), {"obs": torch.ones(1, 2)}
    expected, twin = module.compute_values(batch), copy.deepcopy(module)
    assert twin.compute_values(batch) == expected != 0
    twin.load_state_dict({name: torch.zeros_like(weight) for name, weight in twin.state_dict().items()})
    assert (twin.compute_values(batch), module.compute_values(batch)) == (0, expected)


def test_a_module_that_cannot_be_made_fails_its_own_trial_and_not_the_plan():
    config = tiny(model={"custom_model": Small, "custom_model_config": {"width": tune.grid_search([-1, 4])}})
    results = tune.Tuner("PPO", param_space=config, run_config=tune.RunConfig(stop={"training_iteration": 1})).fit()
    assert "negative dimension" in str(results[0].error)
    assert results[1].error is None
