"""How many threads torch gets, and what is set for a GPU. A GPU is only mocked here."""

import os

import numpy as np
import pytest
import torch
from support import policy_trainer, script, small
from toy_models import Small

import covey
from covey.array.cpu.threads import Helpers
from covey.common import thread_limits
from covey.rl.with_torch import devices
from covey.rl.with_torch.devices import Device
from covey.rl.with_torch.modules import Modules


@pytest.fixture
def torch_threads(monkeypatch):
    """Torch's count, without any threads behind it."""
    count = [8]
    monkeypatch.setattr(torch, "get_num_threads", lambda: count[0])
    monkeypatch.setattr(torch, "set_num_threads", lambda threads: count.__setitem__(0, threads))
    return count


@pytest.mark.parametrize(
    ("width", "users_count", "learning"), [(16, 8, 1), (2**14, 8, 4), (2**14, 2, 2), (2**14, 1, 1)], ids=str
)
def test_only_a_large_update_gets_threads_and_never_more_than_torch_was_set_to(
    width, users_count, learning, torch_threads, monkeypatch
):
    seen = set()

    class Watched(Small):
        def forward(self, observation):
            seen.add((len(observation) > 1, torch.get_num_threads()))
            return super().forward(observation)

    monkeypatch.setattr(devices, "WORK_FOR_A_THREAD", 200_000)
    covey.init(num_cpus=4, local_mode=True)
    torch_threads[0] = users_count
    model = {"custom_model": Watched, "custom_model_config": {"width": width}}
    algorithm = small("DQN", model=model, learner="torch", learning_starts=18, timesteps_per_iteration=20).build()
    algorithm.train()
    algorithm.compute_single_action(np.zeros(4, "f"))
    assert seen == {(False, 1), (True, learning)}
    assert torch_threads == [users_count]


def test_the_users_limits_reach_workers_and_the_native_learner(monkeypatch, torch_threads):
    for name in (*thread_limits.LIBRARY_VARIABLES, thread_limits.INHERITED):
        monkeypatch.delenv(name, raising=False)
    assert Helpers(6).most == 6
    monkeypatch.setenv("OMP_NUM_THREADS", "3,1")
    monkeypatch.setenv("MKL_NUM_THREADS", "2")
    torch_threads[0] = 1
    assert Helpers(6).most == 3
    on_a_node, variables = (thread_limits.worker_variables(4, keeps_limits) for keeps_limits in (False, True))
    assert [variables[f"{name}_NUM_THREADS"] for name in ("OMP", "OPENBLAS", "MKL")] == ["3", "3", "2"]
    assert {on_a_node[name] for name in thread_limits.LIBRARY_VARIABLES} == {"4"}

    for name, value in thread_limits.worker_variables(1, True).items():  # as in a trial that may be lent more CPUs
        monkeypatch.setenv(name, value)
    torch_threads[0] = 8
    assert (Helpers(6).most, thread_limits.torch_limit()) == (3, 1)


@pytest.mark.system
def test_a_trial_has_the_users_limit_and_threads_that_do_not_spin(monkeypatch):
    monkeypatch.delenv("OMP_WAIT_POLICY", raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    source = """
        import os
        import covey

        def look(config):
            return {"seen": os.environ["OMP_NUM_THREADS"] + " " + os.environ["OMP_WAIT_POLICY"]}

        covey.init(num_cpus=2)
        print(covey.tune.run(look, resources_per_trial={"cpu": 2}, verbose=0).trials[0].last_result["seen"])
    """
    assert "1 PASSIVE" in script(source)


@pytest.fixture
def mocked_gpu(monkeypatch):
    """Returns the calls that ask for deterministic algorithms."""
    calls = []
    monkeypatch.setattr(os, "environ", {key: value for key, value in os.environ.items() if "CUBLAS" not in key})
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "are_deterministic_algorithms_enabled", lambda: bool(calls))
    monkeypatch.setattr(torch, "use_deterministic_algorithms", lambda mode, warn_only: calls.append(mode))
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", False)
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    return calls


def test_a_gpu_computes_the_same_bits_each_time(mocked_gpu):
    Device(0)
    assert not mocked_gpu
    Device(1)
    assert mocked_gpu == [True]
    assert (torch.backends.cudnn.deterministic, torch.backends.cudnn.benchmark) == (True, False)
    assert os.environ["CUBLAS_WORKSPACE_CONFIG"] == ":4096:8"


class Moving(Small):
    def __init__(self, observation_space, num_outputs, device):
        super().__init__(observation_space, num_outputs)
        self.device = device

    def forward(self, observation):
        return super().forward(observation.to(self.device))


@pytest.mark.parametrize("picked", ["cpu", "meta"])
def test_a_model_that_picks_the_gpu_itself_is_put_there(picked, request, monkeypatch):
    """Torch's "meta" device stands for the GPU."""
    model = {"custom_model": Moving, "custom_model_config": {"device": picked}}
    description = policy_trainer(small("PPO", model=model).build()).description
    request.getfixturevalue("mocked_gpu")
    monkeypatch.setattr(devices, "GPU", "meta")
    monkeypatch.setattr(torch.Tensor, "cpu", lambda tensor: torch.zeros(tensor.shape))  # it has no values to copy
    device = Device()
    network = Modules(description, device).network()
    assert {variable.tensor.device.type for variable in network.variables().values()} == {picked}
    assert device.name == picked


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_a_model_that_insists_on_a_gpu_is_told_how_to_get_one(local_mode):
    model = {"custom_model": Moving, "custom_model_config": {"device": "cuda"}}
    with pytest.raises(covey.ResourceError, match=r"asks for a GPU itself.*num_gpus_per_worker"):
        small("DQN", model=model).build().train()
