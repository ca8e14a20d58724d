"""PPO on the SimPy model of examples/paint_line.py, against a tuned rule and against PPO without the time discount.

All players meet the same weeks, which neither training nor the rule's tuning has seen. `--tune` finds the rule's
numbers again.
"""

import argparse
import functools
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy import optimize, stats

import covey
from covey.algorithms import PPO

sys.path.insert(0, str(Path(__file__).parent.parent / "examples"))
from paint_line import ROOM, PaintLine, reorder_levels

STEPS, WEEKS, FIRST_WEEK, TUNING_WEEKS = 1_000_000, 200, 1_000_000, 24
GAMMA_OF_AN_HOUR, GAMMA_OF_A_DECISION = 0.99, 0.9935  # alike for a decision of the mean length, 0.65 hours
RANGES = [(1, ROOM)] * 4 + [(0, 10)] * 4 + [(-2, 6), (0, 1.2)]  # of the rule's numbers


class Untimed(PaintLine):
    """The same model, with each decision discounted alike."""

    metadata = {"duration_key": None}  # noqa: RUF012


def profits(act, weeks=range(FIRST_WEEK, FIRST_WEEK + WEEKS)):
    """One for each week. All advance together, so that a policy acts in batches."""
    envs = [PaintLine() for _ in weeks]
    seen, totals = {at: envs[at].reset(seed=week)[0] for at, week in enumerate(weeks)}, np.zeros(len(envs))
    while seen:
        for at, action in zip(list(seen), act(list(seen.values())), strict=True):
            seen[at], reward, _, is_over, _ = envs[at].step(action)
            totals[at] += reward
            if is_over:
                del seen[at]
    return totals


def by_rule(**numbers):
    return functools.partial(map, functools.partial(reorder_levels, **numbers))


def tune():
    def loss(numbers):
        return -profits(by_rule(numbers=numbers.tolist()), range(TUNING_WEEKS)).mean()

    options = {"popsize": 4, "maxiter": 25, "tol": 0, "seed": 1, "polish": False}
    found = optimize.differential_evolution(loss, RANGES, integrality=[True] * 8 + [False] * 2, **options)
    print(f"{np.round(found.x, 2).tolist()} earn {-found.fun:.1f}")


def trained(env, gamma, seed):
    """The policy's profits, and the CPU-seconds that training took."""
    with tempfile.TemporaryDirectory() as folder:
        started = time.process_time()
        policy = covey.fit(PPO(gamma=gamma), env, steps=STEPS, seed=seed, storage_path=folder, verbose=0).policy
        seconds = time.process_time() - started
    return profits(policy.act_batch), seconds


def lead(ours, theirs):
    """The lower end of the 95% interval of the mean difference over the weeks, and all of it as text."""
    gaps = ours - theirs
    low, high = stats.t.interval(0.95, len(gaps) - 1, gaps.mean(), stats.sem(gaps))
    return low, f"{gaps.mean():+.1f} ({low:+.1f} to {high:+.1f})"


def measure(seeds):
    ruled = profits(by_rule())
    print(f"The rule earns {ruled.mean():.1f} in a week")
    marks = {"beats the rule": [], "beats training without the time discount": []}
    for seed in seeds:
        (timed, seconds), (untimed, _) = (
            trained(PaintLine, GAMMA_OF_AN_HOUR, seed),
            trained(Untimed, GAMMA_OF_A_DECISION, seed),
        )
        leads = lead(timed, ruled), lead(timed, untimed)
        print(f"Seed {seed}, {STEPS:,} steps in {seconds:.0f} CPU-s")
        print(f"  by time: {timed.mean():.1f}; against the rule {leads[0][1]}")
        print(f"  by decisions: {untimed.mean():.1f}; by time against that {leads[1][1]}", flush=True)
        for met, (low, _) in zip(marks.values(), leads, strict=True):
            met.append(low > 0)
    for mark, met in marks.items():
        print(f"{mark}: {'met' if all(met) else 'MISSED'} ({sum(met)} of {len(met)} seeds)")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1])
    parser.add_argument("--tune", action="store_true", help="tune the rule")
    arguments = parser.parse_args()
    covey.init(local_mode=True, num_cpus=1)
    if arguments.tune:
        tune()
    else:
        measure(arguments.seeds)
