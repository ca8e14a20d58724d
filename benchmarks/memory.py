"""Memory against a frame stack, on tasks that hide part of their state: `make bench-memory`.

Each final policy plays 50 greedy episodes. Training runs in this process, so that its CPU time can be measured.
"""

import argparse
import dataclasses
import tempfile
import time
from typing import NamedTuple

import numpy as np
from auto_tasks import pendulum_without_velocity, repeat_previous, showing

import covey
from covey.algorithms import DQN, PPO, SAC

EPISODES = 50


def cartpole_without_velocities():
    return showing("CartPole-v1", [0, 2])


class Case(NamedTuple):
    algorithm: object
    env: object
    steps: int
    mark: float
    sequence_steps: int | None = None


CASES = {
    "ppo-cartpole": Case(PPO(), cartpole_without_velocities, 100_000, 475),
    "ppo-repeat": Case(PPO(learning_rate=3e-3, minibatch_size=256), repeat_previous, 300_000, 0.95, 16),
    "dqn-cartpole": Case(DQN(), cartpole_without_velocities, 50_000, 400),
    "sac-pendulum": Case(SAC(), pendulum_without_velocity, 50_000, -200),
}
RIVALS = {
    **{cell: {"memory": 64, "memory_cell": cell} for cell in ("gru", "lstm", "mingru")},
    "frames": {"frames": 4},
    "none": {},
}


def score(policy, make_env):
    env, returns = make_env(), np.zeros(EPISODES)
    for episode in range(EPISODES):
        policy.reset()
        (observation, _), is_over = env.reset(seed=1_000_000 + episode), False
        while not is_over:
            observation, reward, terminated, truncated, _ = env.step(policy.act(observation))
            returns[episode] += reward
            is_over = terminated or truncated
    return returns.mean()


def trained(algorithm, env, steps, seed):
    """The final policy's score, and the CPU seconds of its training."""
    with tempfile.TemporaryDirectory() as folder, covey.init(local_mode=True, num_cpus=1):
        started = time.process_time()
        run = covey.fit(algorithm, env, steps=steps, seed=seed, storage_path=folder, verbose=0)
        seconds = time.process_time() - started
        return score(run.policy, env), seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"of: {', '.join(CASES)}")
    parser.add_argument("--rivals", nargs="+", choices=RIVALS, default=list(RIVALS))
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    for name in arguments.cases or CASES:
        case = CASES[name]
        print(f"{name}: {case.steps:,} steps, with a mark of {case.mark}")
        for rival in arguments.rivals:
            algorithm = dataclasses.replace(case.algorithm, **RIVALS[rival])
            if algorithm.memory and case.sequence_steps:
                algorithm = dataclasses.replace(algorithm, sequence_steps=case.sequence_steps)
            results = [trained(algorithm, case.env, case.steps, seed) for seed in range(1, arguments.seeds + 1)]
            scores, seconds = np.array(results).T
            each = ", ".join(f"{value:.3g}" for value in scores)
            print(f"  {rival:8}{scores.mean():8.3g}  ({each})  in {seconds.mean():.1f} CPU seconds", flush=True)


if __name__ == "__main__":
    main()
