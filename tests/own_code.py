"""Networks, losses and algorithms as a user would write them."""

from dataclasses import dataclass

import numpy as np
from toy_envs import Toy

import covey
from covey import array as xp
from covey import nn
from covey.algorithms import CustomAlgorithm, Loss


class Gated(nn.Module):
    def __init__(self, inputs, width=16):
        self.value, self.gate, self.norm = nn.Dense(inputs, width), nn.Dense(inputs, width), nn.LayerNorm(width)

    def __call__(self, x):
        return self.norm(self.value(x)) * xp.sigmoid(self.gate(x))


class Telling(Toy):
    """Its info has the sum of the observation that was acted on, and the action."""

    def __init__(self, config=None):
        super().__init__(config)
        if self.config.get("continuous"):
            self.action_space = type(self.observation_space)(-1, 1, (1,), np.float32)

    def step(self, action):
        total = float(self.last.sum())
        *outcome, info = super().step(action)
        return *outcome, info | {"total": total, "action": float(np.ravel(action)[0])}


class PredictTotal(nn.Module):
    def __init__(self, features, weight=1.0):
        self.head, self.weight = nn.Dense(features, 1), weight

    def __call__(self, batch):
        error = batch.mean(xp.square(self.head(batch.features)[:, 0] - batch.info["total"]))
        misplaced = batch.mean(abs(xp.sum(batch.observations, 1) - batch.info["total"]))
        return Loss(self.weight * error, {"total_error": error, "misplaced": misplaced})


def pay_for_one(step, size=1.0):
    return size * float(step.action == 1)


class Baseline(nn.Module):
    def __init__(self, features):
        self.head = nn.Dense(features, 1)


@dataclass(frozen=True, kw_only=True)
class Reinforce(CustomAlgorithm):
    """It uses all that a learner offers besides PQN's: a policy, an extra module, a target and a state."""

    learning_rate: float = 0.01

    has_target = True

    def extra_module(self, features, action_columns):
        return Baseline(features)

    def loss(self, model, batch):
        rows = batch["observations"]
        errors = batch["rewards"] - model.extra.head(model.features(rows))[:, 0]
        policy = model.policy(rows)
        gain = policy.log_probability(batch["actions"]) * xp.stop_gradient(errors)
        drift = xp.mean(model.target.policy(rows).kl(policy))
        return Loss(xp.mean(xp.square(errors) - gain) + 0.01 * drift, {"drift": drift})

    def learn(self, learner, rollout):
        learner.state["batches"] = learner.state.get("batches", 0) + 1
        rewards = rollout.rewards + 0.01 * learner.rng.standard_normal(len(rollout))
        data = {"observations": rollout.observations, "actions": rollout.actions, "rewards": rewards}
        learner.train(self.loss, data, learning_rate=self.learning_rate, minibatch_size=50)
        if learner.state["batches"] % 3 == 0:
            learner.update_target(0.5)


def fit(algorithm, env="CartPole-v1", **arguments):
    return covey.fit(algorithm, env, **{"steps": 1000, "seed": 1, "verbose": 0} | arguments)
