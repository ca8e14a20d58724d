"""Training on a real GPU. These are skipped where there is none."""

import dataclasses
import functools

import numpy as np
import pytest
import torch
from own_code import Gated, Reinforce, fit
from support import same_bits, saved_weights, tiny, trained, weights
from toy_envs import Aim, Masked, Recall, Sign, Spot
from toy_goals import Reach
from toy_limits import Shop
from toy_lists import Jobs
from toy_models import Greedy

import covey
from covey import nn
from covey.algorithms import A2C, APPO, DDPG, DQN, IMPALA, PPO, SAC, TD3
from covey.rl import learner_choice

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
REPLAY = {"warmup_steps": 224, "batch_size": 32, "decay": False}
FRESH = {"batch_steps": 128, "decay": False}
LIMITED = {"constraints": "sum(cost) <= 1", "evaluation_episodes": 2}
CASES = {
    "PPO": (PPO(**FRESH), "CartPole-v1", {}),
    "PPO with masks": (PPO(**FRESH), Masked, {}),
    "PPO with memory": (PPO(**FRESH, memory=8), Recall, {}),
    "PPO with sets": (PPO(**FRESH, network=nn.Sets(16, picks="jobs", options_before=1, attention=1)), Jobs, {}),
    "PPO with novelty": (PPO(**FRESH, novelty=[(0, 1.0)]), "CartPole-v1", {}),
    "PPO with a limit": (PPO(**FRESH), Shop, LIMITED),
    "PPO with a network of the user's": (PPO(**FRESH, network=Gated), Aim, {}),
    "PPO on images": (PPO(**FRESH), Spot, {}),
    "A2C": (A2C(**FRESH), Aim, {}),
    "IMPALA": (IMPALA(**FRESH), "CartPole-v1", {}),
    "APPO": (APPO(**FRESH), "CartPole-v1", {}),
    "DQN": (DQN(**REPLAY, prioritized=True), "CartPole-v1", {}),
    "DQN with atoms": (DQN(**REPLAY, atoms=11), "CartPole-v1", {}),
    "DQN with memory": (DQN(**REPLAY, memory=8), Recall, {}),
    "SAC": (SAC(**REPLAY), "Pendulum-v1", {}),
    "SAC with masks": (SAC(**REPLAY), Masked, {}),
    "SAC with hindsight": (SAC(**REPLAY, hindsight=True), Reach, {}),
    "SAC with a limit": (SAC(**REPLAY), Shop, LIMITED),
    "TD3": (TD3(**REPLAY), "Pendulum-v1", {}),
    "DDPG": (DDPG(**REPLAY), "Pendulum-v1", {}),
    "an algorithm of the user's": (Reinforce(), "CartPole-v1", {}),
}


@pytest.fixture
def any_network_on_the_gpu(monkeypatch):
    monkeypatch.setattr(learner_choice, "GPU_WORTHY_FLOP", 0)
    covey.init(num_cpus=2, num_gpus=1, local_mode=True)


def last_weights(run):
    return saved_weights(run.trials[0]._record.checkpoints[-1].path)


def distance(first, second):
    return np.sqrt(sum(np.square(first[name] - second[name]).sum() for name in first))


@pytest.mark.parametrize("name", CASES)
def test_a_gpu_moves_the_weights_as_the_cpu_does(name, any_network_on_the_gpu):
    algorithm, env, arguments = CASES[name]
    train = functools.partial(fit, env=env, steps=256, **arguments)
    on_cpu, unmoved = (
        last_weights(train(algorithm)),
        last_weights(train(dataclasses.replace(algorithm, learning_rate=0))),
    )
    allocations = torch.cuda.memory_stats().get("allocation.all.allocated", 0)
    on_gpu = last_weights(train(algorithm, gpus=1))
    assert torch.cuda.memory_stats()["allocation.all.allocated"] > allocations
    assert distance(on_gpu, on_cpu) < 0.05 * distance(unmoved, on_cpu)


@pytest.mark.parametrize("name", ["PPO on images", "PPO with memory", "PPO with sets", "DQN", "SAC"])
def test_a_resume_on_a_gpu_is_exact(name, any_network_on_the_gpu):
    algorithm, env, _ = CASES[name]
    train = functools.partial(fit, algorithm, env, steps=512, gpus=1, evaluate_every=256, evaluation_episodes=1)
    train(name="parts", callbacks=[lambda progress: True])
    assert same_bits(last_weights(train(name="parts", resume=True)), last_weights(train()))


def test_two_trials_share_a_gpu_from_processes_of_their_own(capsys):
    covey.init(num_cpus=2)
    run = fit(PPO(**FRESH), Spot, steps=4000, gpus=0.5, search=covey.Search(seeds=2), verbose=1)
    assert "torch, on the GPU" in capsys.readouterr().out
    assert [trial.error for trial in run.trials] == [None, None]
    assert run.policy.act(Spot().reset()[0]) in Spot.action_space


@pytest.mark.parametrize(("env", "model"), [(Spot, {}), (Recall, {"use_lstm": True})])
def test_a_gpu_trains_what_the_cpu_does_and_the_cpu_opens_it(env, model):
    covey.init(num_gpus=1)
    algorithm = tiny(env, model=model, learner="torch", num_gpus=1).build()
    algorithm.train()
    assert torch.cuda.memory_allocated()
    for name, weight in trained(tiny(env, model=model), 1)[0].items():
        np.testing.assert_allclose(weights(algorithm)[name], weight, atol=1e-3)
    assert covey.load_policy(algorithm.save("saved")).act(env().reset()[0]) in env.action_space


def test_a_full_gpu_gets_advice():
    covey.init(num_gpus=1)
    with pytest.raises(covey.ResourceError, match="out of GPU memory"):
        trained(tiny(Sign, model={"custom_model": Greedy}, num_gpus=1), 1)
