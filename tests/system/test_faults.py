"""Envs and trials that raise, exit, crash or hang, and disks that fill."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import (
    assert_unbroken,
    is_alive,
    python,
    same_bits,
    saved_weights,
    script,
    tiny,
    trained,
    wait_until,
    write,
)
from tiers import thorough
from toy_envs import Faulty, Slow, WithChildren, misbehave

import covey
from covey import tune
from covey.rl.policy_gradient.learner import GradientLearner

posix_only = pytest.mark.skipif(os.name != "posix", reason="uses POSIX processes")


def faulty(how, env=Faulty, options=None, **settings):
    return tiny(env, env_config={"how": how, **settings}, **{"num_workers": 1, "sample_timeout_s": 1} | (options or {}))


def fit(config, iterations=3, trainable="PPO", **run):
    run_config = tune.RunConfig(stop={"training_iteration": iterations}, **run)
    return tune.Tuner(trainable, param_space=config, run_config=run_config).fit()


@pytest.mark.parametrize("how", ["raise", "sys.exit"])
@pytest.mark.parametrize("step", [0, 3])
def test_an_env_that_raises_is_restarted_and_its_episode_can_be_dropped(how, step, monkeypatch, capsys):
    targets, update = [], GradientLearner.update
    monkeypatch.setattr(
        GradientLearner, "update", lambda self, *a: targets.extend(a[1].value_targets) or update(self, *a)
    )
    options = {"gamma": 0, "num_envs_per_worker": 2, "isolate_workers": False, "crashed_episodes": "drop"}
    result = trained(faulty(how, options=options, episode=3, step=step), 1)[1][0]
    assert targets == pytest.approx([1] * 128)
    assert result["num_remote_worker_restarts"] == len(list(Path().glob("fault-*"))) > 5
    assert set(result["hist_stats"]["episode_reward"]) == {5}
    assert capsys.readouterr().err.count("in misbehave") == 1


def test_restarts_are_bounded_and_can_be_switched_off():
    with pytest.raises(covey.EnvError, match="used up its 2 restarts"):
        trained(faulty("raise", options={"max_num_env_runner_restarts": 2}), 3)
    with pytest.raises(covey.EnvError, match="Restarts are switched off"):
        trained(faulty("raise", options={"restart_failed_env_runners": False}), 3)


@pytest.mark.parametrize("step", [thorough(0), 1])
def test_an_env_that_raises_every_time_ends_as_an_error_with_its_traceback(step, capsys):
    (result,) = fit(faulty("raise", episode=1, step=step))
    assert (result.status, result.metrics) == ("ERROR", {})
    for text in (
        Path(result.path, "error.txt").read_text(),
        str(result.error),
        capsys.readouterr().out.split("Failed")[1],
    ):
        assert 'raise RuntimeError("the simulator fell over")' in text


@pytest.mark.parametrize(
    ("how", "shown"),
    [
        thorough("exit", "exited with code 3"),
        ("segfault", "Segmentation fault"),
        thorough("hang", "outlasted sample_timeout_s"),
        ("hang with the GIL", "in misbehave"),
    ],
)
def test_a_crash_or_hang_restarts_the_trial_with_isolated_workers_and_then_only_the_worker(how, shown, capsys):
    rules = tune.CheckpointConfig(checkpoint_frequency=1)
    (result,) = fit(faulty(how, episode=35, step=2, times=2), checkpoint_config=rules)
    said = capsys.readouterr().out
    assert (result.status, len(list(Path().glob("fault-*")))) == ("TERMINATED", 2)
    assert "goes on from iteration 1, with each worker in its own process" in said
    assert "was restarted on fresh episodes" in said
    assert shown in said
    assert result.metrics["num_remote_worker_restarts"] == result.metrics["num_crashed_episodes"] == 1
    assert result.metrics["episode_reward_min"] == 0
    assert "the env crashed in 1 episode" in said
    assert_unbroken(result.path, 3)


@pytest.mark.thorough
def test_an_env_that_always_hangs_on_its_third_reset_fails_alone_after_bounded_restarts():
    config = faulty("hang", episode=tune.grid_search([3, 0]), options={"sample_timeout_s": 0.5})
    stuck, healthy = fit(config)
    assert (stuck.status, healthy.status) == ("ERROR", "TERMINATED")
    assert "outlasted sample_timeout_s" in str(stuck.error)
    assert "in misbehave" in Path(stuck.path, "error.txt").read_text()
    assert len(list(Path().glob("fault-*"))) == 5


def test_the_time_out_is_for_one_call_so_a_slow_env_is_not_cut_off():
    class SlowToStart(Slow):
        def __init__(self, config):
            time.sleep(1.5)
            super().__init__(config)

    options = {
        "sample_timeout_s": 1,
        "num_workers": 1,
        "train_batch_size": 64,
        "num_envs_per_worker": 1,
        "isolate_workers": False,
    }
    (result,) = fit(tiny(SlowToStart, env_config={"seconds": 0.05}, **options), 1)
    assert (result.status, result.metrics["num_remote_worker_restarts"]) == ("TERMINATED", 0)


@pytest.mark.parametrize("how", [thorough(None), "raise", thorough("segfault")])
def test_no_env_stays_open_and_no_child_of_one_stays_alive(how):
    fit(faulty(how, WithChildren, episode=8, times=2), 2)
    children = [int(path.name[6:]) for path in Path().glob("child-*")]
    assert children
    wait_until(lambda: not any(map(is_alive, children)), 5)
    assert len(list(Path().glob("open-*"))) == (2 if how == "segfault" else 0)


def test_divergence_fails_that_trial_alone(local_mode):
    config = tiny(lr=tune.grid_search([1e30, 1e-3]), model={"fcnet_activation": "linear"})
    results = fit(config)
    assert [result.status for result in results] == ["ERROR", "TERMINATED"]
    assert "stopped being finite" in str(results.errors[0])
    assert results.get_best_result() == results[1]


def flaky(config):
    start = tune.get_checkpoint().to_dict()["n"] if tune.get_checkpoint() else 0
    for n in range(start + 1, 7):
        if n == 4 and len(list(Path().glob("fault-*"))) < config["times"]:
            Path(f"fault-{os.getpid()}").touch()
            misbehave(config["how"])
        checkpoint = tune.Checkpoint.from_dict({"n": n}) if n % 2 == 0 else None
        tune.report({"n": n, "start": start, "timesteps_total": n}, checkpoint=checkpoint)


@pytest.mark.parametrize("how", [thorough("raise"), "exit"])
def test_a_dead_trial_retries_from_its_checkpoint_up_to_max_failures(how):
    (result,) = fit({"how": how, "times": 2}, 9, flaky, failure_config=tune.FailureConfig(max_failures=2))
    assert_unbroken(result.path, 6)
    assert (result.status, result.metrics["start"], result.error) == ("TERMINATED", 2, None)
    (result,) = fit({"how": how, "times": 5}, 9, flaky, failure_config=tune.FailureConfig(max_failures=1))
    assert (result.status, len(list(Path().glob("fault-*")))) == ("ERROR", 4)


@pytest.mark.parametrize(("resume", "start"), [("AUTO+ERRORED", 2), ("AUTO+RESTART_ERRORED", 0)])
def test_failed_trials_raise_and_can_be_retried_later(resume, start, local_mode):
    options = {"name": "run", "config": {"how": "raise", "times": 1}}
    for again in (False, True):
        with pytest.raises(covey.TuneError, match=r"(?s)1 trial failed.*the simulator fell over"):
            tune.run(flaky, resume=again, **options)
    trial = tune.run(flaky, resume=resume, **options).trials[0]
    assert (trial.status, trial.last_result["start"]) == ("TERMINATED", start)
    assert_unbroken(trial.path, 6)


def test_fail_fast_saves_the_others_and_starts_no_more():
    config = faulty("raise", episode=tune.grid_search([1, 0, 0]))
    results = fit(config, 10**6, failure_config=tune.FailureConfig(fail_fast=True))
    assert [result.status for result in results] == ["ERROR", "INTERRUPTED"]


FILLING = """
    import sys
    import covey
    from covey import tune
    from support import tiny

    config = tiny(model={"fcnet_hiddens": [int(sys.argv[1])]})
    try:
        stop = {"training_iteration": 40}
        tune.run("PPO", "run", config=config, storage_path="disk", stop=stop, checkpoint_freq=5, resume="AUTO")
    except covey.StorageError as error:
        print("stopped:", error)
"""


def can_mount():
    probe = ["unshare", "--map-root-user", "--mount", "mount", "-t", "tmpfs", "none", "/mnt"]
    return shutil.which("unshare") and subprocess.run(probe, capture_output=True).returncode == 0


@pytest.mark.parametrize(("units", "kilobytes"), [thorough(2, 200), thorough(2, 330), (2000, 1500)])
def test_a_full_disk_stops_the_run_cleanly_and_it_resumes_once_there_is_room(units, kilobytes):
    """On a real, small file system. The larger network fills it with a checkpoint, and the smaller with its logs."""
    if not can_mount():
        pytest.skip("cannot mount a small file system here")
    Path("disk").mkdir()
    fill = f"{sys.executable} {write('filling.py', FILLING)} {units}"
    inside = f"mount -t tmpfs -o size={kilobytes}k none disk && {fill} && cp -r disk/run full"
    output = subprocess.run(
        ["unshare", "--map-root-user", "--mount", "sh", "-c", inside], capture_output=True, text=True
    )
    assert "A disk is full" in output.stdout, output.stderr
    assert "Traceback" not in output.stderr
    (stopped,) = tune.Tuner.restore("full").get_results()
    assert stopped.status == "INTERRUPTED"
    assert covey.load_policy(stopped.checkpoint)
    Path("full").rename("disk/run")
    python("filling.py", units)
    (result,) = tune.Tuner.restore("disk/run").get_results()
    assert_unbroken(result.path, 40)
    assert same_bits(saved_weights(result.checkpoint), trained(tiny(model={"fcnet_hiddens": [units]}), 40)[0])


@pytest.mark.thorough
def test_memory_is_flat_over_ten_times_the_steps():
    output = script(
        """
        import gc, tracemalloc
        import covey
        from covey import tune
        from support import tiny
        from toy_envs import Toy

        class Meter(tune.Callback):
            def on_trial_result(self, result, **info):
                if result["training_iteration"] in (30, 300):
                    gc.collect()
                    print("bytes", tracemalloc.get_traced_memory()[0])
                elif result["training_iteration"] == 10:
                    tracemalloc.start()

        covey.init(local_mode=True)
        config = tiny(lambda c: Toy({"length": 2 if c.worker_index == 1 else None}), max_replay_steps=100)
        tune.run("PPO", config=config, stop={"training_iteration": 300}, callbacks=[Meter()], verbose=0)
        """
    )
    early, late = (int(line.split()[1]) for line in output.splitlines() if line.startswith("bytes"))
    assert late - early < 50_000


@posix_only
def test_an_env_that_hangs_in_close_costs_no_result(capsys):
    class Clinging(Faulty):
        def close(self):
            misbehave("hang")

    (result,) = fit(faulty(None, Clinging, {"isolate_workers": False}, episode=0))
    assert (result.status, result.metrics["training_iteration"]) == ("TERMINATED", 3)
    assert "Closing the trial failed. Its results stand" in capsys.readouterr().out


@posix_only
def test_a_low_limit_on_open_files_holds_trials_back_and_says_so():
    source = """
        import resource, time, covey
        from covey import tune
        resource.setrlimit(resource.RLIMIT_NOFILE, (215, 215))
        covey.init(num_cpus=50)
        print(len(tune.run(lambda config: {"x": 1}, num_samples=50).results), "results")
    """
    output = script(source)
    assert "The limit on open files allows 2 trials at once" in output
    assert "50 results" in output
