"""Ordinary inputs that could give another policy or search than was asked for, without any error."""

import collections
import math
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from support import rows_of, same_bits, saved_policy, saved_weights, script, tiny, trained, weights
from toy_envs import Sign, Toy

import covey
from covey import tune
from covey.rllib.algorithms.callbacks import DefaultCallbacks
from covey.rllib.core.rl_module.default_model_config import DefaultModelConfig
from covey.search import mutation
from covey.search.schedulers.base import Action
from covey.tune import trainees
from covey.tune.schedulers import ASHAScheduler, HyperBandScheduler, PopulationBasedTraining


@pytest.mark.parametrize("seed", [0, None])
def test_a_pbt_copy_takes_its_donors_learning_and_keeps_its_own_streams(seed, local_mode):
    def population(explore):
        np.random.seed(0)
        scheduler = PopulationBasedTraining(
            "training_iteration", perturbation_interval=3, custom_explore_fn=explore, synch=True
        )
        config = tiny(lr=tune.grid_search([0, 1e-2]), seed=seed)
        return tune.run("PPO", config=config, scheduler=scheduler, stop={"training_iteration": 5}, checkpoint_freq=1)

    copy, donor = population(lambda config: config).trials
    assert (len(copy.lineage), len(donor.lineage)) == (1, 0)
    new_returns = [
        [row["hist_stats"]["episode_reward"][-row["episodes_this_iter"] :] for row in rows_of(trial.path)[3:]]
        for trial in (copy, donor)
    ]
    assert new_returns[0] != new_returns[1]
    copy, donor = population(lambda config: config | {"lr": 0}).trials
    assert same_bits(saved_weights(copy.checkpoint), saved_weights(f"{donor.path}/checkpoint_000003"))


@pytest.mark.parametrize(
    ("value", "domain", "expected"),
    [
        (64, tune.qrandint(32, 256, 32), {32, 96}),
        (2, tune.randint(1, 20), {1, 3}),
        (1, tune.randint(1, 20), {1, 2}),
        (0, tune.randint(0, 20), {0, 1}),
        (10, tune.randint(1, 20), {8, 12}),
        (2, tune.lograndint(1, 20), {1, 3}),
        (0.2, tune.quniform(0.1, 1, 0.1), {0.1, 0.3}),
        (2, tune.sample_from(lambda: 5), {1, 3}),
    ],
)
def test_a_mutation_moves_a_stepped_value_by_a_step_at_least(value, domain, expected):
    rng = np.random.default_rng(0)
    assert {round(mutation.mutated(value, domain, 0, (1.2, 0.8), rng), 9) for _ in range(40)} == expected


@pytest.mark.parametrize("use_kl_loss", [False, True])
def test_the_kl_coefficient_never_overflows(use_kl_loss):
    """It grows by half in each of 300 updates, which would take it past the largest float32."""
    config = tiny(Sign, use_kl_loss=use_kl_loss, kl_target=1e-30, lr=0.01, train_batch_size=8, sgd_minibatch_size=4)
    algorithm = config.rollouts(num_rollout_workers=0).reporting(min_sample_timesteps_per_iteration=8 * 300).build()
    algorithm.train()
    assert all(np.isfinite(array).all() for array in weights(algorithm).values())
    assert saved_policy(algorithm.save())["kl_coeff"] <= (1e12 if use_kl_loss else 0.2)


@pytest.mark.parametrize(("given", "is_shared"), [({}, True), ({"vf_share_layers": False}, False)])
def test_default_model_config_shares_layers_as_in_ray(given, is_shared):
    config = covey.PPOConfig().environment("CartPole-v1").rl_module(model_config=DefaultModelConfig(**given))
    assert ("shared.hidden0.weight" in weights(config.build())) == is_shared


@pytest.mark.parametrize(
    ("model", "activation"),
    [
        ({"post_fcnet_hiddens": [4]}, np.tanh),
        ({"post_fcnet_hiddens": [4], "post_fcnet_activation": "linear"}, lambda x: x),
        ({"head_fcnet_hiddens": [4]}, lambda x: np.maximum(x, 0)),
    ],
)
def test_layers_after_an_mlp_get_rllibs_activation(model, activation):
    algorithm = tiny(model={"fcnet_hiddens": [8], **model}).build()
    w, observation = weights(algorithm), np.array([1, -2, 3, -4], np.float32)

    def layer(name, inputs):
        return w[f"value.{name}.weight"] @ inputs + w[f"value.{name}.bias"]

    expected = layer("head", activation(layer("post0", np.tanh(layer("hidden0", observation)))))
    assert covey.load_policy(algorithm.save()).value(observation) == pytest.approx(expected[0], rel=1e-4)


def test_ashas_brackets_get_rays_shares():
    """Each trial is worse than all before it, so it stops at its bracket's first rung."""
    judge, stopped_at = ASHAScheduler(max_t=100, brackets=3).judge(100, 0), collections.Counter()
    for trial in range(1000):
        judge.add(trial)
        for at in range(1, 100):
            if judge.wants(trial, at):
                judge.report(trial, at, -trial)
            if judge.verdict(trial, at).action is Action.STOP:
                stopped_at[at] += 1
                break
    softmax = np.exp([0, -1, -2]) / np.exp([0, -1, -2]).sum()
    assert [stopped_at[at] / 1000 for at in (1, 4, 16)] == pytest.approx(softmax, abs=0.005)


@pytest.mark.parametrize(("max_t", "sizes"), [(50, [5, 8, 15]), (81, [5, 8, 15]), (27, [4, 6, 12])])
def test_hyperbands_brackets_are_rays(max_t, sizes):
    assert [HyperBandScheduler(max_t=max_t)._bracket(number, max_t).size for number in range(3)] == sizes


@pytest.mark.parametrize("key", ["path", "sampling", "keys", "items", "values", "get", "_path", "root"])
def test_sample_from_reads_a_key_of_any_name(key, local_mode):
    space = {key: tune.grid_search([7]), "copy": tune.sample_from(lambda spec: getattr(spec.config, key))}
    assert tune.run(lambda config: 0, config=space, verbose=0).trials[0].config["copy"] == 7


def test_an_error_in_one_call_to_the_workers_does_not_shift_later_answers():
    def fail_in_the_first(env):
        time.sleep(0.2 * (env.config.worker_index - 1))
        return 1 / (env.config.worker_index - 1)

    config = tiny(Sign, isolate_workers=True)
    algorithm = config.build()
    with pytest.raises(Exception, match="division by zero"):
        algorithm.workers.foreach_env(fail_in_the_first)
    for answer in "ab":
        assert [found for found in algorithm.workers.foreach_env(lambda env, a=answer: a) if found] == [[answer]] * 2
    algorithm.train()
    assert same_bits(weights(algorithm), trained(config.rollouts(isolate_workers=False), 1)[0])
    algorithm.stop()


def leaves_a_thread(config):
    def keep_reporting():
        while True:
            time.sleep(0.01)
            tune.report(score=999)

    def report_later():
        time.sleep(0.3)
        keep_reporting()

    if config["first"]:
        threading.Thread(target=report_later, daemon=True).start()
    else:
        time.sleep(0.6)
    tune.report(score=1)


def catches_everything(config):
    trainees.UNWIND_SECONDS = 0.2  # here, so that it also holds in a worker
    folder = Path.cwd()
    while config["first"]:
        if Path.cwd() != folder:  # in local mode, this thread would else spin beside all later tests
            return
        try:
            tune.report(score=999)
        except BaseException:
            time.sleep(0.01)
    time.sleep(0.3)
    tune.report(score=1)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
@pytest.mark.parametrize("is_local", [False, True])
@pytest.mark.parametrize("function", [leaves_a_thread, catches_everything])
def test_what_one_trial_leaves_running_never_reports_for_the_next(function, is_local, monkeypatch):
    monkeypatch.setattr(trainees, "UNWIND_SECONDS", trainees.UNWIND_SECONDS)  # puts it back afterwards
    covey.init(num_cpus=1, local_mode=is_local)
    analysis = tune.run(function, config={"first": tune.grid_search([True, False])}, stop={"score": 999}, verbose=0)
    assert [row["score"] for row in rows_of(analysis.trials[1].path)] == [1]


class Recorder(DefaultCallbacks):
    def on_episode_end(self, *, episode, **kwargs):
        episode.hist_data["rewards"] = [len(episode.get_rewards())]
        episode.hist_data["observations"] = [len({row.tobytes() for row in episode.get_observations()})]
        episode.hist_data["ids"] = [episode.episode_id]


class OneBuffer(Toy):
    def observe(self):
        self.buffer = getattr(self, "buffer", np.zeros(2, np.float32))
        self.buffer[:] = super().observe()
        return self.buffer


def test_a_long_episode_keeps_every_reward_and_observation():
    config = tiny(OneBuffer, env_config={"length": 25_000}, callbacks=Recorder, num_workers=0, train_batch_size=25_000)
    stats = trained(config, 1)[1][0]["hist_stats"]
    assert (stats["rewards"], stats["observations"]) == ([25_000], [25_001])


def test_episode_ids_are_unique_over_workers_envs_and_a_restore():
    algorithm = tiny(Toy, callbacks=Recorder, num_workers=3, num_envs_per_worker=2, train_batch_size=120).build()
    algorithm.train()
    ids = covey.PPO.from_checkpoint(algorithm.save()).train()["hist_stats"]["ids"]
    assert len(set(ids)) == len(ids) == 48


def test_a_trials_own_processes_are_told_what_to_do():
    output = script("""
        import multiprocessing
        from covey import tune

        def square(x):
            return x * x

        def objective(config):
            context = multiprocessing.get_context("fork")
            if config["way"] == "pool":
                with context.Pool(1) as pool:
                    return sum(pool.map(square, [1, 2]))
            child = context.Process(target=tune.report, args=({"score": 1},))
            child.start()
            child.join()
            return {"exit_code": child.exitcode}

        config = {"way": tune.grid_search(["child", "pool"])}
        analysis = tune.run(objective, config=config, raise_on_failed_trial=False)
        print("exit code", analysis.trials[0].metrics["exit_code"])
        """)
    assert "report() was called in a process that the trial started" in output
    assert "exit code 1" in output
    assert "Move this one into a module" in " ".join(output.split())


def test_an_odd_number_in_a_result_does_not_end_the_run():
    def objective(config):
        scores = [10**400, -(10**5000), np.longdouble(1.5), np.array([1], np.longdouble), 2]
        tune.report(score=scores[config["which"]], other=math.pi)

    space = {"which": tune.grid_search(range(5))}
    analysis = tune.run(objective, config=space, metric="other", mode="max", raise_on_failed_trial=False)
    assert (analysis.trials[4].status, analysis.trials[4].metrics["score"]) == ("TERMINATED", 2)
    assert len(tune.Tuner.restore(analysis.experiment_path).get_results().get_dataframe()) == 5
