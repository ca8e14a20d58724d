"""Kill the driver or a trial's process at random moments, resume, and compare with an undisturbed run.

`make chaos` runs 100 rounds. Each round's algorithm and choices follow from its number.
"""

import contextlib
import functools
import os
import random
import signal
import time

import psutil
import pytest
from support import (
    TESTS,
    Background,
    assert_unbroken,
    is_alive,
    python,
    results_written,
    rows_of,
    same_bits,
    saved_weights,
    wait_until,
    write,
)
from tiers import thorough_except

from covey import tune

pytestmark = pytest.mark.skipif(os.name != "posix", reason="uses POSIX signals")

ITERATIONS = 60
GRID = f"""
    import sys
    import covey
    from covey import tune
    from support import small

    covey.init(num_cpus=int(sys.argv[2]))
    falling = [[0, 1e-2], [9000, 0]]
    own = {{
        "PPO": dict(lr=tune.grid_search([1e-3, falling]), train_batch_size=256, normalize_rewards=True),
        "DQN": dict(lr=tune.grid_search([1e-3, falling]), n_step=3, buffer_size=12_000, timesteps_per_iteration=300),
        "SAC": dict(prioritized_replay=tune.grid_search([True, False]), buffer_size=9000, timesteps_per_iteration=200),
        "self-play": dict(
            env="toy_agents.Crowd", lr=tune.grid_search([1e-3, falling]), self_play=dict(pool_size=3, games=4),
            centralized_critic=True,
        ),
    }}[sys.argv[4]]
    name = sys.argv[4].replace("self-play", "PPO")
    config = small(
        name, **own, gamma=tune.uniform(0.9, 1), num_workers=tune.grid_search([1, 2]), num_envs_per_worker=2,
        observation_filter="MeanStdFilter", evaluation_interval=7, evaluation_duration=1,
        isolate_workers=None if sys.argv[3] == "may isolate" else False,
    )
    rules = tune.CheckpointConfig(num_to_keep=1, checkpoint_frequency=25, recovery_interval_s=0.03)
    tune.run(name, "run", config=config, storage_path=sys.argv[1], stop={{"training_iteration": {ITERATIONS}}},
             checkpoint_config=rules, max_failures=-1, resume="AUTO")
"""


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    @functools.cache
    def results(algorithm):
        folder = tmp_path_factory.mktemp("undisturbed")
        python(write(folder / "grid.py", GRID), folder, 2, "", algorithm, env=os.environ | {"PYTHONPATH": str(TESTS)})
        return tune.Tuner.restore(folder / "run").get_results()

    return results


def progress():
    return sum((folder / "result.json").read_bytes().count(b"\n") for folder in results_written())


def workers_of(run):
    """The trials' processes. A sampler process that is killed restarts on fresh episodes, which changes results."""
    with contextlib.suppress(psutil.Error):
        return [
            process
            for process in psutil.Process(run.pid).children()
            if "covey.backends.host" in " ".join(process.cmdline())
        ]
    return []


def episodes(folder):
    return [(row["hist_stats"], row.get("evaluation", {}).get("hist_stats")) for row in rows_of(folder)]


@pytest.mark.parametrize("number", thorough_except([0], range(int(os.environ.get("COVEY_CHAOS_ROUNDS", "4")))))
def test_chaos(number, undisturbed):
    rng, algorithm = random.Random(number), ["PPO", "DQN", "SAC", "self-play"][number % 4]
    write("grid.py", GRID)
    mode = rng.choice(["may isolate", "retry", "retry"])  # how a trial comes back after its process was killed
    for moment in sorted(rng.sample(range(4 * ITERATIONS - 30), 2)):
        with Background("grid.py", "results", rng.choice([1, 2, 3]), mode, algorithm) as run:
            run.until(lambda: progress() >= moment and (workers_of(run) or run.process.poll() == 0))  # noqa: B023
            time.sleep(rng.uniform(0, 0.02))
            if rng.random() < 0.4 and (workers := workers_of(run)):
                with contextlib.suppress(psutil.NoSuchProcess):
                    rng.choice(workers).kill()
                time.sleep(rng.uniform(0, 1.5))
            if run.process.poll() is None:
                family = workers_of(run)
                run.process.send_signal(rng.choice([signal.SIGKILL] * 3 + [signal.SIGTERM]))
                run.process.wait(60)
                wait_until(lambda: not any(map(is_alive, family)), 5)  # noqa: B023
    python("grid.py", "results", rng.choice([1, 2, 3]), mode, algorithm)

    for result, expected in zip(tune.Tuner.restore("results/run").get_results(), undisturbed(algorithm), strict=True):
        assert (result.status, result.evaluated_params) == ("TERMINATED", expected.evaluated_params)
        assert_unbroken(result.path, ITERATIONS)
        assert episodes(result.path) == episodes(expected.path)
        assert same_bits(saved_weights(result.checkpoint), saved_weights(expected.checkpoint))
