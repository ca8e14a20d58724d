"""Envs that wait, and envs that allow one instance."""

import time

import pytest
from support import same_bits, saved_weights, small, tiny, trained, wait_until, weights
from tiers import thorough
from toy_simulators import (
    AsksASubprocess,
    DrawsInStep,
    KeepsToItsThread,
    Licensed,
    LicensedGoals,
    LicensedScenarios,
    OneOutsideSimulator,
    SharesALine,
    Waits,
    WaitsAndCrashes,
    free_port,
    most_at_once,
)

import covey
from covey import nn, search
from covey.algorithms import DQN, PPO
from covey.envs import probe
from covey.envs.probe import Probe
from covey.envs.source import find_env
from covey.experiment.site import new_backend
from covey.rl.off_policy.trainer import OffPolicyTrainer
from covey.rl.sampling.copies import tried_apart

SMALL_PPO = {"network": nn.MLP(8), "batch_steps": 32, "minibatch_size": 32}


def probe_of(env, **env_config):
    return Probe(find_env(env, env_config), 1, None, 60)


def weights_of(run):
    return saved_weights(run.trials[0].checkpoint)


def test_waiting_is_told_from_computing_here_or_in_a_subprocess():
    class Computes(Waits):
        def reward(self, action):
            until = time.thread_time() + 0.004
            while time.thread_time() < until:
                pass
            return 0.0

    assert not probe_of(Computes).run(False).waits
    # On a crowded machine the subprocess gets less than a CPU, but its 4 ms for each step are counted all the same.
    idle, busy = (probe_of(AsksASubprocess, it=what).run(False) for what in ("sleeps", "computes"))
    assert idle.waits
    assert busy.cpu_share * busy.seconds_per_step > 2 * idle.cpu_share * idle.seconds_per_step


@pytest.mark.parametrize(
    ("env", "why"), [(SharesALine, "did not repeat"), (KeepsToItsThread, "RuntimeError"), (DrawsInStep, "global")]
)
def test_an_env_that_threads_would_break_is_found(env, why):
    assert why in probe_of(env).why_not_in_threads()


def test_copies_wait_in_threads_and_workers_in_processes_on_one_cpu_with_the_same_bits(tmp_path, capsys):
    def fit(**env_config):
        options = {"steps": 64, "seed": 1, "workers": 2, "env_config": env_config}
        return covey.fit(PPO(envs=4, **SMALL_PPO), WaitsAndCrashes, **options)

    covey.init(num_cpus=1)
    (log := tmp_path / "log").mkdir()
    side_by_side = fit(seconds=0.02, log=str(log))
    said = capsys.readouterr().out
    assert "The 2 workers wait side by side" in said
    assert "2 copies wait side by side in threads" in said
    assert "fell over" in said
    assert "CompiledEnv" not in said
    assert most_at_once(log) == 4
    covey.init(local_mode=True)
    assert same_bits(weights_of(side_by_side), weights_of(fit(seconds=0)))


@pytest.mark.thorough
def test_a_late_draw_from_the_global_generator_ends_the_threads_and_is_told(tmp_path, capsys):
    config = tiny(DrawsInStep, num_workers=0, num_envs_per_worker=2, train_batch_size=128)
    (log := tmp_path / "log").mkdir()
    algorithm = config.environment(env_config={"from_episode": 12, "seconds": 0.003, "log": str(log)}).build()
    algorithm.train(), algorithm.train()
    assert "may not repeat bit for bit" in capsys.readouterr().err
    for path in log.iterdir():
        path.unlink()
    algorithm.train()
    assert most_at_once(log) == 1


@pytest.mark.parametrize("how", ["lazily", thorough("queues"), "outside"])
def test_one_instance_is_found_however_a_second_fails(how, monkeypatch):
    monkeypatch.setattr(probe, "patience_after", lambda seconds: 1)
    own = probe_of(Licensed, port=free_port(), **{how: True})
    if how == "outside":
        own = probe_of(OneOutsideSimulator, state="state")
    found = tried_apart(own, own.run(True), new_backend, False).only_one
    assert {"lazily": "no licence is free", "queues": "no answer", "outside": "disturbed"}[how] in found


@pytest.mark.thorough
def test_a_licence_changes_nothing_of_a_constrained_and_resumed_run(capsys):
    def fit(port, steps, name, **algorithm):
        return covey.fit(
            PPO(**SMALL_PPO, **algorithm, decay=False),
            Licensed,
            env_config={"port": port},
            steps=steps,
            seed=1,
            evaluate_every=64,
            evaluation_episodes=2,
            constraints="sum(cost) <= 7",
            name=name,
            resume=True,
        )

    port = free_port()
    fit(port, 128, "licensed")
    assert "no licence is free" in capsys.readouterr().out
    run = fit(port, 192, "licensed")
    assert run.algorithm.envs == 1
    assert run.evaluate("random", episodes=3).means["length"].value == 7
    covey.init(local_mode=True)
    fit(None, 128, "free", envs=1)
    free = fit(None, 192, "free", envs=1)
    assert same_bits(weights_of(run), weights_of(free))
    assert [progress.measures for progress in run.history] == [progress.measures for progress in free.history]
    assert "could not be restored" not in str(capsys.readouterr())


def test_trials_take_turns_with_a_licence():
    covey.init(num_cpus=2)
    algorithm = PPO(**SMALL_PPO, learning_rate=search.log_uniform(1e-4, 1e-2))
    population = covey.Search(trials=2, scheduler="pbt", interval=64)
    options = {"steps": 128, "evaluate_every": 64, "evaluation_episodes": 1, "search": population, "verbose": 0}
    run = covey.fit(algorithm, Licensed, env_config={"port": free_port()}, **options)
    assert [(trial.error, trial.history[-1].steps) for trial in run.trials] == [(None, 128)] * 2


def test_a_built_algorithm_starts_warm_and_evaluates_beside_training_with_one_licence():
    def config(port):
        own = tiny(Licensed, env_config={"port": port}, num_workers=1, evaluation_duration=2)
        own.training(warm_start=lambda observation: 0, warm_start_steps=20, warm_start_critic_steps=0)
        return own.evaluation(evaluation_interval=1, evaluation_parallel_to_training=True)

    covey.init(num_cpus=1)
    (ours, results), (free_weights, free_results) = trained(config(free_port()), 2), trained(config(None), 2)
    assert same_bits(ours, free_weights)
    assert [one["evaluation"]["hist_stats"] for one in results] == [
        one["evaluation"]["hist_stats"] for one in free_results
    ]


@pytest.mark.usefixtures("local_mode")
def test_scenarios_that_start_over_with_each_evaluation_are_pointed_out(capsys):
    options = {"steps": 64, "evaluate_every": 32, "evaluation_episodes": 1}
    covey.fit(PPO(**SMALL_PPO), LicensedScenarios, env_config={"port": free_port()}, **options)
    assert "that starts over each time" in capsys.readouterr().out


@pytest.mark.usefixtures("local_mode")
def test_hindsight_works_with_one_licence():
    algorithm = DQN(hindsight=True, network=nn.MLP(8), warmup_steps=32, batch_size=8)
    runs = [
        covey.fit(algorithm, LicensedGoals, env_config={"port": port}, steps=96, seed=1, verbose=0)
        for port in (free_port(), None)
    ]
    assert same_bits(*map(weights_of, runs))


@pytest.mark.usefixtures("local_mode")
@pytest.mark.parametrize(("envs", "workers", "named"), [(4, 1, "Set envs=1."), (8, 2, "Set workers=1.")])
def test_copies_that_cannot_exist_are_refused_by_name(envs, workers, named):
    with pytest.raises(covey.ConfigError, match="allows only one instance") as refusal:
        covey.fit(PPO(envs=envs), Licensed, env_config={"port": free_port()}, steps=64, workers=workers)
    assert str(refusal.value).endswith(named)


def test_updates_run_while_the_simulator_steps_with_the_same_bits_as_in_turn(tmp_path, monkeypatch):
    def config(seconds, **options):
        env_config = {"seconds": seconds, "log": str(log)}
        own = {"learn_while_sampling": True, "rollout_fragment_length": 4, "observation_filter": "MeanStdFilter"}
        return small("DQN", env=Waits, env_config=env_config, **own | options)

    def learn(self, *arguments, learn=OffPolicyTrainer.learn):
        """It goes on only once the env has taken a further step, which it never would if the two took turns."""
        wait_until(lambda: logged_steps() > before + arguments[1] + arguments[2], 20)
        learn(self, *arguments)

    def logged_steps():
        return sum(len(path.read_text().splitlines()) for path in log.iterdir())

    (log := tmp_path / "log").mkdir()
    covey.init(num_cpus=1)
    algorithm = config(0.003).build()
    before = logged_steps()
    with monkeypatch.context() as patch:
        patch.setattr(OffPolicyTrainer, "learn", learn)
        algorithm.train()
    checkpoint = algorithm.save()
    algorithm.stop()

    covey.init(local_mode=True)
    resumed = config(0).build()
    resumed.restore(checkpoint)
    resumed.train()
    in_turn = trained(config(0), 2)[0]
    assert same_bits(weights(resumed), in_turn)
    assert not same_bits(in_turn, trained(config(0, learn_while_sampling=False), 2)[0])
