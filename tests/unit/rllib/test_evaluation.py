import os
from pathlib import Path

import pytest
from support import same_bits, tiny, trained, wait_until
from toy_envs import Sign, Toy

import covey


class ByWorker(Toy):
    """Worker 1's episodes are far shorter than the others'."""

    def __init__(self, config):
        super().__init__({"length": 1 if config.worker_index == 1 else 20})


def test_evaluation_comes_at_its_interval():
    results = trained(tiny(evaluation_interval=2, evaluation_duration=3), 4)[1]
    assert ["evaluation" in result for result in results] == [False, True, False, True]
    assert results[1]["evaluation"]["env_runners"]["num_episodes"] == 3
    attached = trained(tiny(evaluation_interval=2, always_attach_evaluation_results=True), 3)[1]
    assert attached[2]["evaluation"] == attached[1]["evaluation"]


def test_five_episodes_on_four_workers_are_exactly_five_with_no_bias_to_short_ones():
    metrics = tiny(ByWorker, evaluation_duration=5, evaluation_num_workers=4).build().evaluate()
    assert sorted(metrics["evaluation"]["hist_stats"]["episode_lengths"]) == [1, 20, 20, 20, 20]
    assert metrics["env_runners"]["episode_return_mean"] == metrics["episode_reward_mean"] == 16.2


def test_a_duration_in_steps():
    config = tiny(Toy, evaluation_duration=23, evaluation_duration_unit="timesteps")
    assert config.build().evaluate()["episodes_this_iter"] == 5  # the last one is played to its end


def test_explore_false_is_greedy_and_the_default_explores():
    def mean_return(**evaluation_config):
        algorithm = tiny(
            Sign, evaluation_duration=100, evaluation_config=evaluation_config, model={"fcnet_hiddens": []}
        ).build()
        weights = algorithm.get_weights()
        weights["default_policy"]["policy.head.weight"][:] = [[0, 0], [0.01, 0]]
        algorithm.set_weights(weights)
        return algorithm.evaluate()["episode_reward_mean"]

    assert mean_return(explore=False) == 5
    assert 2 < mean_return() < 3
    assert mean_return(explore=False, env_config={"length": 9}) == 9


def test_evaluation_does_not_change_training():
    options = {"observation_filter": "MeanStdFilter"}
    assert same_bits(trained(tiny(**options), 3)[0], trained(tiny(evaluation_interval=1, **options), 3)[0])


def test_episodes_that_never_end_are_explained_and_capped(capsys):
    config = tiny(Toy, env_config={"length": None}, evaluation_interval=1, evaluation_max_episode_steps=300)
    result = trained(config.reporting(min_sample_timesteps_per_iteration=4096), 1)[1][0]
    assert result["episode_reward_mean"] != result["episode_reward_mean"]
    assert result["evaluation"]["episode_len_mean"] == 300
    said = capsys.readouterr().err
    assert "No episode has ended in the first 4,096 steps" in said
    assert "had not ended after 300 steps" in said


class Rendezvous(Toy):
    """Neither training nor evaluation gets past its first step until the other has reached its own."""

    def reward(self, action):
        if Path("armed").exists():
            Path(self.config["role"]).write_text(str(os.getpid()))
            wait_until(lambda: Path("training").exists() and Path("evaluating").exists(), 60)
        return 1.0


@pytest.mark.system
def test_parallel_evaluation_overlaps_training_when_a_cpu_is_free():
    evaluation = {"evaluation_interval": 1, "evaluation_config": {"env_config": {"role": "evaluating"}}}
    config = tiny(Rendezvous, env_config={"role": "training"}, evaluation_parallel_to_training=True, **evaluation)
    algorithm = config.update_from_dict({"recreate_failed_workers": False}).build()
    Path("armed").touch()
    assert algorithm.train()["evaluation"]["episodes_this_iter"] == 10
    assert Path("training").read_text() != Path("evaluating").read_text()
    algorithm.stop()


def test_parallel_evaluation_is_of_the_weights_before_the_update():
    covey.init(num_cpus=1)
    parallel = trained(tiny(lr=0.01, evaluation_interval=1, evaluation_parallel_to_training=True), 1)[1][0]
    assert parallel["evaluation"]["hist_stats"] == tiny().build().evaluate()["hist_stats"]
