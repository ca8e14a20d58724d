"""Where workers run, and that it never changes the result."""

import os
import random

import numpy as np
import pytest
from support import same_bits, saved_weights, tiny, trained
from tiers import thorough
from toy_envs import ModuleState, OnePerProcess, Slow, SlowGlobalDraws, Toy

import covey
from covey import tune
from covey.placement.layout import worthwhile_processes
from covey.rllib.callbacks.callbacks import DefaultCallbacks


def episode_returns(results):
    return [(r["hist_stats"]["episode_reward"], r["evaluation"]["hist_stats"]["episode_reward"]) for r in results]


@pytest.mark.parametrize(("env", "is_parallel"), [thorough(Slow, False), (SlowGlobalDraws, True)])
def test_weights_and_returns_are_bit_identical_under_any_placement(env, is_parallel):
    config = tiny(env, num_workers=3, num_envs_per_worker=2, observation_filter="MeanStdFilter", normalize_rewards=True)
    config.evaluation(evaluation_interval=1, evaluation_num_workers=2, evaluation_parallel_to_training=is_parallel)
    runs = []
    for cpus, isolate in ((1, None), (2, None), (8, False), (2, True)):
        covey.init(num_cpus=cpus)
        runs.append(trained(config.rollouts(isolate_workers=isolate), 3))
    assert [results[0]["num_sampler_processes"] for _, results in runs] == [1, 1 if is_parallel else 2, 3, 3]
    covey.init(num_cpus=1)
    trial = tune.run("PPO", config=config.rollouts(isolate_workers=None), stop={"training_iteration": 3}).trials[0]
    assert same_bits(saved_weights(trial.checkpoint), runs[0][0])
    for final, results in runs[1:]:
        assert same_bits(final, runs[0][0])
        assert episode_returns(results) == episode_returns(runs[0][1])


def test_each_env_has_its_own_episodes_and_the_seed_repeats_them():
    def first_observations(seed):
        workers = tiny(Toy, seed=seed, num_envs_per_worker=2).build().workers
        return [tuple(last) for lasts in workers.foreach_env(lambda env: env.last) for last in lasts]

    assert first_observations(1) == first_observations(1)
    assert len({*first_observations(1), *first_observations(2)}) == 8


def test_a_run_without_a_seed_records_the_one_that_it_drew(local_mode):
    first, second = tune.run("PPO", config=tiny(seed=None), num_samples=2, stop={"training_iteration": 1}).trials
    assert first.config["seed"] != second.config["seed"]
    assert same_bits(trained(tiny(seed=second.config["seed"]), 1)[0], saved_weights(second.checkpoint))
    algorithm = tiny(seed=None).build()
    assert isinstance(algorithm.train()["config"]["seed"], int)


def test_the_callers_global_generators_are_left_alone():
    def draws():
        return np.random.randn(), random.gauss(0, 1), np.random.random(), random.random()

    np.random.seed(1), random.seed(1)
    expected = draws(), draws()
    np.random.seed(1), random.seed(1)
    first = draws()
    trained(tiny(SlowGlobalDraws, env_config={"seconds": 0}), 1)
    assert (first, draws()) == expected


def test_a_fast_env_stays_in_one_process_and_a_waiting_one_gets_more_than_there_are_cpus():
    assert trained(tiny(num_workers=4), 1)[1][0]["num_sampler_processes"] == 1
    algorithm = tiny(Slow, env_config={"seconds": 0.005}, num_workers=4, num_cpus_per_worker=0.25).build()
    assert len(set(algorithm.workers.foreach_worker(lambda worker: os.getpid()))) == 4
    algorithm.stop()


@pytest.mark.parametrize(
    ("workers", "steps", "seconds", "most", "processes"),
    [
        (8, 256, 1e-3, 2, 2),
        (8, 256, 1e-3, 64, 8),
        (8, 256, 1e-3, 5, 4),
        (8, 10_000, 6e-6, 8, 1),
        (36, 4, 3e-5, 36, 1),
        (1, 999, 1, 8, 1),
    ],
)
def test_processes_are_added_only_where_they_shorten_a_round(workers, steps, seconds, most, processes):
    assert worthwhile_processes(workers, steps, seconds, most) == processes


@pytest.mark.parametrize(
    ("env", "why", "count"), [thorough(ModuleState, "disturbed the first", 2), (OnePerProcess, "already running", 1)]
)
def test_envs_with_process_wide_state_are_isolated_and_told_of(env, why, count, capsys):
    covey.init(num_cpus=1)
    trials = tune.run("PPO", config=tiny(env), num_samples=count, stop={"training_iteration": 1}).trials
    for trial in trials:
        assert set(trial.last_result["hist_stats"]["episode_lengths"]) == {7 if env is ModuleState else 5}
        assert trial.last_result["num_sampler_processes"] == 2
    said = capsys.readouterr().out
    assert why in said
    assert said.count("isolate_workers=True") == 1


def test_such_an_env_cannot_be_vectorised():
    with pytest.raises(covey.EnvError, match="Set num_envs_per_worker=1"):
        tiny(ModuleState, num_envs_per_worker=2).build()


def test_setting_isolate_workers_skips_the_throw_away_envs():
    made = []
    covey.init(num_cpus=1)
    tiny(lambda config: made.append(config.worker_index) or Toy(), isolate_workers=False).build()
    assert made == [1, 2]


@pytest.mark.thorough
def test_a_function_that_builds_its_own_ppo_runs_inside_its_share():
    covey.register_env("Registered here", lambda config: Slow(config))

    def objective(config):
        covey.init(ignore_reinit_error=True)
        algorithm = tiny("Registered here", num_workers=36).build()
        tune.report(
            algorithm.train() | covey.cluster_resources(), checkpoint=algorithm.save(f"own-{os.getpid()}").checkpoint
        )

    for trial in tune.run(objective, num_samples=2).trials:
        assert (trial.last_result["CPU"], trial.last_result["num_sampler_processes"]) == (1, 1)
        assert covey.load_policy(trial.checkpoint).act([0, 0]) in (0, 1)


@pytest.mark.parametrize("cpus", [1, thorough(2)])
def test_blas_and_torch_keep_to_a_trials_share_of_threads(cpus):
    def threads(config):
        import threadpoolctl
        import torch

        return {
            "blas": max(pool["num_threads"] for pool in threadpoolctl.threadpool_info()),
            "torch": torch.get_num_threads(),
        }

    result = tune.run(threads, resources_per_trial={"cpu": cpus}).trials[0].last_result
    assert result["blas"] == result["torch"] == min(cpus, os.cpu_count())


def test_trials_see_only_their_own_gpus_also_in_a_reused_process():
    covey.init(num_cpus=4, num_gpus=2)
    visible = tune.with_resources(lambda config: {"devices": os.environ["CUDA_VISIBLE_DEVICES"]}, lambda config: config)
    trials = tune.run(visible, config={"gpu": tune.grid_search([0.5, 0.5, 1, 0, 2, 0])}).trials
    assert [trial.last_result["devices"] for trial in trials] == ["0", "0", "1", "", "0,1", ""]


def test_the_last_trial_of_a_search_learns_on_the_cpus_that_the_others_have_left():
    class Counting(DefaultCallbacks):
        def on_train_result(self, *, algorithm, result, **others):
            resources = algorithm._trainer._resources
            result["cpus"] = [resources.cpus, resources.helpers.cpus]
            result["done"] = algorithm.config.seed == 1 or resources.helpers.cpus == 2

    covey.init(num_cpus=2)
    config = tiny(num_workers=0, seed=tune.grid_search([1, 2]), callbacks=Counting)
    last = tune.run("PPO", config=config, stop={"time_total_s": 100}, verbose=0).trials[1]
    assert last.last_result["cpus"] == [1, 2]
