"""Things that scripts for older releases of RLlib do, and that RLlib lets pass."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from in_process import invoke
from pettingzoo import AECEnv, ParallelEnv
from support import TINY, same_bits, small, tiny, trained, weights, write
from tiers import thorough

from covey import ConfigError, tune
from covey.common.errors import StorageError
from covey.common.notices import collecting
from covey.rllib.algorithms import Algorithm
from covey.rllib.algorithms.dqn import DQN
from covey.rllib.algorithms.ppo import PPO
from covey.rllib.env import ParallelPettingZooEnv, PettingZooEnv

pytestmark = pytest.mark.usefixtures("local_mode")
SEEN = np.float32([0.1, -0.2, 0.03, 0.4])


def texts(notices):
    return " ".join(notice.text for notice in notices)


class OneSeat:
    possible_agents = ("a",)
    metadata = {}  # noqa: RUF012

    def observation_space(self, agent):
        return spaces.Discrete(4)

    def action_space(self, agent):
        return spaces.Discrete(2)


class OldParallel(OneSeat, ParallelEnv):
    def reset(self):
        self.agents, self.clock = ["a"], 0
        return {"a": 0}

    def step(self, actions):
        self.clock += 1
        return {"a": self.clock}, {"a": 2.0}, {"a": self.clock == 3}, {"a": {}}


class WithoutInfos(OldParallel):
    def reset(self, seed=None, options=None):
        return super().reset()

    def step(self, actions):
        seen, paid, done, infos = super().step(actions)
        return seen, paid, {"a": False}, done, infos


class OldTurns(OneSeat, AECEnv):
    agent_selection = "a"

    def reset(self):
        self.agents, self.clock, self.dones = ["a"], 0, {"a": False}

    def last(self):
        return self.clock, 2.0 * bool(self.clock), self.dones["a"], {}

    def step(self, action):
        self.agents = [] if self.dones["a"] else ["a"]
        self.clock += 1
        self.dones["a"] = self.clock == 3


@pytest.mark.parametrize(("wrapper", "kind"), [(ParallelPettingZooEnv, OldParallel), (PettingZooEnv, OldTurns)])
def test_a_wrapper_answers_in_the_form_of_an_old_env_and_trains(wrapper, kind):
    env = wrapper(kind())
    assert env.reset() == {"a": 0}
    steps = [env.step({"a": 0}) for _ in range(3)]
    assert steps[0] == ({"a": 1}, {"a": 2.0}, {"a": False, "__all__": False}, {"a": {}})
    assert steps[2][2] == {"a": True, "__all__": True}
    result = tiny(lambda config: wrapper(kind())).build().train()
    assert (result["episode_reward_mean"], result["episode_len_mean"]) == (6, 3)


def test_an_env_that_truncates_keeps_the_new_form_although_its_reset_has_no_infos():
    env = ParallelPettingZooEnv(WithoutInfos())
    assert env.reset() == ({"a": 0}, {})
    assert [env.step({"a": 0}) for _ in range(3)][2][3] == {"a": True, "__all__": True}


def test_an_algorithm_with_a_searched_switch_is_built_but_never_used():
    config = small("DQN").to_dict() | {"dueling": tune.grid_search([False, True]), "noisy": tune.choice([False])}
    algorithm = DQN(config)
    assert algorithm.config["dueling"] == config["dueling"]
    for use in (algorithm.train, algorithm.save, algorithm.get_policy, lambda: algorithm.compute_single_action(SEEN)):
        with pytest.raises(ConfigError, match="search space for dueling and noisy"):
            use()
    algorithm.stop()


def test_a_late_change_to_the_config_reaches_a_new_algorithm_but_not_the_built_one():
    algorithm = tiny(lr=0.01).build()
    with collecting() as notices:
        algorithm.config["train_batch_size"] = 128  # as it is
        assert not notices
        algorithm.config["lr"] = 0.5
    assert "Setting lr" in texts(notices)
    assert algorithm.train()["config"]["lr"] == 0.01
    assert same_bits(weights(algorithm), trained(tiny(lr=0.01), 1)[0])
    assert Algorithm.from_checkpoint(algorithm.save()).config["lr"] == 0.01
    assert PPO(algorithm.config).train()["config"]["lr"] == 0.5
    with pytest.raises(ConfigError, match="train_batch_size cannot be changed"):
        algorithm.config["train_batch_size"] = 256
    with pytest.raises(ConfigError, match="frozen"):  # in RLlib, this one would change the policy
        algorithm.get_policy().config["entropy_coeff"] = 0.5


def test_optimizer_gets_a_notice_and_numbers_stand_for_switches():
    with collecting() as notices:
        algorithm = tiny(optimizer="adam", _fake_gpus=1, num_gpus=1, use_gae=1, normalize_actions=0).build()
    assert "optimizer has no effect" in texts(notices)
    assert algorithm._settings.normalize_actions is False


@pytest.mark.parametrize("use_lstm", [False, thorough(True)])
def test_an_input_dict_acts_as_the_separate_arguments_do(use_lstm):
    algorithm = tiny(model={"use_lstm": use_lstm, "lstm_use_prev_reward": use_lstm, "lstm_cell_size": 4}).build()
    policy = algorithm.get_policy()
    state = [part + 0.3 for part in policy.get_initial_state()]
    inputs = {"obs": SEEN, "prev_rewards": 2.0} | {f"state_in_{at}": part for at, part in enumerate(state)}
    expected = policy.compute_single_action(SEEN, state, prev_reward=2.0, explore=False)
    np.testing.assert_equal(policy.compute_single_action(input_dict=inputs, explore=False), expected)
    found = algorithm.compute_single_action(input_dict=inputs, explore=False, unsquash_actions=True)
    np.testing.assert_equal(found, expected if use_lstm else expected[0])
    for arguments, words in [
        ({}, "needs an observation"),
        ({"input_dict": {"observation": SEEN}}, "under 'obs'"),
        ({"input_dict": inputs, "observation": SEEN}, "both input_dict and observation"),
        ({"input_dict": inputs | {"last_frames": SEEN}}, "'last_frames' would not reach"),
    ]:
        with pytest.raises(ConfigError, match=words):
            algorithm.compute_single_action(**arguments)


@pytest.mark.thorough
def test_the_undated_folder_of_an_algorithm_stands_for_its_newest_run():
    runs = [tune.run("PPO", config=tiny(), stop={"training_iteration": 1}, local_dir="out") for _ in range(2)]
    with collecting() as notices:
        assert tune.ExperimentAnalysis("out/PPO").experiment_path == runs[1].experiment_path
    assert "newest of 2" in texts(notices)
    assert tune.Tuner.can_restore(Path("out/PPO"))
    assert tune.Tuner.restore("out/PPO").get_results()[0].path == runs[1].trials[0].path
    with pytest.raises(StorageError, match="not an experiment's folder"):
        tune.ExperimentAnalysis("out/DQN")


@pytest.mark.thorough
def test_a_model_finds_its_options_under_the_old_name_and_may_pass_keywords_to_its_base():
    from toy_ray_models import Plain

    class Forwarding(Plain):
        def __init__(self, observed, acted, outputs, config, name, **keywords):
            super().__init__(observed, acted, outputs, config, name, config["custom_options"]["units"], **keywords)

    for key in ("custom_options", "custom_model_config"):
        algorithm = tiny(model={"custom_model": Forwarding, key: {"units": 5}}).build()
        assert sum(weight.numel() for weight in algorithm.get_policy().model.body.parameters()) == 4 * 5 + 5


@pytest.mark.thorough
def test_a_model_from_before_actions_were_scaled_acts_in_the_envs_own_range():
    from toy_ray_models import Plain

    class Steady(Plain):
        def forward(self, *inputs):
            outputs, state = super().forward(*inputs)
            return 0 * outputs + 0.5, state

    def action(algorithm):
        return algorithm.compute_single_action(SEEN[:3], explore=False)[0]

    old = TINY | {"env": "Pendulum-v1", "model": {"custom_model": Steady, "custom_options": {"width": 4}}}
    assert action(PPO(old)) == 0.5
    assert action(PPO(old | {"normalize_actions": True})) == 1  # the torque's bounds are -2 and 2
    saved = tune.run("PPO", config=old, stop={"training_iteration": 1}).get_last_checkpoint()
    assert action(Algorithm.from_checkpoint(saved, model=old["model"])) == 0.5


@pytest.mark.thorough
def test_an_env_that_writes_into_its_action_does_not_change_what_is_learned():
    class Scribbling(gym.Wrapper):
        def step(self, action):
            returned = super().step(action.copy())
            action[0] = 9
            return returned

    envs = (lambda config, wrap=wrap: wrap(gym.make("Pendulum-v1")) for wrap in (gym.Wrapper, Scribbling))
    assert same_bits(*(trained(tiny(env, normalize_actions=False), 1)[0] for env in envs))


@pytest.mark.thorough
def test_one_constant_value_trains_as_one_for_each_row_and_a_computed_one_is_refused():
    import torch
    from toy_ray_models import Plain

    class OneZero(Plain):
        def value_function(self):
            return torch.zeros(1)

    class Zeros(Plain):
        def value_function(self):
            return torch.zeros(len(self.features))

    class Squeezed(Plain):
        def value_function(self):
            return super().value_function().squeeze()

    class Averaged(Plain):
        def value_function(self):
            return super().value_function().mean()

    with collecting() as notices:
        spread, whole = (trained(tiny(model={"custom_model": model}), 1)[0] for model in (OneZero, Zeros))
    assert "OneZero.value_function returns one constant" in texts(notices)
    for name, weight in whole.items():
        np.testing.assert_allclose(spread[name], weight, atol=1e-5)
    assert same_bits(*(trained(tiny(model={"custom_model": model}), 1)[0] for model in (Plain, Squeezed)))
    with pytest.raises(ConfigError, match="one value for a whole batch"):
        trained(tiny(model={"custom_model": Averaged}), 1)


@pytest.mark.parametrize(
    ("source", "status", "words"),
    [
        ("idle = DQN(searched)\ntune.run(DQN, config=searched)", 0, "search space for dueling"),
        ("used = DQN(searched)\nused.train()", 1, "search space for dueling"),
        ("DQN({'env': 'a', 'lr': tune.uniform(0, 1)})", 1, "only a Tuner"),
        ("searched['dueling'] = True\nDQN(searched).train()", 3, "still a search space"),
        ("one = DQN({'env': 'a', 'optimizer': 'adam'})\none.config['gamma'] = 0.5", 0, "Setting gamma"),
        ("one = DQN({'env': 'a'})\none.config['train_batch_size'] = 5", 1, "cannot be changed"),
    ],
)
def test_the_scan_agrees_with_a_run(source, status, words):
    start = "from ray import tune\nfrom ray.rllib.algorithms.dqn import DQN\n"
    start += "searched = {'env': 'a', 'dueling': tune.grid_search([False, True])}\n"
    assert words in " ".join(invoke("scan", write("a.py", start + source), code=status).split())
