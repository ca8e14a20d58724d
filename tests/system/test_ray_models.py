"""TorchModelV2s, RLModules and their parts."""

import pickle
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from in_process import execute
from support import QUICK, same_bits, script, small, tiny, trained, weights
from tiers import thorough
from toy_agents import Cues
from toy_envs import Copy, Recall, Sign
from toy_ray_models import Masking, MaskingModule, Module, Plain, Remembering, UpperHalf

import covey
from covey import ConfigError, tune
from covey.rllib.algorithms import Algorithm
from covey.rllib.connectors.env_to_module import FlattenObservations, MeanStdFilter
from covey.rllib.core.rl_module.multi_rl_module import MultiRLModuleSpec
from covey.rllib.core.rl_module.rl_module import RLModule, RLModuleSpec
from covey.rllib.models import ModelCatalog

pytestmark = pytest.mark.usefixtures("local_mode")
OWN_MODULE = RLModuleSpec(Module, model_config={"width": 12})
PARTS = """
    import pickle, sys, numpy as np, torch
    from gymnasium import spaces
    from {0}.rllib.models import MODEL_DEFAULTS
    from {0}.rllib.models.preprocessors import get_preprocessor
    from {0}.rllib.models.torch import torch_action_dist as dists
    from {0}.rllib.models.torch.fcnet import FullyConnectedNetwork
    from {0}.rllib.models.torch.misc import same_padding
    from {0}.rllib.models.torch.visionnet import VisionNetwork

    torch.manual_seed(0)
    found, rows, inputs = dict(), torch.randn(5, 4), torch.randn(2, 5, 4)
    for number, options in enumerate([dict(), dict(vf_share_layers=False), dict(free_log_std=True),
            dict(no_final_linear=True), dict(post_fcnet_hiddens=[3], fcnet_activation="relu")]):
        config = MODEL_DEFAULTS | dict(fcnet_hiddens=[7, 5]) | options
        model = FullyConnectedNetwork(spaces.Box(-1, 1, (4,)), spaces.Box(-1, 1, (3,)), 6, config, "a")
        for name, weight in model.state_dict().items():
            weight.copy_(torch.arange(weight.numel()).reshape(weight.shape).add(len(name)).sin())
        found[number] = model(dict(obs=rows))[0], model.value_function()
        found[number, "names"] = [sum(map(ord, name)) for name in sorted(model.state_dict())],
    config = MODEL_DEFAULTS | dict(conv_filters=[[4, [3, 3], 2], [8, [5, 5], 1]])
    model = VisionNetwork(spaces.Box(0, 1, (10, 10, 2)), spaces.Discrete(3), 3, config, "b")
    for weight in model.parameters():
        weight.data.copy_(torch.full_like(weight, 0.01))
    found["vision"] = model(dict(obs=torch.arange(400.0).reshape(2, 10, 10, 2).sin()))[0], model.value_function()
    for name, actions in dict(TorchCategorical=torch.arange(5) % 4, TorchDiagGaussian=rows[:, :2]).items():
        first, second = (getattr(dists, name)(own, None) for own in inputs)
        found[name] = first.logp(actions), first.entropy(), first.kl(second), first.deterministic_sample()
    beta = dists.TorchBeta(inputs[0], None, -2, 3)
    found["beta"] = beta.logp(rows[:, :2].tanh()), beta.deterministic_sample()
    space = spaces.Dict(a=spaces.Tuple([spaces.Box(0, 9, (2,)), spaces.MultiDiscrete([2, 3])]), b=spaces.Discrete(3))
    found["flat"] = get_preprocessor(space)(space).transform(dict(b=2, a=(np.float32([4, 5]), np.array([1, 0])))),
    found["padding"] = same_padding((11, 14), (4, 3), (2, 2))
    plain = {{key: [np.asarray(torch.as_tensor(part).detach()) for part in own] for key, own in found.items()}}
    pickle.dump(plain, open("{0}.pkl", "wb"))
"""


def test_the_parts_compute_what_rllibs_do():
    script(PARTS.format("ray"))
    execute(PARTS.format("covey"))
    theirs, ours = (pickle.loads(Path(f"{name}.pkl").read_bytes()) for name in ("ray", "covey"))
    for key, parts in theirs.items():
        for expected, found in zip(parts, ours[key], strict=True):
            np.testing.assert_allclose(found, expected, atol=1e-5, err_msg=str(key))


def model_options(algorithm, model):
    return {"policy_model_config": model, "q_model_config": model} if algorithm == "SAC" else {"model": model}


@pytest.mark.parametrize(("name", "continuous"), [("PPO", False), ("DQN", False), ("SAC", True), thorough("TD3", True)])
def test_a_registered_model_learns_and_plays_from_its_checkpoint(name, continuous):
    ModelCatalog.register_custom_model("plain", Plain)
    model = {"custom_model": "plain", "custom_model_config": {"width": 12}}
    config = small(name, env=Copy, env_config={"continuous": continuous}, gamma=0, **QUICK[name])
    algorithm = config.update_from_dict(model_options(name, model)).build()
    for _ in range(8):
        algorithm.train()
    assert algorithm.get_policy().model.value._model[0].in_features == 12
    policy, observations = covey.load_policy(algorithm.save()), np.zeros((2, *Copy().observation_space.shape), "f4")
    observations[:, 0] = 0.8, -0.8
    actions = [policy.act(one) for one in observations]
    assert [float(np.ravel(action)[0]) >= 0.5 for action in actions] == [True, False]
    np.testing.assert_allclose(actions, [algorithm.compute_single_action(o, explore=False) for o in observations])


class OwnMask(gym.Env):
    """Its mask has a name that covey does not know, so only the model can keep to it."""

    observation_space = spaces.Dict(seen=spaces.Box(-1, 1, (2,)), allowed=spaces.Box(0, 1, (4,)))
    action_space = spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.allowed = np.float32(self.np_random.permutation([0, 0, 1, 1]))
        return {"seen": np.zeros(2, "f4"), "allowed": self.allowed}, {}

    def step(self, action):
        assert self.allowed[action]
        return self.reset()[0], float(action), True, False, {}


@pytest.mark.parametrize(
    "options", [{"model": {"custom_model": Masking}}, {"rl_module_spec": RLModuleSpec(MaskingModule)}]
)
def test_a_model_masks_actions_itself(options):
    _, results = trained(tiny(OwnMask, **options | QUICK["PPO"]), 6)
    assert results[-1]["episode_reward_mean"] > 2  # the best is 7/3, and chance gives 1.5
    assert np.isfinite(results[-1]["info"]["learner"]["default_policy"]["learner_stats"]["kl"])


def test_a_recurrent_network_remembers():
    config = tiny(Recall, model={"custom_model": Remembering}, **QUICK["PPO"]).training(train_batch_size=400)
    assert trained(config, 12)[1][-1]["episode_reward_mean"] > 0.85


def test_a_custom_distribution_draws_the_actions_and_learns():
    ModelCatalog.register_custom_action_dist("upper", UpperHalf)
    config = tiny(Copy, env_config={"continuous": True}, normalize_actions=False, gamma=0, **QUICK["PPO"])
    algorithm = config.training(model={"custom_action_dist": "upper"}).build()
    seen = np.zeros(Copy().observation_space.shape, "f4")
    assert all(0 < algorithm.compute_single_action(seen).item() < 1 for _ in range(50))
    for _ in range(6):
        algorithm.train()
    policy = covey.load_policy(algorithm.save())
    assert policy.act(seen - 0.8).item() < 0.4 < 0.6 < policy.act(seen + 0.8).item()


@pytest.mark.parametrize("options", [{"model": {"custom_model": Remembering}}, {"rl_module_spec": OWN_MODULE}])
def test_a_resume_goes_on_as_if_it_had_not_stopped(options):
    expected, _ = trained(tiny(**options), 3)
    (first := tiny(**options).build()).train()
    second = Algorithm.from_checkpoint(first.save())
    second.train(), second.train()
    assert all(np.allclose(weights(second)[name], weight, atol=1e-6) for name, weight in expected.items())


@pytest.mark.parametrize("spec", [OWN_MODULE, None])
def test_a_module_acts_as_its_policy_does_also_from_a_checkpoint(spec):
    connectors = None if spec else lambda env: [FlattenObservations(), MeanStdFilter()]
    config = tiny(Sign, **QUICK["PPO"]).rl_module(rl_module_spec=spec).env_runners(env_to_module_connector=connectors)
    algorithm = config.build()
    module = algorithm.get_module()  # it follows training
    assert [algorithm.train() for _ in range(5)][-1]["episode_reward_mean"] > 3
    path = Path(algorithm.save(), "learner_group", "learner", "rl_module")
    batch = {"obs": torch.randn(40, *Sign().observation_space.shape)}
    expected = covey.load_policy(path.parents[2]).act_batch(batch["obs"].numpy())
    for own in (
        module,
        RLModule.from_checkpoint(path)["default_policy"],
        RLModule.from_checkpoint(path / "default_policy"),
    ):
        logits = own.forward_inference(batch)["action_dist_inputs"]
        greedy = own.get_inference_action_dist_cls().from_logits(logits).to_deterministic()
        assert greedy.sample().tolist() == list(expected)


def test_a_change_to_the_model_reaches_training():
    algorithm = tiny(model={"custom_model": Plain}, lr=0).build()
    with torch.no_grad():
        algorithm.get_policy().model.head._model[0].bias.copy_(torch.tensor([50.0, 0]))
    assert algorithm.train()["episode_len_mean"] < 11  # always pushing left


def test_modules_are_given_by_policy_and_added():
    spec = MultiRLModuleSpec(rl_module_specs={"own": OWN_MODULE, "stock": RLModuleSpec()})
    config = tiny(Cues).multi_agent(policies={"own", "stock"}, policy_mapping_fn=lambda *_, **__: "own")
    algorithm = (
        config.env_runners(env_to_module_connector=lambda env: FlattenObservations())
        .rl_module(rl_module_spec=spec)
        .build()
    )
    algorithm.train()
    own = algorithm.get_module("own")
    algorithm.add_module("past", RLModuleSpec.from_module(own), new_should_module_be_updated=["own"])
    algorithm.learner_group.set_weights({"past": own.get_state()})
    before = algorithm.get_weights()["own"]
    algorithm.train()
    assert isinstance(algorithm.get_module("past"), Module)
    assert same_bits(algorithm.get_weights()["past"], before)
    assert not same_bits(algorithm.get_weights()["own"], before)


def test_a_models_arguments_can_be_searched():
    model = {"custom_model": Plain, "custom_model_config": {"width": tune.grid_search([4, 9])}}
    trials = tune.run("PPO", config=tiny(model=model), stop={"training_iteration": 1}, verbose=0).trials
    sizes = [sum(weight.size for weight in covey.load_policy(trial.checkpoint).weights.values()) for trial in trials]
    assert sizes == [8 * width + 3 for width in (4, 9)]


def test_what_would_not_be_run_is_refused():
    with pytest.raises(ConfigError, match="defines custom_loss"):
        small("DQN", model={"custom_model": type("Lossy", (Plain,), {"custom_loss": lambda *given: 0})}).build()
    with pytest.raises(ConfigError, match="needs PPO or its like"):
        small("DQN", rl_module_spec=OWN_MODULE).build()
