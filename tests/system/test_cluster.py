"""Experiments on a real cluster that stays whole. Its nodes see neither the tests' modules nor their folders."""

import functools
import json
import os
import random
import signal
import socket
import time
from pathlib import Path

import numpy as np
import pytest
from own_code import Gated, Reinforce, fit
from ray_cluster import TOKEN, held, on_a_cluster
from support import (
    Background,
    assert_unbroken,
    command,
    is_alive,
    results_written,
    same_bits,
    saved_weights,
    script,
    small,
    tiny,
    wait_until,
    write,
)
from tiers import thorough
from toy_agents import Nim
from toy_envs import Recall, Slow
from toy_trainables import CtrlC, Grower, grow

import covey
from covey import tune
from covey.backends.cluster import connection

pytestmark = on_a_cluster


@pytest.fixture
def cluster(three_nodes):
    covey.init(three_nodes.address)
    yield three_nodes
    if not connection.current:
        covey.init(three_nodes.address)
    wait_until(lambda: not held(), seconds=30)


def whereabouts(config):
    time.sleep(config.get("seconds", 0))
    node = int(os.environ["TEST_NODE"])
    tune.report({"node": node, "folder": str(Path.cwd()), "gpus": os.environ.get("CUDA_VISIBLE_DEVICES")})


def test_trials_spread_over_the_nodes_that_the_plan_lists(cluster, capsys):
    results = tune.run(whereabouts, num_samples=3).results.values()
    assert {result["node"] for result in results} == {0, 1, 2}
    assert not any(Path(result["folder"]).is_relative_to(Path.cwd()) for result in results)
    plan = capsys.readouterr().out
    assert all(node[:6] in plan for node in cluster.nodes)
    assert cluster.head[:6] not in plan
    assert covey.cluster_resources().items() >= {"CPU": 3, "GPU": 2, "licence": 1}.items()


@pytest.mark.thorough
def test_hard_needs_choose_the_node_and_its_devices(cluster):
    licensed = tune.run(whereabouts, num_samples=2, resources_per_trial={"cpu": 1, "custom_resources": {"licence": 1}})
    assert [(r["node"], r["gpus"]) for r in licensed.results.values()] == [(1, "")] * 2
    shared = tune.run(whereabouts, config={"seconds": 2}, num_samples=2, resources_per_trial={"cpu": 0.5, "gpu": 1})
    assert sorted((r["node"], r["gpus"]) for r in shared.results.values()) == [(2, gpu) for gpu in "01"]


def test_a_need_that_no_node_meets_is_refused_at_once(cluster):
    for needs, words in [
        ({"cpu": 2}, "no node has more than 1 CPU"),
        ({"custom_resources": {"robot": 1}}, "no node has any"),
        ({"gpu": 1, "custom_resources": {"licence": 1}}, "no node has all that"),
    ]:
        with pytest.raises(covey.ResourceError, match=f"{words}.*autoscale"):
            tune.run(whereabouts, resources_per_trial=needs)
    assert not Path("results").exists()


def test_what_another_job_holds_is_the_reason_for_a_wait(cluster):
    import ray

    group = ray.util.placement_group([{"licence": 1}])
    assert group.wait(30)
    source = f"""
        import covey
        from covey import tune
        covey.init({cluster.address!r})
        tune.run(lambda config: {{"x": 1}}, resources_per_trial={{"custom_resources": {{"licence": 1}}}})
    """
    with Background(write("job.py", source)) as job:
        job.until(lambda: "The next waits for" in job.output)
        assert "(other jobs hold 1 of 'licence')" in " ".join(job.output.split())
        assert not results_written()
        ray.util.remove_placement_group(group)
        job.finish()
    assert results_written()


ENV = """
    from pathlib import Path
    from toy_envs import Sign

    class Mine(Sign):
        def __init__(self, config):
            super().__init__({"length": int(Path("data/length.txt").read_text())})
            print("sees", sorted(path.name for path in Path().iterdir()))
"""


def test_the_command_sends_the_users_modules_and_gets_logs_and_checkpoints_back(cluster):
    write("my_envs.py", ENV)
    write("data/length.txt", "8")
    write("results/old/big.txt", "x")
    write(".env", "secret")
    config = {key: value for key, value in tiny().to_dict().items() if key in ("train_batch_size", "seed")}
    experiment = {"run": "PPO", "env": "my_envs.Mine", "stop": {"training_iteration": 2}, "config": config}
    write("grid.yaml", json.dumps({"mine": experiment}))
    output = command("tune", "grid.yaml", "--address", cluster.address)
    assert "Nodes" in output
    [folder] = results_written()
    assert_unbroken(folder, 2)
    [seen] = {line for line in (folder / "output.log").read_text().splitlines() if line.startswith("sees")}
    assert "my_envs.py" in seen
    assert not any(name in seen for name in ("results", ".env"))
    [checkpoint] = folder.glob("checkpoint_*")
    assert covey.load_policy(checkpoint).act([0.5, 0.5]) in (0, 1)
    assert json.loads((folder / "result.json").read_text().splitlines()[-1])["episode_len_mean"] == 8


def leave_files(config):
    print("the token is", os.environ["RAY_AUTH_TOKEN"])
    Path(tune.get_context().get_trial_dir(), "notes.txt").write_text("from the node")
    raise ValueError(f"no luck with {os.environ['RAY_AUTH_TOKEN']}")


def test_a_failed_trials_own_files_and_error_come_back_and_the_token_does_not(cluster, capsys):
    [result] = tune.Tuner(leave_files).fit()
    assert Path(result.path, "notes.txt").read_text() == "from the node"
    assert "the token is [token]" in Path(result.path, "output.log").read_text()
    assert "raise ValueError" in Path(result.path, "error.txt").read_text()
    assert TOKEN not in "".join(capsys.readouterr())
    assert not [path for path in Path("results").rglob("*") if path.is_file() and TOKEN.encode() in path.read_bytes()]


@pytest.mark.thorough
def test_a_package_that_only_the_driver_has_is_named_with_the_node(cluster, monkeypatch):
    import site

    write("elsewhere/.packages/simulator.py", "def run(config): return {'x': 1}")
    folder = str(Path("elsewhere/.packages").resolve())
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setattr(site, "getusersitepackages", lambda: folder)
    import simulator

    [result] = tune.Tuner(simulator.run).fit()
    assert "No module named 'simulator'" in str(result.error)
    assert any(node[:6] in str(result.error) for node in cluster.nodes)


@pytest.mark.parametrize("trainable", [Grower, thorough(grow)])
def test_population_based_training_moves_checkpoints_between_nodes(cluster, trainable):
    def scores():
        random.seed(0)
        np.random.seed(0)
        pbt = tune.schedulers.PopulationBasedTraining(
            "training_iteration", perturbation_interval=2, hyperparam_mutations={"rate": [1, 2, 5]}, synch=True
        )
        config, stop = {"rate": tune.grid_search([1, 2, 3, 4])}, {"training_iteration": 6}
        analysis = tune.run(trainable, config=config, stop=stop, scheduler=pbt, metric="score", mode="max")
        return [result["score"] for result in analysis.results.values()]

    there = scores()
    covey.init(num_cpus=2, local_mode=True)
    assert there == scores()
    assert min(there) > 6


@pytest.mark.thorough
def test_replay_buffers_move_between_nodes_and_share_their_segments_on_the_driver(cluster):
    def run():
        pbt = tune.schedulers.PopulationBasedTraining(
            "training_iteration", perturbation_interval=3, hyperparam_mutations={"lr": [1e-4, 1e-3]}, synch=True
        )
        config = small("DQN", lr=tune.grid_search([1e-4, 1e-3]), buffer_size=20_000, timesteps_per_iteration=5000)
        options = {"stop": {"training_iteration": 5}, "checkpoint_freq": 1, "scheduler": pbt, "mode": "max"}
        return tune.run("DQN", config=config.training(updates_per_step=0.02), **options).trials

    there = run()
    assert any(trial.lineage for trial in there)
    for trial in there:
        before, last = (
            {path.name: path for path in Path(trial.path).glob(f"checkpoint_00000{number}/segments/*")}
            for number in (4, 5)
        )
        assert before.keys() & last.keys()
        assert all(before[name].samefile(last[name]) for name in before.keys() & last.keys())
    covey.init(num_cpus=2, local_mode=True)
    for remote, local in zip(there, run(), strict=True):
        assert same_bits(saved_weights(remote.checkpoint), saved_weights(local.checkpoint))
        assert covey.DQN.from_checkpoint(remote.checkpoint).train()["info"]["replay_buffer_size"] == 20_000


@pytest.mark.thorough
@pytest.mark.parametrize("name", ["PPO", "DQN"])
def test_several_agents_train_on_a_cluster_to_the_same_bits(cluster, name):
    def run():
        config = small(name, env=Nim, self_play={"interval": 1, "games": 4}, num_workers=2, isolate_workers=True)
        [trial] = tune.run(name, config=config, stop={"training_iteration": 3}).trials
        return trial.last_result["self_play"], saved_weights(trial.checkpoint)

    ratings, there = run()
    covey.init(num_cpus=2, local_mode=True)
    local_ratings, here = run()
    assert same_bits(there, here)
    assert ratings == local_ratings


class Located(Slow):
    def reset(self, **options):
        print("sampling on", os.environ.get("TEST_NODE"))
        return super().reset(**options)


@pytest.mark.thorough
def test_samplers_of_a_slow_env_spread_over_nodes_and_change_no_bit(cluster):
    def run():
        config = tiny(Located, num_workers=3, train_batch_size=192, env_config={"seconds": 0.002, "length": 50})
        [trial] = tune.run("PPO", config=config.to_dict(), stop={"training_iteration": 3}).trials
        return trial

    there = run()
    output = Path(there.path, "output.log").read_text()
    assert all(f"sampling on {node}" in output for node in range(3))
    covey.init(num_cpus=2, local_mode=True)
    assert same_bits(saved_weights(there.checkpoint), saved_weights(run().checkpoint))


class Broken(tune.Callback):
    def on_trial_result(self, **info):
        raise RuntimeError("in the driver")


@pytest.mark.thorough
def test_an_error_in_the_driver_and_ctrl_c_release_everything(cluster):
    with pytest.raises(RuntimeError, match="in the driver"):
        tune.run(Grower, config={"rate": 1}, num_samples=3, callbacks=[Broken()])
    wait_until(lambda: not held(), seconds=10)
    trials = tune.run(Grower, config={"rate": 1}, num_samples=3, callbacks=[CtrlC(20)]).trials
    assert {trial.status for trial in trials} == {"INTERRUPTED"}
    wait_until(lambda: not held(), seconds=10)


def test_a_killed_driver_leaves_nothing_behind_and_resumes_on_a_laptop(cluster):
    source = f"""
        import os, time, covey, toy_trainables
        from covey import tune

        class Grower(toy_trainables.Grower):
            def step(self):
                time.sleep(0.05)
                return super().step() | {{"worker": os.getpid()}}

        covey.init({cluster.address!r})
        tune.run(Grower, name="run", config={{"rate": 1}}, num_samples=3, checkpoint_freq=5, stop={{"score": 200}})
    """
    with Background(write("job.py", source)) as job:
        job.until(lambda: len(results_written(7)) == 3)
        os.kill(job.pid, signal.SIGKILL)
    workers = [
        json.loads((folder / "result.json").read_text().splitlines()[0])["worker"] for folder in results_written()
    ]
    wait_until(lambda: not held() and not any(map(is_alive, workers)), seconds=60)
    covey.init(num_cpus=2, local_mode=True)
    for result in tune.Tuner.restore("results/run", Grower).fit():
        assert result.metrics["iterations_since_restore"] <= 195
        assert_unbroken(result.path, 200)


JOIN = """
    import sys, time, covey
    started = time.monotonic()
    try:
        covey.init(sys.argv[1])
    except covey.ResourceError as error:
        assert time.monotonic() - started < 30
        sys.exit(str(error))
"""


@pytest.mark.parametrize("variables", [{"RAY_AUTH_TOKEN": "f00d" * 16}, {"RAY_AUTH_MODE": "disabled"}])
def test_a_wrong_or_missing_token_is_named_and_not_shown(three_nodes, monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    output = script(JOIN, three_nodes.address, code=1)
    assert "needs a token, and got none or a wrong one" in output
    assert os.environ["RAY_AUTH_TOKEN"] not in output


def test_a_closed_port_and_one_that_is_not_rays():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        assert f"No Ray cluster answers at {address}" in script(JOIN, address, code=1)
        listener.listen()
        assert "the head's own port" in script(JOIN, address, code=1)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"address": "ray://127.0.0.1:10001"}, "Ray Client"),
        ({"address": "127.0.0.1:9", "num_cpus": 4}, "num_cpus cannot be given with an address"),
        ({"autoscale": True}, "no address is given"),
    ],
)
def test_arguments_that_cannot_work(arguments, words):
    with pytest.raises(covey.ConfigError, match=words):
        covey.init(**arguments)


def test_without_an_address_ray_is_never_imported(monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "127.0.0.1:9")
    source = """
        import sys, covey
        from covey import tune
        covey.init()
        [result] = tune.Tuner(lambda config: {"has_ray": "ray" in sys.modules}).fit()
        assert not result.metrics["has_ray"] and "ray" not in sys.modules
        print("fine")
    """
    assert "fine" in script(source)


def test_fit_trains_a_users_algorithm_there_to_the_same_bits(three_nodes):
    algorithm = Reinforce(network=Gated, batch_steps=100, envs=4)
    remote = fit(algorithm, cluster=three_nodes.address)
    covey.init(num_cpus=1, local_mode=True)
    assert same_bits(fit(algorithm).policy.weights, remote.policy.weights)


@pytest.mark.thorough
def test_auto_races_there_to_the_same_bits(three_nodes, no_report):
    run = functools.partial(covey.auto, Recall, steps=12_000, seed=1, algorithm="PPO", verbose=0)
    with covey.init(three_nodes.address):
        remote = run(name="remote")
    covey.init(num_cpus=1, local_mode=True)
    assert same_bits(saved_weights(run().checkpoint), saved_weights(remote.checkpoint))
