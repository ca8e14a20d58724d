"""Small constrained MDPs, whose optimum a linear program gives, and whose policies can be valued exactly."""

from typing import NamedTuple

import gymnasium
import numpy as np
from scipy import optimize, sparse


class Problem(NamedTuple):
    """Every episode begins in state 0, and takes `horizon` steps."""

    transitions: np.ndarray  # (states, actions, next states)
    rewards: np.ndarray  # (states, actions)
    costs: np.ndarray  # (kinds of cost, states, actions)
    horizon: int


def machine(horizon=10):
    """A machine with five grades of wear is serviced (0), or run slowly (1) or fast (2).

    Running fast makes more and wears it sooner. A worn machine makes less and uses more energy, which is cost 0.
    Cost 1 is a mechanic's hour.
    """
    wear = np.arange(5)
    transitions = np.zeros((5, 3, 5))
    transitions[:, 0, 0] = 1
    for action, chance in ((1, 0.3), (2, 0.7)):
        transitions[wear, action, wear] += 1 - chance
        transitions[wear, action, np.minimum(wear + 1, 4)] += chance
    rewards = np.stack([0 * wear, 1 - 0.12 * wear, 2 - 0.3 * wear], 1)
    energy = np.stack([0 * wear, 1 + 0.3 * wear, 3 + 0.8 * wear], 1)
    hours = np.stack([1 + 0 * wear, 0 * wear, 0 * wear], 1)
    return Problem(transitions, rewards, np.array([energy, hours]), horizon)


class Tabular(gymnasium.Env):
    """It shows the state and the step, each one-hot. Its info has "cost0" and "cost1"."""

    def __init__(self, horizon=10):
        self.problem = machine(horizon)
        states, actions = self.problem.rewards.shape
        self.observation_space = gymnasium.spaces.Box(0, 1, (states + horizon,), np.float32)
        self.action_space = gymnasium.spaces.Discrete(actions)
        self.thresholds = self.problem.transitions.cumsum(axis=2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = self.state = 0
        return observation_of(self.problem, 0, 0), {}

    def step(self, action):
        problem, state = self.problem, self.state
        info = {f"cost{kind}": float(own[state, action]) for kind, own in enumerate(problem.costs)}
        self.state = int(self.thresholds[state, action].searchsorted(self.np_random.random()))
        self.time += 1
        is_over = self.time == problem.horizon
        observation = observation_of(problem, self.time % problem.horizon, self.state)
        return observation, float(problem.rewards[state, action]), is_over, False, info


def observation_of(problem, time, state):
    states = len(problem.rewards)
    observation = np.zeros(states + problem.horizon, np.float32)
    observation[state] = observation[states + time] = 1
    return observation


def exact_values(problem, policy):
    """The expected return of a policy that acts greedily, and its expected sum of each cost."""
    states = np.arange(len(problem.rewards))
    chances, totals = (states == 0).astype(float), np.zeros(1 + len(problem.costs))
    for time in range(problem.horizon):
        actions = policy.act_batch([observation_of(problem, time, state) for state in states])
        totals += np.array([problem.rewards, *problem.costs])[:, states, actions] @ chances
        chances = chances @ problem.transitions[states, actions]
    return totals[0], totals[1:]


def _program(problem):
    """Its variables are the chances of each step, state and action. The equations say how they flow."""
    (states, actions), horizon = problem.rewards.shape, problem.horizon
    leaving = sparse.kron(sparse.eye(horizon * states), np.ones((1, actions)))
    arriving = sparse.kron(sparse.eye(horizon, k=-1), problem.transitions.reshape(-1, states).T)
    costs = np.tile(problem.costs.reshape(len(problem.costs), -1), horizon)
    return np.tile(problem.rewards.ravel(), horizon), costs, leaving - arriving, np.eye(horizon * states)[0]


def optimum(problem, limits):
    """The best return of any policy, which may be a random one, and the return that a unit of each cost buys there."""
    rewards, costs, flow, start = _program(problem)
    found = optimize.linprog(-rewards, costs[: len(limits)], limits, flow, start)
    return -found.fun, -found.ineqlin.marginals


def deterministic_optimum(problem, limits):
    """The best return of a policy that has one action for each step and state, by integer programming."""
    rewards, costs, flow, start = _program(problem)
    size, actions = len(rewards), problem.rewards.shape[1]
    # A switch follows for each variable, which may be above 0 only where its switch is on.
    chances, switches = sparse.eye(size, 2 * size), sparse.eye(size, 2 * size, k=size)
    rules = [
        optimize.LinearConstraint(flow @ chances, start, start),
        optimize.LinearConstraint(costs[: len(limits)] @ chances, ub=limits),
        optimize.LinearConstraint(chances - switches, ub=0),
        optimize.LinearConstraint(sparse.kron(sparse.eye(size // actions), np.ones((1, actions))) @ switches, 1, 1),
    ]
    is_switch = np.arange(2 * size) >= size
    return -optimize.milp(-rewards @ chances, constraints=rules, integrality=is_switch, bounds=(0, 1)).fun
