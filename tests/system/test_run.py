"""`covey run`, on projects that import `ray`."""

import os
import sysconfig
from pathlib import Path

import pytest
from ray_cluster import on_a_cluster
from support import ROOT, command, python, write

LIBRARY = """
    from ray.rllib.env.env_context import EnvContext
    from ray.rllib.policy.torch_policy_template import build_torch_policy  # never used
    import gymnasium

    def make(config: EnvContext):
        from ray import tune  # in whichever process makes the env
        assert tune.Tuner.__module__.startswith("covey.")
        return gymnasium.make("CartPole-v1")
"""
TRAIN = """
    import subprocess, sys
    import ray
    import ray.rllib.agents.ppo as ppo
    from ray import tune
    from ray.rllib.utils.metrics import ENV_RUNNER_RESULTS, EPISODE_RETURN_MEAN
    from project.library import make

    if __name__ == "__main__":
        with ray.init(num_cpus=2, include_dashboard=False):
            tune.register_env("mine", make)
            config = ppo.DEFAULT_CONFIG | {"env": "mine", "train_batch_size": 128, "isolate_workers": True}
            analysis = tune.run(ppo.PPOTrainer, "named", config=config, stop={"training_iteration": 1})
            assert analysis.trials[0].last_result[ENV_RUNNER_RESULTS][EPISODE_RETURN_MEAN] > 8
            assert ray.get(ray.put([3])) == [3] and "ray._raylet" not in sys.modules
        subprocess.run([sys.executable, "-c", "from ray.tune import Tuner; assert 'covey' in str(Tuner)"], check=True)
        print(__name__, sys.argv[1:], ray.__version__)
        sys.exit(7)
"""
CORE = """
    import numpy as np, psutil, ray
    from ray import tune

    @ray.remote
    def total(rows):
        from ray import tune
        return float(rows.sum()), tune.Tuner.__module__

    @ray.remote(num_cpus=0)
    class Tally:
        count = 0
        def add(self, amount):
            self.count += amount
            return self.count

    def trial(config, tally):
        tune.report({"count": ray.get(tally.add.remote(ray.get(config["amount"])))})

    ray.init(num_cpus=1, resources={"TPU": 0})
    rows = ray.put(np.arange(5))
    assert not psutil.Process().children()
    assert ray.get(ray.wait([total.remote(rows)])[0]) == [(10, "covey.tune.tuner")]
    tally = Tally.options(name="tally").remote()
    tune.run(tune.with_parameters(trial, tally=tally), config={"amount": ray.put(4)}, num_samples=2, verbose=0)
    from ray.util import ActorPool
    print("tally", ray.get(ray.get_actor("tally").add.remote(0)), ActorPool.__module__)
    ray.shutdown()
"""


@pytest.fixture
def project(monkeypatch, tmp_path):
    write("project/__init__.py", "")
    write("project/library.py", LIBRARY)
    write("project/train.py", TRAIN)


def test_a_module_runs_with_its_arguments_and_exit_status(project):
    output = command("run", "-m", "project.train", "--help", "-m", "a b", code=7)
    assert "__main__ ['--help', '-m', 'a b'] 2.61.0" in output
    assert Path("results/named").is_dir()


def test_it_runs_where_ray_is_not_installed(project, monkeypatch, tmp_path):
    (packages := tmp_path / "packages").mkdir()
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if not entry.name.startswith("ray"):
            (packages / entry.name).symlink_to(entry)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, [packages, ROOT / "src", tmp_path])))
    assert "No module named 'ray'" in python("-S", "project/train.py", code=1)
    command("run", "-S", "project/train.py", code=7)
    lacking = write("lacking.py", "import ray\n@ray.remote\ndef f(): pass\nprint('defined')\nf.remote()")
    output = python("-m", "covey", "run", "-S", lacking, code=1)
    assert "defined" in output
    assert "pip install 'covey[ray]'" in output


def test_functions_run_in_their_trials_folders_as_in_ray(monkeypatch, tmp_path):
    monkeypatch.delenv("COVEY_STORAGE_PATH")
    monkeypatch.setenv("COVEY_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("HOME", str(tmp_path))
    source = """
        from pathlib import Path
        from ray import tune

        def trial(config, reporter):
            Path("mine.txt").write_text(str(config["x"]))
            reporter(score=config["x"])

        tune.run_experiments({"old": {"run": trial, "config": {"x": tune.grid_search([1, 2])}}})
    """
    command("run", write("a.py", source))
    assert sorted(file.read_text() for file in Path("ray_results/old").glob("*/mine.txt")) == ["1", "2"]


@on_a_cluster
@pytest.mark.thorough
def test_the_first_remote_call_starts_the_real_ray(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    write("ray_bootstrap_config.yaml", "{}")  # with this, the head asks no cloud for metadata
    assert "tally 8 ray.util.actor_pool" in command("run", write("core.py", CORE))


@on_a_cluster
@pytest.mark.thorough
def test_a_project_runs_on_a_cluster(project, three_nodes, monkeypatch):
    source = """
        import ray
        from ray import tune
        from project.library import make

        @ray.remote(num_cpus=0)
        def double(x):
            return 2 * x

        def trial(config):
            import os
            make({})
            tune.report({"node": os.environ["TEST_NODE"], "double": ray.get(double.remote(4))})

        ray.init()
        result = tune.run(trial, resources_per_trial={"licence": 1}).trials[0].last_result
        print("got", result["node"], result["double"])
    """
    monkeypatch.setenv("RAY_ADDRESS", three_nodes.address)
    assert "got 1 8" in command("run", write("main.py", source))


def test_what_is_no_script_is_refused():
    assert "There is no script none.py" in command("run", "none.py", code=1)
    assert "covey tune a.yaml" in command("run", write("a.yaml", ""), code=1)


def test_a_traceback_shows_the_scripts_own_line():
    source = """
        from ray import tune

        def trial(config):
            return {"score": 1 / config["x"]}

        tune.run(trial, config={"x": 0}, raise_on_failed_trial=False)
    """
    output = command("run", write("divide.py", source))
    assert 'divide.py", line' in output
    assert '1 / config["x"]' in output
