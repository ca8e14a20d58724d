"""A warm start from a heuristic against a cold start, on 5 seeds and 100 fixed episodes: `make bench-warm`.

Scores are shown with random play as 0 and the heuristic as 1. The teacher's steps count towards the budget.
"""

import argparse
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from gymnasium.envs.box2d import lunar_lander
from side_by_side import make, mean_return

import covey
from covey import algorithms

sys.path.insert(0, str(Path(__file__).parent.parent / "examples"))
import battery

EPISODES, TEACHERS_STEPS = 100, 20_000
# Shares of the budget after which the warm start is scored. They lie closest where the policy is let go.
POINTS = 0.03, 0.06, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5


def lander_rule(observation, env):
    return lunar_lander.heuristic(env, observation)


def battery_rule(observation, env):
    return battery.rule(observation)


class Case(NamedTuple):
    algorithm: object  # one of covey.algorithms, or the name of one of RLlib's configs
    env: object
    rule: object
    budget: int
    options: dict


NETWORK = {"fcnet_hiddens": [64, 64]}
PPO = {"num_workers": 0, "num_envs_per_worker": 16, "train_batch_size": 8192, "sgd_minibatch_size": 128}
PPO |= {"num_sgd_iter": 8, "lr": 3e-4, "lambda": 0.95, "clip_param": 0.2, "vf_clip_param": None, "model": NETWORK}
PPO |= {"normalize_rewards": True}
SAC = {"model": NETWORK, "train_batch_size": 128, "prioritized_replay": False, "use_huber": False, "n_step": 3}
CASES = {
    "ppo-lander": Case("PPO", "LunarLander-v3", lander_rule, 500_000, PPO | {"gamma": 0.999}),
    "ppo-battery": Case("PPO", battery.Battery, battery_rule, 1_000_000, PPO),
    "default-sac-lander": Case(algorithms.SAC(), "LunarLanderContinuous-v3", lander_rule, 150_000, {}),
    "sac-lander": Case("SAC", "LunarLanderContinuous-v3", lander_rule, 150_000, SAC),
    "sac-battery": Case("SAC", battery.Battery, battery_rule, 100_000, SAC),
}


def score(case, act):
    return mean_return(case.env, act, EPISODES)


def marks(name):
    case = CASES[name]
    space = make(case.env).action_space
    space.seed(0)
    players = lambda seen: [space.sample() for _ in seen], lambda seen: [case.rule(o, e) for e, o in seen.items()]
    return [score(case, player) for player in players]


def fitted_curve(case, seed, is_warm):
    """A warm start is scored at the same points, and then up to the end of its budget."""
    steps, scores = case.budget - is_warm * TEACHERS_STEPS, []
    room = case.budget - 2 * TEACHERS_STEPS
    goals = [0, *(share * room for share in POINTS), 0.6 * steps, 0.8 * steps, steps] if is_warm else [steps]
    with tempfile.TemporaryDirectory() as folder:
        how = {"steps": steps, "seed": seed, "warm_start": case.rule if is_warm else None, "storage_path": folder}
        for goal in goals:
            pause = [lambda progress, goal=goal: progress.steps >= goal]
            policy = covey.fit(
                case.algorithm, case.env, callbacks=pause, name="a", resume=True, verbose=0, **how
            ).policy
            scores.append(score(case, lambda seen, policy=policy: policy.act_batch(seen.values())))
    return scores


def curve(name, seed, is_warm):
    covey.init(num_cpus=1)
    if not isinstance(CASES[name].algorithm, str):
        return fitted_curve(CASES[name], seed, is_warm)
    case, steps, scores = CASES[name], TEACHERS_STEPS if is_warm else 0, []
    options = case.options | {"env": case.env, "seed": seed} | ({"warm_start": case.rule} if is_warm else {})
    algorithm = getattr(covey, f"{case.algorithm}Config").from_dict(options).build()
    room, size = case.budget / 2 - steps, 0
    for goal in [steps, *(steps + 2 * share * room for share in POINTS)] if is_warm else [case.budget]:
        while steps + size <= goal and steps < goal:
            steps += (size := algorithm.train()["num_env_steps_sampled_this_iter"])
        policy = covey.load_policy(algorithm.save())
        scores.append(score(case, lambda seen, policy=policy: policy.act_batch(seen.values())))
    algorithm.stop()
    return scores


def measure(pool, name, seeds, cold_seeds):
    ends = pool.submit(marks, name)
    warm_runs = [pool.submit(curve, name, seed, True) for seed in seeds]
    runs = warm_runs, [pool.submit(curve, name, seed, False) for seed in cold_seeds]
    low, high = ends.result()
    warm, cold = ((np.array([run.result() for run in own]) - low) / (high - low) for own in runs)
    print(f"{name}, in {CASES[name].budget:,} steps: random {low:.1f}, the heuristic {high:.1f}")
    for what, own, least in (
        ("at the start", warm[:, 0], 0.9),
        ("at its lowest", warm.min(axis=1), 0.8),
        ("at half the budget", warm[:, len(POINTS)], cold.mean()),
        ("cold, at the end", cold[:, 0], None),
    ):
        verdict = "" if least is None else f"target {least:.2f}: {'met' if own.mean() >= least else 'MISSED'}"
        print(f"  {what:<20}{own.mean():5.2f} ({own.min():.2f} to {own.max():.2f})  {verdict}")
    print(f"  curve {np.round(warm.mean(axis=0), 2).tolist()}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help=f"some of: {', '.join(CASES)}")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3, 4, 5])
    parser.add_argument("--cold-seeds", type=int, nargs="+", help="those of the cold starts, if they are to differ")
    parser.add_argument("--processes", type=int, help="how many runs go at once")
    arguments = parser.parse_args()
    with ProcessPoolExecutor(arguments.processes) as pool:
        for name in arguments.only or CASES:
            measure(pool, name, arguments.seeds, arguments.cold_seeds or arguments.seeds)
