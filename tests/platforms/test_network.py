"""A head and three nodes that share nothing but a network. `make test-network` runs it."""

import json
import sys
import time
from pathlib import Path

import pytest
from ray_network import HEAD, Network
from support import Background, assert_unbroken, python, results_written, rows_of, same_bits, saved_weights, write

from covey import tune

pytestmark = pytest.mark.timeout(900)

SEARCH = """
    import sys
    import covey, gymnasium, numpy as np
    from covey import tune
    from covey.experiment import loop
    from support import small
    from toy_envs import Slow

    class Wide(Slow):
        observation_space = gymnasium.spaces.Box(-1, 1, (2500,))

        def observe(self):
            return np.resize(super().observe(), 2500) * self.np_random.random(2500, np.float32)

    algorithm, name, *address = sys.argv[1:]
    loop.STRANDED_SECONDS = 5
    covey.init(*address)
    if algorithm == "PPO":
        config = small("PPO", env=Slow, num_workers=2, observation_filter="MeanStdFilter", train_batch_size=512)
    else:
        options = {"buffer_size": 20_000, "timesteps_per_iteration": 700, "updates_per_step": 0.02}
        config = small("DQN", env=Wide, **options)
    config = config.to_dict() | {"lr": tune.grid_search([1e-2, 1e-3, 1e-4][: 3 if algorithm == "PPO" else 2])}
    keeping = {"checkpoint_freq": 3, "keep_checkpoints_num": 1}
    tune.run(algorithm, name=name, config=config, stop={"training_iteration": 30}, resume="AUTO", **keeping)
"""
ROUND_TRIP = f"""
import socket, time
for _ in range(3):
    began = time.monotonic()
    socket.create_connection({HEAD!r}.split(":")).close()
assert time.monotonic() - began > 0.1
"""


@pytest.fixture
def network():
    write("search.py", SEARCH)
    made = Network()
    try:
        for name in ("head", "a", "b", "c"):
            made.add(name)
        yield made
    finally:
        made.close()


def search(network, algorithm):
    through = [*network.hosts["head"].enter, "env", "--chdir", Path.cwd()]
    return Background("search.py", algorithm, "there", HEAD, through=through)


def host_of_a_trial(job, iteration):
    """Once one has got so far, that of the trial that has most left to do."""
    job.until(lambda: results_written(iteration), seconds=400)
    return min(map(rows_of, results_written()), key=len)[-1]["hostname"]


def starts():
    events = map(json.loads, Path("results/there/journal.jsonl").read_text().splitlines())
    return [event["iteration"] for event in events if event["event"] == "trial_started"]


def assert_same_bits_as_on_one_machine(algorithm):
    python("search.py", algorithm, "here")
    runs = [tune.ExperimentAnalysis(f"results/{name}").trials for name in ("here", "there")]
    for here, there in zip(*runs, strict=True):
        assert_unbroken(there.path, 30)
        assert same_bits(saved_weights(here.checkpoint), saved_weights(there.checkpoint))
    assert not same_bits(*(saved_weights(trial.checkpoint) for trial in runs[0][:2]))
    return runs[1]


@pytest.mark.parametrize("algorithm", ["PPO", "DQN"])
def test_delay_a_partition_and_a_lost_node_change_no_bit(network, algorithm):
    network.delay("head", 50)
    network.hosts["a"].run(f"{sys.executable} - <<'END'{ROUND_TRIP}END")
    with search(network, algorithm) as job:
        network.cut_off(cut := host_of_a_trial(job, 7))
        time.sleep(8)
        network.plug_in(cut)
        stalled = min(map(len, map(rows_of, results_written())))
        job.until(lambda: min(map(len, map(rows_of, results_written()))) > stalled + 4, seconds=400)
        assert not any(starts()), "no trial starts again after a short partition"
        network.hosts[host_of_a_trial(job, 1)].power_off()
        job.finish(seconds=600)
    assert any(starts()), "the loss must hit a trial"
    trials = assert_same_bits_as_on_one_machine(algorithm)
    if algorithm == "DQN":
        sizes = [sum(path.stat().st_size for path in Path(t.checkpoint.path).rglob("*.segment")) for t in trials]
        print(f"buffers of {sizes} bytes; the head received {network.hosts['head'].received_bytes()}")
        assert min(sizes) > 200e6
        assert network.hosts["head"].received_bytes() < 1.5 * sum(sizes)  # whole checkpoints would be 5.5 times


def test_a_node_that_comes_back_after_it_was_given_up_changes_no_bit(network):
    with search(network, "PPO") as job:
        network.cut_off(cut := host_of_a_trial(job, 7))
        job.until(lambda: any(starts()), seconds=400)
        network.plug_in(cut)
        job.finish()
    assert_same_bits_as_on_one_machine("PPO")


def test_without_nodes_the_run_stops_after_a_while_and_resumes_on_one_machine(network):
    with search(network, "PPO") as job:
        host_of_a_trial(job, 7)
        for name in "abc":
            network.hosts[name].power_off()
        assert "No node that is left can run the waiting trials" in job.finish(code=1, seconds=400)
    python("search.py", "PPO", "there")
    assert any(starts())
    assert_same_bits_as_on_one_machine("PPO")
