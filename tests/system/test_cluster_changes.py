"""Clusters whose nodes come and go."""

import json
import os
import time
from pathlib import Path

import pytest
from ray_cluster import LoopbackCluster, held, on_a_cluster
from support import (
    Background,
    assert_unbroken,
    results_written,
    rows_of,
    same_bits,
    saved_weights,
    tiny,
    wait_until,
    write,
)
from toy_envs import Slow
from toy_trainables import Grower

import covey
from covey import tune

pytestmark = on_a_cluster


@pytest.fixture
def new_cluster():
    """covey leaves before the cluster ends."""
    made = []

    def make(*nodes):
        made.append(LoopbackCluster(*nodes))
        return made[-1]

    yield make
    covey.shutdown()
    for cluster in made:
        cluster.close()


class After(tune.Callback):
    """Acts once, when so many trials have reached an iteration."""

    def __init__(self, trials, iteration, act):
        self.left, self.iteration, self.act = trials, iteration, act

    def on_trial_result(self, result, **info):
        self.left -= result["training_iteration"] == self.iteration
        if not self.left:
            self.left = -1
            self.act()


def journal(folder, kind):
    events = map(json.loads, Path(folder, "journal.jsonl").read_text().splitlines())
    return [event for event in events if event["event"] == kind]


def test_a_seeded_grid_has_the_same_bits_here_and_on_three_nodes_of_which_one_is_killed(new_cluster):
    def grid(name, *callbacks):
        config = tiny(Slow, observation_filter="MeanStdFilter", num_workers=2, env_config={"seconds": 0.0002}).to_dict()
        config |= {"lr": tune.grid_search([1e-2, 1e-3]), "seed": tune.grid_search([1, 2])}
        stop = {"training_iteration": 30}
        analysis = tune.run("PPO", name=name, config=config, stop=stop, checkpoint_freq=3, callbacks=list(callbacks))
        for trial in analysis.trials:
            assert_unbroken(trial.path, 30)
        return analysis.trials

    covey.init(num_cpus=2, local_mode=True)
    here = grid("here")
    cluster = new_cluster({}, {}, {})
    covey.init(cluster.address)
    broken = grid("broken", After(3, 5, lambda: cluster.kill(cluster.nodes[0])))
    assert len({event["node"] for event in journal("results/broken", "trial_started")}) == 3
    assert any(trial.last_result["iterations_since_restore"] < 30 for trial in broken), "the kill must hit a trial"
    for expected, trial in zip(here, broken, strict=True):
        assert same_bits(saved_weights(expected.checkpoint), saved_weights(trial.checkpoint))
    assert not same_bits(saved_weights(here[0].checkpoint), saved_weights(here[1].checkpoint))


class Located(Grower):
    def step(self):
        time.sleep(0.05)
        return super().step() | {"node": os.environ["TEST_NODE"]}


class UntilTwoNodes(tune.Stopper):
    def __init__(self):
        self.nodes = set()

    def __call__(self, trial_id, result):
        self.nodes.add(result["node"])
        return False

    def stop_all(self):
        return len(self.nodes) == 2


WITHOUT_COVEY = """
    import importlib.metadata, sys

    sys.modules["covey"], version = None, importlib.metadata.version
    importlib.metadata.version = lambda name: version(name.replace("covey", "not-installed"))
"""


@pytest.mark.thorough
def test_nodes_that_join_are_used_or_left_out_with_the_reason(new_cluster, capsys):
    write("old/numpy-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: numpy\nVersion: 1.0\n")
    write("bare/sitecustomize.py", WITHOUT_COVEY)
    cluster = new_cluster(*({"env": {"PYTHONPATH": str(Path(folder).resolve())}} for folder in ("old", "bare")))
    covey.init(cluster.address)
    with pytest.raises(covey.ResourceError, match="No node") as refusal:
        tune.run(Located, config={"rate": 1})
    assert f"{cluster.nodes[0][:6]}) is left out: it has numpy 1.0, and this driver" in str(refusal.value)
    assert f"{cluster.nodes[1][:6]}) is left out: it lacks covey" in str(refusal.value)

    cluster.add()
    wait_until(lambda: covey.cluster_resources())
    tune.run(Located, config={"rate": 1}, num_samples=2, stop=UntilTwoNodes(), callbacks=[After(1, 2, cluster.add)])
    assert len(results_written()) == 2
    assert "it has numpy 1.0" in " ".join("".join(capsys.readouterr()).split())


def test_a_cluster_that_autoscales_is_asked_for_the_node_that_it_lacks(new_cluster):
    cluster = new_cluster()
    covey.init(cluster.address)
    write("waits.py", "def run(config): return {'x': 1}")
    source = f"""
        import covey, waits
        from covey import tune
        covey.init({cluster.address!r}, autoscale=True)
        tune.run(waits.run, resources_per_trial={{"cpu": 2}})
    """
    with Background(write("job.py", source)) as job:
        [asked] = job.until(held)
        assert (asked["state"], list(asked["bundles"].values())) == ("PENDING", [{"CPU": 2}])
        assert "waits for a node with 2 CPUs" in job.output
        cluster.add(num_cpus=2)
        job.finish()
    assert results_written()
    wait_until(lambda: not held(), seconds=30)


def test_losing_the_head_ends_the_run_with_a_folder_that_resumes_on_another_cluster(new_cluster, three_nodes):
    cluster = new_cluster({})
    source = f"""
        import covey
        from covey import tune
        from covey.backends.cluster import monitor
        from toy_trainables import Grower
        monitor.SILENCE_SECONDS = 8
        covey.init({cluster.address!r})
        tune.run(Grower, name="run", config={{"rate": 1}}, checkpoint_freq=5, stop={{"score": 1e9}})
    """
    with Background(write("job.py", source)) as job:
        job.until(lambda: results_written(7))
        cluster.kill(cluster.head)
        assert "no longer answers" in job.finish(code=1)
    [folder] = results_written()
    end = len(rows_of(folder)) + 10
    covey.init(three_nodes.address)
    tune.run(Grower, name="run", config={"rate": 1}, checkpoint_freq=5, stop={"score": end}, resume=True)
    assert rows_of(folder)[-1]["iterations_since_restore"] <= 15
    assert_unbroken(folder, end)
