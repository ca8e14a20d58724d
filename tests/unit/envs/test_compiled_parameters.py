"""What set_parameters has changed in a compiled env lasts over checkpoints and restarts."""

import gymnasium as gym
import numpy as np
import pytest
from support import comparable, small
from toy_compiled import Shop, Walk

from covey import tune
from covey.rllib.algorithms import Algorithm
from covey.rllib.algorithms.callbacks import DefaultCallbacks
from covey.tune.schedulers import PopulationBasedTraining

pytestmark = pytest.mark.usefixtures("local_mode")


def set_everywhere(algorithm, **changes):
    for workers in filter(None, (algorithm.workers, algorithm.evaluation_workers)):
        workers.foreach_env(lambda env: env.unwrapped.set_parameters(**changes))


def values_of(workers, name):
    found = workers.foreach_env(lambda env: np.asarray(getattr(env.unwrapped.parameters, name)).tolist())
    return [value for of_worker in found for value in of_worker]


class Watching(DefaultCallbacks):
    def on_episode_step(self, *, episode, env, **kwargs):
        if episode.length == 2:
            env.set_parameters(spread=1 + episode.total_reward % 0.5)


@pytest.mark.parametrize(
    "options",
    [
        {"env": Shop},
        {"env": lambda config: gym.Wrapper(Shop())},
        {"env": Shop, "callbacks": Watching},
        {"env": Shop, "multiagent": {"policies": ["one"], "policy_mapping_fn": lambda *_, **__: "one"}},
    ],
    ids=["compiled loop", "replayed", "callback", "agents"],
)
def test_a_resume_is_exact_when_they_change_in_mid_episode(options, capsys):
    config = small("PPO", num_workers=0, num_envs_per_worker=2, evaluation_interval=2, evaluation_duration=1, **options)
    config.training(train_batch_size=6, sgd_minibatch_size=6).rollouts(rollout_fragment_length=3)
    straight, resumed = config.build(), config.build()
    for iteration in range(1, 7):
        results = [algorithm.train() for algorithm in (straight, resumed)]
        assert comparable(results[0]) == comparable(results[1])
        for algorithm in (straight, resumed):
            set_everywhere(algorithm, gain=float(iteration), demand=[1.0, iteration])
        checkpoint = resumed.save()
        resumed = config.build()
        resumed.restore(checkpoint)
        assert values_of(resumed.workers, "demand") == [[1, iteration]] * 2
        assert values_of(resumed.evaluation_workers, "gain") == [iteration]
    assert "could not be restored" not in capsys.readouterr().err


def test_those_that_were_not_changed_follow_the_new_env_config_as_under_pbt():
    def make(config):
        env = Shop()
        env.set_parameters(spread=config["spread"])
        return env

    donor = small("PPO", env=make, env_config={"spread": 1.0}, num_workers=0).build()
    set_everywhere(donor, gain=7.0)
    donor.train()
    heir = small("PPO", env=make, env_config={"spread": 0.5}, num_workers=0).build()
    heir.restore(donor.save())
    assert (values_of(heir.workers, "gain"), values_of(heir.workers, "spread")) == ([7], [0.5])


def test_a_restore_takes_back_later_changes():
    algorithm = small("PPO", env=Shop, num_workers=0).build()
    checkpoint = algorithm.save()
    set_everywhere(algorithm, gain=7.0)
    algorithm.restore(checkpoint)
    assert values_of(algorithm.workers, "gain") == [0.1]


@pytest.mark.thorough
def test_an_env_that_is_restarted_keeps_them():
    algorithm = small("PPO", env=Walk, num_workers=0).build()
    set_everywhere(algorithm, risk=0.03)
    results = [algorithm.train() for _ in range(3)]
    assert results[-1]["num_remote_worker_restarts"] > 1
    assert values_of(algorithm.workers, "risk") == [0.03]


class Starting(DefaultCallbacks):
    def on_algorithm_init(self, *, algorithm, **kwargs):
        first = algorithm.config.lr
        algorithm.workers.foreach_env(lambda env: env.set_parameters(gain=first, spread=first))


@pytest.mark.parametrize("lr", [0.25, 0.5], ids=["the same config", "another config"])
def test_on_algorithm_init_does_not_undo_what_a_curriculum_has_set_since(lr):
    algorithm = small("PPO", env=Shop, callbacks=Starting, num_workers=0, lr=0.25).build()
    set_everywhere(algorithm, gain=7.0)
    restored = Algorithm.from_checkpoint(algorithm.save(), lr=lr)
    assert (values_of(restored.workers, "gain"), values_of(restored.workers, "spread")) == ([7], [lr])


class Curriculum(DefaultCallbacks):
    def on_train_result(self, *, algorithm, result, **kwargs):
        if result["training_iteration"] == 1:
            set_everywhere(algorithm, gain=algorithm.config.gamma)
        result["gamma"] = algorithm.config.gamma
        result["gains"] = values_of(algorithm.workers, "gain") + values_of(algorithm.evaluation_workers, "gain")


@pytest.mark.parametrize("mutations", [{"lr": [1e-3]}, {"env_config": {"spread": [0.5]}}])
def test_under_pbt_they_are_copied_with_the_donors_weights(mutations):
    options = {"env_config": {"spread": 1.0}, "evaluation_interval": 1, "evaluation_duration": 1}
    config = small("PPO", env=Shop, callbacks=Curriculum, num_workers=0, **options).to_dict()
    analysis = tune.run(
        "PPO",
        config=config | {"gamma": tune.grid_search([0.25, 0.75])},
        scheduler=PopulationBasedTraining(
            "training_iteration", perturbation_interval=2, hyperparam_mutations=mutations, synch=True
        ),
        metric="gamma",
        mode="max",
        stop={"training_iteration": 3},
    )
    assert [list(trial.last_result["gains"]) for trial in analysis.trials] == [[0.75, 0.75]] * 2
