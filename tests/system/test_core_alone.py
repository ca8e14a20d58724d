"""covey's own interface loads nothing of Ray's, and Ray's keeps its public paths in a fresh process."""

import os
from pathlib import Path

import pytest
from support import command, script, write

# Python runs this at its start, in every worker too.
WATCHER = """
import os
import sys


class Watcher:
    def find_spec(self, name, path=None, target=None):
        if name in ("covey.compat", "covey.backends.hosted_object"):
            with open(os.environ["WATCHED_IMPORTS"], "a") as log:
                print(name, *sys.orig_argv[1:], file=log)


sys.meta_path.insert(0, Watcher())
"""


@pytest.fixture
def importers(tmp_path, monkeypatch):
    """A function that gives the command line of each process that has imported a module."""
    write("sitecustomize.py", WATCHER)
    log = tmp_path / "imports.log"
    log.touch()
    monkeypatch.setenv("WATCHED_IMPORTS", str(log))
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()), prepend=os.pathsep)
    return lambda module: [line for line in log.read_text().splitlines() if line.startswith(f"{module} ")]


def test_training_and_the_commands_load_nothing_of_compat(importers):
    script(
        """
        import covey
        from covey.algorithms import PPO

        covey.init(num_cpus=2)
        run = covey.fit(PPO(), "CartPole-v1", steps=1, workers=2, name="fit", storage_path="results")
        covey.evaluate("results/fit", episodes=2)
        covey.load_policy("results/fit").act([0.0] * 4)
        """
    )
    assert any("covey.backends.host" in line.partition(" ")[2] for line in importers("covey.backends.hosted_object"))
    command("check", "CartPole-v1", "--seconds", "0.1")
    command("eval", "results/fit", "--episodes", "1")
    command("export", "results/fit", "policy.onnx")
    command("record", "CartPole-v1", "--policy", "results/fit", "--out", "data", "--episodes", "1")
    command("report", "results/fit")
    command("status", "results/fit")
    assert importers("covey.compat") == []
    script("import covey.tune")
    assert len(importers("covey.compat")) == 1


@pytest.mark.thorough
def test_auto_loads_nothing_of_compat(importers):
    command("auto", "CartPole-v1", "--budget", "15s", "--num-cpus", "2", "--storage-path", "results")
    assert importers("covey.compat") == []


@pytest.mark.parametrize("first", ["covey.tune.schedulers", "covey.compat.ray.tune.tuner", "covey.rllib.agents.ppo"])
def test_both_paths_give_one_module_whichever_is_imported_first(first):
    script(
        f"""
        import pickle

        import {first}
        import covey.compat.ray.tune.tuner
        import covey.tune.tuner
        from covey import air, train, tune

        assert covey.compat.ray.tune is tune is covey.tune
        assert covey.compat.ray.tune.tuner.Tuner is covey.tune.tuner.Tuner is tune.Tuner
        assert air.RunConfig is train.RunConfig is tune.RunConfig
        assert tune.Tuner.__module__ == "covey.tune.tuner"
        assert b"compat" not in pickle.dumps([covey.PPO, tune.TuneConfig()])
        """
    )
