"""DQN, SAC and TD3 with networks that are more than an MLP."""

import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces
from support import small, weights
from tiers import thorough
from toy_envs import Constant, Copy, Recall, Spot, SpotAndSwitch
from toy_models import Critic, Gated, Normalising, Small

import covey
from covey.rllib.algorithms import Algorithm

DQN = {"lr": 0.005, "target_network_update_freq": 20, "epsilon": 0.5, "train_batch_size": 32}
SAC = {"actor_lr": 0.005, "critic_lr": 0.005, "initial_alpha": 0.05, "alpha_lr": 0, "tau": 0.1, "train_batch_size": 32}
TD3 = {"critic_lr": 0.005, "train_batch_size": 32, "exploration_config": {"random_timesteps": 10**6}}
CNN = {"conv_filters": [[8, 12, 12, "valid"]], "fcnet_hiddens": [32]}


class Brightness(Spot):
    """Pays most for 0.5 if the square is in the lower half, and else for -0.5."""

    action_space = spaces.Box(-1, 1, (1,), np.float32)

    def reward(self, action):
        return 1 - abs(float(action[0]) - (self.answer // 2 - 0.5))


@pytest.mark.parametrize("learns", [False, thorough(True)])
@pytest.mark.parametrize(
    ("name", "options", "least"),
    [
        ("DQN", DQN | {"env": SpotAndSwitch, "model": CNN, "hiddens": [64], "lr": 0.003}, 0.8),
        ("DQN", DQN | {"env": Recall, "env_config": {"length": 3}, "model": {"framestack": 3}}, 0.9),
        ("DQN", DQN | {"env": Copy, "env_config": {"length": 1}, "num_atoms": 11, "v_min": -2, "v_max": 1}, -0.15),
        ("DQN", DQN | {"env": Copy, "env_config": {"length": 1}, "noisy": True, "epsilon": 0}, -0.15),
        thorough("DQN", DQN | {"env": Copy, "env_config": {"length": 1}, "model": {"custom_model": Small}}, -0.15),
        thorough("SAC", SAC | {"env": Spot, "model": CNN}, 0.8),
        thorough("SAC", SAC | {"env": Brightness, "model": CNN}, 0.75),
        thorough("TD3", TD3 | {"env": Brightness, "model": {"conv_filters": CNN["conv_filters"]}}, 0.75),
        (
            "SAC",
            SAC
            | {"env": Copy, "env_config": {"length": 1, "continuous": True}}
            | {"policy_model_config": {"custom_model": Normalising}, "q_model_config": {"custom_model": Critic}},
            -0.3,
        ),
    ],
    ids=["cnn", "frames", "atoms", "noisy", "custom", "sac discrete cnn", "sac cnn", "td3 cnn", "sac custom"],
)
def test_it_learns_resumes_and_exports(name, options, least, learns):
    config = small(name, timesteps_per_iteration=400 if learns else 30, evaluation_duration=100, **options)
    algorithm = config.evaluation(evaluation_config={"explore": False}).build()
    algorithm.train(), algorithm.train()
    if learns:
        assert algorithm.evaluate()["episode_reward_mean"] > least

    restored = Algorithm.from_checkpoint(algorithm.save(), timesteps_per_iteration=10)
    twin = Algorithm.from_checkpoint(restored.save(), isolate_workers=learns and "noisy" in options)
    restored.train(), twin.train(), twin.stop()
    for key, weight in weights(restored).items():
        np.testing.assert_allclose(weights(twin)[key], weight, atol=1e-5)

    policy = covey.load_policy(restored.save())
    observation = options["env"](options.get("env_config")).reset(seed=0)[0]
    assert np.isfinite(policy.value(observation))
    if not policy.has_memory:
        policy.export("policy.onnx")
        parts = (
            {f"observation.{k}": v for k, v in observation.items()}
            if isinstance(observation, dict)
            else {"observation": observation}
        )
        (exported,) = onnxruntime.InferenceSession("policy.onnx").run(
            None, {k: np.array([v]) for k, v in parts.items()}
        )
        np.testing.assert_allclose(exported[0], policy.act(observation), atol=1e-4)


def test_a_distributional_policy_values_the_mean_of_its_returns(local_mode):
    options = {"env_config": {"length": 1, "truncates": True}, "gamma": 0.5, "num_atoms": 9, "v_min": 0, "v_max": 4}
    algorithm = small("DQN", env=Constant, timesteps_per_iteration=500, **DQN, **options).build()
    algorithm.train()
    assert covey.load_policy(algorithm.save()).value([1, 1]) == pytest.approx(2, abs=0.05)


def test_noisy_layers_explore_only_when_asked_to(local_mode):
    policy = covey.load_policy(small("DQN", env=Copy, noisy=True, epsilon=0).build().save(), seed=0)
    assert [len({policy.act([0.1, 0], explore) for _ in range(50)}) for explore in (False, True)] == [1, 2]


def test_a_module_with_a_state_is_refused(local_mode):
    with pytest.raises(covey.ConfigError, match="needs PPO"):
        small("DQN", model={"custom_model": Gated}).build()
