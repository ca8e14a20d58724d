"""What holds for every algorithm behind `covey.fit`, whether it is built in or has mathematics of the user's."""

import dataclasses
import functools
import itertools

import numpy as np
import onnxruntime
import pytest
import toy_agents
import toy_envs
from own_code import Gated, PredictTotal, Reinforce, Telling, fit, pay_for_one
from own_pqn import PQN
from support import same_bits, saved_weights
from tiers import thorough_except

import covey
from covey import nn, search
from covey.algorithms import A2C, APPO, DDPG, DQN, IMPALA, PPO, SAC, TD3

SMALL = nn.MLP(16, 16)
FRESH = {"network": SMALL, "batch_steps": 200, "envs": 4, "decay": False, "learning_rate": 0.003}
REPLAY = {"network": SMALL, "batch_size": 32, "warmup_steps": 100, "updates_per_step": 0.5, "envs": 2}
OWN = {"network": Gated, "extra_loss": PredictTotal, "info_keys": ["total"]}
ALGORITHMS = {
    "PPO": PPO(**FRESH),
    "A2C": A2C(**FRESH | {"batch_steps": 20}),
    "IMPALA": IMPALA(**FRESH | {"batch_steps": 20}),
    "APPO": APPO(**FRESH, minibatch_size=50),
    "DQN": DQN(**REPLAY, exploration_steps=500),
    "SAC": SAC(**REPLAY),
    "TD3": TD3(**REPLAY),
    "DDPG": DDPG(**REPLAY),
    "PQN": PQN(batch_steps=100, envs=4, minibatch_size=25, learning_rate=0.003, exploration_steps=500, reward_scale=1),
    "Reinforce": Reinforce(network=SMALL, batch_steps=100, envs=4),
}
WITH_OWN_MATHEMATICS = {
    "own PPO": PPO(**FRESH | OWN, reshape_rewards=pay_for_one),
    "own IMPALA": IMPALA(**FRESH | OWN),
    "own DQN": DQN(**REPLAY | OWN, exploration_steps=500, reshape_rewards=pay_for_one),
    "own TD3": TD3(**REPLAY | OWN),
    "own LSTM": PPO(**FRESH | OWN, memory=8),
}
EVERY = ALGORITHMS | WITH_OWN_MATHEMATICS
OF_USERS = ["PQN", "Reinforce", "own PPO", "own DQN"]


def env_config(name, **more):
    return {"continuous": "TD3" in name or name in ("SAC", "DDPG")} | more


@pytest.mark.parametrize("name", ALGORITHMS)
def test_it_learns_to_act_on_what_it_sees(name, local_mode):
    policy = fit(ALGORITHMS[name], toy_envs.Copy, steps=4000, env_config=env_config(name)).policy
    low, high = policy.act_batch([[-0.7, 0.1], [0.7, 0.1]])
    assert low < 0.4 and high > 0.6


def test_pqn_learns_from_a_reward_that_comes_later(local_mode):
    q_values = fit(ALGORITHMS["PQN"], toy_envs.PaidLater, steps=4000).policy.q_values([0, 0])
    assert q_values == pytest.approx([-0.99, 0], abs=0.1)


@pytest.mark.parametrize(("truncates", "value"), [(True, 2.0), (False, 1.0)])
def test_pqn_bootstraps_at_a_time_limit_and_not_at_an_end(truncates, value, local_mode):
    algorithm = dataclasses.replace(ALGORITHMS["PQN"], gamma=0.5, normalize_observations=False)
    run = fit(algorithm, toy_envs.Constant, steps=3000, env_config={"length": 1, "truncates": truncates})
    assert run.policy.value([1, 1]) == pytest.approx(value, abs=0.05)


@pytest.mark.parametrize("name", ["PQN", "Reinforce"])
def test_it_obeys_an_action_mask_and_learns_within_it(name, local_mode, tmp_path):
    run = fit(ALGORITHMS[name], toy_envs.Masked, steps=6000)
    assert not (tmp_path / "masked-action").exists()
    assert run.evaluate(episodes=20).episodes[0]["return"] >= 4
    if name == "PQN":  # a masked action's value would otherwise be its first, random one
        assert 0 < run.history[-1].statistics["mean_q"] < 5


@pytest.mark.parametrize("name", thorough_except([*OF_USERS, "own IMPALA", "own TD3", "own LSTM", "SAC"], EVERY))
def test_a_resumed_run_has_the_bits_of_one_that_never_stopped(name, local_mode):
    train = functools.partial(fit, EVERY[name], Telling, steps=3000, env_config=env_config(name, length=7))
    whole = train()
    train(name="parts", callbacks=[lambda progress: progress.iteration == 1])
    resumed = train(name="parts", resume=True)
    assert same_bits(saved_weights(resumed.checkpoint), saved_weights(whole.checkpoint))
    assert [one.statistics for one in resumed.history] == [one.statistics for one in whole.history]


@pytest.mark.parametrize("name", thorough_except(["PQN", "own PPO"], OF_USERS))
def test_placement_changes_no_bit(name, monkeypatch):
    train = functools.partial(fit, EVERY[name], Telling, workers=2)
    in_a_trial_process = train()
    covey.init(num_cpus=1, local_mode=True)
    assert same_bits(saved_weights(train().checkpoint), saved_weights(in_a_trial_process.checkpoint))


@pytest.mark.parametrize("name", thorough_except([*OF_USERS, "own TD3"], [*ALGORITHMS, *OF_USERS[2:], "own TD3"]))
def test_a_loaded_policy_and_its_export_act_alike(name, local_mode):
    run = fit(EVERY[name], Telling, env_config=env_config(name))
    observations = np.random.default_rng(0).uniform(-1, 1, (50, 2)).astype(np.float32)
    run.policy.export("policy.onnx")
    session = onnxruntime.InferenceSession("policy.onnx")
    (exported,) = session.run(None, {session.get_inputs()[0].name: observations})
    np.testing.assert_allclose(exported, covey.load_policy(run.path).act_batch(observations), atol=1e-5)


@pytest.mark.parametrize("name", thorough_except(["PQN", "own PPO"], OF_USERS))
def test_pbt_hands_on_the_better_trials_learning(name, local_mode):
    algorithm = dataclasses.replace(EVERY[name], learning_rate=search.grid([1e-9, 0.003]), reshape_rewards=None)
    env = Telling if name.startswith("own") else toy_envs.Copy
    how = covey.Search(scheduler="pbt", interval=1000)
    metric = {"metric": "sum(action)", "mode": "max"} if env is Telling else {}
    run = fit(algorithm, env, steps=3000, search=how, **metric)
    copies = [step for trial in run.trials for step in trial._record.lineage if step.donor is not None]
    assert copies and not any(trial.error for trial in run.trials)
    assert {trial.algorithm.learning_rate for trial in run.trials} <= {1e-9, 0.003}
    assert [trial.history[-1].steps for trial in run.trials] == [3000, 3000]


@pytest.mark.parametrize("name", ["PQN", "PPO"])
def test_separate_policies_learn_what_each_agent_needs(name, local_mode):
    agents = covey.Agents(policies="separate")
    run = fit(ALGORITHMS[name], toy_agents.Cues, steps=3000, env_config={"contrary": True}, agents=agents)
    assert [run.policy_named(agent).act([1, 0]) for agent in ("left", "right")] == [1, 0]


@pytest.mark.parametrize("name", thorough_except(["PQN"], ["PQN", "own PPO", "DQN"]))
def test_a_warm_start_copies_its_teacher(name, local_mode):
    run = fit(EVERY[name], Telling, steps=200, warm_start=lambda observation: int(observation[1] > 0))
    assert run.policy.act_batch([[0.2, -0.6], [0.2, 0.6]]) == [0, 1]


@pytest.mark.parametrize("name", ["PQN", "own PPO"])
def test_a_failing_env_is_replaced(name, local_mode):
    class Failing(toy_envs.Faulty, Telling):
        pass

    run = fit(EVERY[name], Failing, env_config={"how": "raise", "step": 2, "times": 2})
    assert run.history[-1].steps >= 1000 and not run.trials[0].error


def test_divergence_names_the_users_loss(local_mode):
    with pytest.raises(covey.TuneError, match="q_loss stopped being finite"):
        fit(dataclasses.replace(ALGORITHMS["PQN"], reward_scale=1e30))


@pytest.mark.parametrize("name", thorough_except(["DQN", "SAC"], ["DQN", "SAC", "TD3"]))
def test_the_size_of_rewards_changes_nothing_but_the_size_of_values(name, local_mode):
    def trained(size):
        algorithm = dataclasses.replace(ALGORITHMS[name], reshape_rewards=lambda step: size * step.reward)
        return fit(algorithm, toy_envs.Copy, steps=500, env_config=env_config(name))

    small, large = trained(2.0**-12), trained(2.0**12)
    assert same_bits(small.policy.weights | {"value_unit": large.policy.weights["value_unit"]}, large.policy.weights)
    assert large.policy.value([0.5, 0]) == 2**24 * small.policy.value([0.5, 0]) != 0
    assert large.history[-1].statistics["mean_q"] == 2**24 * small.history[-1].statistics["mean_q"]


@pytest.mark.parametrize("name", ["DQN", "TD3"])
def test_values_keep_their_size_when_their_unit_changes(name, local_mode):
    calls = itertools.count()
    algorithm = dataclasses.replace(
        ALGORITHMS[name],
        learning_rate=0.0,
        normalize_observations=False,
        reshape_rewards=lambda step: 1.0 if next(calls) < 1000 else 100.0,
    )
    train = functools.partial(fit, algorithm, toy_envs.Copy, env_config=env_config(name), name="growing", resume=True)
    before, after = train(steps=1000).policy, train(steps=2000).policy
    assert before.weights["value_unit"] == 1 and after.weights["value_unit"] > 10
    assert after.value([0.5, 0]) == pytest.approx(before.value([0.5, 0]), rel=1e-5)


def test_a_compiled_loop_finds_the_same_unit_as_python(local_mode):
    algorithm = dataclasses.replace(ALGORITHMS["TD3"], envs=1)
    compiled = fit(algorithm, "covey/Pendulum-v1")
    in_python = fit(dataclasses.replace(algorithm, reshape_rewards=lambda step: step.reward), "covey/Pendulum-v1")
    assert same_bits(compiled.policy.weights, in_python.policy.weights)
