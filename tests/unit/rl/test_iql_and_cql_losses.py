"""The losses of IQL and CQL and their gradients, against the papers' formulas in torch, in float64."""

import math

import numpy as np
import pytest
import torch
from gymnasium import spaces
from support import policy_trainer, recorded, small
from tiers import thorough
from torch.distributions import Categorical, Normal
from toy_envs import AnySpaces

from covey import array as xp
from covey import nn
from covey.nn.distributions import SQUASH_EPSILON
from covey.rl.kernels.layout import ERROR

ROWS, DRAWS, STRENGTH, UNIT = 40, 3, 0.01, 2.5
BOX, CHOICE, CHOICES = spaces.Box(-5, 5, (2,)), spaces.Discrete(4), spaces.MultiDiscrete([2, 3])
UNIFORM = np.random.default_rng(1).random((DRAWS * ROWS, 2), np.float32)


def layers(weights, name, x):
    for part in ("hidden0", "head"):
        if f"{name}.{part}.weight" in weights:
            x = x @ weights[f"{name}.{part}.weight"].T + weights[f"{name}.{part}.bias"]
            x = x if part == "head" else x.relu()
    return x


def allowed(scores, mask):
    return scores.masked_fill(mask == 0, -1e9) if mask.shape[1] else scores


def on_weights(weights, names, noise=1.0):
    squares = sum((own**2).sum() for key, own in weights.items() if key.startswith(names) and own.ndim == 2)
    return STRENGTH * math.sqrt(noise) * squares


def iql(config, space, online, target, now, later, masks, actions, rewards, discounts, mean):
    outputs = layers(online, "policy", now)
    if space is BOX:
        centres, spreads = online["action_centres"].detach(), online["action_spreads"].detach()
        logs = Normal(centres + spreads * outputs, spreads * online["policy.log_std"].exp()).log_prob(actions).sum(1)
    else:
        sizes = np.ravel(space.n if space is CHOICE else space.nvec).tolist()
        choices = [Categorical(logits=own) for own in allowed(outputs, masks[0]).split(sizes, 1)]
        logs = sum(choice.log_prob(picks) for choice, picks in zip(choices, actions.T, strict=True))

    def q(weights, name):
        if space is CHOICE:
            return layers(weights, name, now).gather(1, actions.long())[:, 0]
        if space is BOX:
            seen = [(actions - weights["action_centres"].detach()) / weights["action_spreads"].detach()]
        else:
            seen = [torch.eye(size)[picks] for size, picks in zip(sizes, actions.T.long(), strict=True)]
        return layers(weights, name, torch.cat([now, *seen], 1))[:, 0]

    advantages = torch.minimum(q(target, "q0"), q(target, "q1")) - layers(online, "value", now)[:, 0]
    of_value = mean((config.expectile - (advantages < 0).double()).abs() * advantages**2)
    of_policy = -mean((config.beta * advantages / mean(advantages**2).sqrt()).exp().clamp(max=100).detach() * logs)
    losses = {("value",): of_value, ("policy",): of_policy + on_weights(online, "policy")}
    for name in ("q0", "q1"):
        error = mean((q(online, name) - rewards - discounts * layers(online, "value", later)[:, 0]) ** 2)
        losses[name,] = error + on_weights(online, name, error.item())
    return losses, {"vf_loss": of_value, "policy_loss": of_policy, "log_likelihood": mean(logs)}


def discrete_cql(config, space, online, target, now, later, masks, actions, rewards, discounts, mean):
    def q_values(weights, x):
        return layers(weights, "advantage", layers(weights, "policy", x))

    best = allowed(q_values(online, later), masks[1]).argmax(1, keepdim=True)
    logged = q_values(online, now).gather(1, actions.long())[:, 0]
    error = mean((logged - rewards - discounts * q_values(target, later).gather(1, best)[:, 0]) ** 2)
    scores = allowed(q_values(online, now), masks[0]) / config.temperature
    penalty = mean(config.temperature * scores.logsumexp(1) - logged)
    names = "policy", "advantage"
    loss = (error + on_weights(online, names, error.item())) / 2 + config.min_q_weight * penalty
    return {names: loss}, {"critic_loss": error, "cql_loss": penalty}


def continuous_cql(config, space, online, target, now, later, masks, actions, rewards, discounts, mean):
    noise = torch.tensor(np.random.default_rng(0).standard_normal((2 + DRAWS, ROWS, 2), np.float32)).double()

    def draw(x, noise):
        means, log_stds = layers(online, "policy", x).chunk(2, 1)
        normal = Normal(means, log_stds.clamp(-5, 2).exp())
        raw = means + normal.stddev * noise
        return raw.tanh(), (normal.log_prob(raw) - (1 - raw.tanh() ** 2 + SQUASH_EPSILON).log()).sum(-1)

    def q(weights, name, x, actions):
        return layers(weights, name, torch.cat([x.expand(*actions.shape[:-1], -1), actions], -1))[..., 0]

    def least(weights, x, actions):
        return torch.minimum(q(weights, "q0", x, actions), q(weights, "q1", x, actions))

    wanted = (rewards + discounts * least(target, later, draw(later, noise[0])[0])).detach()
    drawn, drawn_logs = (own.detach() for own in draw(now, noise[2:]))
    tried = torch.cat([drawn, 2 * torch.tensor(UNIFORM).double().reshape(DRAWS, ROWS, 2) - 1])
    densities = torch.cat([drawn_logs.exp(), torch.full((DRAWS, ROWS), 0.25)])
    chosen, logs = draw(now, noise[1])
    losses = {
        ("policy",): mean(online["log_alpha"].exp() * logs - least(online, now, chosen)),
        ("log_alpha",): -online["log_alpha"][0] * (mean(logs) - 2),
    }
    penalties = []
    for name in ("q0", "q1"):
        logged = q(online, name, now, actions)
        integral = ((q(online, name, now, tried) / config.temperature).exp() / densities).mean(0)
        penalties.append(mean(config.temperature * integral.log() - logged))
        error = mean((logged - wanted) ** 2)
        losses[name,] = (error + on_weights(online, name, error.item())) / 2 + config.min_q_weight * penalties[-1]
    return losses, {"cql_loss": sum(penalties) / 2}


OF_CQL = {"min_q_weight": 0.7, "temperature": 0.5}


@pytest.mark.parametrize(
    ("name", "reference", "space", "options"),
    [
        ("IQL", iql, BOX, {"expectile": 0.8, "beta": 4.0}),
        ("IQL", iql, CHOICE, {}),
        thorough("IQL", iql, CHOICES, {}),
        ("CQL", discrete_cql, CHOICE, OF_CQL),
        ("CQL", continuous_cql, BOX, OF_CQL | {"num_actions": DRAWS}),
    ],
)
def test_losses_and_gradients_match_autograd(name, reference, space, options, monkeypatch):
    monkeypatch.setattr(nn, "uniform", lambda shape: xp.Input(UNIFORM))
    observed = spaces.Box(-9, 9, (3,))
    if space is CHOICE:
        observed = spaces.Dict(action_mask=spaces.Box(1, 1, (4,), np.int8), x=observed)
    env_config = {"observes": observed, "acts": space}
    data = recorded(AnySpaces, env_config, episodes=2)
    config = small(name, env=AnySpaces, env_config=env_config, input=data, train_batch_size=ROWS, **options)
    trainer = policy_trainer(config.training(isolate_workers=False).build())
    learner, batch, rng = trainer.learner, trainer._batch, np.random.default_rng(0)
    state = learner.save()
    for part in ("weights", "target"):
        state[part] = {key: own + rng.normal(0, 0.1, own.shape).astype("f4") for key, own in state[part].items()}
    state["weights"]["value_unit"][:], trainer._penalty_strength[:] = UNIT, STRENGTH
    learner.load(state)
    batch.observations[:] = rng.normal(size=batch.observations.shape)
    batch.actions[:] = (
        rng.uniform(-1, 1, (ROWS, 2)) if space is BOX else [np.ravel(space.sample()) for _ in range(ROWS)]
    )
    if space is CHOICE:
        batch.masks[:] = (rng.random(batch.masks.shape) < 0.5) | (np.arange(4) == batch.actions)
    batch.facts[:ERROR] = rng.normal(0, 2, ROWS), rng.choice([0, 0.5, 0.9], ROWS), rng.random(ROWS)

    online = {key: torch.tensor(own).double().requires_grad_() for key, own in state["weights"].items()}
    target = {key: torch.tensor(own).double() for key, own in state["target"].items()}
    observations, masks, actions, (rewards, discounts, shares, _) = (torch.tensor(own).double() for own in batch[:4])
    steps = *observations, masks, actions, rewards / UNIT, discounts
    losses, statistics = reference(config, space, online, target, *steps, lambda rows: (shares * rows).mean())
    for names, loss in losses.items():
        loss.backward(inputs=[own for key, own in online.items() if key.startswith(names)], retain_graph=True)

    learner.update(batch, np.random.default_rng(0))
    for key, value in statistics.items():
        assert trainer.statistics()[key] == pytest.approx(value.item(), rel=1e-4), key
    found = learner.save()["adam_first"]
    assert found.keys() == {key for key, own in online.items() if own.grad is not None}
    for key, first_moment in found.items():
        expected = online[key].grad.numpy()
        np.testing.assert_allclose(10 * first_moment, expected, atol=1e-4 * np.abs(expected).max(), err_msg=key)
