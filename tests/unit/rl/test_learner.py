"""Both back ends against the same loss written with torch's distributions, autograd and Adam, in float64."""

import dataclasses
import math

import numpy as np
import pytest
import torch
from gymnasium import spaces
from tiers import thorough_except
from torch.distributions import Categorical, Normal, kl_divergence

from covey.common.errors import DivergenceError
from covey.envs.batch.protocol import CONTINUES, TERMINATED
from covey.envs.spaces import space_data
from covey.rl.algorithms import a2c, ppo
from covey.rl.algorithms.ppo import PPOSettings, PPOTrainer
from covey.rl.model_settings import ModelSettings
from covey.rl.policy.description import PolicySpaces
from covey.rl.policy_gradient.learner import Batch, UpdateSettings
from covey.rl.policy_gradient.trainer import describe_policy
from covey.rl.sampling.resources import Resources

torch.set_num_threads(1)
ROWS, INPUTS = 300, 7
SETTINGS = UpdateSettings(3e-3, 0.1, 1.5, 0.7, 0.02, 0.3, math.inf, 1e-5, 140, False)
KINDS = ["native", "torch", *["torch on a GPU"] * torch.cuda.is_available()]
MIXED = spaces.Tuple([spaces.MultiDiscrete([3, 4]), spaces.Box(-1, 1, (2,)), spaces.MultiBinary(2)])


def head(weights, model, tower, x):
    activation = {"tanh": torch.tanh, "relu": torch.relu, "linear": lambda x: x}[model.fcnet_activation]
    for depth in range(len(model.fcnet_hiddens)):
        name = f"{'shared' if model.vf_share_layers else tower}.hidden{depth}"
        x = activation(x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"])
    return x @ weights[f"{tower}.head.weight"].T + weights[f"{tower}.head.bias"]


def distributions(weights, model, shape, observations, masks):
    out = head(weights, model, "policy", observations)
    if "policy.log_std" in weights:
        out = torch.cat([out, weights["policy.log_std"].expand(len(out), -1)], dim=1)
    logits, means, log_stds = out.split([sum(shape.choices), shape.continuous, shape.continuous], dim=1)
    logits = logits.masked_fill(masks == 0, -1e9) if masks.shape[1] else logits
    stds = log_stds.clamp(-model.log_std_clip_param, model.log_std_clip_param).exp()
    parts = [Categorical(logits=part) for part in logits.split(shape.choices, dim=1)] if shape.choices else []
    return parts + [Normal(means[:, i], stds[:, i]) for i in range(shape.continuous)]


def reference_update(start, model, shape, batch, orders, settings):
    """The weights after the update, the first gradient, and the mean statistics."""
    frozen = {name: torch.tensor(value, dtype=torch.float64) for name, value in start.items()}
    weights = {name: value.clone().requires_grad_() for name, value in frozen.items()}
    optimiser = torch.optim.Adam(weights.values(), settings.learning_rate, eps=settings.adam_epsilon)
    columns = [torch.tensor(column, dtype=torch.float64) for column in dataclasses.astuple(batch)[:5]]
    gradients, statistics = [], []
    if batch.references is not None:  # the old outputs are then those of half the weights
        frozen = {name: weight / 2 for name, weight in frozen.items()}
    for rows in (part for order in orders for part in torch.tensor(order).split(settings.minibatch_size)):
        observations, masks, actions, advantages, targets = (column[rows] for column in columns)
        if settings.standardise_minibatches:
            advantages = (advantages - advantages.mean()) / advantages.std(correction=0).clamp(min=1e-4)
        new, old = (distributions(w, model, shape, observations, masks) for w in (weights, frozen))
        logs, then = (sum(part.log_prob(a) for part, a in zip(own, actions.T, strict=True)) for own in (new, old))
        ratio = (logs - (then if batch.references is None else torch.tensor(batch.references)[rows])).exp()
        policy = -(logs * advantages).mean()
        if settings.clip:
            policy = -torch.min(
                ratio * advantages, ratio.clamp(1 - settings.clip, 1 + settings.clip) * advantages
            ).mean()
        squared = (head(weights, model, "value", observations)[:, 0] - targets) ** 2
        value, entropy = squared.clamp(max=settings.vf_clip).mean(), sum(part.entropy() for part in new).mean()
        kl = sum(map(kl_divergence, old if settings.clip else new, new)).mean()
        optimiser.zero_grad()
        (policy + settings.vf_weight * value - settings.entropy_weight * entropy + settings.kl_weight * kl).backward()
        gradients.append({name: weight.grad.numpy().copy() for name, weight in weights.items()})
        norm = torch.nn.utils.clip_grad_norm_(weights.values(), min(settings.grad_clip, 1e30))
        optimiser.step()
        statistics.append([x.item() for x in (policy, value, squared.mean(), entropy, kl, norm)])
    return {name: weight.detach().numpy() for name, weight in weights.items()}, gradients, np.mean(statistics, axis=0)


def problem(kind, action_space, model, masked=False):
    rng = np.random.default_rng(0)
    description = describe_policy(
        PPOSettings(model=model),
        PolicySpaces(space_data(spaces.Box(-9, 9, (INPUTS,)), "o"), space_data(action_space, "a")),
    )
    settings = PPOSettings(model=model, learner=kind.split()[0], seed=0)
    learner = PPOTrainer(settings, description, Resources(1, None, gpus="GPU" in kind)).learner
    shape, named = description.actions, learner.network.initial_values(rng)
    named = {name: weight + rng.normal(0, 0.06, weight.shape).astype("f4") for name, weight in named.items()}
    picks = [rng.integers(size, size=ROWS) for size in shape.choices]
    masks = np.zeros((ROWS, 0))
    if masked:
        pairs = zip(shape.choices, picks, strict=True)
        masks = np.hstack([(rng.random((ROWS, size)) < 0.5) | np.eye(size, dtype=bool)[pick] for size, pick in pairs])
    actions = np.column_stack([*picks, rng.normal(size=(ROWS, shape.continuous))])
    columns = rng.normal(size=(ROWS, INPUTS)), masks, actions, rng.normal(size=ROWS), rng.normal(size=ROWS)
    batch = Batch(*(np.ascontiguousarray(column, np.float32) for column in columns), np.zeros(ROWS, np.uint8))
    learner.set_weights(named)
    return learner, named, shape, batch


CASES = {
    "discrete": (spaces.Discrete(3), {}, {}),
    "many choices": (spaces.Discrete(70), {}, {}),
    "masked": (spaces.MultiDiscrete([5, 3]), {}, {}),
    "box": (spaces.Box(-1, 1, (3,)), {}, {}),
    "free log-std": (spaces.Box(-1, 1, (2,)), {"free_log_std": True}, {}),
    "clipped log-std": (spaces.Box(-1, 1, (2,)), {"log_std_clip_param": 0.1}, {}),
    "mixed": (MIXED, {}, {}),
    "shared": (MIXED, {"vf_share_layers": True, "free_log_std": True}, {}),
    "shared, narrow head": (spaces.Discrete(2), {"vf_share_layers": True}, {}),
    "relu, deep": (spaces.Discrete(3), {"fcnet_activation": "relu", "fcnet_hiddens": (20, 128, 9)}, {}),
    "linear": (spaces.Discrete(3), {"fcnet_activation": "linear"}, {}),
    "no hidden layer": (spaces.Box(-1, 1, (1,)), {"fcnet_hiddens": ()}, {}),
    "no ratio": (MIXED, {}, {"clip": 0.0, "kl_weight": 0.0}),
    "a target policy": (MIXED, {}, {}),
    "gradient clip": (MIXED, {}, {"grad_clip": 0.05}),
    "no value clip, no KL": (spaces.Discrete(3), {}, {"vf_clip": math.inf, "kl_weight": 0.0}),
    "minibatch advantages, one row left over": (
        spaces.Discrete(3),
        {},
        {"standardise_minibatches": True, "minibatch_size": 299},
    ),
}


def case(kind, name):
    action_space, model_changes, changes = CASES[name]
    model = ModelSettings(**{"fcnet_hiddens": (40, 64)} | model_changes)
    learner, named, shape, batch = problem(kind, action_space, model, name == "masked")
    if name == "a target policy":
        learner.set_weights({key: weight / 2 for key, weight in named.items()})
        outputs = learner.outputs_and_values(batch.observations)[0]
        batch = dataclasses.replace(batch, old_outputs=outputs, references=np.linspace(-8, -5, ROWS))
        learner.set_weights(named)
    elif name != "no ratio":
        batch = dataclasses.replace(batch, old_outputs=learner.outputs_and_values(batch.observations)[0])
    return model, dataclasses.replace(SETTINGS, **changes), learner, named, shape, batch


def update(learner, batch, orders, settings):
    return learner.update(ppo.loss if settings.clip else a2c.loss, batch, orders, settings)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", CASES)
def test_gradients_match_autograd(kind, name):
    """Adam's first moment is a known mix of the gradients so far. By the second, the policy has moved."""
    model, settings, learner, start, shape, batch = case(kind, name)
    settings = dataclasses.replace(settings, minibatch_size=ROWS, grad_clip=math.inf, learning_rate=0.01)
    orders = np.tile(np.arange(ROWS), (2, 1))
    update(learner, batch, orders, settings)
    _, (first, second), _ = reference_update(start, model, shape, batch, orders, settings)
    for key, moment in learner.save()["adam_first"].items():
        expected = 0.09 * first[key] + 0.1 * second[key]
        np.testing.assert_allclose(moment, expected, atol=1e-3 * np.abs(expected).max(), err_msg=key)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", CASES)
def test_a_whole_update_matches_torch(kind, name):
    model, settings, learner, start, shape, batch = case(kind, name)
    orders = np.random.default_rng(1).permuted(np.tile(np.arange(ROWS), (3, 1)), axis=1)
    losses = update(learner, batch, orders, settings)
    expected, _, statistics = reference_update(start, model, shape, batch, orders, settings)
    assert losses["clipped_share"] > 0.01 or not settings.clip, "the test must reach the clipped branch"
    assert (losses["vf_clipped_share"] > 0.1) == (settings.vf_clip < math.inf)
    ours = [losses[key] for key in ("policy_loss", "vf_loss", "vf_loss_unclipped", "entropy", "kl", "grad_gnorm")]
    np.testing.assert_allclose(ours, statistics, rtol=2e-4, atol=1e-6)
    for key, weight in learner.get_weights().items():
        np.testing.assert_allclose(weight, expected[key], atol=3e-5, err_msg=key)


@pytest.mark.parametrize("name", thorough_except(["masked", "shared", "a target policy"], CASES))
def test_the_back_ends_agree_with_each_other_over_two_updates_with_a_swap_between(name):
    (_, settings, native, _, _, batch), other = case("native", name), case("torch", name)[2]
    orders = np.random.default_rng(1).permuted(np.tile(np.arange(ROWS), (2, 1)), axis=1)
    for _ in range(2):
        np.testing.assert_allclose(*(one.values(batch.observations) for one in (native, other)), atol=1e-4)
        losses = [list(update(one, batch, orders, settings).values()) for one in (native, other)]
        np.testing.assert_allclose(*losses, rtol=2e-4, atol=1e-6)
        first, second = native.save(), other.save()
        assert first["adam_steps"] == second["adam_steps"]
        for part in ("weights", "adam_first", "adam_second"):
            assert first[part].keys() == second[part].keys()
            for key, array in first[part].items():
                np.testing.assert_allclose(array, second[part][key], atol=1e-3 * np.abs(array).max(), err_msg=key)
        native.load(second)
        other.load(first)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("column", "value", "culprit"),
    [
        ("advantages", math.inf, "the policy loss"),
        ("value_targets", math.nan, "the value loss"),
        ("advantages", -1e30, "the gradient of the policy loss"),  # the square of its norm is too large for a float32
    ],
)
def test_an_update_that_diverges_names_the_culprit_and_leaves_finite_weights(kind, column, value, culprit):
    _, settings, learner, _, _, batch = case(kind, "box")
    getattr(batch, column)[-1] = value
    with pytest.raises(DivergenceError, match=f"^{culprit} stopped being finite after 2 minibatches"):
        update(learner, batch, np.arange(ROWS)[None], settings)
    assert all(np.isfinite(weight).all() for weight in learner.get_weights().values())


@pytest.mark.parametrize("kind", KINDS)
def test_packed_sequences_give_the_gradient_of_torchs_lstm_over_each_by_itself(kind):
    memory = {"use_lstm": True, "lstm_cell_size": 5, "lstm_use_prev_action": True, "lstm_use_prev_reward": True}
    learner, start, _, batch = problem(
        kind, spaces.Discrete(3), ModelSettings(fcnet_hiddens=(9,), max_seq_len=6, **memory)
    )
    rng = np.random.default_rng(1)
    rows = np.hstack([batch.observations, rng.normal(size=(ROWS, 3 + 1 + 2 * 5))], dtype=np.float32)
    ends = [*np.flatnonzero(rng.random(ROWS - 1) < 0.2).tolist(), ROWS - 1]
    endings = np.full(ROWS, CONTINUES, np.uint8)
    endings[ends] = TERMINATED
    settings = UpdateSettings(0.0, vf_weight=0.7, minibatch_size=ROWS)
    update(
        learner, dataclasses.replace(batch, observations=rows, endings=endings), rng.permutation(ROWS)[None], settings
    )

    lstm = torch.nn.LSTM(9 + 3 + 1, 5).double()
    lstm.load_state_dict({name: torch.tensor(start[f"shared.lstm.{name}"]) for name in lstm.state_dict()})
    weights = {name: torch.tensor(weight).double().requires_grad_() for name, weight in start.items()}
    weights |= {f"shared.lstm.{name}": weight for name, weight in lstm.named_parameters()}

    def dense(name, x):
        return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    features = []
    for episode in torch.tensor(rows).double().tensor_split([end + 1 for end in ends[:-1]]):
        for sequence in episode.split(6):
            seen, previous, hidden, cell = sequence.split([INPUTS, 3 + 1, 5, 5], 1)
            features.append(
                lstm(torch.cat([dense("shared.hidden0", seen).tanh(), previous], 1), (hidden[:1], cell[:1]))[0]
            )
    logits, values = (dense(f"{tower}.head", torch.cat(features)) for tower in ("policy", "value"))
    actions, advantages, targets = map(torch.tensor, (batch.actions[:, 0], batch.advantages, batch.value_targets))
    (0.7 * (values[:, 0] - targets) ** 2 - Categorical(logits=logits).log_prob(actions) * advantages).mean().backward()
    for name, moment in learner.save()["adam_first"].items():
        expected = 0.1 * weights[name].grad.numpy()
        np.testing.assert_allclose(moment, expected, atol=1e-4 * np.abs(expected).max(), err_msg=name)
