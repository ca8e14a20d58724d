import dataclasses
import functools
from dataclasses import dataclass

import numpy as np
import pytest
import torch
import toy_agents
import toy_envs
from own_code import Gated, PredictTotal, Reinforce, Telling, fit, pay_for_one
from own_pqn import PQN
from support import same_bits, saved_weights

import covey
from covey import array as xp
from covey import nn, search
from covey.algorithms import DQN, PPO, SAC, CustomAlgorithm, Loss
from covey.rl import learner_choice

pytestmark = pytest.mark.usefixtures("local_mode")
RAW = {"normalize_observations": False, "network": nn.MLP(16), "learning_rate": 0.01}
SMALL = {"PPO": PPO(**RAW, batch_steps=200), "DQN": DQN(**RAW, warmup_steps=100), "SAC": SAC(**RAW, warmup_steps=100)}


@pytest.mark.parametrize("name", SMALL)
def test_an_extra_loss_trains_its_head_on_each_rows_own_info(name):
    algorithm = dataclasses.replace(SMALL[name], extra_loss=PredictTotal, info_keys=["total"], envs=4)
    last = fit(algorithm, Telling, steps=3000, workers=2).history[-1].statistics
    assert last["misplaced"] < 1e-6
    assert last["total_error"] < 0.02  # the total's variance is 0.67


@pytest.mark.parametrize("name", SMALL)
def test_an_extra_loss_of_no_weight_changes_nothing_and_one_with_weight_reaches_the_network(name):
    def weights(**more):
        return saved_weights(fit(dataclasses.replace(SMALL[name], **more), Telling, steps=400).checkpoint)

    plain = weights()
    for weight, is_same in ((0, True), (1, False)):
        changed = weights(extra_loss=functools.partial(PredictTotal, weight=weight), info_keys=["total"])
        assert all(np.allclose(changed[key], plain[key], atol=1e-4) for key in plain) == is_same


def test_the_options_of_a_network_and_of_a_loss_can_be_searched():
    algorithm = PPO(
        network=functools.partial(Gated, width=search.grid([4, 8])),
        extra_loss=functools.partial(PredictTotal, weight=search.grid([0.5])),
        info_keys=["total"],
    )
    run = fit(algorithm, Telling)
    widths = {len(saved_weights(trial.checkpoint)["policy.network.gate.bias"]) for trial in run.trials}
    assert widths == {4, 8} == {trial.algorithm.network.keywords["width"] for trial in run.trials}


@pytest.mark.parametrize("name", SMALL)
def test_it_learns_from_reshaped_rewards_and_reports_the_envs(name):
    run = fit(dataclasses.replace(SMALL[name], reshape_rewards=pay_for_one), Telling, steps=2000)
    assert run.policy.act_batch([[0.5, 0.5], [-0.5, 0.2]]) == [1, 1]
    assert run.history[-1].mean_return == 5


@dataclass(frozen=True, kw_only=True)
class Watching(CustomAlgorithm):
    look: object = None

    def learn(self, learner, rollout):
        self.look(learner, rollout)


@pytest.mark.parametrize("truncates", [False, True])
def test_steps_and_rollouts_hold_what_the_env_did(truncates):
    steps, rollouts = [], []

    def reshape(step):
        steps.append(step)
        return -step.reward

    settings = {"envs": 2, "batch_steps": 14, "normalize_observations": False, "info_keys": ["t"]}
    algorithm = Watching(**settings, reshape_rewards=reshape, look=lambda _, rollout: rollouts.append(rollout))
    fit(algorithm, toy_envs.Counting, steps=14, env_config={"truncates": truncates})
    (rollout,), times = rollouts, np.array([1, 2, 3, 4, 5, 1, 2] * 2)
    assert rollout.info["t"].tolist() == [step.info["t"] for step in steps] == times.tolist()
    assert rollout.observations[:, 0].tolist() == [step.observation[0] for step in steps] == (times - 1).tolist()
    assert [step.next_observation[0] for step in steps] == times.tolist()
    assert rollout.rewards.tolist() == [-step.reward for step in steps] and all(rollout.rewards)
    assert rollout.actions[:, 0].tolist() == [step.action for step in steps]
    terminated = (times == 5) & (not truncates)
    assert rollout.terminated.tolist() == [step.terminated for step in steps] == terminated.tolist()
    assert rollout.is_last.tolist() == [False, False, False, False, True, False, True] * 2
    assert rollout.next_observations[~terminated, 0].tolist() == times[~terminated].tolist()


def test_pqns_step_is_the_one_that_torch_takes():
    rollouts = []

    @dataclass(frozen=True, kw_only=True)
    class Noting(PQN):
        def learn(self, learner, rollout):
            rollouts.append(rollout)
            super().learn(learner, rollout)

    settings = {"network": nn.MLP(8, activation="relu", layer_norm=True), "envs": 2, "batch_steps": 60}
    settings |= {"epochs": 2, "minibatch_size": 60}
    before = saved_weights(fit(PQN(**settings, learning_rate=0), steps=60).checkpoint)
    after = saved_weights(fit(Noting(**settings, learning_rate=0.01), steps=60).checkpoint)

    weights, (rollout,) = {name: torch.tensor(value, requires_grad=True) for name, value in before.items()}, rollouts

    def q_values(observations):
        x = torch.tensor(observations) @ weights["policy.hidden0.weight"].T + weights["policy.hidden0.bias"]
        x = torch.layer_norm(x, [8], weights["policy.norm0.weight"], weights["policy.norm0.bias"]).relu()
        return x @ weights["advantage.head.weight"].T + weights["advantage.head.bias"]

    next_values, targets = q_values(rollout.next_observations).max(1).values.tolist(), [0.0] * 61
    for row in reversed(range(60)):
        following = next_values[row] if rollout.is_last[row] else 0.05 * next_values[row] + 0.95 * targets[row + 1]
        targets[row] = 0.1 * rollout.rewards[row] + (0 if rollout.terminated[row] else 0.99 * following)
    adam = torch.optim.Adam(weights.values(), 0.01)
    for _ in range(2):
        taken = q_values(rollout.observations).gather(1, torch.tensor(rollout.actions).long())[:, 0]
        adam.zero_grad()
        (0.5 * (taken - torch.tensor(targets[:60])).square().mean()).backward()
        adam.step()
    for name, weight in weights.items():
        np.testing.assert_allclose(after[name], weight.detach(), atol=2e-5, err_msg=name)


def test_an_mlp_built_into_a_users_module_computes_what_the_built_in_one_does():
    plan = nn.MLP(5, 3, activation="relu", layer_norm=True)
    policy = fit(PPO(network=plan, normalize_observations=False)).policy
    module, x = plan.build(4), np.random.default_rng(0).normal(size=(6, 4)).astype(np.float32)
    values = {
        variable: policy.weights[f"policy.{name.replace('dense', 'hidden')}"]
        for name, variable in module.variables().items()
    }
    (features,) = xp.numpy_backend.Evaluator([module(xp.Input(x))])(values)
    logits = features @ policy.weights["policy.head.weight"].T + policy.weights["policy.head.bias"]
    np.testing.assert_allclose(policy.probabilities_batch(x), torch.tensor(logits).softmax(1), atol=1e-6)


def test_a_users_network_follows_the_convolutions_of_an_image():
    weights = saved_weights(fit(PPO(network=Gated, batch_steps=64), toy_envs.Spot, steps=64).checkpoint)
    assert weights["policy.network.gate.weight"].shape == (16, 256)


def test_a_networks_options_may_be_functions_of_coveys():
    run = fit(PPO(network=functools.partial(nn.Residual, activation=xp.tanh)))
    assert "policy.network.widen.weight" in run.policy.weights


@pytest.mark.parametrize(
    "algorithm",
    [
        PPO(network=Gated, extra_loss=PredictTotal, info_keys=["total"], batch_steps=128, epochs=1),
        DQN(network=Gated, extra_loss=PredictTotal, info_keys=["total"], warmup_steps=100),
        PQN(batch_steps=128, epochs=1, minibatch_size=50),
        Reinforce(batch_steps=128),
    ],
)
def test_the_torch_back_end_takes_the_same_steps(algorithm, monkeypatch):
    native = fit(algorithm, Telling, steps=128)
    monkeypatch.setattr(learner_choice, "choose", lambda *arguments: learner_choice.Choice(True, False, ""))
    with_torch = fit(algorithm, Telling, steps=128)
    assert not same_bits(with_torch.policy.weights, native.policy.weights)
    assert with_torch.history[-1].statistics == pytest.approx(native.history[-1].statistics, rel=1e-2, abs=1e-5)
    for name, weight in native.policy.weights.items():
        np.testing.assert_allclose(with_torch.policy.weights[name], weight, atol=1e-4, err_msg=name)


def test_rllibs_configs_take_the_same_code():
    config = covey.PPOConfig().environment(Telling).env_runners(num_env_runners=0)
    config.training(train_batch_size=128, num_epochs=1, model={"network": Gated}, reshape_rewards=pay_for_one)
    result = config.training(extra_loss=PredictTotal, info_keys=["total"]).build().train()
    assert result["learners"]["default_policy"]["misplaced"] < 1e-6


def test_a_network_whose_code_is_not_loaded_is_named(monkeypatch):
    run = fit(PPO(network=Gated))
    weights = run.policy.weights
    assert same_bits(covey.load_policy(run.path).weights, weights)
    monkeypatch.delattr("own_code.Gated")
    with pytest.raises(covey.ConfigError, match=r"needs own_code:Gated.*--import own_code"):
        covey.load_policy(run.path)


class Flat(nn.Module):
    def __init__(self, inputs):
        pass

    def __call__(self, x):
        return xp.sum(x, 1)


def term(function):
    class Term(nn.Module):
        def __init__(self, features):
            pass

        def __call__(self, batch):
            return function(batch)

    return Term


def remembering(value):
    return Watching(look=lambda learner, rollout: learner.state.update(kept=value))


def training(loss, **data):
    return Watching(look=lambda learner, rollout: learner.train(loss, data, learning_rate=0.1))


@pytest.mark.parametrize(
    ("algorithm", "message"),
    [
        (PPO(network=Gated(2)), "takes the class Gated, not an instance"),
        (PPO(network=lambda inputs: Gated(inputs)), "at the top level"),
        (PPO(network=functools.partial(Gated, width=nn.MLP(2))), r"holds covey.nn.mlp:MLP\(\)"),
        (PPO(network=Flat), r"Flat must turn \(rows, inputs\) into \(rows, features\)"),
        (PPO(extra_loss=PredictTotal), "Add 'total' to the algorithm's info_keys"),
        (PPO(extra_loss=PredictTotal, info_keys="total"), r"as in \['total'\]"),
        (PPO(extra_loss=PredictTotal, info_keys=["total", "totl"]), "lacks it. You probably mean 'total'"),
        (PPO(extra_loss=PredictTotal, info_keys=["total", "label"]), "must be one finite number; got 'text'"),
        (PPO(extra_loss=term(lambda batch: batch.features)), "must return a Loss"),
        (PPO(extra_loss=term(lambda batch: Loss(batch.features))), "value must be one traced number"),
        (PPO(extra_loss=term(lambda batch: Loss(batch.mean(batch.actions)))), r"Take a single column with \[:, 0\]"),
        (PPO(extra_loss=term(lambda b: Loss(xp.sum(b.outputs), {"kl": xp.sum(b.outputs)}))), "reports kl itself"),
        (PPO(extra_loss=term(lambda b: Loss(xp.log(-xp.sum(abs(b.features)))))), "extra_loss stopped being finite"),
        (PPO(reshape_rewards=lambda step: None), "result of reshape_rewards must be one finite number; got None"),
        (PPO(reshape_rewards=lambda step: 1 / 0), "ZeroDivisionError"),
        (remembering({1, 2}), r"learner.state\['kept'\] holds a set"),
        (training(None, a=np.zeros(3), b=np.zeros(4)), "same number of rows"),
        (training(lambda model, batch: model.q_values(batch["a"]), a=np.zeros((3, 2))), "needs acts_by = 'q_values'"),
        (training(lambda model, batch: model.features(batch["a"]), a=np.zeros((3, 5))), "with 2 columns"),
        (training(lambda model, batch: model.target, a=np.zeros(3)), "Set has_target = True"),
        (CustomAlgorithm(), "must define learn"),
    ],
)
def test_a_slip_in_the_users_code_is_named(algorithm, message):
    with pytest.raises(covey.CoveyError, match=message):
        fit(algorithm, Telling)


def test_reshaping_is_refused_for_several_agents():
    with pytest.raises(covey.CoveyError, match="need an env with one agent"):
        fit(PPO(reshape_rewards=pay_for_one), toy_agents.Cues)


def test_a_subclass_whose_settings_would_not_count_is_refused():
    class Undecorated(PQN):
        epochs: int = 1

    @dataclass(frozen=True, kw_only=True)
    class Untyped(PQN):
        epochs = 1

    @dataclass(frozen=True, kw_only=True)
    class Wider(PPO):
        width: int = 1

    for algorithm, message in ((Undecorated, "Put @dataclass"), (Untyped, "without a type"), (Wider, "would ignore")):
        with pytest.raises(covey.ConfigError, match=message):
            fit(algorithm())
