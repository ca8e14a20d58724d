"""Both back ends of DQN, SAC and TD3 against their losses written out with torch's distributions, in float64."""

import math

import numpy as np
import pytest
import torch
from gymnasium import spaces
from support import policy_trainer, small
from torch.distributions import Categorical, Normal
from torch.nn.functional import batch_norm, huber_loss
from toy_envs import AnySpaces

import covey
from covey import array as xp
from covey.array.torch_backend import Evaluator
from covey.rl.algorithms.dqn import projected
from covey.rl.kernels.layout import ERROR

ROWS = 150  # more than one chunk
KINDS = ["native", "torch", *(["torch on a GPU"] if torch.cuda.is_available() else [])]
BOX, CHOICE = spaces.Box(-5, 5, (2, 3)), spaces.Discrete(5)
ACTIVATIONS = {"tanh": torch.tanh, "relu": torch.relu}


def layers(weights, name, x, activation="relu", is_training=False):
    for depth in range(9):
        if f"{name}.hidden{depth}.weight" in weights:
            x = x @ weights[f"{name}.hidden{depth}.weight"].T + weights[f"{name}.hidden{depth}.bias"]
            if (norm := f"{name}.norm{depth}.") + "weight" in weights:
                running = weights[norm + "running_mean"].data, weights[norm + "running_var"].data
                x = batch_norm(x, *running, weights[norm + "weight"], weights[norm + "bias"], is_training, 0.01, 1e-3)
            x = ACTIVATIONS[activation](x)
    return x @ weights[f"{name}.head.weight"].T + weights[f"{name}.head.bias"] if f"{name}.head.bias" in weights else x


def allowed(scores, mask):
    return scores.masked_fill(mask == 0, -1e9) if mask.shape[1] else scores


def dqn(config, online, target, now, later, masks, actions, rewards, discounts, importance, rng):
    def q_values(weights, x):
        features = layers(weights, "policy", x, "tanh")
        q = layers(weights, "advantage", features)
        return layers(weights, "value", features) + q - q.mean(1, keepdim=True) if config.dueling else q

    best = allowed(q_values(online if config.double_q else target, later), masks[1]).argmax(1, keepdim=True)
    wanted = (rewards + discounts * q_values(target, later).gather(1, best)[:, 0]).detach()
    before = q_values(target, now)
    wanted -= config.advantage_learning * (allowed(before, masks[0]).amax(1) - before.gather(1, actions.long())[:, 0])
    q = q_values(online, now).gather(1, actions.long())[:, 0]
    if config.td_error_loss_fn == "mse":
        loss = (importance * (q - wanted) ** 2).sum() / 2
    elif config.td_error_loss_fn == "huber":
        loss = (importance * huber_loss(q, wanted, reduction="none")).mean()
    else:
        loss = (importance * (q - wanted) ** 2).mean() / 2
    return {("policy", "advantage", "value"): loss}, q - wanted, {"total_loss": loss, "max_q": q.max()}


def sac(config, online, target, now, later, masks, actions, rewards, discounts, importance, rng):
    critics, alpha = ["q0", "q1"] if config.twin_q else ["q0"], online["log_alpha"].exp().detach()
    if "q0.head.bias" in online and len(online["q0.head.bias"]) > 1:
        first, second = (
            Categorical(logits=allowed(layers(online, "policy", x), m))
            for x, m in zip((now, later), masks, strict=True)
        )
        least = torch.stack([layers(target, name, later) for name in critics]).amin(0)
        soft_value = (second.probs * least).sum(1) + alpha * second.entropy()
        q = [layers(online, name, now).gather(1, actions.long())[:, 0] for name in critics]
        log_p, gain, entropy = (
            -first.entropy(),
            (first.probs * layers(online, "q0", now).detach()).sum(1),
            0.98 * (masks[0].sum(1).log().mean().item() if masks.shape[2] else math.log(5)),
        )
    else:

        def draw(x, noise):
            mean, log_std = layers(online, "policy", x).chunk(2, dim=1)
            normal = Normal(mean, log_std.clamp(-5, 2).exp())
            action = (unsquashed := normal.loc + normal.scale * noise).tanh()
            return torch.cat([x, action], 1), (normal.log_prob(unsquashed) - (1 - action**2 + 1e-6).log()).sum(1)

        def least(weights, x):
            return torch.stack([layers(weights, name, x)[:, 0] for name in critics]).amin(0)

        noise = torch.tensor(rng.standard_normal((2, ROWS, 6), np.float32)).double()
        (drawn, log_p), (drawn_later, log_p_later) = draw(now, noise[0]), draw(later, noise[1])
        both = torch.cat([torch.cat([now, actions], 1), drawn_later.detach()])
        q = [layers(online, name, both, is_training=True)[:ROWS, 0] for name in critics]
        next_q = torch.stack([layers(target, name, both, is_training=True)[ROWS:, 0] for name in critics]).amin(0)
        soft_value, gain, entropy = next_q - alpha * log_p_later, least(online, drawn), -6
    wanted = (rewards + discounts * soft_value).detach()
    losses = {
        (name,): (importance * huber_loss(own, wanted, reduction="none", delta=1 if config.use_huber else 1e9)).mean()
        for name, own in zip(critics, q, strict=True)
    }
    statistics = {"critic_loss": sum(losses.values()) / len(critics), "target_entropy": torch.tensor(entropy)}
    statistics["actor_loss"] = losses["policy",] = (alpha * log_p - gain).mean()
    statistics["alpha_loss"] = losses["log_alpha",] = -(online["log_alpha"] * (log_p + entropy).detach()).mean()
    return losses, torch.stack([(own - wanted).abs() for own in q]).mean(0), statistics


def td3(config, online, target, now, later, masks, actions, rewards, discounts, importance, rng):
    critics, action = ("q0", "q1") if config.twin_q else ("q0",), layers(target, "policy", later).tanh()
    if config.smooth_target_policy:
        noise = torch.tensor(rng.standard_normal((ROWS, 6), np.float32)).double() * config.target_noise
        action = (action + noise.clamp(-config.target_noise_clip, config.target_noise_clip)).clamp(-1, 1)
    least = torch.stack([layers(target, name, torch.cat([later, action], 1))[:, 0] for name in critics]).amin(0)
    wanted = rewards + discounts * least
    q = [layers(online, name, torch.cat([now, actions], 1))[:, 0] for name in critics]
    delta = config.huber_threshold if config.use_huber else 1e9
    critic = (importance * sum(huber_loss(own, wanted, reduction="none", delta=delta) for own in q)).mean()
    actor = -layers(online, "q0", torch.cat([now, layers(online, "policy", now).tanh()], 1)).mean()

    def penalty(names):
        return config.l2_reg * sum(
            (w**2).sum() / 2 for n, w in online.items() if n.startswith(names) and "bias" not in n
        )

    losses = {("policy",): actor + penalty("policy"), critics: critic + penalty(critics)}
    return losses, q[0] - wanted, {"critic_loss": losses[critics], "mean_q": q[0].mean()}


WIDE = {"model": {"fcnet_hiddens": [40, 128]}}
# With the test's noise on its weights, some actions reach their bounds.
SATURATING = WIDE | {"initial_alpha": 0.3, "use_huber": True}
TOWERS = {"actor_hiddens": [40, 17], "critic_hiddens": [128, 20]}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("name", "space", "is_masked", "options"),
    [
        ("DQN", CHOICE, True, WIDE | {"hiddens": [20, 9], "advantage_learning": 0.7}),
        ("DQN", CHOICE, False, {"dueling": False, "double_q": False, "td_error_loss_fn": "mse", "grad_clip": 5}),
        ("DQN", spaces.Discrete(3), True, {"hiddens": [], "double_q": False, "td_error_loss_fn": "huber"}),
        ("DQN", spaces.Discrete(2), False, {"hiddens": [], "model": {"fcnet_hiddens": []}}),
        ("SAC", BOX, False, SATURATING),
        ("SAC", BOX, False, {"twin_q": False, "grad_clip": 0.05, "q_model_config": {"fcnet_hiddens": []}}),
        ("SAC", BOX, False, {"model": {"fcnet_hiddens": [24, 17]}, "critic_batch_norm": True, "policy_delay": 2}),
        ("SAC", CHOICE, True, WIDE),
        ("SAC", CHOICE, False, {"twin_q": False, "use_huber": True}),
        ("TD3", BOX, False, TOWERS | {"target_noise": 0.6, "grad_clip": 0.1}),
        ("DDPG", BOX, False, TOWERS | {"l2_reg": 0.01, "use_huber": True, "huber_threshold": 0.5}),
    ],
    ids=lambda value: str(value)[:30],
)
def test_updates_match_autograd_and_adam(kind, name, space, is_masked, options):
    covey.init(num_cpus=2, num_gpus=int("GPU" in kind))
    observed = spaces.Box(-9, 9, (7,))
    observed = spaces.Dict(action_mask=spaces.MultiBinary(int(space.n)), x=observed) if is_masked else observed
    config = small(
        name, env=AnySpaces, env_config={"observes": observed, "acts": space}, train_batch_size=ROWS, **options
    )
    trainer = policy_trainer(
        config.training(learner=kind.split()[0], num_gpus=int("GPU" in kind), isolate_workers=False).build()
    )
    learner, batch, rng = trainer.learner, trainer.buffer.batch, np.random.default_rng(0)
    state = learner.save()
    for part in ("weights", "target"):
        state[part] = {key: w + rng.normal(0, 0.1, w.shape).astype("f4") for key, w in state[part].items()}
    learner.load(state)
    learner.set_rates(*[1e-3] * len(state["adam_steps"]))
    online = {key: torch.tensor(w).double().requires_grad_() for key, w in state["weights"].items()}
    target = {key: torch.tensor(w).double() for key, w in state["target"].items()}
    adam = torch.optim.Adam(online.values(), 1e-3, eps=1e-8 if name == "DQN" else 1e-7)

    def is_normalised(key):
        return options.get("critic_batch_norm") and key.startswith(("q0.hidden", "q1.hidden"))

    for update in range(3):
        batch.observations[:] = rng.normal(size=batch.observations.shape)
        batch.actions[:] = (
            rng.uniform(-1, 1, batch.actions.shape) if space is BOX else rng.integers(space.n, size=(ROWS, 1))
        )
        if is_masked:
            batch.masks[:] = (rng.random(batch.masks.shape) < 0.5) | (np.arange(space.n) == batch.actions)
        batch.facts[:ERROR] = rng.normal(0, 2, ROWS), rng.choice([0, 0.5, 0.9], ROWS), rng.random(ROWS)
        observations, masks, actions, facts = (torch.tensor(array).double() for array in batch[:4])
        reference = {"DQN": dqn, "SAC": sac}.get(name, td3)
        arguments = *observations, masks, actions, *facts[:ERROR], np.random.default_rng(update)
        losses, errors, statistics = reference(config, online, target, *arguments)
        adam.zero_grad()
        for prefixes, loss in losses.items():
            if prefixes == ("policy",) and update % getattr(config, "policy_delay", 1):
                statistics.pop("actor_loss", None)
            else:
                own = [weight for key, weight in online.items() if key.startswith(prefixes)]
                loss.backward(inputs=own, retain_graph=True)
                torch.nn.utils.clip_grad_norm_(own, config.grad_clip or 1e30)
        adam.step()
        target = {key: torch.lerp(w, online[key].detach(), 0.25) for key, w in target.items()}
        for key, weight in online.items():
            if is_normalised(key) and weight.ndim == 2:
                weight.data /= weight.data.norm(dim=1, keepdim=True)

        learner.update(batch, np.random.default_rng(update))
        learner.update_target(0.25)
        np.testing.assert_allclose(batch.facts[ERROR], errors.detach(), rtol=2e-3, atol=1e-2)
        for key, value in statistics.items():
            assert trainer.statistics()[key] == pytest.approx(value.item(), rel=2e-3, abs=5e-4), key

    state = learner.save()
    for key, weight in online.items():
        if "running" in key:
            np.testing.assert_allclose(state["weights"][key], weight.detach(), atol=1e-4, err_msg=key)
            continue
        if is_normalised(key) and weight.ndim == 1:  # the norm takes a bias away again, so its gradient is rounding
            continue
        expected = adam.state[weight]["exp_avg"].numpy()
        np.testing.assert_allclose(
            state["adam_first"][key], expected, atol=1e-7 + 5e-3 * np.abs(expected).max(), err_msg=key
        )
        # Where an action saturates, 1 - tanh² has few good digits in float32.
        near = 1e-4 if options is SATURATING and key.startswith("policy") else 2e-5
        assert np.mean(np.abs(state["weights"][key] - weight.detach().numpy()) < near) > 0.97, key
        if name != "SAC" or key.startswith("q"):
            assert np.mean(np.abs(state["target"][key] - target[key].numpy()) < 2e-5) > 0.97, key


def test_a_value_distribution_is_projected_as_in_the_paper():
    rng, support = np.random.default_rng(0), np.linspace(-2, 3, 11)
    probabilities, rewards, discounts = (
        rng.dirichlet(np.ones(11), 6),
        np.array([0, 0.5, -9, 9, 0.3, 1]),
        np.array([1, 1, 0.9, 0.9, 0.5, 0]),
    )
    returns = (rewards[:, None] + discounts[:, None] * support).clip(-2, 3)
    nearness = (1 - np.abs(returns[:, None, :] - support[None, :, None]) / 0.5).clip(0, 1)  # their equation 7
    inputs = [xp.Input(values.astype(np.float32)) for values in (probabilities, rewards, discounts, support)]
    given = dict(zip(inputs, map(torch.tensor, (probabilities, rewards, discounts, support)), strict=True))
    (found,) = Evaluator([projected(*inputs)], dtype=torch.float64)(given)
    np.testing.assert_allclose(found, (nearness * probabilities[:, None, :]).sum(2), atol=1e-12)
