"""RLlib's off_policy_estimation_methods, on a problem whose returns are known."""

import math
import shutil
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from support import write

from covey import ConfigError, tune
from covey.rllib.algorithms import Algorithm
from covey.rllib.algorithms.bc import BCConfig
from covey.rllib.algorithms.dqn import DQNConfig
from covey.rllib.algorithms.ppo import PPOConfig
from covey.rllib.offline.estimators import DirectMethod, DoublyRobust, ImportanceSampling, WeightedImportanceSampling
from covey.rllib.offline.estimators.fqe_torch_model import FQETorchModel

pytestmark = pytest.mark.usefixtures("local_mode")
METHODS = {
    "is": {"type": ImportanceSampling},
    "wis": {"type": WeightedImportanceSampling},
    "dm_fqe": {"type": DirectMethod, "q_model_config": {"type": FQETorchModel, "polyak_coef": 0.05}},
    "dr_fqe": {"type": DoublyRobust},
}


def write_log(name, seed, bonus=0.0, probability=",0.5"):
    """Episodes of two random steps. An action pays 1 if it equals the observation, so the best return is 2."""
    rng, lines = np.random.default_rng(seed), []
    for episode in range(400):
        for step in range(2):
            seen, action = rng.integers(2, size=2)
            reward = (seen == action) + bonus + rng.normal(0, 0.1)
            lines.append(f"{episode},{seen},{action},{reward},{step}{probability}\n")
    write(name, f"episode,obs,action,reward,terminated{',action_prob' * bool(probability)}\n{''.join(lines)}")
    return name


def config_with(methods=METHODS, config_class=DQNConfig, **evaluation):
    config = config_class().environment(observation_space=spaces.Discrete(2), action_space=spaces.Discrete(2))
    config.offline_data(input_=write_log("train.csv", 0)).debugging(seed=0)
    config.training(lr=0.02, gamma=0.5, model={"fcnet_hiddens": [8]}).reporting(timesteps_per_iteration=3200)
    return config.evaluation(off_policy_estimation_methods=methods, **{"evaluation_interval": 1} | evaluation)


def test_each_method_finds_the_return_on_evaluations_own_log():
    algorithm = config_with(evaluation_config={"input": write_log("other.csv", 1, bonus=5)}).build()
    found = algorithm.train()["evaluation"]["off_policy_estimator"]
    assert found.keys() == METHODS.keys()
    for figures in found.values():
        assert (figures["v_target"], figures["v_behavior"]) == pytest.approx((12, 11), abs=0.1)
        assert figures["v_target_low"] < 12 < figures["v_target_high"]
        assert figures["v_behavior_std"] == pytest.approx(math.sqrt(0.52), rel=0.1)
        assert (figures["v_delta"], figures["v_gain"]) == pytest.approx((1, 12 / 11), abs=0.1)
    restored = Algorithm.from_checkpoint(algorithm.save("saved").checkpoint.path)
    assert restored.evaluate()["off_policy_estimator"] == found


def test_what_the_log_cannot_tell_is_nan(capfd):
    other = write_log("other.csv", 1, probability="")
    found = config_with(evaluation_config={"input": other}).build().train()["evaluation"]["off_policy_estimator"]
    assert [name for name, figures in found.items() if not math.isnan(figures["v_target"])] == ["dm_fqe"]
    assert "'wis' cannot tell the policy's return: the log has no probabilities" in capfd.readouterr().err


@pytest.mark.parametrize("metric", [None, "evaluation/off_policy_estimator/dm/v_target"])
@pytest.mark.thorough
def test_a_search_ranks_by_episodes_that_were_set_aside(metric):
    config = config_with({"dm": {"type": DirectMethod}}, evaluation_config={"input": "train.csv"})
    config.training(lr=tune.grid_search([0.0, 0.02])).debugging(seed=1)
    run = tune.RunConfig(stop={"training_iteration": 1}, storage_path=str(Path.cwd()), verbose=0)
    goal = tune.TuneConfig(metric=metric, mode="max")
    best = tune.Tuner("DQN", param_space=config, run_config=run, tune_config=goal).fit().get_best_result()
    assert best.config["lr"] == 0.02
    assert 50 < best.metrics["estimate"]["episodes"] < 110


@pytest.mark.thorough
def test_a_copy_of_the_training_log_is_refused():
    config = config_with(config_class=BCConfig, evaluation_config={"input": "copy.csv"})
    shutil.copy("train.csv", "copy.csv")
    with pytest.raises(ConfigError, match="would flatter it"):
        config.build().train()


@pytest.mark.parametrize(
    ("methods", "evaluation", "words"),
    [
        ({"mine": {"type": dict}}, {}, "must name a type"),
        ({"is": {"type": "is", "epsilon_greedy": 0.1}}, {}, "greedy policy only"),
        (METHODS, {"evaluation_interval": None}, "needs evaluation_interval"),
        (METHODS, {"evaluation_config": {"input": "lost.csv"}}, "not found"),
    ],
)
def test_what_cannot_be_estimated_is_refused_before_training(methods, evaluation, words):
    with pytest.raises(ConfigError, match=words):
        config_with(methods, **evaluation).build()


@pytest.mark.parametrize("config_class", [PPOConfig, DQNConfig])
def test_a_run_that_samples_is_sent_to_covey_eval(config_class):
    with pytest.raises(ConfigError, match="covey eval"):
        config_class().environment("CartPole-v1").evaluation(off_policy_estimation_methods=METHODS).build()
