"""Small decision problems whose values are known exactly, and logs of them."""

from dataclasses import dataclass

import numpy as np

from covey.rl.estimates.estimator import Estimator
from covey.rl.estimates.figures import Estimates
from covey.rl.estimates.sample import Actions, Sample

ROUNDING = 1e-9


@dataclass
class Problem:
    first: np.ndarray  # the chance of each first state
    moves: np.ndarray  # (states, actions, next states + 1). The last column ends the episode
    rewards: np.ndarray  # their means, as (states, actions)
    noise: float | None  # the rewards' standard deviation, or None if they are 0 or 1
    horizon: int

    @classmethod
    def drawn(cls, rng):
        """Some have rare large losses, and some episodes that end early."""
        states, actions = rng.integers(3, 13), rng.integers(2, 6)
        moves = rng.dirichlet(np.full(states, rng.choice([0.05, 0.3, 1.0])), (states, actions))
        ends = rng.random((states, actions, 1)) * rng.choice([0, 0.3])
        rewards, noise = rng.random((states, actions)), rng.choice([None, 0.0, 0.5, 2.0])
        if noise is not None and rng.random() < 0.4:
            rewards -= 5 * (rng.random(rewards.shape) < 0.1)
        moves = np.concatenate([moves * (1 - ends), ends], axis=2)
        return cls(rng.dirichlet(np.ones(states)), moves, rewards, noise, int(rng.choice([1, 2, 5, 10, 30])))

    def q_values(self, chances, steps):
        """With so many steps left, of the policy that takes each action with these `chances`."""
        q_values = np.zeros_like(self.rewards)
        for _ in range(steps):
            q_values = self.rewards + self.moves[:, :, :-1] @ (chances * q_values).sum(axis=1)
        return q_values

    def value(self, chances, steps=None):
        return float(self.first @ (chances * self.q_values(chances, steps or self.horizon)).sum(axis=1))

    def greedy(self, choices):
        return np.eye(self.rewards.shape[1])[choices]

    def log(self, chances, episodes, rng, has_probabilities=True):
        """Observations are the states' numbers."""
        episode, state, steps = np.arange(episodes), _drawn(np.tile(self.first, (episodes, 1)), rng), []
        for time in range(self.horizon):
            action = _drawn(chances[state], rng)
            mean = self.rewards[state, action]
            reward = rng.random(len(mean)) < mean if self.noise is None else rng.normal(mean, self.noise)
            steps.append(np.column_stack([episode, np.full(len(state), time), state, action, reward]))
            state = _drawn(self.moves[state, action], rng)
            episode, state = (part[state < len(self.first)] for part in (episode, state))
        table = np.concatenate(steps)
        table = table[np.argsort(table[:, 0], kind="stable")]
        _, times, states, actions = table[:, :4].astype(int).T
        probabilities = chances[states, actions] if has_probabilities else np.full(len(table), np.nan)
        return Sample(states[:, None].astype(np.float32), as_actions(actions), table[:, 4], probabilities, times)


def _drawn(chances, rng):
    return (chances.cumsum(axis=1)[:, :-1] < rng.random((len(chances), 1))).sum(axis=1)


def as_actions(choices):
    return Actions(np.asarray(choices, np.int64)[:, None], np.zeros((len(choices), 0)))


def drawn_case(seed):
    """A problem, a log of it, the chances of the log's actions, and a policy's action in each state.

    The log's policy is a rule with up to 100% random actions. In a third of the cases it never tries some actions.
    """
    rng = np.random.default_rng(seed)
    problem = Problem.drawn(rng)
    states, actions = problem.rewards.shape
    q_values = problem.q_values(np.full((states, actions), 1 / actions), problem.horizon)
    rule = (q_values + rng.normal(0, rng.choice([0.1, 1.0]), q_values.shape)).argmax(axis=1)
    explored = rng.choice([0.0, 0.05, 0.2, 0.5, 1.0], p=[0.08, 0.17, 0.3, 0.25, 0.2])
    tried = rng.random((states, actions)) >= rng.choice([0, 0, 0.3])
    chances = explored * tried / actions + (1 - explored + 1e-12) * problem.greedy(rule)
    chances /= chances.sum(axis=1, keepdims=True)
    episodes = int(rng.choice([30, 100, 300, 1000])) * (5 if problem.horizon <= 2 else 1)
    sample = problem.log(chances, episodes, rng, has_probabilities=rng.random() < 0.5)
    other = q_values.argmax(axis=1) if rng.random() < 0.5 else rng.integers(actions, size=states)
    policy = np.where(rng.random(states) < rng.choice([0.2, 0.5, 1.0]), other, rule)
    return problem, sample, chances, policy


@dataclass
class Judged:
    estimates: Estimates
    value: float  # the policy's true return
    gain: float  # that, less the true return of the log's policy

    def holds(self, method):
        interval = self.estimates.methods[method].policy
        return interval.low - ROUNDING <= self.value <= interval.high + ROUNDING

    @property
    def is_called_better(self):
        best = next(iter(self.estimates.methods.values()), None)
        return best is not None and best.gain.low > ROUNDING


def judged_cases(seeds):
    cases = []
    for problem, sample, chances, policy in map(drawn_case, seeds):
        estimates = Estimator(sample).estimate(as_actions(policy[sample.observations[:, 0].astype(int)]))
        value = problem.value(problem.greedy(policy), sample.horizon)
        cases.append(Judged(estimates, value, value - problem.value(chances, sample.horizon)))
    return cases


def stock_rule(level, observations):
    """Order boxes of 4 until the stock is `level` above the expected demand."""
    stock, demand = observations.T
    return np.round((level + demand - stock) / 4).clip(0, 3).astype(int)


def stock_log(level, random_share, episodes, seed, days=10):
    """Of a shop that follows `stock_rule`, but for a share of random orders. A box arrives before the day's demand."""
    rng, columns = np.random.default_rng(seed), []
    stock, demand = rng.uniform(0, 8, episodes), rng.uniform(4, 10, episodes)
    for day in range(days):
        observations = np.column_stack([stock, demand]).astype(np.float32)
        is_random = rng.random(episodes) < random_share
        boxes = np.where(is_random, rng.integers(4, size=episodes), stock_rule(level, observations))
        sold = np.minimum(stock + 4 * boxes, rng.normal(demand, 3).clip(0))
        stock, demand = stock + 4 * boxes - sold, rng.normal(7 + 0.8 * (demand - 7), 1)
        columns.append(np.column_stack([observations, boxes, 3 * sold - 4 * boxes - 0.2 * stock, 0 * sold + day]))
    table = np.stack(columns, axis=1).reshape(-1, 5)
    observations, boxes, rewards, times = np.float32(table[:, :2]), table[:, 2], table[:, 3], table[:, 4].astype(int)
    return Sample(observations, as_actions(boxes), rewards, np.full(len(table), np.nan), times)
