"""Learning while sampling: V-trace against its definition, and who acts with which version."""

import math

import numpy as np
import pytest
import torch
from gymnasium import spaces
from support import policy_trainer, same_bits, small, trained, weights
from torch.distributions import Categorical, Normal
from toy_envs import AnySpaces, Masked, PaidLater, Toy

from covey import ConfigError
from covey.envs.batch.protocol import CONTINUES, CUT, TERMINATED, TRUNCATED
from covey.placement.layout import processes_beside_learner
from covey.rl.kernels.returns import vtrace
from covey.rllib.names import config_class


def by_definition(rewards, values, last_value, ratios, gamma, rho_clip, pg_clip):
    """Equation 1 of Espeholt et al. (2018), as its sums and products, for one trajectory."""
    count, values = len(rewards), [*values, last_value]
    errors = [min(rho_clip, ratios[t]) * (rewards[t] + gamma * values[t + 1] - values[t]) for t in range(count)]
    targets = [
        values[s]
        + sum(gamma ** (t - s) * math.prod(min(1, ratios[i]) for i in range(s, t)) * errors[t] for t in range(s, count))
        for s in range(count)
    ] + [last_value]
    advantages = [min(pg_clip, ratios[s]) * (rewards[s] + gamma * targets[s + 1] - values[s]) for s in range(count)]
    return advantages, targets[:-1]


@pytest.mark.parametrize("clips", [(1, 1), (1.5, 0.7), (math.inf, math.inf)])
def test_vtrace_is_the_papers_and_stops_at_each_kind_of_ending(clips):
    rng, lengths = np.random.default_rng(0), {TERMINATED: 7, TRUNCATED: 1, CUT: 9}
    rewards, logs = rng.normal(size=(2, 17))
    values, finals = rng.normal(size=17).astype("f4"), np.float32([3, -2])
    endings = np.concatenate([[CONTINUES] * (length - 1) + [how] for how, length in lengths.items()]).astype("u1")
    found = np.empty((2, 17))
    vtrace(rewards, values, endings, finals, logs, np.full(17, 0.9), *clips, *found)
    for rows, last in zip(np.split(np.arange(17), [7, 8]), (0, 3, -2), strict=True):
        expected = by_definition(rewards[rows], values[rows].tolist(), last, np.exp(logs[rows]), 0.9, *clips)
        np.testing.assert_allclose(found[:, rows], expected, atol=1e-12)


pytestmark = pytest.mark.usefixtures("local_mode")
MIXED = {"observes": spaces.Box(-1, 1, (2,))}
MIXED |= {"acts": spaces.Tuple([spaces.MultiDiscrete([3, 4]), spaces.Box(-1, 1, (2,))])}


def pending(algorithm):
    """The observations, log-probabilities, masks and actions of the batch that waits."""
    description, (batch,) = policy_trainer(algorithm).description, algorithm._trainer._pending
    records = np.concatenate([fragment.records for fragment in batch.fragments["default_policy"]])
    parts = np.split(records, [description.input_width, description.input_width + 1, -description.actions.width], 1)
    return [np.ascontiguousarray(part) for part in parts]


@pytest.mark.parametrize(
    "options",
    [
        {"env": AnySpaces, "env_config": MIXED},
        {"env": Masked},
        {"env": "covey/Pendulum-v1"},
        {"vectorize": True, "num_envs_per_worker": 2},
        {"model": {"use_lstm": True, "lstm_cell_size": 4}},
    ],
    ids=["mixed", "masked", "compiled", "vector", "lstm"],
)
def test_a_batch_is_sampled_by_the_version_before_the_one_that_learns_from_it(options):
    algorithm = small("IMPALA", lr=0.05, timesteps_per_iteration=1, **options).build()
    algorithm.train(), algorithm.train()
    acting, policy = weights(algorithm), policy_trainer(algorithm)
    result = algorithm.train()
    assert result["num_env_steps_sampled"] - result["num_env_steps_trained"] == len(pending(algorithm)[0])
    observations, recorded, masks, actions = pending(algorithm)

    def logs():
        return policy.learner.log_probabilities(policy.learner.outputs_and_values(observations)[0], masks, actions)

    assert np.abs(logs() - recorded[:, 0]).max() > 0.01
    policy.learner.set_weights(acting)
    np.testing.assert_allclose(logs(), recorded[:, 0], atol=1e-4)


@pytest.mark.parametrize("name", ["IMPALA", "APPO"])
def test_the_gradient_is_that_of_the_loss_written_with_torch(name):
    """Without hidden layers, and with episodes of one step, whose targets are easy to write down."""
    options = {
        "env": AnySpaces,
        "env_config": MIXED | {"length": 1, "pay": lambda action: 1.0},
        "horizon": 1,
        "gamma": 0.0,
        "grad_clip": None,
        "vtrace_clip_pg_rho_threshold": 1,
        "normalize_values": False,
        "normalize_advantages": "none",
    }
    options |= {"model": {"fcnet_hiddens": []}, "timesteps_per_iteration": 1, "entropy_coeff": 0.1}
    algorithm = small(name, **options).build()
    algorithm.train()
    observations, acted, _, actions = map(torch.tensor, pending(algorithm))
    rng = np.random.default_rng(0)
    moved = {key: weight + rng.normal(0, 0.4, weight.shape).astype("f4") for key, weight in weights(algorithm).items()}
    policy_trainer(algorithm).learner.set_weights(moved)
    algorithm.train()

    own = {key: torch.tensor(weight, requires_grad=True) for key, weight in moved.items()}
    out, values = (observations @ own[f"{n}.head.weight"].T + own[f"{n}.head.bias"] for n in ("policy", "value"))
    parts = [Categorical(logits=out[:, :3]), Categorical(logits=out[:, 3:7])]
    parts += [Normal(out[:, at], out[:, at + 2].exp()) for at in (7, 8)]
    logs, acted = sum(part.log_prob(action) for part, action in zip(parts, actions.T, strict=True)), acted[:, 0]
    advantages = ((logs - acted).exp().clamp(max=1) * (1 - values[:, 0])).detach()
    policy = -logs * advantages
    if name == "APPO":
        ratios = (acted - logs.detach()).exp().clamp(max=2) * (logs - acted).exp()
        assert ratios.min() < 0.6
        policy = -torch.min(ratios * advantages, ratios.clamp(0.6, 1.4) * advantages)
    critic = 0.5 * (values[:, 0] - (values[:, 0].detach() + advantages)) ** 2
    (policy + 0.5 * critic - 0.1 * sum(part.entropy() for part in parts)).mean().backward()
    for key, moment in policy_trainer(algorithm).learner.save()["adam_first"].items():
        np.testing.assert_allclose(moment, 0.1 * own[key].grad, atol=1e-5)


@pytest.mark.parametrize("name", ["IMPALA", "APPO"])
def test_a_narrowing_gaussian_takes_shorter_steps_and_stays_at_its_best_action(name):
    options = {"env": PaidLater, "env_config": {"continuous": True}, "lr": 0.01, "timesteps_per_iteration": 6400}
    algorithm = small(name, **options).build()
    statistics = algorithm.train()["info"]["learner"]["default_policy"]["learner_stats"]
    assert statistics["lr_share"] < 1
    assert statistics["cur_lr"] == 0.01
    assert algorithm.compute_single_action([0, 0], explore=False) == pytest.approx(1, abs=0.15)
    resumed = small(name, **options).build()
    resumed.restore(algorithm.save())
    assert policy_trainer(resumed)._lr_share == statistics["lr_share"]


def test_each_of_apexs_workers_explores_with_its_own_epsilon():
    options = {"num_workers": 3, "rollout_fragment_length": 3000, "buffer_size": 10_000, "learning_starts": 10**6}
    algorithm = small("APEX", env=Toy, **options).build()
    zeros = {key: np.zeros_like(weight) for key, weight in weights(algorithm).items()}
    policy_trainer(algorithm).learner.set_weights(zeros)
    algorithm.train()
    shares = [2 * own.records[:, -1].mean() for own in algorithm._trainer._pending[0].fragments["default_policy"]]
    assert shares == pytest.approx([0.4, 0.4**4.5, 0.4**8], rel=0.1, abs=0.007)


@pytest.mark.parametrize(
    ("workers", "each", "learning", "shared", "cpus", "apart"),
    [
        (2, 0.05, 0.1, 2, 2, 1),  # as long as each other
        (2, 0.5, 0.01, 2, 2, 0),  # the learner's CPU is better spent on sampling
        (2, 0.5, 0.01, 2, 3, 2),
        (1, 0.0002, 0.0004, 1, 8, 0),  # too short for a message
        (2, 0.05, 0.1, 1, 1, 0),
        (16, 0.01, math.inf, 8, 8, 1),
    ],
)
def test_the_learner_gets_a_process_to_itself_where_that_is_faster(workers, each, learning, shared, cpus, apart):
    assert processes_beside_learner(workers, each, learning, shared, cpus - 1) == apart


def test_a3c_and_pg_are_a2c_with_a_notice(capsys):
    shared = {"env": "CartPole-v1", "seed": 0, "model": {"fcnet_hiddens": [8]}, "timesteps_per_iteration": 200}
    as_pg = {"num_workers": 0, "train_batch_size": 200, "use_critic": False, "entropy_coeff": 0, "grad_clip": None}
    for name, options in (("A3C", {"train_batch_size": 20}), ("PG", as_pg | {"lr": 4e-4, "adam_epsilon": 2e-6})):
        own, a2c = (trained(config_class(n).from_dict(shared | o), 1)[0] for n, o in ((name, {}), ("A2C", options)))
        assert same_bits(own, a2c)
        assert f"{name} runs as A2C" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("IMPALA", {"opt_type": "rmsprop"}, "one Adam optimiser"),
        ("APPO", {"replay_proportion": 0.5}, "not replayed"),
        ("DQN", {"exploration_config": {"type": "PerWorkerEpsilonGreedy"}}, "is Ape-X's"),
        ("PPO", {"input_": "logs.csv"}, "use BC, MARWIL, CQL"),
    ],
)
def test_what_would_change_the_result_is_refused(name, options, message):
    with pytest.raises(ConfigError, match=message):
        small(name, **options).validate()
