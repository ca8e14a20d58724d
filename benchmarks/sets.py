"""A network for sets on examples/dispatch.py, against a tuned rule and against an MLP on padded rows.

All players meet the same days, which neither training nor the rule's tuning has seen. `--tune` finds the rule's numbers
again.
"""

import argparse
import dataclasses
import functools
import sys
import tempfile
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces
from scipy import optimize, stats

import covey
from covey import nn

sys.path.insert(0, str(Path(__file__).parent.parent / "examples"))
from dispatch import Dispatch, rule, training

STEPS, DAYS, FIRST_DAY, TUNING_DAYS = 2_500_000, 600, 1_000_000, 60
NEW_DAYS, VEHICLES = range(FIRST_DAY, FIRST_DAY + DAYS), 12
FEWER_DAYS = NEW_DAYS[: DAYS // 2]  # with as many calls at twice the size
SETS = training()
FLAT = dataclasses.replace(SETS, network=nn.MLP(64, 64, activation="relu"))
RANGES = [(0, 30), (-10, 30), (-10, 30), (-10, 40), (-1, 2), (-10, 10)]  # of the rule's numbers
FOR_TWICE_THE_SIZE = 3.66, 2.7, 2.81, 15.07, 1.08, 0.25  # the rule's numbers, tuned again


class Padded(gymnasium.ObservationWrapper):
    """What an MLP needs: a row for every vehicle, with zeros for padding, and an action mask."""

    def __init__(self, vehicles=VEHICLES):
        super().__init__(Dispatch(vehicles))
        self.observation_space = spaces.Dict(
            call=self.env.observation_space["call"],
            free=spaces.Box(-np.inf, np.inf, (vehicles, 5)),
            others=spaces.Box(0, np.inf, (vehicles, 3)),
            action_mask=spaces.MultiBinary(1 + vehicles),
        )

    def observation(self, observation):
        padded = {"action_mask": np.arange(self.action_space.n) <= len(observation["free"])}
        for name in ("free", "others"):
            padded[name] = np.zeros(self.observation_space[name].shape, np.float32)
            padded[name][: len(observation[name])] = observation[name]
        return observation | padded


def returns(make_env, act, days=NEW_DAYS):
    """One for each day. All advance together, so that a policy acts in batches."""
    envs = [make_env() for _ in days]
    seen, totals = [env.reset(seed=day)[0] for env, day in zip(envs, days, strict=True)], np.zeros(len(envs))
    is_over = False
    while not is_over:  # every day has as many calls
        for at, action in enumerate(act(seen)):
            seen[at], reward, is_over, _, _ = envs[at].step(action)
            totals[at] += reward
    return totals


def by_rule(*numbers):
    return lambda seen: [rule(observation, *numbers) for observation in seen]


def tune(vehicles):
    days = range(TUNING_DAYS * VEHICLES // vehicles)  # with as many calls at any size

    def loss(numbers):
        return -returns(functools.partial(Dispatch, vehicles), by_rule(numbers.tolist()), days).mean()

    found = optimize.differential_evolution(loss, RANGES, popsize=5, maxiter=25, tol=0, seed=1, polish=False)
    print(f"{vehicles} vehicles: {np.round(found.x, 2).tolist()} earn {-found.fun:.1f}", flush=True)


def trained(algorithm, env, steps, seed):
    """The policy, and the CPU-seconds that it took."""
    with tempfile.TemporaryDirectory() as folder:
        started = time.process_time()
        policy = covey.fit(algorithm, env, steps=steps, seed=seed, storage_path=folder, verbose=0).policy
        return policy, time.process_time() - started


def lead(ours, theirs):
    """The mean difference over the days, its 95% interval, and text for both."""
    gaps = ours - theirs
    low, high = stats.t.interval(0.95, len(gaps) - 1, gaps.mean(), stats.sem(gaps))
    return low, f"{gaps.mean():+.1f} ({low:+.1f} to {high:+.1f})"


def measure(seeds):
    twice = functools.partial(Dispatch, 2 * VEHICLES)
    ruled, ruled_twice = returns(Dispatch, by_rule()), returns(twice, by_rule(), FEWER_DAYS)
    retuned = returns(twice, by_rule(FOR_TWICE_THE_SIZE), FEWER_DAYS)
    print(f"The rule earns {ruled.mean():.1f}. Twice as large: {ruled_twice.mean():.1f}, retuned {retuned.mean():.1f}")
    marks = {"beats the rule": [], "the MLP's score in a fifth of its steps": [], "no worse at twice the size": []}
    for seed in seeds:
        policy, seconds = trained(SETS, Dispatch, STEPS, seed)
        own, large = returns(Dispatch, policy.act_batch), returns(twice, policy.act_batch, FEWER_DAYS)
        short = returns(Dispatch, trained(SETS, Dispatch, STEPS // 5, seed)[0].act_batch)
        flat_policy, flat_seconds = trained(FLAT, Padded, STEPS, seed)
        flat = returns(Padded, flat_policy.act_batch)
        low, text = lead(own, ruled)
        print(f"Seed {seed}")
        print(f"  sets, {STEPS:,} steps: {own.mean():.1f} in {seconds:.0f} CPU-s; against the rule {text}")
        print(f"  MLP, {STEPS:,} steps: {flat.mean():.1f} in {flat_seconds:.0f} CPU-s")
        print(f"  sets, {STEPS // 5:,} steps: {short.mean():.1f}; against the MLP {lead(short, flat)[1]}")
        print(f"  twice the size: {large.mean():.1f}; against the rule {lead(large, ruled_twice)[1]}", end="")
        print(f", and against the retuned rule {lead(large, retuned)[1]}", flush=True)
        results = low > 0, short.mean() >= flat.mean(), large.mean() >= ruled_twice.mean()
        for met, result in zip(marks.values(), results, strict=True):
            met.append(result)
    for mark, met in marks.items():
        print(f"{mark}: {'met' if all(met) else 'MISSED'} ({sum(met)} of {len(met)} seeds)")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--tune", action="store_true", help="tune the rule, for both sizes")
    arguments = parser.parse_args()
    covey.init(local_mode=True, num_cpus=1)
    if arguments.tune:
        for size in (VEHICLES, 2 * VEHICLES):
            tune(size)
    else:
        measure(arguments.seeds)
