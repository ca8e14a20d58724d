"""Layers that a user hands to a model, batch normalisation, and RLlib's hooks."""

import dataclasses
import threading

import numpy as np
import onnxruntime
import pytest
import torch
from support import saved_policy, small, weights
from torch import nn
from toy_models import Small

import covey
from covey import tune
from covey.common.notices import collecting
from covey.rllib.core.rl_module.apis import ValueFunctionAPI
from covey.rllib.core.rl_module.rl_module import RLModuleSpec
from covey.rllib.core.rl_module.torch import TorchRLModule
from covey.tune.schedulers import PopulationBasedTraining

pytestmark = pytest.mark.usefixtures("local_mode")
CARTPOLE = {"env": "CartPole-v1"}


@dataclasses.dataclass
class Holder:
    encoder: nn.Module


class Encoded(nn.Module):
    def __init__(self, observation_space, num_outputs, encoder, seen=None):
        super().__init__()
        if isinstance(encoder, np.ndarray):
            matrix, encoder = encoder, nn.Linear(4, 8)
            encoder.weight = nn.Parameter(torch.from_numpy(matrix))
        self.encoder = encoder.encoder if isinstance(encoder, Holder) else encoder
        self.head = nn.Linear(8, num_outputs + 1)
        if seen is not None:
            seen.append(self)

    def forward(self, observation):
        out = self.head(self.encoder(observation).tanh())
        return out[:, :-1], out[:, -1]


def with_encoder(name, encoder, **options):
    model = {"custom_model": Encoded, "custom_model_config": {"encoder": encoder}}
    return small(name, model=model, **CARTPOLE, **options)


def encoder_of(named):
    return {name.partition("encoder.")[2]: array for name, array in named.items() if "encoder." in name}


@pytest.mark.parametrize(
    ("name", "given"),
    [("PPO", "layer"), ("DQN", "layer"), ("SAC", "layer"), ("DQN", "in an object"), ("DQN", "array")],
)
def test_each_algorithm_trains_its_own_copy_of_a_layer_that_is_given(name, given):
    layer = nn.Linear(4, 8)
    start = layer.weight.detach().numpy().copy()
    config = with_encoder(
        name, {"layer": layer, "in an object": Holder(layer), "array": layer.weight.detach().numpy()}[given]
    )
    algorithm, other = config.build(), config.build()
    algorithm.train()
    assert not np.array_equal(encoder_of(weights(algorithm))["weight"], start)
    np.testing.assert_equal(encoder_of(weights(other))["weight"], start)
    np.testing.assert_equal(layer.weight.detach().numpy(), start)
    assert layer.weight.requires_grad


def test_arguments_without_layers_are_not_copied():
    seen = []
    model = {"custom_model": Encoded, "custom_model_config": {"encoder": nn.Linear(4, 8), "seen": Holder(seen)}}

    class Recording(Encoded):
        def __init__(self, observation_space, num_outputs, encoder, seen):
            super().__init__(observation_space, num_outputs, encoder, seen.encoder)

    small("PPO", model=model | {"custom_model": Recording}).build()
    assert len(seen) == 1


def test_a_target_has_its_own_copy_of_a_global_layer():
    layer = nn.Linear(4, 8)
    start = layer.weight.detach().numpy().copy()

    class Global(Encoded):
        def __init__(self, observation_space, num_outputs):
            super().__init__(observation_space, num_outputs, layer)

    config = small("DQN", model={"custom_model": Global}, target_network_update_freq=10**6)
    algorithm = config.build()
    algorithm.train()
    learner = saved_policy(algorithm.save())["learner"]
    np.testing.assert_equal(encoder_of(learner["target"])["weight"], start)
    assert not np.array_equal(encoder_of(learner["weights"])["weight"], start)
    with collecting() as notices:
        config.build()
    assert "Two models hold the same encoder.weight" in notices[-1].text


def test_a_layer_that_cannot_be_copied_is_refused_unless_it_is_frozen():
    layer = nn.Linear(4, 8)
    layer.lock = threading.Lock()
    with pytest.raises(covey.ConfigError, match="Make or load it in the model's __init__"):
        with_encoder("DQN", layer).build()
    assert with_encoder("DQN", layer.requires_grad_(False)).build().train()["info"]["num_updates"]


@pytest.mark.parametrize("name", ["PPO", "DQN", "SAC"])
def test_a_frozen_encoder_keeps_its_weights_and_its_running_statistics(name):
    encoder = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8)).requires_grad_(False)
    start = {key: tensor.numpy().copy() for key, tensor in encoder.state_dict().items()}
    algorithm = with_encoder(name, encoder).build()
    algorithm.train()
    np.testing.assert_equal(encoder_of(weights(algorithm)), start)


def test_a_model_with_a_given_layer_resumes_and_loads():
    config = with_encoder("DQN", nn.Linear(4, 8))
    algorithm = config.build()
    algorithm.train()
    saved, restored = algorithm.save(), config.build()
    with pytest.raises(covey.ConfigError, match=r"held a Linear.*Give load_policy the custom_model_config again"):
        covey.load_policy(saved)
    layer = nn.Linear(4, 8)
    start = layer.weight.detach().clone()
    policy = covey.load_policy(saved, custom_model_config={"encoder": layer})
    expected = algorithm.compute_single_action(np.ones(4, "f"), full_fetch=True)[2]["vf_preds"]
    assert policy.value(np.ones(4)) == pytest.approx(expected)
    assert layer.weight.equal(start)
    restored.restore(saved)
    algorithm.train(), restored.train()
    np.testing.assert_equal(weights(restored), weights(algorithm))


def test_a_pbt_copy_takes_its_donors_encoder_and_leaves_the_users_alone():
    layer = nn.Linear(4, 8)
    start = layer.weight.detach().clone()
    config = with_encoder("DQN", layer, lr=tune.grid_search([0.0, 0.01]), timesteps_per_iteration=40)
    scheduler = PopulationBasedTraining(
        "training_iteration", perturbation_interval=1, hyperparam_mutations={"gamma": [0.9]}, synch=True
    )
    options = {"metric": "info/learner/default_policy/learner_stats/cur_lr", "mode": "max", "checkpoint_at_end": True}
    trials = tune.run("DQN", config=config, scheduler=scheduler, stop={"training_iteration": 2}, **options).trials
    for trial in trials:
        assert not np.array_equal(encoder_of(saved_policy(trial.checkpoint)["learner"]["weights"])["weight"], start)
    assert layer.weight.equal(start)


def test_a_policy_acts_without_the_layer_that_its_critics_were_given():
    class Critic(Encoded):
        def __init__(self, observation_space, action_space, encoder):
            super().__init__(observation_space, 2, encoder)

        def forward(self, observation):
            return super().forward(observation)[0]

    critic = {"custom_model": Critic, "custom_model_config": {"encoder": nn.Linear(4, 8)}}
    algorithm = small("SAC", q_model_config=critic, **CARTPOLE).build()
    policy, observation = covey.load_policy(algorithm.save()), np.ones(4, "f")
    assert policy.act(observation) == algorithm.compute_single_action(observation, explore=False)
    with pytest.raises(covey.ConfigError, match="Values need the critic"):
        policy.value(observation)


class Normalised(nn.Module):
    """A policy, or SAC's critic for discrete actions."""

    def __init__(self, observation_space, second, tracks=True):
        super().__init__()
        self.is_critic, size = not isinstance(second, int), observation_space.shape[0]
        self.norm = nn.BatchNorm1d(size, track_running_stats=tracks)
        self.head = nn.Linear(size, 2 if self.is_critic else second + 1)

    def forward(self, observation):
        out = self.head(self.norm(observation))
        return out if self.is_critic else (out[:, :-1], out[:, -1])


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("PPO", {"train_batch_size": 33, "sgd_minibatch_size": 16, "num_workers": 0}),
        ("DQN", {"train_batch_size": 1}),
        ("TD3", {"train_batch_size": 1}),
        ("SAC", CARTPOLE | {"train_batch_size": 1, "q_model_config": {"custom_model": Normalised}}),
    ],
)
def test_batch_normalisation_trains_on_a_single_row(name, options):
    algorithm = small(name, model={"custom_model": Normalised}, **options).build()
    before = weights(algorithm)
    algorithm.train()
    (key, *_) = (key for key in before if key.endswith("norm.weight"))
    assert np.isfinite(weights(algorithm)[key]).all()
    assert not np.array_equal(weights(algorithm)[key], before[key])


def test_batch_normalisation_without_running_statistics_is_named():
    model = {"custom_model": Normalised, "custom_model_config": {"tracks": False}}
    with pytest.raises(covey.ConfigError, match="Leave track_running_stats on"):
        small("DQN", model=model).build().train()


class WithLoss(Small):
    def custom_loss(self, policy_loss, loss_inputs):
        return policy_loss


@pytest.mark.parametrize(("name", "key"), [("PPO", "model"), ("DQN", "model"), ("SAC", "q_model_config")])
def test_a_loss_of_the_users_is_refused(name, key):
    with pytest.raises(covey.ConfigError, match="WithLoss defines custom_loss"):
        small(name, **{key: {"custom_model": WithLoss}}).build()


def test_hooks_that_nothing_calls_are_pointed_out():
    class Hooked(Small):
        def forward(self, observation):
            return super().forward(observation)[0], self.value_function(observation)

        def value_function(self, observation):
            return super().forward(observation)[1]

        def metrics(self):
            return {}

        def get_initial_state(self):
            return [torch.zeros(4)]

    with collecting() as notices:
        small("PPO", model={"custom_model": Hooked}).build()
    named = [notice.text.split()[0] for notice in notices if "never called" in notice.text]
    assert named == ["Hooked.metrics", "Hooked.get_initial_state"]


class Cautious(TorchRLModule, ValueFunctionAPI):
    """It explores with action 0 alone, and takes action 1 when it is to do its best."""

    def setup(self):
        self.layer = nn.Linear(4, 1)

    def _forward(self, batch, **options):
        return {"action_dist_inputs": self.layer(batch["obs"]) + torch.tensor([50.0, 0.0])}

    def _forward_inference(self, batch, **options):
        logits = -self._forward(batch)["action_dist_inputs"]
        return {"actions": logits.argmax(1)} if self.model_config["picks"] else {"action_dist_inputs": logits}

    def compute_values(self, batch, embeddings=None):
        return self.layer(batch["obs"])[:, 0]


@pytest.mark.parametrize("picks", [True, False])
def test_an_rl_module_acts_greedily_with_its_inference_pass(picks):
    config = small("PPO", **CARTPOLE).rl_module(rl_module_spec=RLModuleSpec(Cautious, model_config={"picks": picks}))
    algorithm = config.build()
    algorithm.train()
    policy = covey.load_policy(algorithm.save())
    assert [policy.act(np.zeros(4), explore) for explore in (True, False)] == [0, 1]


@pytest.mark.thorough
def test_an_rl_module_is_exported_with_its_inference_pass():
    config = small("PPO", **CARTPOLE).rl_module(rl_module_spec=RLModuleSpec(Cautious, model_config={"picks": True}))
    covey.load_policy(config.build().save()).export("policy.onnx")
    (actions,) = onnxruntime.InferenceSession("policy.onnx").run(None, {"observation": np.zeros((3, 4), "f")})
    assert actions.tolist() == [1, 1, 1]
