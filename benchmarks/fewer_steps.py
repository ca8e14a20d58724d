"""`SAC()` and `DQN()` on a small budget, against their plain forms on two and three times as many steps.

`make bench-fewer-steps` runs it. The ingredients were chosen on the tasks of "continuous" and "discrete", and the other
two suites had no part in that. A score is 0 for random play, and 1 for the plain form's mean at twice the steps.
"""

import argparse
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.stats import trim_mean
from sets import Padded
from side_by_side import make, mean_return

import covey
from covey.algorithms import DQN, SAC

sys.path.insert(0, str(Path(__file__).parent.parent / "examples"))
from call_centre import CallCentre
from job_shop import JobShop

EPISODES = 20
PLAIN_SAC = SAC(batch_norm=False, policy_delay=1, decay=False, gamma=0.98)
PLAIN_DQN = DQN(network=SAC.network, advantage_learning=0, target_rate=0.02, decay=False)


class Suite(NamedTuple):
    algorithm: object
    plain: object
    steps: int
    envs: tuple


SUITES = {
    "continuous": Suite(SAC(), PLAIN_SAC, 40_000, ("Hopper-v5", "Walker2d-v5", "HalfCheetah-v5")),
    "discrete": Suite(DQN(), PLAIN_DQN, 30_000, ("LunarLander-v3", "Acrobot-v1", Padded)),
    "other-continuous": Suite(SAC(), PLAIN_SAC, 40_000, ("Ant-v5", "BipedalWalker-v3", "Pusher-v5")),
    "other-discrete": Suite(DQN(), PLAIN_DQN, 30_000, ("MountainCar-v0", JobShop, CallCentre)),
}


def random_return(env):
    space = make(env).action_space
    space.seed(0)

    def draw(observation):
        if isinstance(observation, dict) and "action_mask" in observation:
            return space.sample(observation["action_mask"].astype(np.int8))
        return space.sample()

    return mean_return(env, lambda seen: list(map(draw, seen.values())), EPISODES)


def trained(algorithm, env, budgets, seed):
    """The return after each budget, and the CPU-seconds for each step.

    DQN explores by the length of its run, so it starts anew for each budget. SAC's plain form goes on.
    """
    returns, seconds, steps = [], 0.0, 0
    goes_on = isinstance(algorithm, SAC)
    with tempfile.TemporaryDirectory() as folder, covey.init(local_mode=True, num_cpus=1):
        for budget in budgets:
            started, name = time.process_time(), "run" if goes_on else str(budget)
            how = {"seed": seed, "storage_path": folder, "name": name, "resume": True, "verbose": 0}
            policy = covey.fit(algorithm, env, steps=budget, **how).policy
            seconds, steps = seconds + time.process_time() - started, budget if goes_on else steps + budget
            returns.append(mean_return(env, lambda seen, policy=policy: policy.act_batch(seen.values()), EPISODES))
    return *returns, seconds / steps


def measure(pool, suite, seeds):
    budgets = suite.steps, 2 * suite.steps, 3 * suite.steps
    ours = [[pool.submit(trained, suite.algorithm, env, budgets[:1], seed) for seed in seeds] for env in suite.envs]
    plain = [[pool.submit(trained, suite.plain, env, budgets[1:], seed) for seed in seeds] for env in suite.envs]
    labels, scores = [f"default, {budgets[0]:,}", *(f"plain, {budget:,}" for budget in budgets[1:])], []
    for env, *runs in zip(suite.envs, ours, plain, strict=True):
        (*own, own_cost), (*theirs, their_cost) = (np.transpose([run.result() for run in group]) for group in runs)
        returns, zero = np.array([*own, *theirs]), random_return(env)
        unit = returns[1].mean() - zero or returns[2].mean() - zero  # on MountainCar, it may not have begun to learn
        scores.append((returns - zero) / unit)
        cost = own_cost.mean() / their_cost.mean()
        print(
            f"  {getattr(env, '__name__', env)}: random {zero:.4g}; a step takes {1000 * own_cost.mean():.2f} ms",
            end="",
        )
        print(f" of CPU time, {cost:.2f} times the plain form's")
        for label, row in zip(labels, returns, strict=True):
            print(f"    {label:<16}{row.mean():9.4g}  ({', '.join(f'{one:.4g}' for one in row)})", flush=True)
    means = trim_mean(np.hstack(scores), 0.25, axis=1)
    print(
        "  interquartile means: " + "; ".join(f"{label}: {mean:.2f}" for label, mean in zip(labels, means, strict=True))
    )
    for label, mean in zip(labels[1:], means[1:], strict=True):
        print(f"  as good as {label}: {'met' if means[0] >= mean else 'MISSED'}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help=f"some of: {', '.join(SUITES)}")
    parser.add_argument("--seeds", type=int, nargs="+", default=[2, 3, 4])
    parser.add_argument("--processes", type=int, help="how many runs go at once")
    arguments = parser.parse_args()
    with ProcessPoolExecutor(arguments.processes) as pool:
        for name in arguments.only or SUITES:
            print(name, flush=True)
            measure(pool, SUITES[name], arguments.seeds)
