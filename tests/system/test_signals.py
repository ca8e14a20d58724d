"""Real signals to real drivers."""

import os
import signal
import time
from pathlib import Path

import pytest
from in_process import invoke
from support import (
    IS_WINDOWS,
    Background,
    assert_unbroken,
    is_alive,
    python,
    results_written,
    wait_until,
    write,
)
from tiers import thorough

from covey import tune
from covey.experiment.signals import ECHO_SECONDS

posix_only = pytest.mark.skipif(IS_WINDOWS, reason="uses POSIX signals")

SWEEP = """
    run:
      run: PPO
      env: toy_envs.WithChildren
      num_samples: 3
      config: {train_batch_size: 128, num_sgd_iter: 1, env_config: {episode: 0, children: false}}
"""
STUCK = """
    import sys
    import covey
    from covey import tune
    from covey.experiment import loop
    from support import tiny
    from toy_envs import WithChildren

    loop.PATIENCE_SECONDS = float(sys.argv[3])
    env_config = {"how": sys.argv[1], "episode": 60, "step": 2}
    config = tiny(WithChildren, env_config=env_config, num_workers=1, sample_timeout_s=None)
    config.rollouts(isolate_workers=sys.argv[2] == "isolated")
    analysis = tune.run("PPO", "run", config=config, checkpoint_config=tune.CheckpointConfig(recovery_interval_s=1e-9))
    print("returned", analysis.trials[0].status, analysis.trials[0].checkpoint)
"""


def signal_everything(run, number):
    """As SLURM does."""
    for pid in [run.pid, *(process.pid for process in run.descendants())]:
        os.kill(pid, number)


SENDERS = [(signal.SIGINT, lambda run, number: run.press())]
if IS_WINDOWS:
    unsent = pytest.mark.skipif("WINEPREFIX" in os.environ, reason="Wine cannot send Ctrl-Break")
    SENDERS += [pytest.param(signal.SIGBREAK, lambda run, number: run.press("Break"), marks=unsent)]
else:
    SENDERS += [
        thorough(signal.SIGTERM, lambda run, number: os.kill(run.pid, number)),
        (signal.SIGTERM, signal_everything),
    ]


@pytest.mark.parametrize(("number", "send"), SENDERS)
def test_a_signal_saves_every_running_trial_and_the_printed_command_resumes(number, send, local_mode):
    with Background("-m", "covey", "tune", write("sweep.yaml", SWEEP), "--num-cpus", "2") as run:
        run.until(lambda: len(results_written(2)) == 2)
        live, family = invoke("status", "results/run"), run.descendants()
        send(run, number)
        output = run.finish(128 + number)
    assert "2 running, 1 waiting" in live
    wait_until(lambda: not any(map(is_alive, family)), 5 * IS_WINDOWS)  # a console's host leaves a moment later
    assert not list(Path().glob("open-*"))
    stopped = tune.Tuner.restore("results/run").get_results()
    for result in stopped:
        assert (result.status, result.checkpoint.metrics["training_iteration"]) == (
            "INTERRUPTED",
            result.metrics["training_iteration"],
        )
    last = max(result.metrics["training_iteration"] for result in stopped) + 2
    (printed,) = [line.split()[2:] for line in output.splitlines() if line.startswith("  Resume   covey")]
    invoke(*printed, "--stop", f"training_iteration={last}")
    assert len(results_written()) == 3
    for folder in results_written():
        assert_unbroken(folder, last)


def stuck(how, placement, patience=999):
    return Background(write("stuck.py", STUCK), how, placement, patience)


def everyone(run):
    run.until(Path("hanging").exists)
    return [*run.descendants(), *(int(path.name[6:]) for path in Path().glob("child-*"))]


@pytest.mark.parametrize(
    ("how", "placement"),
    [("hang", "own"), thorough("hang deaf", "own"), thorough("hang", "isolated"), ("hang deaf", "isolated")],
)
def test_nothing_outlives_a_killed_driver_even_with_an_env_stuck_in_step(how, placement):
    with stuck(how, placement) as run:
        family = everyone(run)
        run.process.kill()
    wait_until(lambda: not any(map(is_alive, family)), 5)
    assert len(list(Path().glob("open-*"))) == (how == "hang deaf" or IS_WINDOWS)
    output = invoke("status", "results/run")
    assert "1 interrupted" in output
    assert "its driver was killed" in output


def test_a_stuck_trial_is_waited_for_a_bounded_time_and_keeps_its_recovery_point():
    with stuck("hang deaf", "own", patience=0.5) as run:
        family = everyone(run)
        run.press()
        output = run.finish()
    assert output.endswith(f"returned INTERRUPTED {results_written()[0].absolute() / 'checkpoint_000002'}\n")
    wait_until(lambda: not any(map(is_alive, family)), 5 * IS_WINDOWS)  # a console's host leaves a moment later


def test_a_second_ctrl_c_leaves_at_once():
    with stuck("hang", "isolated") as run:
        family = everyone(run)
        run.press()
        run.until(lambda: "Ctrl-C again leaves at once" in run.output)
        time.sleep(2 * ECHO_SECONDS)
        run.press()
        output = run.finish(0xC000013A if IS_WINDOWS else -signal.SIGINT)
    assert "KeyboardInterrupt" in output
    wait_until(lambda: not any(map(is_alive, family)), 5)


@posix_only
def test_a_second_sigterm_leaves_with_its_own_status():
    with stuck("hang", "own") as run:
        everyone(run)
        run.process.terminate()
        run.until(lambda: "again leaves at once" in run.output)
        time.sleep(2 * ECHO_SECONDS)
        run.process.terminate()
        assert "returned" not in run.finish(143)


def test_signal_handlers_are_put_back_and_a_thread_may_run_an_experiment():
    output = python(
        "-c",
        "import signal, threading; from covey import tune;"
        "signal.signal(signal.SIGINT, signal.default_int_handler);"  # a background job starts with it ignored
        "tune.run(lambda c: 1, verbose=0);"
        "assert signal.getsignal(signal.SIGINT) is signal.default_int_handler;"
        "threading.Thread(target=lambda: print(tune.run(lambda c: 1, verbose=0).trials[0].status)).start()",
    )
    assert output == "TERMINATED\n"
