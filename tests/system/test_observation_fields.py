"""Whole runs on observations with texts, grids of categories and fields that are left out."""

import sys

import numpy as np
import onnxruntime
import pytest
from in_process import invoke
from own_code import fit
from support import same_bits, saved_weights, small
from tiers import thorough
from toy_lists import Errand, observations_of

import covey
from covey import nn
from covey.algorithms import BC, DQN, PPO
from covey.common.errors import CoveyError

SMALL = {"network": nn.MLP(16), "batch_steps": 200, "envs": 4, "gamma": 0.0, "learning_rate": 0.005, "decay": False}
DOOR_KEY = "minigrid:MiniGrid-DoorKey-5x5-v0"


def share_right(policy, **env_config):
    seen = observations_of(Errand(**env_config), 100)
    return np.mean(np.equal(policy.act_batch(seen), [one["grid"][2, 2, 1] - env_config.get("low", 0) for one in seen]))


@pytest.mark.parametrize("env_config", [{}, thorough({"dtype": "int8", "low": -1})])
def test_a_grid_of_categories_is_learned_and_exported(env_config, local_mode):
    policy = fit(PPO(**SMALL), Errand, steps=4000, env_config=env_config).policy
    assert share_right(policy, **env_config) > 0.9
    assert policy.weights["policy.image0.embedding"].shape == (2, 4, 3)
    policy.export("policy.onnx")
    seen = observations_of(Errand(**env_config))
    inputs = {f"observation.robot.{key}": np.array([one["robot"][key] for one in seen]) for key in ("mood", "noise")}
    inputs["observation.grid"] = np.array([one["grid"] for one in seen])
    assert onnxruntime.InferenceSession("policy.onnx").run(None, inputs)[0].tolist() == policy.act_batch(seen)


def test_fields_that_are_dropped_are_never_read(local_mode):
    config = {"changes_after": 1, "has_graph": True}
    dropping = fit(PPO(**SMALL, drop_fields=["note", "graph", "robot.noise"]), Errand, steps=400, env_config=config)
    keeping = fit(PPO(**SMALL, keep_fields=["grid", "robot.mood"]), Errand, steps=400)
    assert same_bits(saved_weights(dropping.checkpoint), saved_weights(keeping.checkpoint))
    assert dropping.policy.act({"grid": np.zeros((5, 5, 2)), "robot": {"mood": 1}}) in range(3)
    assert len(dropping.evaluate(episodes=2).episodes) == 2


def test_an_unknown_field_is_refused_before_anything_is_stored(local_mode, tmp_path):
    with pytest.raises(CoveyError, match=r"drop_fields names 'robot.nosie'.* You probably mean 'robot.noise'"):
        covey.fit(PPO(drop_fields="robot.nosie"), Errand, steps=1000, storage_path="runs")
    assert not (tmp_path / "runs").exists()


def test_a_text_that_changes_late_in_training_is_refused_then(local_mode):
    seen = []
    with pytest.raises(CoveyError, match=r"a text that changes, from 'fetch' to 'carry'.*drop_fields=\['note'\]"):
        fit(PPO(**SMALL), Errand, steps=3000, env_config={"changes_after": 60}, callbacks=[seen.append])
    assert [progress.steps for progress in seen] == [1000]


def test_a_text_that_differs_between_workers_is_refused(local_mode):
    def make(config):
        return Errand(note=f"task{config.worker_index}")

    with pytest.raises(CoveyError, match="a text that changes, from 'task1' to 'task2'"):
        fit(PPO(**SMALL), make, workers=2)


def test_rllibs_config_flattens_a_small_grid(local_mode):
    algorithm = small("PPO", env=Errand).build()
    assert algorithm.get_weights()["default_policy"]["policy.hidden0.weight"].shape[1] == 50 + 4


@pytest.mark.thorough
def test_a_recording_leaves_text_out_and_serves_a_policy_that_drops_fields(local_mode):
    invoke("record", "toy_lists:Errand", "--policy", "toy_lists:middle_cell", "--episodes", "300", "--out", "logs")
    assert share_right(fit(BC(data="logs", drop_fields=["robot"]), None, steps=50_000).policy) > 0.9


def test_check_names_what_must_be_dropped(local_mode):
    flags = "--env-config", "changes_after=1", "--env-config", "has_graph=true", "--seconds", "0.2"
    output = " ".join(invoke("check", "toy_lists:Errand", *flags).split())
    assert "from 'fetch' to 'carry'" in output and "drop_fields: - note - graph" in output
    assert """--set 'drop_fields=["note", "graph"]'""" in output or sys.platform == "win32"


def test_minigrid_is_checked_and_trained_as_it_is(local_mode):
    pytest.importorskip("minigrid")
    output = " ".join(invoke("check", DOOR_KEY, "--seconds", "0.2").split())
    assert "observation['mission'] never changed" in output and "['image'] is taken for categories" in output
    assert fit(DQN(warmup_steps=100, batch_size=16), DOOR_KEY, steps=200).policy.observation_space.keys() == {
        *("direction", "image")
    }
    with pytest.raises(CoveyError, match=r"drop_fields=\['mission'\]"):
        fit(PPO(), "minigrid:MiniGrid-Fetch-5x5-N2-v0")


@pytest.mark.thorough
def test_ppo_solves_a_minigrid_with_its_defaults(local_mode):
    pytest.importorskip("minigrid")
    assert fit(PPO(), DOOR_KEY, steps=30_000).history[-1].mean_return > 0.9
