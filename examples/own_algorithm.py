"""A whole algorithm in one file: PQN, which is Q-learning without a replay buffer or a target network.

Gallici et al. 2025, "Simplifying Deep Temporal Difference Learning". Layer normalisation keeps the Q values stable, and
many envs side by side give each batch its variety. Run it with `python own_algorithm.py`.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

import covey
from covey import array as xp
from covey import nn
from covey.algorithms import CustomAlgorithm, Learner, Loss, Model, Rollout


@dataclass(frozen=True, kw_only=True)
class PQN(CustomAlgorithm):
    """Each field is a setting, which a search or PBT can vary like those of a built-in algorithm."""

    network: nn.Network = nn.MLP(64, 64, activation="relu", layer_norm=True)
    envs: int = 32
    batch_steps: int = 2048
    learning_rate: float = 3e-4
    epochs: int = 4
    minibatch_size: int = 128
    q_lambda: float = 0.95
    reward_scale: float = 0.1
    final_epsilon: float = 0.05
    exploration_steps: int = 100_000

    acts_by = "q_values"
    uses_durations = True

    def epsilon(self, steps: int) -> float:
        """The share of random actions falls in a straight line from 1."""
        progress = min(1.0, steps / self.exploration_steps)
        return 1.0 + progress * (self.final_epsilon - 1.0)

    def learn(self, learner: Learner, rollout: Rollout) -> None:
        """Plain Python and NumPy, once for each batch. The functions that it hands over run as compiled graphs."""
        next_values = learner.compute(best_value, rollout.next_observations)
        targets = self.lambda_returns(rollout, next_values)
        learner.train(
            q_loss,
            {"observations": rollout.observations, "actions": rollout.actions, "targets": targets},
            learning_rate=self.learning_rate,
            epochs=self.epochs,
            minibatch_size=self.minibatch_size,
            max_gradient_norm=10.0,
        )
        learner.report(epsilon=self.epsilon(learner.steps))

    def lambda_returns(self, rollout: Rollout, next_values: np.ndarray) -> np.ndarray:
        """Peng's Q(lambda): each target blends the next state's best Q value with the next step's own target."""
        discounts = self.gamma**rollout.durations * ~rollout.terminated
        trust = self.q_lambda * ~rollout.is_last  # in the next row, where that goes on with this episode
        known = self.reward_scale * rollout.rewards + discounts * (1 - trust) * next_values
        targets, shares = known.tolist(), (discounts * trust).tolist()
        for row in reversed(range(len(rollout) - 1)):
            targets[row] += shares[row] * targets[row + 1]
        return np.array(targets)


def best_value(model: Model, observations: xp.Array) -> xp.Array:
    return xp.max(model.q_values(observations), 1)


def q_loss(model: Model, batch: Mapping[str, xp.Array]) -> Loss:
    """Half the squared error of the Q values of the actions that were taken."""
    q_values = nn.pick(model.q_values(batch["observations"]), batch["actions"])
    errors = q_values - batch["targets"]
    return Loss(0.5 * xp.mean(xp.square(errors)), {"mean_q": xp.mean(q_values)})


if __name__ == "__main__":
    run = covey.fit(PQN(), "CartPole-v1", steps=500_000, seed=1, evaluate_every=20_000)
    print(run.evaluate("random"))
