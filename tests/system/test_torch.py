"""Choosing the torch back end, and its use of devices."""

import sys

import numpy as np
import pytest
import torch
from support import TINY, policy_trainer, rows_of, same_bits, saved_weights, script, tiny, trained, write
from torch.utils._python_dispatch import TorchDispatchMode
from toy_envs import Recall, Sign, Spot
from toy_models import Branching, Greedy, Small

import covey
from covey import ConfigError, tune
from covey.rl.with_torch.devices import Device

LARGE = {"model": {"fcnet_hiddens": [1024, 1024]}}
LARGE_IMAGES = {"env": "ALE/Pong-v5", "model": {"conv_filters": [[64, 8, 4], [128, 4, 2], [512, 11, 1]]}}
STOP = {"training_iteration": 1}


def learner_line(config, resources=None):
    trainable = tune.with_resources("PPO", resources) if resources else "PPO"
    plan = tune.Tuner(trainable, param_space=TINY | config, run_config=tune.RunConfig(stop=STOP)).plan()
    return dict(plan.lines)["Learner"]


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({}, "native (compiled, on idle CPUs too if that is faster): it is the faster"),
        (LARGE, "native"),
        (
            {"num_gpus": 1},
            "native (compiled, on idle CPUs too if that is faster): a network this small trains faster that way",
        ),
        ({"num_gpus": 0.5} | LARGE, "torch, on the GPU: a network this large"),
        (
            {"num_gpus": 1, "learner": "native"} | LARGE,
            "native (compiled, on idle CPUs too if that is faster): learner='native'",
        ),
        ({"learner": "torch"}, "torch, on the CPU: learner='torch'"),
        ({"model": {"use_lstm": True}}, "native"),
        ({"learner": "torch", "num_gpus_per_worker": 0.5}, "torch, on the CPU"),
        ({"env": Spot}, "native"),
        ({"env": Spot, "num_gpus": 1}, "torch, on the GPU"),
        ({"env": "ALE/Pong-v5"}, "native"),
        (LARGE_IMAGES, "it is the faster for this network on a CPU"),
        (LARGE_IMAGES | {"learner": "native"}, "learner='native' asks for it"),
        ({"model": {"custom_model": Small}}, "the custom_model is read into covey's own ops"),
        ({"model": {"custom_model": Small}, "num_gpus": 1}, "torch, on the GPU: a custom_model runs there"),
        ({"model": {"custom_model": Small}, "env": Sign, "isolate_workers": False}, "if the custom_model can be read"),
        ({"model": {"custom_model": Branching}}, "torch, on the CPU: the custom_model cannot be read"),
    ],
)
def test_the_plan_names_the_learner_and_the_reason(config, expected):
    covey.init(num_cpus=2, num_gpus=2)
    assert expected in learner_line({"env": "CartPole-v1"} | config)


def test_a_gpu_from_resources_per_trial_counts_too():
    covey.init(num_cpus=2, num_gpus=1)
    assert learner_line({"env": "CartPole-v1"} | LARGE, {"gpu": 0.5}).startswith("torch, on the GPU")
    assert learner_line({"env": "CartPole-v1", "num_gpus": 1} | LARGE, {"gpu": 0}).startswith("native")


def test_without_torch_the_install_line_comes_before_launch(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "torch", None)
    for config in ({"learner": "torch"}, {"model": {"custom_model": "toy_models.Small"}}):
        with pytest.raises(ConfigError, match=r"needs torch, which is not installed. Run: pip install torch"):
            tune.run("PPO", config={"env": Sign} | config, stop=STOP)
    assert not (tmp_path / "results").exists()
    assert "torch" not in learner_line(LARGE_IMAGES)
    covey.init(num_gpus=1)
    assert "would train faster on the GPU, after pip install torch" in learner_line(
        {"env": Sign, "num_gpus": 1} | LARGE
    )


def test_either_learner_resumes_the_other_and_both_report_the_same_keys():
    config = tiny("Pendulum-v1", observation_filter="MeanStdFilter", lr=1e-3, model={"free_log_std": True})
    straight, expected = trained(config, 3)
    checkpoint = None
    for learner in ("native", "torch", "native"):
        algorithm = covey.PPO.from_checkpoint(checkpoint, learner=learner) if checkpoint else config.build()
        result, checkpoint = algorithm.train(), algorithm.save("saved")
        assert bool(policy_trainer(algorithm).learner.device) == (learner == "torch")
        assert result["learners"]["default_policy"].keys() == expected[0]["learners"]["default_policy"].keys()
        algorithm.stop()
    for name, weight in saved_weights(checkpoint).items():
        np.testing.assert_allclose(weight, straight[name], atol=1e-4)


def test_an_mlp_from_the_torch_learner_acts_and_trains_on_without_torch():
    algorithm = tiny(learner="torch").build()
    algorithm.train()
    source = """
        import sys
        sys.modules["torch"] = None
        import covey

        print(covey.load_policy(sys.argv[1]).act([0, 0, 0.1, 0]))
        print(covey.PPO.from_checkpoint(sys.argv[1]).compute_single_action([0, 0, 0.1, 0], explore=False))
        print(covey.PPO.from_checkpoint(sys.argv[1], learner="native").train()["training_iteration"])
    """
    action = str(algorithm.compute_single_action([0, 0, 0.1, 0], explore=False))
    output = script(source, algorithm.save("saved"))
    assert [line for line in output.splitlines() if not line.startswith("covey:")] == [action, action, "2"]
    assert "the native learner takes over" in output


class Counting(TorchDispatchMode):
    """Counts the operations that make a GPU wait: those that read a value back, or whose shape depends on values."""

    waits = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.waits += any(word in str(func) for word in ("_local_scalar", "nonzero", "masked_select", "equal"))
        return func(*args, **kwargs or {})


@pytest.mark.parametrize(("env", "model"), [("Pendulum-v1", {}), (Spot, {}), (Recall, {"use_lstm": True})])
def test_no_op_of_a_step_makes_a_gpu_wait(env, model):
    """A step reads its checks and statistics back once, with a copy, which is not counted."""
    counts = []
    for epochs in (1, 4):
        options = {"num_sgd_iter": epochs, "grad_clip": 0.5, "normalize_advantages": "minibatch", "entropy_coeff": 0.1}
        algorithm = tiny(env, learner="torch", model=model, **options).build()
        with Counting() as mode:
            algorithm.train()
            torch.ones(1).item()
        counts.append(mode.waits)
    assert counts[0] == counts[1] > 0


def test_running_out_of_memory_fails_that_trial_alone_with_advice(local_mode):
    model = {"custom_model": tune.grid_search([Greedy, "toy_models.Small"])}
    results = tune.Tuner(
        "PPO", param_space=TINY | {"env": Sign, "model": model}, run_config=tune.RunConfig(stop=STOP)
    ).fit()
    assert "ran out of memory. Lower sgd_minibatch_size" in str(results[0].error)
    assert results[1].error is None


@pytest.mark.parametrize(("share", "cap"), [(0.0001, 1.0), (0.25, 0.25), (2, 1.0)])
def test_a_token_share_of_a_gpu_does_not_cap_its_memory(share, cap, monkeypatch):
    caps = []
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr("torch.cuda.set_per_process_memory_fraction", caps.append)
    Device(share).limit_memory()
    assert caps == [cap]


def test_rllibs_recipe_for_sharing_one_gpu_among_workers_is_planned():
    covey.init(num_cpus=2, num_gpus=1)
    config = tiny(num_gpus=0.0001, num_workers=7, num_gpus_per_worker=(1 - 0.0001) / 7)
    assert "1 GPU" in str(tune.Tuner("PPO", param_space=config, run_config=tune.RunConfig(stop=STOP)).plan())


def test_each_trial_sees_only_its_share_of_the_gpus_that_the_user_allowed(monkeypatch):
    """On a described machine, where torch finds no GPU and says so."""
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1,3")
    monkeypatch.setattr("covey.placement.machine._installed_gpus", lambda: [(n,) for n in "0123"])
    monkeypatch.syspath_prepend(".")
    covey.init(num_cpus=3)
    write(
        "seen.py",
        """
        import os
        from covey.rllib.algorithms.callbacks import DefaultCallbacks

        class Seen(DefaultCallbacks):
            def on_train_result(self, *, result, **kwargs):
                result["devices"] = os.environ["CUDA_VISIBLE_DEVICES"]
        """,
    )
    config = TINY | {"env": "CartPole-v1", "callbacks": "seen.Seen", "num_gpus": tune.grid_search([0.5, 0.5, 1, 0])}
    analysis = tune.run("PPO", config=config, stop=STOP)
    assert [rows_of(trial.path)[0]["devices"] for trial in analysis.trials] == ["1", "1", "3", ""]


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_a_gpu_that_torch_cannot_use_is_pointed_out(capsys):
    covey.init(num_gpus=1)
    assert same_bits(trained(tiny(learner="torch", num_gpus=1), 1)[0], trained(tiny(learner="torch"), 1)[0])
    assert "It runs on the CPU instead" in capsys.readouterr().err
